"""Three small sites, and what a deployed run of them must equal."""

import numpy as np
from helpers import ANIMALS, blobs, contents, write_table

import fedgeom

SITES = ("east", "north", "south")
CLASSES = ANIMALS[:4].tolist()
SHORT = {"train.rounds": 4, "method.fedjoint.exchanges": 9, "method.fedjoint.penalties": [1.0]}
MARK = "patient-"
"""Every id and every file's name has it."""


def site_data(folder):
    """Skewed and noisy. `south` has no ants, and only three dogs."""
    paths = {}
    for seed, name in enumerate(SITES):
        data = blobs(120, seed=seed)
        data["label"][:20] = np.roll(data["label"][:20], 1)
        data["id"] = np.array([f"{MARK}{name}-{row}" for row in range(120)])
        if name == "south":
            kept = np.isin(data["label"], ["bee", "cat"])
            kept[np.flatnonzero(data["label"] == "dog")[-3:]] = True
            data = {column: own[kept] for column, own in data.items()}
        paths[name] = write_table(folder / f"{MARK}{name}.npz", data)
    return paths


def local_run(paths, method, out, settings=None, **options):
    own = SHORT | {"train.stack": False, "report.pages": False} | (settings or {})
    return fedgeom.fit(paths, method=method, out=out, settings=own, progress=False, **options).folder


def assert_same_as(local, coordinators, sites):
    """`sites` are their output folders, by name."""
    expected = contents(local)
    if (coordinators / "model").exists():
        assert contents(coordinators)["model/weights.safetensors"] == expected["model/weights.safetensors"]
    for name, folder in sites.items():
        found, audit = contents(folder), f"sites/{name}/audit.csv"
        weights = expected.get(f"sites/{name}/model/weights.safetensors", expected["model/weights.safetensors"])
        assert found["model/weights.safetensors"] == weights
        assert found.get(audit) == expected.get(audit)
