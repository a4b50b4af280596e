"""What secure sums cost fedjoint: CIFAR-10's embeddings at ten sites, with 40% wrong labels.

    python benchmarks/secure_sums.py DATA [--rows N] [--seeds N]

DATA holds embeddings/cifar10; docs/results.md says how to build it. All sites share this process, so the times are
the sum over them. They are processor seconds of a whole run after the imports, from reading to the written audits.
"""

import argparse
import tempfile
import time
from pathlib import Path

from common import NOISES, SKEWED, Bench, show

import fedgeom

CASES = {
    "skewed, pairflip": {"split": SKEWED, "noise": NOISES["global pairflip"]},
    "even, symmetric": {"split": {"kind": "iid", "sites": 10}, "noise": NOISES["global symmetric"]},
}


def measure(bench: Bench, tables: dict, seed: int, secure: bool) -> dict:
    """Return one run's row of results.csv, with its processor time, its traffic and its flagged rows."""
    with tempfile.TemporaryDirectory() as out:
        began = time.process_time()
        study = bench.study("cifar10", tables | {"seeds": [seed], "privacy": {"secure_sums": secure}})
        (row,) = fedgeom.run(study, out=out, progress=False)
        seconds, run = time.process_time() - began, fedgeom.Run(Path(out, "runs", row["run"]))
        audits = {site["name"]: run.audit(site["name"]) for site in run.summary["sites"]}
        flags = {(site, line["id"]) for site, audit in audits.items() for line in audit if line["flagged"]}
        return row | {"cpu": seconds, "bytes_up": run.summary["bytes_up"], "flags": flags}


def main(data: Path, rows: int, seeds: int) -> None:
    bench, lines = Bench(data, Path()), []
    measure(bench, CASES["even, symmetric"] | {"data": {"train_rows": 200}}, 0, True)  # This pays for the imports.
    for title, tables in CASES.items():
        sized = tables | {"data": {"train_rows": rows}}
        pairs = [[measure(bench, sized, seed, secure) for secure in (False, True)] for seed in range(seeds)]
        means = {
            name: [sum(pair[side][name] for pair in pairs) / seeds for side in (0, 1)]
            for name in ("accuracy", "cpu", "bytes_up")
        }
        changed = sum(len(plain["flags"] ^ secure["flags"]) for plain, secure in pairs)
        cells = [
            " / ".join(f"{100 * value:.2f}" for value in means["accuracy"]),
            f"{changed} of {sum(len(plain['flags']) for plain, _ in pairs):,}",
            " / ".join(f"{value:.1f}" for value in means["cpu"]),
            f"{means['cpu'][1] / means['cpu'][0]:.2f}",
            " / ".join(f"{value / 1e6:.0f}" for value in means["bytes_up"]),
        ]
        lines.append([title, *cells])
    show(["Case", "Accuracy, plain / secure", "Flags changed", "Seconds", "Ratio", "MB from the sites"], lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=6000)
    parser.add_argument("--seeds", type=int, default=3)
    main(**vars(parser.parse_args()))
