"""Accuracy and flags of private fedjoint beside ordinary fedjoint, as docs/methods/private-fedjoint.md has them.

    python benchmarks/private.py DATA OUT [CASE...]

Noise comes from the operating system, so another run gives slightly different figures.
"""

import argparse
import statistics
from pathlib import Path

from common import BY_DOMAIN, NOISES, SKEWED, Bench, Runs, show

import fedgeom

EVEN = {"kind": "iid", "sites": 10}
CASES = {
    "6,000 skewed": ("cifar10", 6000, SKEWED, "global pairflip", (1, 3, 8)),
    "6,000 even": ("cifar10", 6000, EVEN, "global symmetric", (1, 3, 8)),
    "50,000 skewed": ("cifar10", None, SKEWED, "global pairflip", (1,)),
    "1,000 skewed": ("cifar10", 1000, SKEWED, "global pairflip", (3,)),
    "6,000 clean": ("cifar10", 6000, SKEWED, "clean", (3,)),
    "pacs": ("pacs", None, BY_DOMAIN, "global symmetric", (3,)),
    "office_caltech10": ("office_caltech10", None, BY_DOMAIN, "global symmetric", (3,)),
    "digits clean": ("digits", None, BY_DOMAIN, "clean", (3,)),
}


def describe(runs: Runs, is_clean: bool) -> list[str]:
    """Return the accuracy, the flags' F1 or for clean labels their share, and the share of flags that are trusted."""
    flags = f"{runs.mean('flagged_share'):.1f}% flagged" if is_clean else f"{runs.mean('detection_f1', 1):.3f}"
    summaries = [fedgeom.Run(folder).summary for folder in runs.folders]
    trusted = statistics.fmean(
        sum(site["flagged"] for site in summary["sites"] if site["trust"]["verdict"] == "trusted")
        / max(1, sum(site["flagged"] for site in summary["sites"]))
        for summary in summaries
    )
    return [runs.text(), flags, f"{trusted:.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"Any of: {'; '.join(CASES)}. By default, all.")
    arguments = parser.parse_args()
    bench, lines = Bench(arguments.data, arguments.out), []
    for title in arguments.cases or CASES:
        dataset, rows, split, noise, epsilons = CASES[title]
        tables = {"data": {"train_rows": rows}, "split": split, "noise": NOISES[noise]}
        variants = {f"ε = {epsilon}": {"epsilon": epsilon, "secure_sums": True} for epsilon in epsilons}
        if len(epsilons) > 1:
            variants |= {"ε = 3, no secure sums": {"epsilon": 3}, "not private": {}}
        for name, privacy in variants.items():
            runs = bench.run(f"{title} {name}", dataset, ["fedjoint"], tables | {"privacy": privacy})["fedjoint"]
            lines.append([title, name, *describe(runs, noise == "clean")])
    show(["Case", "Privacy", "Accuracy", "Flag F1", "Flags at trusted sites"], lines)


if __name__ == "__main__":
    main()
