"""`fedgeom demo`, which runs an ordinary study on the handwritten digits that come with scikit-learn."""

from pathlib import Path

from fedgeom.api.training import Run, run
from fedgeom.cli import flags
from fedgeom.core.random import Key
from fedgeom.outputs.run_folder import RunFolder
from fedgeom.outputs.study_folder import StudyFolder
from fedgeom.reports.wording import percent
from fedgeom.utils.text import columns

_STUDY = {
    "methods": ["fedavg", "fedavg+ggeur", "sce", "fedrg", "fedjoint"],
    "split": {"kind": "dirichlet", "sites": 10, "alpha": 0.1},
    "noise": {"kind": "pairflip", "rate": 0.4},
    "train": {"rounds": 100, "fraction": 0.5},
}
_TEST_ROWS = 450
_ROWS_SHOWN = 3


def demo(out: flags.Out = Path("demo-output"), overwrite: flags.Overwrite = False) -> None:
    """Compare five methods on ten sites with 40% wrong labels."""
    print("Ten sites hold skewed shares of 1,347 handwritten digits, and 40% of their labels are wrong.\n")
    rows = run({**_STUDY, "data": _digits()}, out=out, overwrite=overwrite)
    runs = {row["method"]: Run(StudyFolder(out).run(row["run"]).path) for row in rows}

    table = [["Method", "Test accuracy", "Label errors found", "False alarms"]]
    for method, finished in runs.items():
        summary, found = finished.summary, ["-", "-"]
        if detection := summary.get("detection"):
            alarms = sum(site["flagged"] for site in summary["sites"]) - detection["found"]
            found = [f"{detection['found']} of {detection['errors']}", str(alarms)]
        table.append([method, percent(summary["test"]["accuracy"]), *found])
    print(f"\n{columns(table)}\n")

    audited = runs["fedjoint"]
    site = audited.summary["sites"][0]["name"]
    suspects = [
        [row["id"], row["label"], row["suggested"], f"{row['p_wrong']:.3f}"]
        for row in audited.audit(site)[:_ROWS_SHOWN]
    ]
    print(f"The labels that fedjoint most suspects at {site}:")
    print(columns([["id", "label", "suggested", "p_wrong"], *suspects], text_columns=0))
    print(f"\nEvery site's audit: {RunFolder(audited.folder).audit(site).parents[1] / '*' / 'audit.csv'}")
    print(f"All figures: {StudyFolder(out).results}")
    print(f"Report: {StudyFolder(out).report}")


def _digits() -> dict[str, object]:
    """Return the training and test sets. A row's id is its number in `sklearn.datasets.load_digits`."""
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    order = Key("demo").rng().permutation(len(y))
    parts = {"test": order[:_TEST_ROWS], "train": order[_TEST_ROWS:]}
    return {name: {"id": rows, "embedding": x[rows], "label": y[rows]} for name, rows in parts.items()}
