"""The papers' main claims, each with the rule that turns our measurements into a verdict."""

import statistics
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from baselines import HOSTS, SCORE
from cases import DOMAIN_SETS
from common import NOISES, Runs, Tables

from fedgeom.reports.comparison import is_ahead

Results = Mapping[str, Mapping[str, Runs]]
"""By case, and then by method."""

_PUBLISHED_SWING = 2.15
"""The widest range of accuracy in the supplement's sweeps, from 61.25 to 63.40."""


class Claim(NamedTuple):
    text: str
    holds: bool | None
    evidence: str

    @property
    def line(self) -> list[str]:
        verdict = {True: "Reproduced", False: "Not reproduced", None: "Not testable on this data"}[self.holds]
        return [self.text, f"**{verdict}**", self.evidence]


def ahead(first: Runs, second: Runs, column: str = "accuracy") -> bool:
    return is_ahead(first.values(column), second.values(column))


def of_fedrg(results: Results, variants: Mapping[str, Runs], extremes: Mapping[str, Runs]) -> Iterator[Claim]:
    noisy = [results[f"cifar10 skewed {name}"] for name in NOISES if name != "clean"]
    rivals = [max((own[name] for name in ("fedavg", "scaffold", "sce")), key=Runs.mean) for own in noisy]
    gains = [own["fedrg"].mean() - rival.mean() for own, rival in zip(noisy, rivals, strict=True)]
    clear = sum(ahead(own["fedrg"], rival) for own, rival in zip(noisy, rivals, strict=True))
    yield Claim(
        "On CIFAR-10 it beats the baselines under skew and all four kinds of noise",
        min(gains) > 0 and clear >= len(noisy) / 2,
        f"{min(gains):+.1f} to {max(gains):+.1f} points on the best of them, and beyond the noise in {clear} of 4",
    )
    many = results["cifar100 skewed global pairflip"]
    yield Claim(
        "It beats SCE on CIFAR-100 too",
        ahead(many["fedrg"], many["sce"]),
        f"{many['fedrg'].text()} against {many['sce'].text()}. With 100 classes it "
        "[learns slowly](results.md#why-some-fall-far-below-fedavg), and the paper trains for longer",
    )
    last = [line["detection"] for own in noisy for line in own["fedrg"].stored("rounds.jsonl")]
    geometry, loss = ([each[name]["auc"] for each in last] for name in ("geometry", "small_loss"))
    yield Claim(
        "Geometry finds wrong labels better than a small loss does",
        is_ahead(geometry, loss),
        f"AUC {statistics.fmean(geometry):.2f} against {statistics.fmean(loss):.2f} in the last round. Chance is 0.5",
    )
    usual = results["cifar10 skewed global pairflip"]["fedrg"]
    for text, name in (
        ("Its accuracy owes something to that detector", "a random mask"),
        ("A transition matrix for each site beats a shared one", "one T for all sites"),
    ):
        yield Claim(text, ahead(usual, variants[name]), f"{usual.text()} against {variants[name].text()} with {name}")
    means = [own.mean() for own in (results["cifar10 skewed global symmetric"]["fedrg"], *extremes.values())]
    yield Claim(
        "Its three main settings hardly matter",
        max(means) - min(means) <= _PUBLISHED_SWING,
        f"{min(means):.1f} to {max(means):.1f} at the ends of the published sweeps, which span {_PUBLISHED_SWING}",
    )
    ours, fedavg = (sum(noisy[0][name].mean(way) for way in ("bytes_up", "bytes_down")) for name in ("fedrg", "fedavg"))
    yield Claim("It sends no more than FedAvg", ours <= 1.01 * fedavg, f"{ours / fedavg:.2f} times the bytes")
    yield Claim(
        "Its published accuracies, such as 63.29 and 64.88 on CIFAR-10, and its lead on SVHN",
        None,
        "They are from pixels, and need a GPU. See [our runs from pixels](results.md#from-pixels)",
    )


def of_ggeur(
    controls: Mapping[str, Runs], results: Results, hosts: Results, shapes: Mapping[str, Tables]
) -> Iterator[Claim]:
    ggeur, fedavg = controls["GGEUR"], controls["FedAvg"]
    yield Claim(
        "It lifts FedAvg under strong label skew",
        ahead(ggeur, fedavg),
        f"{fedavg.text()} to {ggeur.text()} in equal rounds. Published on CLIP, with more data: 58.71 to 75.72",
    )
    best = max(("FedAvg, ten epochs", "Copies, with no noise", "Round noise"), key=lambda name: controls[name].mean())
    yield Claim(
        "The gain comes from the classes' shapes",
        ahead(ggeur, controls[best]),
        f"{ggeur.text()} against {controls[best].text()} for the best control, {best.lower()}",
    )
    clean = {name: results[f"{name} by domain clean"] for name in DOMAIN_SETS}
    pairs = {name: (own["fedavg+ggeur"], own["fedavg"]) for name, own in clean.items()}
    for text, column, wins in (
        (
            "It raises the mean accuracy of the domains",
            "domain_avg",
            [ahead(*own, "domain_avg") for own in pairs.values()],
        ),
        ("It evens out the domains", "domain_std", [ahead(*own[::-1], "domain_std") for own in pairs.values()]),
    ):
        changes = ", ".join(f"{name} {new.mean(column) - old.mean(column):+.1f}" for name, (new, old) in pairs.items())
        measure = "Mean" if column == "domain_avg" else "Deviation"
        yield Claim(
            text, sum(wins) >= 2, f"{measure}, in points: {changes}. Better beyond the noise in {sum(wins)} of 3"
        )
    hosted = [(own[f"{host}+ggeur"], own[host]) for own in hosts.values() for host in HOSTS]
    gains, clear = [new.mean(SCORE) - old.mean(SCORE) for new, old in hosted], sum(ahead(*own, SCORE) for own in hosted)
    yield Claim(
        "It helps whichever method it is added to",
        clear > len(hosted) / 2,
        f"{min(gains):+.1f} to {max(gains):+.1f} points for [seven hosts](results.md#every-baseline) on digits and "
        f"pacs, and ahead beyond the noise in {clear} of {len(hosted)}",
    )
    ratios = [own["same_class_other_domain"] / own["other_class_other_domain"] for own in shapes.values()]
    reach = [own["same_class_other_domain"] / own["same_class_same_domain"] for own in shapes.values()]
    yield Claim(
        "A class's shape is more alike across domains than two classes' shapes are",
        min(ratios) > 1,
        f"{min(ratios):.1f} to {max(ratios):.1f} times the overlap. But that is only {min(reach):.0%} to "
        f"{max(reach):.0%} of the overlap within a domain",
    )
    yield Claim(
        "Its published accuracies, its lead over CLIP's own baselines, and its gain on Office-Home",
        None,
        "They need CLIP's weights, and data that is not here",
    )
