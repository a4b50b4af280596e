"""The methods, one to a file, and the table that finds them by name. Private."""

from fedgeom.core.errors import InputError, unknown
from fedgeom.methods.base import AddOn, Method, Part
from fedgeom.methods.fedavg import FedAvg
from fedgeom.methods.fedjoint import FedJoint
from fedgeom.methods.fedrg import FedRG
from fedgeom.methods.ggeur import GGEUR
from fedgeom.methods.ggeur_local import LocalGGEUR
from fedgeom.methods.sce import SCE

_METHODS: tuple[type[Method], ...] = (FedJoint, FedRG, FedAvg, SCE, LocalGGEUR)
METHODS = {method.name: method for method in _METHODS}
ADD_ONS: dict[str, type[AddOn]] = {GGEUR.name: GGEUR}
PARTS: dict[str, type[Part]] = {**METHODS, **ADD_ONS}


def parts_named(name: str) -> tuple[type[Method], list[type[AddOn]]]:
    """The host and add-ons in a name such as `sce+ggeur`. An add-on alone attaches to FedAvg."""
    names = name.split("+")
    for part in names:
        if part not in PARTS:
            raise unknown("method", part, PARTS)
    host, *add_ons = [FedAvg.name, *names] if names[0] in ADD_ONS else names
    if not set(add_ons) <= ADD_ONS.keys() or len(set(add_ons)) < len(add_ons):
        raise InputError(
            f"'{name}' is no method. Name one method, then each add-on at most once: {', '.join(ADD_ONS)}."
        )
    return METHODS[host], [ADD_ONS[add_on] for add_on in add_ons]
