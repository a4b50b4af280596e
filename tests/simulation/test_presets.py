"""The papers' experiments, and looking before starting one."""

import re
import tomllib
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from helpers import FROM_PIXELS, NO_REPORTS, TINY_NETWORK, blobs, cli, rows_of, swatches, write_table
from pictures import site_rows, write_site
from PIL import Image

import fedgeom
from fedgeom import InputError
from fedgeom.simulation.presets import open_study
from fedgeom.simulation.published import Published

PRESETS = [preset["name"] for preset in fedgeom.list_presets()]


def runs_of(name, **settings):
    return open_study(Path(name)).with_overrides(settings).runs()


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_is_valid_and_each_table_of_figures_belongs_to_a_run(name):
    study = open_study(Path(name))
    runs = study.runs()
    assert study.warnings(runs) == []
    for table in Published.of(study).tables:
        assert any(any(Published([table]).beside(run).values()) for run in runs)


def test_fedrgs_presets_have_the_papers_settings():
    (run,) = runs_of("fedrg-cifar100", methods="fedrg", **{"noise.kind": "pairflip", "noise.scope": "local"})
    assert (run.model.name, run.recipe.host.clusters, run.noise.rate, run.split.alpha) == ("resnet34", 50, 0.4, 0.1)
    assert (run.train.rounds, run.pixels.pretrain, run.train.fraction, run.train.batch_size) == (500, 0.3, 0.5, 64)
    assert Published.of(open_study(Path("fedrg-cifar100"))).beside(run) == {"published_accuracy": 0.576}
    assert not any(run.pixels.flip or run.pixels.cutout for run in runs_of("fedrg-svhn-cpu"))


def test_ggeurs_presets_come_in_both_protocols():
    corrected, official = (
        runs_of(name, methods="fedavg+ggeur")[0] for name in ("ggeur-cifar100", "ggeur-cifar100-official")
    )
    for run, expected in ((corrected, (True, "samples", False, 1)), (official, (False, "uniform", True, 0.8))):
        host, add_on = run.recipe.parts
        assert (run.train.restart, run.train.weighting, host.double_softmax, add_on.coverage) == expected
        assert (run.train.rounds, run.train.epochs, run.train.optimizer, run.model.scaling) == (100, 10, "adam", "none")


def test_a_study_extends_a_preset_as_set_would(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text('extends = "fedrg-cifar10-cpu"\nmethods = ["sce"]\n[noise]\nkind = "pairflip"\n[data]\ntrain = "x"')
    (run,) = open_study(path).runs()
    assert (run.noise.kind, run.noise.rate, run.data.train, run.train.rounds) == ("pairflip", 0.4, tmp_path / "x", 100)


def test_the_commands_list_print_and_refuse(tmp_path):
    assert all(re.search(f"^{name} ", listed, re.M) for listed in [cli("presets").stdout] for name in PRESETS)
    assert tomllib.loads(cli("presets", "fedrg-cifar10").stdout)["train"]["rounds"] == 500
    assert "Did you mean 'fedrg-cifar10'" in cli("run", "fedrg-cifar1O", "--out", tmp_path, status=2).stderr
    assert "--out" in cli("run", "fedrg-cifar10", status=2).stderr


def test_a_dry_run_tells_the_runs_the_data_and_the_time_and_fetches_nothing(tmp_path):
    done = cli("run", "fedrg-cifar10-cpu", "--dry-run", "--set", "data.folder=data", cwd=tmp_path)
    assert len(done.stdout.splitlines()) == 8
    assert re.search(r"CIFAR-10: will be downloaded from https://\S+ into \S+data\. We have never tried", done.stderr)
    assert re.search(r"roughly \d+ \w+ for 8 runs", done.stderr)
    assert not list(tmp_path.iterdir())


def test_a_preset_runs_on_other_data_with_the_published_figure_beside_it(tmp_path):
    settings = {"data.train": swatches(), "data.test": swatches(40), "methods": ["fedrg", "fedavg"], "train.rounds": 2}
    rows = fedgeom.run(
        "fedrg-cifar10", out=tmp_path, settings=FROM_PIXELS | settings | {"noise.scope": "global", "report": NO_REPORTS}
    )
    assert [row["published_accuracy"] for row in rows] == [0.6329, None, 0.6488, None]
    assert rows_of(tmp_path / "results.csv")[0]["published_accuracy"] == "0.6329"


@pytest.mark.parametrize("name", ["ggeur-digits-cpu", "ggeur-office-home-official", "ggeur-pacs"])
def test_a_domain_preset_runs_on_embeddings(tmp_path, name):
    for part in ("train", "test"):
        write_table(tmp_path / f"{part}.parquet", blobs(240) | {"domain": ["a", "b", "c"] * 80})
    settings = {
        "data.folder": tmp_path,
        "encoder": {},
        "report.pages": False,
        "train.rounds": 2,
        "train.epochs": 1,
        "methods": ["fedavg+ggeur"],
    }
    (row,) = fedgeom.run(name, out=tmp_path / "out", settings=settings)
    assert (row["status"], row["domain_avg"] > 0) == ("done", True)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"extends": "fedrg"}, "Unknown study file or preset 'fedrg'"),
        ({"data": {"name": "cifar-10"}}, "Did you mean 'cifar10'"),
        ({"data": {"train": "x", "folder": "y"}}, "data.folder applies only to a public data set"),
        ({"data": {"name": "svhn"}, "published": {"accuracy": 1}}, r"\[\[published\]\]"),
    ],
)
def test_slips_are_named(tmp_path, tables, message):
    with pytest.raises(InputError, match=message):
        fedgeom.run(tables, out=tmp_path, settings={"data.download": False})


def test_fit_predict_and_export_from_pixels(tmp_path):
    for seed, site in enumerate(("north", "south")):
        write_site(tmp_path / site, site_rows(80, seed, wrong=8))
    network = ("--model", TINY_NETWORK, "--image-size", 12, "--set", "train.rounds=10")
    cli("fit", "north", "south", "--out", "run", *network, cwd=tmp_path)
    flagged = [row["id"] for row in rows_of(tmp_path / "run/sites/north/audit.csv") if row["flagged"] == "true"]
    assert sorted(int(Path(name).stem) for name in flagged) == [*range(8)]

    assert "--module FILE.py:NAME" in cli("predict", "run", "north", "--out", "p.csv", cwd=tmp_path, status=2).stderr
    cli("predict", "run", "north", "--out", "p.csv", "--module", TINY_NETWORK, "--probabilities", cwd=tmp_path)
    cli("export", "run", "--out", "m.onnx", "--module", TINY_NETWORK, cwd=tmp_path)
    row = rows_of(tmp_path / "p.csv")[3]
    pixels = np.asarray(Image.open(tmp_path / "north" / row["id"]))[None]
    (probabilities,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"pixels": pixels})
    assert probabilities[0] == pytest.approx([float(own) for name, own in row.items() if name[:2] == "p_"], abs=1e-4)
