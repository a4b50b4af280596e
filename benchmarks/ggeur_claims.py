"""GGEUR's claims, each tried where it should hold most clearly: extreme skew, few rows, and a second encoder.

    python benchmarks/ggeur_claims.py DATA [--out DIR] [--only PART]... [--seeds N]

DATA holds embeddings/<set> and images/<set>; docs/results.md says how to build it. The first run downloads ResNet-18.
Finished runs are kept in --out, so the command resumes.
"""

from dataclasses import replace
from typing import NamedTuple

from common import BY_DOMAIN, Bench, Runs, Tables, show
from second_encoder import with_resnet
from tuned import Methods, command, gain, rates_chosen, run, tuned, tuned_once

ROWS = {
    "cifar10": {"train": 1000, "test": 2000},
    "digits": {"train": 1500, "test": 1800},
    "pacs": {"train": 2000, "test": 2000},
}
SPLITS = {
    "label skew": {"kind": "dirichlet-floor", "sites": 10, "alpha": 0.01},
    "domains": BY_DOMAIN,
    "domains and label skew": {"kind": "label-domain", "column": "domain", "alpha": 0.1},
}
SITES = {"cifar10": 10, "digits": 3, "pacs": 4}
ADAM = {"optimizer": "adam", "learning_rate": 0.016, "weight_decay": 0.0, "rounds": 20}
"""The grid about this rate starts at the paper's 0.001. With so few rounds, FedAvg needs far more."""
HOSTS = ("fedavg", "scaffold", "moon", "feddyn", "fedopt", "fedproto", "fedntd")


class Setting(NamedTuple):
    """`official` is the protocol of GGEUR's code, in which no site ever receives the average."""

    dataset: str
    encoder: str
    split: str
    protocol: str = "standard"

    @property
    def equal_steps(self) -> Tables:
        """Filling multiplies the rows by the number of sites, so a host alone gets as many epochs."""
        return {"epochs": SITES[self.dataset]}

    def results(self, bench: Bench, methods: Methods, hidden: int | None = None) -> dict[str, Runs]:
        tables = {
            "data": {f"{part}_rows": rows for part, rows in ROWS[self.dataset].items()},
            "split": SPLITS[self.split],
            "model": {"scaling": "length"} | ({"name": "mlp", "hidden": hidden} if hidden else {}),
            "train": ADAM,
            "report": {"pages": False, "papers": False, "gains": False},
        }
        if self.protocol == "official":
            tables["train"] = ADAM | {"restart": False, "weighting": "uniform"}
            tables["method"] = {"fedavg": {"double_softmax": True}}
        source = bench if self.encoder == "DINOv2" else with_resnet(bench, self.dataset)
        search = tuned_once if hidden else tuned
        return search(source, " ".join(self) + " hosts" * bool(hidden), self.dataset, methods, tables)


def filled(**settings: str) -> Tables:
    return {"variant_of": "fedavg+ggeur", **settings}


def label_skew(bench: Bench) -> None:
    """Does GGEUR lift FedAvg, and does the gain come from the classes' covariances?"""
    settings = [
        Setting("cifar10", "DINOv2", "label skew"),
        Setting("cifar10", "ResNet-18", "label skew"),
        Setting("cifar10", "ResNet-18", "label skew", "official"),
    ]
    controls = {
        "fedavg": {},
        "equal-steps": {"variant_of": "fedavg", **settings[0].equal_steps},
        "copies": filled(offsets="none"),
        "isotropic": filled(offsets="isotropic"),
        "global-anchor": filled(anchor="global"),
    }
    found = {setting: setting.results(bench, {"published": filled(), **controls}) for setting in settings}
    lines = [
        [setting.dataset, setting.encoder, setting.protocol, runs["published"].text()]
        + [f"{runs[name].text()} ({gain(runs['published'], runs[name])})" for name in controls]
        for setting, runs in found.items()
    ]
    titles = ["FedAvg", "FedAvg, equal steps", "Copies", "Isotropic noise", "GGEUR at the global means"]
    show(["Data", "Encoder", "Protocol", "GGEUR", *titles], lines)
    print(rates_chosen(own for runs in found.values() for own in runs.values()))


def domains(bench: Bench) -> None:
    """Does it raise the domains' mean accuracy, and lower their deviation?"""
    settings = [
        Setting("digits", "ResNet-18", "domains"),
        Setting("digits", "ResNet-18", "domains", "official"),
        Setting("digits", "ResNet-18", "domains and label skew"),
        Setting("pacs", "DINOv2", "domains"),
        Setting("pacs", "DINOv2", "domains and label skew"),
        Setting("pacs", "DINOv2", "domains and label skew", "official"),
    ]
    lines, every = [], []
    for setting in settings:
        alone = {"variant_of": "fedavg", **setting.equal_steps}
        methods = {"equal-steps": alone, "published": filled(), "isotropic": filled(offsets="isotropic")}
        fedavg, ggeur, isotropic = runs = setting.results(bench, methods).values()
        gains = [gain(ggeur, other, "domain_avg") for other in (fedavg, isotropic)]
        means = [own.text("domain_avg") for own in (fedavg, ggeur)]
        lines.append([*setting, *means, *gains, gain(ggeur, fedavg, "domain_std")])
        every += runs
    titles = ["FedAvg, equal steps", "GGEUR", "Gain", "Gain on isotropic noise", "Change in deviation"]
    show(["Data", "Encoder", "Sites", "Protocol", *titles], lines)
    print(rates_chosen(every))


def hosts(bench: Bench) -> None:
    """Does it help whichever method it is added to? FedProto needs a hidden layer, so all get one. Seed 0 tunes."""
    setting = Setting("pacs", "DINOv2", "domains and label skew")
    methods = {f"{host}-alone": {"variant_of": host, **setting.equal_steps} for host in HOSTS}
    runs = setting.results(bench, methods | {f"{host}+ggeur": {} for host in HOSTS}, hidden=64)
    pairs = {host: (runs[f"{host}-alone"], runs[f"{host}+ggeur"]) for host in HOSTS}
    lines = [
        [host, alone.text("domain_avg"), helped.text("domain_avg"), gain(helped, alone, "domain_avg")]
        for host, (alone, helped) in pairs.items()
    ]
    show(["Host", "Alone, equal steps", "With GGEUR", "Gain"], lines)
    print(rates_chosen(runs.values()))


def premise(bench: Bench) -> None:
    """Is a class's shape alike across domains? A run records this for a figure, on all of each set's rows."""
    tables = {"split": BY_DOMAIN, "train": {"rounds": 1}, "report": {"pages": False, "gains": False}}
    keys = [f"{label}_class_{domain}_domain" for label in ("same", "other") for domain in ("same", "other")]
    lines = []
    for name in ("digits", "office_caltech10", "pacs"):
        runs = run(replace(bench, seeds=1), f"shapes {name}", name, {"ggeur": {"per_class": 1}}, tables)["ggeur"]
        overlaps = runs.stored("report.json")[0]["figures"]["shapes"]
        lines.append([name, *(f"{overlaps[key]:.3f}" for key in (*keys, "chance"))])
    show(["Data", "Same class and domain", "Same class only", "Same domain only", "Neither", "Random axes"], lines)


if __name__ == "__main__":
    command(__doc__, "ggeur", {"label-skew": label_skew, "domains": domains, "hosts": hosts, "premise": premise}, 5)
