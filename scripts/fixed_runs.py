"""The small seeded runs that `compare_runs.py` records and checks.

Each case starts in an empty working folder, writes its data under `in/` and leaves its results under `out/`. The cases
use only the public API and the command line, so that the same file runs against any version of fedgeom.
"""

import csv
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_digits

import fedgeom

CLASSES = np.array(["zero", "one", "two", "three", "four"])
SITES = {"east": slice(0, 260), "north": slice(260, 440), "south": slice(440, 560)}
TEST = slice(560, 700)
EMBEDDING_METHODS = """
    fedjoint fedrg ggeur fedavg fedprox moon ccvr feddisco fedsam fedexp fedinit scaffold feddyn fedopt fedproto fedntd
    fedmix fedfa fedgen ggeur-local sce fedlsr fednoro fedelc fedcorr fedclean fedcni fedrom fed3r pooled solo
"""
"""The methods are listed by hand, so that a new one does not change the study."""
CLIP_METHODS = ["zeroshot", "fedclip", "fedtpg"]
DEPLOYMENT_SECONDS = 300


def fit_embeddings() -> None:
    """Fit fedjoint to three sites of embeddings, and predict the test data."""
    sites = write_sites()
    fedgeom.fit(sites, test=write_embeddings("test", TEST), out="out/run", progress=False)
    command("predict", "out/run", "in/test.npz", "--out", "out/predictions.csv", "--probabilities")


def fit_corrections() -> None:
    """Fit the same sites after a review that corrected some labels and confirmed others."""
    labels = digits(SITES["north"])[1]
    write_csv("in/corrections.csv", [("site", "id", "label"), *(("north", row, labels[row]) for row in range(40))])
    test = write_embeddings("test", TEST)
    fedgeom.fit(write_sites(), test=test, corrections="in/corrections.csv", out="out/run", progress=False)


def fit_table() -> None:
    """Fit one CSV table of two classes, with features in different units, groups, and a row without a label."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(360, 4))
    labels = np.where((features[:, :2].sum(1) > 0.5) ^ (rng.random(360) < 0.1), "ill", "well")
    labels[7] = ""
    values = (features * [1, 1000, 0.01, 5] + [0, 5000, 0, 37]).round(5)
    rows = [(f"r{row}", "abc"[row % 3], f"p{row // 6}-{row % 3}", labels[row], *values[row]) for row in range(360)]
    header = ("id", "clinic", "patient", "label", "marker", "count", "ratio", "temperature")
    write_csv("in/train.csv", [header, *rows[:300]])
    write_csv("in/test.csv", [header, *rows[300:]])
    columns = ("--site-column", "clinic", "--group-column", "patient")
    command("fit", "in/train.csv", *columns, "--test", "in/test.csv", "--out", "out/run")
    command("predict", "out/run", "in/test.csv", "--out", "out/predictions.csv", "--probabilities", "--balanced")


def fit_images() -> None:
    """Embed, fit and predict folders of images, one of them damaged, and run the methods that need CLIP's text."""
    encoder = write_clip()
    sites = {name: write_images(name, rows, wrong=0.15) for name, rows in SITES.items() if name != "east"}
    test = write_images("test", TEST)
    Path(sites["north"], "one", "damaged.png").write_bytes(b"This is not an image.")
    fedgeom.embed(test, out="out/embeddings.parquet", encoder=encoder, views=2, progress=False)
    fedgeom.fit(sites, test=test, encoder=encoder, out="out/run", progress=False)
    command("predict", "out/run", test, "--out", "out/predictions.csv", "--probabilities")
    study = {"methods": CLIP_METHODS, "data": {"sites": sites, "test": test}, "encoder": {"name": encoder}}
    run_study(study | {"train": {"rounds": 2}, "report": {"pages": False, "papers": False}})


def paper_methods() -> None:
    """Run FedRG and MOON with GGEUR under two kinds of noise, with their reports."""
    study = simulation(["fedrg", "moon+ggeur"], rounds=6)
    run_study(study | {"seeds": [1], "sweep": {"noise.kind": ["symmetric", "pairflip"]}, "noise": {"rate": 0.3}})


def every_method() -> None:
    """Run every built-in method that takes plain embeddings, where half the sites have wrong labels."""
    study = simulation(EMBEDDING_METHODS.split(), rounds=10)
    noise = {"kind": "fednoro", "noisy_sites": 0.5}
    run_study(study | {"noise": noise, "report": {"pages": False, "papers": False}})


def from_pixels() -> None:
    """Train a small ResNet with FedRG and fedjoint, and with FedAvg where BatchNorm stays at the sites."""
    train, test = write_images("train", slice(0, 160)), write_images("test", slice(560, 600))
    model = {"name": "resnet-small", "image_size": 8}
    study = {
        "data": {"train": train, "test": test},
        "split": {"sites": 2},
        "noise": {"kind": "symmetric", "rate": 0.2},
        "train": {"rounds": 4, "batch_size": 32},
        "report": {"pages": False, "papers": False},
    }
    run_study(study | {"methods": ["fedrg", "fedjoint"], "model": model})
    run_study(study | {"methods": ["fedavg"], "model": model | {"local": ["batchnorm"]}}, out="out/local")


