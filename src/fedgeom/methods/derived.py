"""Lets a user's method start from a built-in one and change some of its slots. `fedgeom.extend` exports both names.

The built-in methods' stages stay private, so that they can be renamed and rearranged. Only the slots are a promise.
"""

from collections.abc import Sequence
from typing import Any

from fedgeom.core.stage import Stage
from fedgeom.methods.registry import PARTS
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.utils.errors import InputError, unknown


def built_in(name: str) -> Any:
    """Return the class of a built-in method or add-on, to derive your own from.

    The subclass needs a `name` of its own. It inherits the settings and their defaults, and may add more.

    Args:
        name: A name from `fedgeom methods`.

    Returns:
        A subclass of `Method`, or of `AddOn`.

    Raises:
        InputError: If no built-in method has that name.
    """
    if name not in PARTS:
        raise unknown("built-in method", name, PARTS)
    return PARTS[name]


def with_slots(stages: Sequence[Stage], slots: type[Rounds], **settings: Any) -> list[Stage]:
    """Override hooks of `Rounds`, such as `loss`, in every stage of a method that is a `Rounds`.

    Example:
        ```python
        def stages(self, task):
            return with_slots(super().stages(task), CappedLoss, cap=self.cap)
        ```

    Args:
        stages: What the method's `stages` returned. They are changed in place.
        slots: A subclass of `Rounds` that defines the hooks, and no `__init__`. In a hook, `super()` calls the
            method's own version.
        **settings: Attributes to set on each such stage, for the hooks to read.

    Returns:
        All the stages.

    Raises:
        InputError: If the hooks would never be called, or a setting's name is taken.
    """
    if not (isinstance(slots, type) and issubclass(slots, Rounds)) or slots.__init__ is not Rounds.__init__:
        raise InputError("with_slots takes a subclass of Rounds that has no __init__. Pass its settings by keyword.")
    rounds = [stage for stage in stages if isinstance(stage, Rounds)]
    if not rounds:
        raise InputError(f"This method has no rounds of local training here, so {slots.__name__} would do nothing.")
    for stage in rounds:
        if taken := [name for name in settings if hasattr(stage, name)]:
            raise InputError(f"The method's stage has a '{taken[0]}' already. Give your setting another name.")
        # The stage itself is kept, since it was built by the method, and later stages may refer to it.
        on_device = {"keeps_on_device": slots.keeps_on_device and stage.keeps_on_device}
        stage.__class__ = type(slots.__name__, (slots, type(stage)), on_device)
        vars(stage).update(settings)
    if slots.row_losses is not Rounds.row_losses and not any(_calls_row_losses(type(stage)) for stage in rounds):
        raise InputError(
            "This method has a `loss` of its own, which never calls `row_losses`. Override `loss` instead."
        )
    return list(stages)


def _calls_row_losses(stage: type[Rounds]) -> bool:
    """Follow the definitions of `loss` through their calls of `super().loss`, by the names that each one uses."""
    names = (vars(kind)["loss"].__code__.co_names for kind in stage.__mro__ if "loss" in vars(kind))
    return "row_losses" in next(used for used in names if "row_losses" in used or "loss" not in used)
