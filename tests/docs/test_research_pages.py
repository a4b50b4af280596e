"""The pages on studies, on writing a method, and on the output."""

import contextlib
import io
import json
import re
import tomllib

import pytest
from helpers import blobs, rows_of, same, simulate, summary_of, swatches, write_table
from manual import ROOT, follows
from PIL import Image

import fedgeom
from fedgeom.config.study import parse_assignments
from fedgeom.simulation.presets import open_study

NOT_RUN = {"docs/simulation.md": {"pip install": "It installs packages."}}
OWN, STUDIES = "docs/own-method.md", "docs/simulation.md"
FRAGMENTS = {
    '"~/data"': 1,
    "label_worst": 1,
    "method.fedrg.threshold": 9,
    "variant_of": 3,
    "[tuning]": 4,
    "learning_rate_floor": 1,
    "extends =": 2,
}
"""The number of lines of results that each partial study file describes."""


@pytest.fixture
def no_charts(monkeypatch):
    """Drawing takes most of a small study's time, and tests/reports checks it."""
    monkeypatch.setattr("fedgeom.reports.drawing.draw", lambda chart, suffixes: dict.fromkeys(suffixes, b"<svg/>"))


@follows("docs/first-study.md")
@pytest.mark.usefixtures("no_charts")
def test_the_tutorial_ends_in_a_tuned_table_and_repeats_only_the_edited_method(reader):
    reader.run(through="--dry-run")
    assert len(open_study(reader.folder / "study.toml").runs()) == 24
    smaller = ["seeds=0", "train.rounds=3", "data.train_rows=300", "split.sites=3", "method.fedjoint.exchanges=6"]
    reader.flags["run"] = [word for each in smaller for word in ("--set", each)]
    assert '"loss": ' in reader.run(through="rounds.jsonl")
    assert re.search(r"capped +pairflip +learning_rate=\S+ cap=\S+", reader.run(through="--out tuned"))
    table = reader.run(through=".tex")
    assert all(word in table for word in ("capped", "pairflip", "tab:accuracy", "5 to 6 candidates"))
    assert (reader.folder / "tuned/export/loss-1-1.pdf").exists()

    with (reader.folder / "capped.py").open("a") as file:
        file.write("# Edited.\n")
    assert "6 of 8 runs are already done" in reader.run()
    assert [row["status"] for row in rows_of(reader.folder / "results/results.csv")] == ["done"] * 8


@follows(OWN, skip=["pytest test_capped.py", "test_capped.py"])
def test_each_example_of_a_method_does_what_the_page_says(reader):
    for seed, site in enumerate(["north", "south"]):
        write_table(reader.folder / f"{site}.npz", blobs(seed=seed))
    reader.flags["fit"] = ["--set", "train.rounds=2", "--set", "report.pages=false"]
    reader.run()
    assert summary_of(reader.folder / "run")["settings"]["method"]["capped"]["cap"] == 3

    def trained(method, **settings):
        return simulate(f"{reader.folder}/{method}", settings)

    plain, momentum = simulate("fedavg"), trained("momentum.py:Momentum")
    assert not same(momentum.model, plain.model)
    assert momentum.ledger.bytes_down == plain.ledger.bytes_down
    assert not same(trained("anchored.py:Anchored").model, plain.model)

    def fitted(method):
        settings = {"train.rounds": 5, "report.pages": False}
        out = reader.folder / method.partition(".")[0]
        fedgeom.fit([blobs(), blobs(seed=1)], method=f"{reader.folder}/{method}", out=out, settings=settings)
        return out

    assert summary_of(fitted("anchored.py:Anchored"))["details"]["final_drift"] > 0
    lines = (fitted("warmed.py:Warmed") / "rounds.jsonl").read_text().splitlines()
    assert [json.loads(line)["stage"] for line in lines] == ["train"] + ["capped"] * 4

    def capped_prox(mu, cap):
        return trained("capped_prox.py:CappedProx", **{"method.capped-prox": {"mu": mu, "cap": cap}}).model

    fedprox = simulate("fedprox", {"method.fedprox.mu": 1.0}).model
    assert same(capped_prox(mu=1.0, cap=1e9), fedprox)
    assert not same(capped_prox(mu=1.0, cap=1.0), fedprox)
    assert not same(capped_prox(mu=0.0, cap=1e9), fedprox)


@pytest.mark.slow
@follows(OWN, "capped.py", "momentum.py", "anchored.py", "warmed.py", "test_capped.py", "pytest test_capped.py")
def test_the_examples_pass_the_shared_tests(reader):
    reader.run(through="test_capped.py")
    others = {"Momentum": "momentum.py", "Anchored": "anchored.py", "Warmed": "warmed.py"}
    with (reader.folder / "test_capped.py").open("a") as file:
        file.writelines(f'class Test{name}(MethodTests): method = "{path}:{name}"\n' for name, path in others.items())
    assert "35 passed" in reader.run()


