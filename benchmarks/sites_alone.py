"""fedjoint at each site by itself, on the very rows and labels that the federation gets."""

import tempfile

import numpy as np

import fedgeom
from fedgeom.evaluation import metrics
from fedgeom.pipeline.partition import Partition


def scores(partition: Partition, seed: int) -> dict[str, float | None]:
    """Return the sites' mean accuracy on all test rows, and the F1 of all their flags together."""
    test, classes = partition.held_out["test"], np.array(partition.classes)
    accuracies, flagged, p_wrong = [], np.zeros(len(partition.train), bool), np.zeros(len(partition.train))
    for rows in partition.rows.values():
        data = {"embedding": partition.train.x[rows], "label": classes[partition.labels[rows]], "id": rows}
        settings = {"report.pages": False, "report.gains": False}
        with tempfile.TemporaryDirectory() as out:
            run = fedgeom.fit({"site": data}, out=out, seed=seed, settings=settings, progress=False)
            predicted = np.array(run.model.classes)[run.model.predict_proba({"embedding": test.x}).argmax(1)]
            for row in run.audit("site"):
                flagged[int(row["id"])], p_wrong[int(row["id"])] = row["flagged"], row["p_wrong"]
        accuracies.append(metrics.accuracy(test.text["label"], predicted))
    return {
        "accuracy": float(np.mean(accuracies)),
        "flagged_share": float(flagged.mean()),
        "detection_f1": metrics.detection(partition.labels != partition.truth, flagged, p_wrong)["f1"],
    }
