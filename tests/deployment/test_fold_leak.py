"""Sums that leave out one fold at a time give single embeddings away, unless a site merges its thin folds."""

from pathlib import Path

import numpy as np
import pytest
import torch
from consortium import Federation
from helpers import blobs, rows_of, take
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file

from fedgeom.core.record import decode
from fedgeom.core.samples import Samples
from fedgeom.methods.fedjoint.folds import FOLDS, fewest_in_a_fold, folds_of, with_thin_folds_merged

pytestmark = pytest.mark.usefixtures("stopped_clock")
RELEASE = load_file(Path(__file__).parents[1] / "fixtures/fold-sums.safetensors")
"""A site's rows `x` and `y`, and the `class_sums` that it sent with the first release, under the default policy."""


def recovered(class_sums, x):
    """The rows of `x` that the coordinator can work out from sums shaped (left-out fold, label, width + 1)."""
    cells = (class_sums.sum(0) / (FOLDS - 1) - class_sums).flatten(0, 1)
    means = cells[cells[:, -1] > 0.5, :-1] / cells[cells[:, -1] > 0.5, -1:]
    return (torch.cdist(x.double(), means.double()).min(1).values < 1e-4).nonzero()[:, 0].tolist()


def sent_now(folder, policy):
    data = {"embedding": RELEASE["x"].numpy(), "label": np.array(["ant", "bee", "cat", "dog"])[RELEASE["y"]]}
    federation = Federation(folder, {"east": data}, policy | {"report.pages": False}, **{"report.pages": False})
    federation.start()
    return next(reply for each in federation.sent if "class_sums" in (reply := decode(each).get("reply", {})))


def test_the_attack_recovers_embeddings_from_the_release_and_none_now(tmp_path):
    assert len(recovered(RELEASE["class_sums"], RELEASE["x"])) >= 3
    assert recovered(sent_now(tmp_path / "default", {})["class_sums"], RELEASE["x"]) == []
    assert recovered(sent_now(tmp_path / "open", {"policy.min_rows": 1})["class_sums"], RELEASE["x"]) != []


def samples_of(groups, y=None):
    return Samples(torch.zeros(len(groups), 1), torch.tensor(y or [0] * len(groups)), torch.tensor(groups))


def test_the_smallest_fold_moves_into_the_second_smallest_and_ties_go_by_the_least_hash():
    # The folds have 1, 2, 1, 3 and 0 rows. Fold 2 joins fold 0, and then fold 1, whose hash is least, joins them.
    merged = with_thin_folds_merged(samples := samples_of([10, 1, 6, 7, 3, 8, 13]), min_rows=3)
    assert (fewest_in_a_fold(samples), fewest_in_a_fold(merged)) == (1, 3)
    assert folds_of(merged).tolist() == [0, 0, 0, 0, 3, 3, 3]


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(-(2**62), 2**62), st.integers(0, 2)), min_size=1, max_size=60), st.integers(1, 7))
def test_no_cell_stays_thin_and_a_label_without_a_thin_cell_is_left_alone(rows, min_rows):
    samples = samples_of(*map(list, zip(*rows, strict=True)))
    merged = with_thin_folds_merged(samples, min_rows)
    for label in samples.y.unique():
        before, after = (folds_of(each)[samples.y == label] for each in (samples, merged))
        assert after.unique(return_counts=True)[1].min() >= min(min_rows, len(after))
        assert before.unique(return_counts=True)[1].min() < min_rows or torch.equal(before, after)


@pytest.mark.parametrize("count", [5, 9, 12, 16])
def test_a_small_class_that_one_site_holds_is_not_flagged_for_lying_in_one_fold(tmp_path, count):
    def with_dogs(data, most):
        return take(data, np.cumsum(dogs := data["label"] == "dog") * dogs <= most)

    sites = {"east": with_dogs(blobs(160), count), "north": with_dogs(blobs(160, seed=1), 0)}
    Federation(tmp_path, sites, {"report.pages": False}, **{"report.pages": False}).start()
    dogs = [row["flagged"] for row in rows_of(tmp_path / "east/sites/east/audit.csv") if row["label"] == "dog"]
    assert dogs == ["false"] * count
