"""One classifier across sites that cannot pool their data, and the labels that each should check.

The names in `__all__` are the public API. So are those of `fedgeom.extend` and `fedgeom.testing`. Every other
submodule is private, and may change in any release.
"""

from typing import TYPE_CHECKING

from fedgeom.api.catalogue import list_methods, list_presets
from fedgeom.api.embedding import embed
from fedgeom.api.evaluation import evaluate
from fedgeom.api.inspection import inspect
from fedgeom.api.model import Model, load
from fedgeom.api.reporting import report
from fedgeom.api.reviewing import audit, clean
from fedgeom.api.splitting import split
from fedgeom.api.training import Run, fit, run
from fedgeom.utils.errors import DivergedError, FedgeomError, InputError

if TYPE_CHECKING:
    from fedgeom.api.estimator import FedJointClassifier
else:

    def __getattr__(name: str) -> type:
        """Import the estimator at first use, because importing scikit-learn takes a second."""
        if name != "FedJointClassifier":
            raise AttributeError(f"module 'fedgeom' has no attribute '{name}'")
        from fedgeom.api.estimator import FedJointClassifier

        return FedJointClassifier

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__version__ = "0.1.0"
__all__ = [
    "DivergedError",
    "FedJointClassifier",
    "FedgeomError",
    "InputError",
    "Model",
    "Run",
    "audit",
    "clean",
    "embed",
    "evaluate",
    "fit",
    "inspect",
    "list_methods",
    "list_presets",
    "load",
    "report",
    "run",
    "split",
]
