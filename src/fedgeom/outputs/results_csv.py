"""results.csv: a row for each run of a study."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from fedgeom.core.record import Record
from fedgeom.utils.spreadsheet import write_csv

_ALWAYS = ("accuracy", "max_accuracy", "precision", "f1", "seconds", "detection_f1", "detection_auc")
_LAST = ("status", "error", "run")


def figures(summary: Record) -> Record:
    """Return the part of a run's summary that goes into its row."""
    test, detection, sites = summary.get("test", {}), summary.get("detection", {}), summary["sites"]
    rows = sum(site["samples"] for site in sites)
    row: Record = {name: value for name, value in test.items() if isinstance(value, float)}
    row |= {f"accuracy.{domain}": value for domain, value in test.get("domains", {}).items()}
    row |= {f"detection_{name}": detection[name] for name in ("f1", "auc", "precision", "recall") if detection}
    if "validation" in summary:
        row["validation_accuracy"] = summary["validation"]["accuracy"]
    if "flagged" in sites[0]:
        row["flagged_share"] = sum(site["flagged"] for site in sites) / rows
    if "realised_noise_rate" in sites[0]:
        row["realised_noise_rate"] = sum(site["realised_noise_rate"] * site["samples"] for site in sites) / rows
    row |= {name: summary[name] for name in ("seconds", "exchanges", "bytes_up", "bytes_down")}
    row["bytes_kept"] = summary.get("bytes_kept")
    neighbours = summary.get("neighbour_accuracy", {})
    row |= {f"{name}_neighbour_accuracy": score["test"] for name, score in neighbours.items() if "test" in score}
    return {name: round(value, 6) if isinstance(value, float) else value for name, value in row.items()}


def tuning_figures(tuning: Record) -> Record:
    """Return the cells that say which settings were chosen for a run, given the entry `tuning` of its run.json."""
    chosen = {f"tuned.{key}": value for key, value in tuning["choice"].items()}
    return chosen | {"tuning_accuracy": round(tuning["accuracy"], 6), "tuning_candidates": len(tuning["candidates"])}


def with_display_names(rows: Sequence[Record], names: Mapping[str, str]) -> list[Record]:
    """Return the rows with a column `display_name`, if any method has one of these `names`."""
    return [row | {"display_name": names.get(row["method"], row["method"])} if names else row for row in rows]


def write_results(path: Path, swept: Sequence[str], rows: Sequence[Record]) -> list[Record]:
    """Write the table, and return its rows, each with every column. `swept` names the keys that follow the seed."""
    others = (name for row in rows for name in row if name not in _LAST)
    columns = list(dict.fromkeys(["method", "seed", *swept, *_ALWAYS, *others, *_LAST]))
    table = [{name: row.get(name) for name in columns} for row in rows]
    write_csv(path, columns, [list(row.values()) for row in table])
    return table