@pytest.fixture
def small_study(reader):
    """The page's study file, and a reader that runs two of its methods for two rounds on made-up data."""
    for seed, part in enumerate(["train", "test"]):
        write_table(reader.folder / f"cifar10/{part}.parquet", blobs(seed=seed))
    reader.run(through="study.toml")
    path = reader.folder / "study.toml"
    assert len(open_study(path).runs()) == 30
    text = re.sub(r"methods = .*\nseeds = .*", 'methods = ["sce", "fedrg"]', path.read_text())
    smaller = text.replace("rounds = 100", "rounds = 2").replace("sites = 10", "sites = 3")
    path.write_text(f"{smaller}[report]\npages = false\npapers = false\n")
    reader.replace = {"rounds=50": "rounds=2"}
    return reader.folder


@follows(
    STUDIES, "study.toml", "--out results", "fedgeom split", 'kind = "file"', "--tensorboard", "callback=", "--shard"
)
def test_a_study_is_run_saved_tracked_and_sharded(reader, small_study):
    reader.run(through="fedgeom split")
    results = rows_of(small_study / "results/results.csv")
    assert [row["status"] for row in results] == ["done"] * 4

    tables = tomllib.loads((small_study / "study.toml").read_text()) | tomllib.loads(reader.take('kind = "file"'))
    del tables["noise"], tables["sweep"]
    with contextlib.chdir(small_study):
        loaded = fedgeom.run(tables, out="loaded", progress=False)
    original = [float(row["accuracy"]) for row in results if row["noise.kind"] == "pairflip"]
    assert [row["accuracy"] for row in loaded] == pytest.approx(original, abs=1e-6)

    reader.shell("export SLURM_ARRAY_TASK_ID=1")
    assert len(re.findall(r"^sce,noise.kind=pairflip,seed=0 [12] \d\S* \d", reader.run(), re.MULTILINE)) == 2
    assert len(list(small_study.glob("logs/*/events.*"))) == 4
    assert len(rows_of(small_study / "sharded/results.csv")) == 1


@pytest.mark.slow
@follows(STUDIES, "study.toml", "--engine ray")
def test_a_study_runs_on_ray(reader, small_study):
    reader.flags["run"] = ["--workers", 1]
    reader.run()
    assert [row["status"] for row in rows_of(small_study / "parallel/results.csv")] == ["done"] * 4


@follows(STUDIES, "fedgeom presets")
def test_a_preset_is_listed_printed_and_run_on_other_data(reader):
    for seed, part in enumerate(["train", "test"]):
        images = swatches(60, seed=seed)
        encoded = [{"bytes": png(image), "path": None} for image in images["image"]]
        write_table(reader.folder / f"cifar10/{part}.parquet", images | {"image": encoded})
    smaller = ["train.rounds=2", "split.kind=iid", "split.sites=2", "model.image_size=8", "noise.kind=symmetric"]
    reader.flags["run"] = [
        word for each in [*smaller, "report.pages=false", "report.papers=false"] for word in ("--set", each)
    ]
    assert "ggeur-office-home" in reader.run()
    assert [row["status"] for row in rows_of(reader.folder / "quick/results.csv")] == ["done"] * 2


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@follows(STUDIES, *FRAGMENTS)
def test_each_partial_study_is_valid(reader):
    for piece, count in FRAGMENTS.items():
        tables = tomllib.loads(reader.take(piece))
        data = {} if tables.keys() & {"data", "extends"} else {"data": {"name": "cifar10"}}
        assert len(open_study(tables | data).runs()) == count, piece


def test_every_example_study_is_valid():
    for path in ROOT.glob("examples/*.toml"):
        suggested = re.findall(r"--set (\S+)", path.read_text())
        assert len(open_study(path).with_overrides(parse_assignments(suggested)).runs()) > 1


@follows("docs/output.md")
@pytest.mark.usefixtures("no_charts")
def test_the_page_on_output_names_every_key_of_a_summary_and_rebuilds_a_report(reader):
    settings = {"report.pages": False}
    run = fedgeom.fit([blobs(), blobs(seed=1)], test=blobs(seed=2), out=reader.folder / "run", settings=settings)
    reader.run()
    assert (reader.folder / "run/report.html").exists() and (reader.folder / "run/export/learning.pdf").exists()
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", (ROOT / "docs/output.md").read_text()))))
    assert {*run.summary, *run.summary["test"], *run.summary["sites"][0]} - named == set()


def test_every_file_that_the_architecture_names_exists():
    paths = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", (ROOT / "docs/architecture.md").read_text())
    assert [path for path in paths if not any((top / path).exists() for top in (ROOT, ROOT / "src/fedgeom"))] == []