def deployed() -> None:
    """Run fedjoint with a coordinator and two sites as processes on loopback. It needs Flower and nginx."""
    sites = {name: path for name, path in write_sites().items() if name != "east"}
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    test = write_embeddings("test", TEST)
    command("coordinator", "init", "home", "--address", address, "--classes", ",".join(CLASSES), "--test", test)
    for name in sites:
        command("coordinator", "invite", "home", name, "--out", f"{name}.invitation")
    with ExitStack() as stack:
        processes = [start(stack, "coordinator", "start", "home", "--out", "out/coordinator")]
        for name, path in sites.items():
            processes.append(start(stack, "site", f"{name}.invitation", path, "--out", f"out/{name}"))
        requests = [f"{name}.request" for name in sites]
        wait_until(lambda: all(Path(request).exists() for request in requests), processes)
        command("coordinator", "approve", "home", *requests)
        wait_until(lambda: all(process.poll() == 0 for process in processes), processes)


CASES: dict[str, Callable[[], None]] = {
    "fit": fit_embeddings,
    "corrections": fit_corrections,
    "table": fit_table,
    "images": fit_images,
    "papers": paper_methods,
    "methods": every_method,
    "pixels": from_pixels,
    "deployed": deployed,
}


def digits(rows: slice, wrong: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """Return these rows of the first five digits, with about the share `wrong` of their labels changed."""
    x, y = load_digits(n_class=len(CLASSES), return_X_y=True)
    rng = np.random.default_rng(rows.start)
    shifts = rng.integers(1, len(CLASSES), len(y)) * (rng.random(len(y)) < wrong)
    return x[rows].astype(np.float32), CLASSES[(y + shifts) % len(CLASSES)][rows]


def write_embeddings(name: str, rows: slice, wrong: float = 0.0) -> str:
    x, labels = digits(rows, wrong)
    np.savez(f"in/{name}.npz", embedding=x, label=labels)
    return f"in/{name}.npz"


def write_sites() -> dict[str, str]:
    return {name: write_embeddings(name, SITES[name], wrong) for name, wrong in zip(SITES, (0, 0.3, 0.15), strict=True)}


def write_images(name: str, rows: slice, wrong: float = 0.0) -> str:
    for number, (pixels, label) in enumerate(zip(*digits(rows, wrong), strict=True)):
        folder = Path("in", name, label)
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray((pixels.reshape(8, 8, 1) * [15, 11, 7]).astype(np.uint8)).save(folder / f"{number}.png")
    return f"in/{name}"


def write_csv(path: str, rows: Iterable[Sequence[object]]) -> None:
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def write_clip() -> str:
    """Save a tiny CLIP with seeded random weights, and return its folder."""
    import transformers  # It takes seconds to import, and one case needs it.

    transformers.logging.disable_progress_bar()
    folder = "in/encoder"
    letters = [letter + end for letter in "abcdefghijklmnopqrstuvwxyz." for end in ("", "</w>")]
    vocabulary = {token: place for place, token in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])}
    transformers.CLIPTokenizer(vocab=vocabulary, merges=[]).save_pretrained(folder)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    text = sizes | {"vocab_size": 56, "bos_token_id": 54, "eos_token_id": 55, "pad_token_id": 55}
    vision = sizes | {"image_size": 16, "patch_size": 8}
    torch.manual_seed(0)
    config = transformers.CLIPConfig(text_config=text, vision_config=vision, projection_dim=16)
    transformers.CLIPModel(config).save_pretrained(folder)
    processor = transformers.CLIPImageProcessorPil(size={"shortest_edge": 18}, crop_size={"height": 16, "width": 16})
    processor.save_pretrained(folder)
    return folder


def simulation(methods: list[str], rounds: int) -> dict[str, Any]:
    """Return a study of an MLP at six skewed sites, half of which take part in each round."""
    return {
        "methods": methods,
        "data": {"train": write_embeddings("train", slice(0, TEST.start)), "test": write_embeddings("test", TEST)},
        "split": {"kind": "dirichlet", "sites": 6, "alpha": 1.0},
        "model": {"name": "mlp", "hidden": 16},
        "train": {"rounds": rounds, "fraction": 0.5, "batch_size": 32, "learning_rate": 0.05},
    }


def run_study(study: dict[str, Any], out: str = "out/study") -> None:
    for row in fedgeom.run(study, out=out, progress=False):
        if row["status"] != "done":
            raise RuntimeError(f"The run {row['run']} failed: {row['error']}")


def command(*arguments: str) -> None:
    done = subprocess.run([sys.executable, "-m", "fedgeom", *arguments], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"`fedgeom {' '.join(arguments)}` failed:\n{done.stderr}")


def start(stack: ExitStack, *arguments: str) -> subprocess.Popen[bytes]:
    """Start a command that is ended when the stack closes, and that writes to `processes.log`."""
    log = stack.enter_context(Path("processes.log").open("a"))  # noqa: SIM115
    command_line = [sys.executable, "-m", "fedgeom", *arguments]
    process = stack.enter_context(subprocess.Popen(command_line, stdout=log, stderr=log))
    stack.callback(process.kill)
    return process


def wait_until(condition: Callable[[], bool], processes: Sequence[subprocess.Popen[bytes]]) -> None:
    deadline = time.monotonic() + DEPLOYMENT_SECONDS
    while not condition():
        if any(process.poll() for process in processes) or time.monotonic() > deadline:
            raise RuntimeError(f"The deployment failed or took too long:\n{Path('processes.log').read_text()}")
        time.sleep(0.2)
