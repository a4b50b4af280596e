"""Finds methods by name: ours, those of installed packages, and those in a user's files. Studies call it."""

import inspect
import re
from collections.abc import Iterable
from functools import cache
from typing import Any

from fedgeom.methods.base import AddOn, Method, Part
from fedgeom.methods.baselines.ccvr import CCVR
from fedgeom.methods.baselines.fed3r import Fed3R
from fedgeom.methods.baselines.fedclean import FedClean
from fedgeom.methods.baselines.fedclip import FedCLIP
from fedgeom.methods.baselines.fedcni import FedCNI
from fedgeom.methods.baselines.fedcorr import FedCorr
from fedgeom.methods.baselines.feddisco import FedDisco
from fedgeom.methods.baselines.feddyn import FedDyn
from fedgeom.methods.baselines.fedelc import FedELC
from fedgeom.methods.baselines.fedexp import FedExP
from fedgeom.methods.baselines.fedfa import FedFA
from fedgeom.methods.baselines.fedgen import FedGen
from fedgeom.methods.baselines.fedinit import FedInit
from fedgeom.methods.baselines.fedlsr import FedLSR
from fedgeom.methods.baselines.fedmix import FedMix
from fedgeom.methods.baselines.fednoro import FedNoRo
from fedgeom.methods.baselines.fedntd import FedNTD
from fedgeom.methods.baselines.fedopt import FedOpt
from fedgeom.methods.baselines.fedproto import FedProto
from fedgeom.methods.baselines.fedprox import FedProx
from fedgeom.methods.baselines.fedrom import FedROM
from fedgeom.methods.baselines.fedsam import FedSAM
from fedgeom.methods.baselines.fedtpg import FedTPG
from fedgeom.methods.baselines.ggeur_local import LocalGGEUR
from fedgeom.methods.baselines.moon import MOON
from fedgeom.methods.baselines.scaffold import Scaffold
from fedgeom.methods.baselines.sce import SCE
from fedgeom.methods.baselines.yardsticks import Pooled, Solo
from fedgeom.methods.baselines.zeroshot import ZeroShot
from fedgeom.methods.fedavg import FedAvg
from fedgeom.methods.fedjoint import FedJoint
from fedgeom.methods.fedrg import FedRG
from fedgeom.methods.ggeur import GGEUR
from fedgeom.train.settings import TrainSettings
from fedgeom.utils.errors import InputError, unknown
from fedgeom.utils.plugins import load_named

ENTRY_POINTS = "fedgeom.methods"
FAMILIES: dict[str, tuple[type[Part], ...]] = {
    "main": (FedJoint, FedRG, GGEUR, FedAvg),
    "heterogeneity": (
        FedProx,
        MOON,
        CCVR,
        FedDisco,
        FedSAM,
        FedExP,
        FedInit,
        Scaffold,
        FedDyn,
        FedOpt,
        FedProto,
        FedNTD,
    ),
    "augmentation": (FedMix, FedFA, FedGen, LocalGGEUR),
    "noisy labels": (SCE, FedLSR, FedNoRo, FedELC, FedCorr, FedClean, FedCNI, FedROM),
    "CLIP": (ZeroShot, FedCLIP, FedTPG),
    "closed form": (Fed3R,),
    "yardsticks": (Pooled, Solo),
}
PARTS = {part.name: part for family in FAMILIES.values() for part in family}


@cache
def installed() -> dict[str, str]:
    """Return the `module:NAME` of each method that a package registers, by name. None of them is imported."""
    from importlib.metadata import entry_points

    return {point.name: point.value for point in entry_points(group=ENTRY_POINTS) if point.name not in PARTS}


class Registry:
    """The methods and add-ons that a study can name: the built-in and installed ones, and the classes in `extra`."""

    def __init__(self, extra: Iterable[type[Part]] = ()) -> None:
        self._parts: dict[str, type[Part]] = dict(PARTS)
        for part in extra:
            if self._parts.setdefault(part.name, part) is not part:
                raise InputError(f"There is already a method named '{part.name}'. Give {part.__name__} another name.")

    def __contains__(self, name: str) -> bool:
        return name in self._parts or name in installed()

    def part(self, name: str) -> type[Part]:
        """Return the class of the method or add-on with this name, or raise an `InputError`."""
        if name.endswith(".py"):
            raise InputError(f"Name the method's class in {name} too, as FILE.py:CLASS.")
        if name not in self:
            raise unknown("method", name, [*self._parts, *installed()])
        if name not in self._parts:
            if (part := load_part(installed()[name])).name != name:
                raise InputError(f"The entry point '{name}' leads to a method named '{part.name}'. Name them alike.")
            self._parts[name] = part
        return self._parts[name]

    def parts(self, name: str) -> tuple[type[Method], list[type[AddOn]]]:
        """Return the host and the add-ons in a name such as `sce+ggeur`. An add-on alone attaches to FedAvg."""
        named: list[Any] = [self.part(piece) for piece in name.split("+")]
        host, *rest = [FedAvg, *named] if issubclass(named[0], AddOn) else named
        add_ons: list[Any] = [part for part in dict.fromkeys(rest) if issubclass(part, AddOn)]
        if len(add_ons) < len(rest) or not issubclass(host, Method):
            known = ", ".join(key for key, part in self._parts.items() if issubclass(part, AddOn))
            raise InputError(
                f"'{name}' is not a valid combination. Name one method, then each add-on at most once: {known}."
            )
        return host, add_ons


def load_part(source: Any) -> type[Part]:
    """Return a user's method or add-on, given as a class, `FILE.py:NAME` or `module:NAME`, after checking it."""
    part = load_named(source) if isinstance(source, str) else source
    if not (isinstance(part, type) and issubclass(part, Method | AddOn)):
        raise InputError(f"{source!r} is not a method: it should be a subclass of fedgeom.extend.Method.")
    if inspect.isabstract(part):
        raise InputError(f"The method {part.__name__} must define {', '.join(sorted(part.__abstractmethods__))}.")
    if not re.fullmatch(r"[a-z][a-z0-9_-]*", getattr(part, "name", "")):
        raise InputError(f'The method {part.__name__} needs a name of small letters and digits, as in name = "mine".')
    if shared := sorted(part.model_fields.keys() & TrainSettings.model_fields.keys()):
        raise InputError(f"'{shared[0]}' is a key of [train], so {part.__name__} cannot have it too. Rename it.")
    return part


def is_ours(part: Part) -> bool:
    """Return whether the method or add-on is a built-in one."""
    return PARTS.get(part.name) is type(part)
