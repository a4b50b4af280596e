"""Rebuild docs/comparison.md: our methods against pooled cleanlab, and a verdict on each of the papers' claims.

    python benchmarks/comparison.py DATA [--out DIR] [--tuned] [--only PART]...

DATA holds embeddings/<set>/{train,test}.parquet; docs/results.md says how to build it. It needs the extra
`[peers]`, and about two hours of one core. Finished runs are kept in --out, so the command resumes. With
--only it makes those runs and writes no page, so that parts can run side by side. With --tuned each method first
chooses among five learning rates, which takes about five times as long. Those runs are kept apart from the others.
"""

import argparse
import os
import platform
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from string import Template

import baselines
import cases
import claims
from common import Bench, Runs, table

from fedgeom.reports.comparison import is_ahead
from fedgeom.utils.files import write_bytes

HERE = Path(__file__).parent
JUDGES = ("fedrg", "fedjoint", cases.CLEANLAB)
SETS = tuple(dict.fromkeys(case.dataset for case in cases.cases()))
ABLATIONS = {"fedrg": (cases.fedrg_variants, cases.fedrg_extremes), "ggeur": (cases.ggeur_controls, cases.shapes)}
TUNED = "its default settings, and the best of [five learning rates](simulation.md#tuning) if it has one"
PAIRINGS = ("same_class_same_domain", "same_class_other_domain", "other_class_same_domain", "other_class_other_domain")


def accuracies(runs: Mapping[str, Runs]) -> list[str]:
    def leads(name: str) -> bool:
        return all(is_ahead(runs[name].values(), other.values()) for key, other in runs.items() if key != name)

    return [f"**{own.text()}**" if leads(name) else own.text() for name, own in runs.items()]


def flags(runs: Runs) -> str:
    if not runs.values("detection_f1"):
        return f"{runs.mean('flagged_share'):.1f}% flagged"
    return f"{runs.mean('detection_f1', 1):.2f} / {runs.mean('detection_auc', 1):.3f}"


def standing(results: claims.Results) -> str:
    """fedjoint against the best of the others, with every loss named."""
    wins, losses = 0, []
    for title, runs in results.items():
        rival = max(runs.keys() - {"fedjoint"}, key=lambda name: (runs[name].mean(), name))
        wins += all(claims.ahead(runs["fedjoint"], own) for name, own in runs.items() if name != "fedjoint")
        if (gap := runs[rival].mean() - runs["fedjoint"].mean()) > 0.05:
            beyond = ", beyond the noise" * claims.ahead(runs[rival], runs["fedjoint"])
            losses.append(f"- {title}: {gap:.1f} behind {rival.partition(',')[0]}{beyond}")
    opening = f"fedjoint is ahead of all others in {wins} of {len(results)} rows. Its mean is not the highest in"
    return "\n".join([f"{opening} {len(losses)}:", "", *losses])


def page(bench: Bench, hosts: claims.Results) -> str:
    found = [(case, case.results(bench)) for case in cases.cases()]
    results, keys = {case.title: runs for case, runs in found}, ["Data", "Sites", "Labels"]
    variants, controls, shapes = cases.fedrg_variants(bench), cases.ggeur_controls(bench), cases.shapes(bench)
    published = {"nothing changed": results["cifar10 skewed global pairflip"]["fedrg"]}
    verdicts = {
        "fedrg_claims": claims.of_fedrg(results, variants, cases.fedrg_extremes(bench)),
        "ggeur_claims": claims.of_ggeur(controls, results, hosts, shapes),
    }
    is_tuned = isinstance(bench, cases.TunedBench)
    return Template((HERE / "comparison.template.md").read_text(encoding="utf-8")).substitute(
        {name: table(["Claim", "Verdict", "Evidence"], [c.line for c in own]) for name, own in verdicts.items()},
        accuracy=table([*keys, *found[0][1]], [[*case[:3], *accuracies(runs)] for case, runs in found]),
        command="DATA --tuned        # about ten hours" if is_tuned else "DATA        # about two hours",
        settings=TUNED if is_tuned else "its default settings",
        standing=standing(results),
        detection=table(
            [*keys, *JUDGES], [[*case[:3], *(flags(runs[name]) for name in JUDGES)] for case, runs in found]
        ),
        variants=table(
            ["FedRG with", "Accuracy"], [[name, own.text()] for name, own in (published | variants).items()]
        ),
        controls=table(["Method", "Accuracy"], [[name, own.text()] for name, own in controls.items()]),
        shapes=table(
            ["Data", "Same class and domain", "Same class only", "Same domain only", "Neither", "Random axes"],
            [[name, *(f"{own[key]:.3f}" for key in (*PAIRINGS, "chance"))] for name, own in shapes.items()],
        ),
        machine=f"{os.cpu_count()} {platform.machine()} cores",
        versions=", ".join(f"{name} {version(name)}" for name in ("torch", "scikit-learn", "cleanlab")),
    )


def main(data: Path, out: Path, only: list[str] | None, tuned: bool) -> None:
    kind, out = (cases.TunedBench, out / "tuned") if tuned else (Bench, out)
    bench = kind(data, out / "comparison")
    for part in only or ():
        for case in (case for case in cases.cases() if case.dataset == part):
            case.results(bench)
        for ablation in ABLATIONS.get(part, ()):
            ablation(bench)
    if not only:
        hosts = dict(baselines.domain_columns(kind(data, out / "baselines"), baselines.HOSTS))
        write_bytes(target := HERE.parent / "docs" / "comparison.md", page(bench, hosts).encode())
        print(f"Wrote {target}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("benchmark-output"))
    parser.add_argument("--tuned", action="store_true")
    parser.add_argument("--only", action="append", choices=(*SETS, *ABLATIONS))
    main(**vars(parser.parse_args()))
