"""A small table with gaps and categories."""

import numpy as np


def clinic(seed=0, rows=200, wards=("east", "west")):
    """A row is ill if two of these hold: a high marker, smoking, and a dose that was not recorded."""
    rng = np.random.default_rng(seed)
    is_high, smokes, is_unrecorded = rng.random((3, rows)) < 0.5
    return {
        "marker": 1000 + 10 * is_high + rng.normal(size=rows),
        "dose": np.where(is_unrecorded, np.nan, rng.normal(50, 5, rows)),
        "smoker": np.where(smokes, "yes", "no").astype(object),
        "ward": rng.choice(wards, rows).astype(object),
        "label": np.where(is_high * 1 + smokes + is_unrecorded > 1, "ill", "well"),
    }
