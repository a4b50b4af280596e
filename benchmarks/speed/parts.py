"""Each part measures some contenders in turn, and prints a table."""

from collections.abc import Callable
from pathlib import Path

from common import show
from measuring import in_turns, measure, median, ratio, require_close

from fedgeom.utils.devices import has_bfloat16

ROUNDS = 15
BASE = {"rows": 50_000, "sites": 100, "classes": 100}
WIDTH = 128


def rounds(data: Path, repeats: int) -> None:
    contenders = {
        "fedavg": ("rounds.ours", data, "fedavg", ROUNDS),
        "A plain loop": ("rounds.plain_loop", data, ROUNDS),
        "fedrg": ("rounds.ours", data, "fedrg", ROUNDS),
        "Flower's simulator": ("rounds.flower", data, ROUNDS),
    }
    found = in_turns(contenders, repeats)
    require_close({name: own for name, own in found.items() if name != "fedrg"}, "accuracy", 0.01)
    show(
        ["A round of", "Seconds", "Times fedavg's", "CPU seconds", "Times fedavg's", "Accuracy", "Peak GB"],
        [
            [
                name,
                f"{median(own, 'seconds'):.3f}",
                ratio(own, found["fedavg"]),
                f"{median(own, 'cpu'):.3f}",
                ratio(own, found["fedavg"], "cpu"),
                f"{median(own, 'accuracy'):.1%}",
                _peak(own),
            ]
            for name, own in found.items()
        ],
    )


def cleanlab(data: Path, repeats: int) -> None:
    lines = []
    for dataset in ("cifar10", "cifar100"):
        found = in_turns({name: (f"works.{name}", data, dataset) for name in ("fedjoint", "cleanlab")}, repeats)
        cells = [
            f"{median(own, 'seconds'):.0f} s, {median(own, 'accuracy'):.1%}, {_peak(own)} GB" for own in found.values()
        ]
        lines.append([dataset, *cells, ratio(found["cleanlab"], found["fedjoint"])])
    show(["Data", "fedjoint", "cleanlab, pooled", "Its time over ours"], lines)


def embedding(data: Path, repeats: int) -> None:
    loops = {f"transformers, batches of {size}": ("works.transformers_loop", data, size) for size in (32, 4)}
    ours = {f"embed in {kind}": ("works.embed", data, kind) for kind in ("float32", *_fast_precisions())}
    found = in_turns(ours | loops, repeats)
    require_close({name: found[name] for name in ("embed in float32", *loops)}, "length", 0.05)
    require_close(found, "length", 0.5)
    best_loop = min((found[name] for name in loops), key=lambda runs: median(runs, "seconds"))
    show(
        ["Embedding by", "Seconds", "Speed over the quicker loop's", "Peak GB"],
        [[name, f"{median(own, 'seconds'):.1f}", ratio(best_loop, own), _peak(own)] for name, own in found.items()],
    )


def precision(data: Path, _: int) -> None:
    found = {kind: measure(("works.precision_of", data, kind)) for kind in _fast_precisions()}
    show(
        ["Precision", "Mean cosine to float32", "Least", "Accuracy", "In float32", "Same prediction"],
        [
            [
                kind,
                f"{own['mean']:.4f}",
                f"{own['least']:.4f}",
                *(f"{own[name]:.1%}" for name in ("fast", "exact", "agreement")),
            ]
            for kind, own in found.items()
        ],
    )


def _fast_precisions() -> list[str]:
    return ["int8", "bfloat16"] if has_bfloat16("cpu") else ["int8"]


def ray(data: Path, repeats: int) -> None:
    found = in_turns({str(count): ("works.study_on_ray", data, count) for count in (1, 2)}, repeats)
    require_close(found, "accuracy", 0)
    show(
        ["Ray workers", "Seconds", "Speed over one's"],
        [[name, f"{median(own, 'seconds'):.0f}", ratio(found["1"], own)] for name, own in found.items()],
    )


def start(data: Path, repeats: int) -> None:
    contenders = {
        "import torch": ("works.command", data, 0, "-c", "import torch"),
        "fedgeom --help": ("works.command", data, 0, "-m", "fedgeom", "--help"),
        "A mistyped key": ("works.command", data, 2, "-m", "fedgeom", "run", "study.toml", "--out", "out"),
    }
    found = in_turns(contenders, repeats)
    show(
        ["Command", "Seconds", "Share of the first"],
        [[name, f"{median(own, 'seconds'):.2f}", ratio(own, found["import torch"])] for name, own in found.items()],
    )


def scaling(data: Path, repeats: int) -> None:
    lines = []
    for method in ("fedavg", "fedjoint"):
        sizes = {"nothing": BASE} | {name: BASE | {name: 10 * size} for name, size in BASE.items()}
        found = in_turns(
            {name: ("works.generated", data, method, *own.values(), WIDTH) for name, own in sizes.items()}, repeats
        )
        for name, own in found.items():
            lines.append([method, name, f"{median(own, 'seconds'):.0f}", ratio(own, found["nothing"]), _peak(own)])
    show(["Method", "Ten times the", "Seconds", "Times the first", "Peak GB"], lines)


def memory(data: Path, _: int) -> None:
    found = {method: measure(("works.many_rounds", data, method)) for method in ("scaffold", "fedrg")}
    show(
        ["Method", "MB at round 100", "At round 1,000"],
        [[name, f"{own['early']:.0f}", f"{own['late']:.0f}"] for name, own in found.items()],
    )


def _peak(runs: list[dict[str, float]]) -> str:
    return f"{max(run['peak'] for run in runs):.1f}"


PARTS: dict[str, Callable[[Path, int], None]] = {
    part.__name__: part for part in (rounds, cleanlab, embedding, precision, ray, start, scaling, memory)
}
