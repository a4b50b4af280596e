"""`fedgeom.FedJointClassifier`, which is fedjoint as a scikit-learn estimator.

Importing this module imports scikit-learn, so `fedgeom/__init__.py` does that only when the class is first used.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from fedgeom.config.run import RunSettings
from fedgeom.config.study import Study
from fedgeom.data import limits
from fedgeom.data.readers.in_memory import package_of
from fedgeom.pipeline import in_memory
from fedgeom.pipeline.result import Result
from fedgeom.utils.errors import InputError, quote_names, unknown

_SCALINGS = ("per-feature", "standard")
_ONLY_SITE = "all"


class FedJointClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A linear classifier that learns from partly wrong labels, and says which training labels to check.

    It fits the classifier together with a model of each site's labelling errors, by the same method as `fedgeom.fit`.
    It follows scikit-learn's conventions, needs no output folder, and draws no random numbers.

    Example:
        ```python
        classifier = FedJointClassifier().fit(X, y, sites=hospitals)
        rows_to_check = X[classifier.flagged_]
        labels = classifier.predict(X_new)
        ```

    Args:
        scaling: With `"per-feature"`, each column is standardised, which suits measurements in different units. With
            `"standard"`, all columns are divided by one standard deviation, which suits embeddings.
        penalties: The strengths of the L2 penalty, among which the fit chooses by cross-validation. `None` takes
            fedjoint's default.
        exchanges: The number of rounds of communication between the sites and the coordinator, at least 6. `None`
            takes fedjoint's default.
        min_class_rows: A label that fewer rows than this carry is never flagged. `None` takes fedjoint's default.

    Attributes:
        classes_ (numpy.ndarray): The sorted class labels, in the type that `y` had.
        p_wrong_ (numpy.ndarray): For each training row, in the order of `X`, the probability that its label is wrong.
        flagged_ (numpy.ndarray): For each training row, whether its label should be checked.
        suggested_ (numpy.ndarray): For each training row, the likeliest class. For a flagged row it is the likeliest
            class other than the row's label.
        noise_rates_ (dict): For each site, the estimated share of its labels that are wrong. The keys are the values
            of `sites`, or `"all"` if there were none.
        trust_ (dict): For each site, how far its audit can be believed. The `verdict` is `trusted`, `doubtful` or
            `untrustworthy`, and the last two come with a `reason` and a `remedy`. `classes` holds the same for each
            of the site's labels.
        n_features_in_ (int): The number of columns of `X`.
        feature_names_in_ (numpy.ndarray): The names of those columns, if `X` was a DataFrame whose names are strings.
    """

    # With metadata routing, `sites` arrives unasked. `groups` does not, because it is usually meant for the splitter.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"sites": True, "groups": False}

    def __init__(
        self,
        *,
        scaling: Literal["per-feature", "standard"] = "per-feature",
        penalties: Sequence[float] | None = None,
        exchanges: int | None = None,
        min_class_rows: int | None = None,
    ) -> None:
        self.scaling = scaling
        self.penalties = penalties
        self.exchanges = exchanges
        self.min_class_rows = min_class_rows

    def fit(self, X: Any, y: Any, sites: Any = None, *, groups: Any = None) -> Self:
        """Train the classifier, and audit the labels.

        Anything that weakens the audit, such as a very rare class, is reported as a `UserWarning`.

        Args:
            X: The features or embeddings, as a dense array or a DataFrame of numbers shaped (rows, columns). NaN
                marks a missing value, which is replaced by the column's mean.
            y: The label of each row. Labels may be strings, integers or booleans, and some may be wrong.
            sites: The site, annotator or other source of each row, matched to the rows by position. Each site gets
                its own model of labelling errors. By default all rows belong to one site.
            groups: The patient or object that each row shows. A row is then judged by a model that saw no row of the
                same group at that site.

        Returns:
            The fitted classifier.

        Raises:
            ValueError: If the data or a parameter cannot be used.
        """
        self.__dict__.pop("classes_", None)  # A fit that fails must not leave the old model with the new columns.
        run = self._settings()
        _require_numbers(X)
        labels = y if y is None else _complete(y, "y")
        x, labels = validate_data(self, X, labels, dtype=np.float32, order="C", ensure_all_finite="allow-nan")
        classes, numbers = _distinct(labels, "y")
        check_classification_targets(labels if classes.dtype != object else np.array(classes.tolist())[numbers])
        if len(classes) < 2:
            raise InputError(f"y has only one class, '{classes[0]}', and a classifier needs at least two.")
        site_values, site_numbers = _by_row(np.full(len(x), _ONLY_SITE) if sites is None else sites, "sites", len(x))
        limits.require_columns(x.shape[1], "X")
        limits.require_within(len(classes), limits.CLASSES, "y", "classes", "Check that it holds class labels.")
        limits.require_within(len(site_values), limits.SITES, "sites", "values", "Check that it names the sites.")

        text = {"site": _names(site_values)[site_numbers]}
        if groups is not None:
            text["group"] = _by_row(groups, "groups", len(x))[1].astype(str).astype(object)
        columns = list(getattr(self, "feature_names_in_", ()))
        if len(set(columns)) != x.shape[1]:  # There are no names, or some repeat.
            columns = [f"x{place}" for place in range(x.shape[1])]
        result = in_memory.train(run, in_memory.partition_of(run, x, columns, numbers, [*_names(classes)], text))

        # In double precision, a row's probabilities do not depend on which other rows are predicted with it.
        model = result.models[None]
        self._model = replace(model, weights={name: tensor.double() for name, tensor in model.weights.items()})
        self.classes_ = classes
        self._keep_audit(result, site_values)
        for warning in result.summary["warnings"]:
            warnings.warn(warning, UserWarning, stacklevel=2)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class for each row.

        Args:
            X: Rows with the same columns as in `fit`.

        Returns:
            Probabilities of the true class, shaped (rows, classes), with the columns in the order of `classes_`.
        """
        check_is_fitted(self)
        _require_numbers(X)
        x = validate_data(self, X, reset=False, dtype=np.float32, order="C", ensure_all_finite="allow-nan")
        assert self._model.features is not None
        return self._model.probabilities(in_memory.as_inputs(x, self._model.features).astype(np.float64))

    def predict(self, X: Any) -> np.ndarray:
        """Return the likeliest class of each row.

        Args:
            X: Rows with the same columns as in `fit`.

        Returns:
            Labels in the type that `y` had, shaped (rows,).
        """
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _settings(self) -> RunSettings:
        if self.scaling not in _SCALINGS:
            raise unknown("scaling", str(self.scaling), _SCALINGS)
        given = {"penalties": self.penalties, "exchanges": self.exchanges, "min_class_rows": self.min_class_rows}
        # A search over parameters passes NumPy's numbers, and the settings take only Python's.
        own = {name: np.asarray(value).tolist() for name, value in given.items() if value is not None}
        tables = {"data": {"sites": {"X": ()}}, "model": {"scaling": self.scaling}, "method": {"fedjoint": own}}
        return Study({"methods": ["fedjoint"], **tables}, Path()).runs()[0]

    def _keep_audit(self, result: Result, site_values: np.ndarray) -> None:
        """Set the audit's attributes, with rows in the order of `X`, and sites and classes as the user's values."""
        assert result.partition is not None
        order = np.concatenate([result.partition.rows[site] for site in result.audits]).argsort()
        p_wrong, flagged, suggested = (
            np.concatenate([getattr(audit, field).numpy() for audit in result.audits.values()])[order]
            for field in ("p_wrong", "flagged", "suggested")
        )
        self.p_wrong_, self.flagged_, self.suggested_ = p_wrong.astype(np.float64), flagged, self.classes_[suggested]

        entries = {entry["name"]: entry for entry in result.summary["sites"]}
        label_of = dict(zip(_names(self.classes_), self.classes_.tolist(), strict=True))
        self.noise_rates_, self.trust_ = {}, {}
        for site, name in zip(site_values.tolist(), _names(site_values), strict=True):
            trust = entries[name]["trust"]
            self.noise_rates_[site] = entries[name]["noise_rate"]
            self.trust_[site] = trust | {"classes": {label_of[name]: each for name, each in trust["classes"].items()}}


def _require_numbers(table: Any) -> None:
    """Name a DataFrame's columns of text or dates, of which scikit-learn would quote only one cell."""
    if package_of(table) != "pandas" or not hasattr(table, "columns"):
        return
    others = [str(name) for name, column in table.items() if not _holds_numbers(column)]
    if others:
        raise InputError(
            f"X must hold only numbers, but not all cells of {quote_names(others)} do. Drop those columns, or encode "
            "them first, for example with a OneHotEncoder in a Pipeline. fedgeom.fit encodes categories by itself."
        )


