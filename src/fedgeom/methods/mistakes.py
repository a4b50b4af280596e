"""Names the usual mistakes in the stages of a user's own method, before it trains. `recipe.py` calls it."""

import difflib
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

from fedgeom.core.stage import Stage
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.utils.errors import InputError


def require_stages(returned: Any, function: str) -> list[Stage]:
    """Return what `function` returned as a list, or raise an `InputError` unless it holds usable stages."""
    stages: list[Any] = [None] if returned is None or isinstance(returned, Stage | type) else list(returned)
    if not all(isinstance(stage, Stage) for stage in stages):
        raise InputError(f"{function} must return a list of stage objects, such as [Rounds(task)].")
    for stage in stages:
        if isinstance(stage, Rounds) and not hasattr(stage, "rounds_before"):
            raise InputError(f"{type(stage).__name__}.__init__ must call super().__init__(task).")
    return stages


def misspelt_overrides(stages: Sequence[Stage]) -> Iterator[str]:
    """Yield a warning for each function of a user's stage that is never called, and nearly has an inherited name."""
    for kind in dict.fromkeys(map(type, stages)):
        ours = [base for base in kind.__mro__ if base.__module__.partition(".")[0] == "fedgeom"]
        inherited = {name for base in ours for name in dir(base) if not name.startswith("_")}
        added = {
            name: value
            for base in kind.__mro__
            if base not in ours
            for name, value in vars(base).items()
            if inspect.isfunction(value)
        }
        called = {name for function in added.values() for name in _names_in(function.__code__)}
        for name in sorted(added.keys() - inherited - called):
            if not name.startswith("_") and (meant := difflib.get_close_matches(name, inherited, 1, 0.8)):
                yield f"{kind.__name__}.{name} is never called. Did you mean '{meant[0]}'?"


def _names_in(code: Any) -> set[str]:
    return set(code.co_names).union(*(_names_in(inner) for inner in code.co_consts if inspect.iscode(inner)))