def _holds_numbers(column: Any) -> bool:
    try:
        return column.dtype.kind in "biufc" or (column.dtype.kind == "O" and column.astype(float) is not None)
    except (TypeError, ValueError):
        return False


def _complete(values: Any, name: str) -> np.ndarray:
    """Return the values as an array of their own type, or raise an `InputError` if any is missing."""
    array = np.asarray(values)
    if isinstance(values, list | tuple) and array.dtype.kind == "U":
        cells = np.array(values, object)  # NumPy makes text of a NaN or a number that stands among strings.
        array = array if all(isinstance(cell, str) for cell in cells.flat) else cells
    missing = [*map(_is_missing, array.flat)] if array.dtype == object else array != array
    if (rows := np.flatnonzero(missing)).size:
        raise InputError(
            f"{name} contains NaN or None in {len(rows):,} of its rows, first at position {rows[0]}. "
            "Fill those in, or drop the rows."
        )
    return array


def _is_missing(cell: Any) -> bool:
    return cell is None or type(cell).__name__ == "NAType" or bool(cell != cell)


def _distinct(values: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct values, and each row's position among them."""
    try:
        return np.unique(values, return_inverse=True)
    except TypeError:
        types = quote_names(sorted({type(value).__name__ for value in values}))
        raise InputError(f"{name} has values of the types {types}, which cannot be sorted. Use one type.") from None


def _by_row(values: Any, name: str, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Check an argument that has one value for each row, and return what `_distinct` does."""
    if (shape := np.asarray(values).shape) not in ((rows,), (rows, 1)):
        found = f"has the shape {shape}" if shape else f"is {values!r}"
        raise InputError(f"{name} {found}, and must have one value for each of the {rows:,} rows of X.")
    return _distinct(column_or_1d(_complete(values, name)), name)


def _names(values: np.ndarray) -> np.ndarray:
    return np.array([str(value) for value in values], object)
