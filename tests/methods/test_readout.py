"""fedjoint's choice between the encoder's pooled output and its inner layers."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from consortium import Federation, assert_same_as, local_run
from helpers import ANIMALS, close, contents, samples_of, summary_of, task_for
from pictures import picture

import fedgeom
from fedgeom.core.random import Key
from fedgeom.core.stage import Visit
from fedgeom.data.readers.arrow import write_embeddings
from fedgeom.methods.fedjoint.readout import _compare, _leading
from fedgeom.methods.fedjoint.whitening import Whitening
from fedgeom.models.encoders import Encoder

NO_PAGES = {"report.pages": False, "report.gains": False}


@pytest.fixture(scope="module")
def layered(encoder):
    found = Encoder.named(str(encoder), None).with_layers()
    assert found.widths == (24, 8, 8)
    return found


def stored(path, encoder, informative, seed=0, rows=160):
    """Embeddings in which only the `informative` columns tell four classes apart, and the layers have other units."""
    rng = np.random.default_rng(seed)
    y, x = np.arange(rows) % 4, rng.normal(size=(rows, 40)).astype(np.float32)
    x[np.arange(rows), informative + y] += 5
    x[:, 24:] = x[:, 24:] * 0.01 + 3
    columns = {"label": ANIMALS[y], "embedding": x if encoder.widths else x[:, :24]}
    columns["content_hash"] = np.array([f"{value:014x}" for value in rng.integers(2**50, size=rows)])
    write_embeddings(path, iter([columns]), {"format": encoder.oldest_format, **encoder.as_record()})
    return path


def sites(folder, encoder, informative):
    folder.mkdir(exist_ok=True)
    return {name: stored(folder / f"{name}.parquet", encoder, informative, seed) for seed, name in enumerate("ab")}


def test_the_comparison_uses_each_rows_own_fold_and_counts_a_group_once():
    samples = samples_of(np.ones((6, 1)), [1, 1, 1, 1, 0, 0])
    samples.groups[:] = torch.tensor([0, 0, 0, 5, 1, 2])
    always_first = {"weight": torch.zeros(5, 2, 1), "bias": torch.tensor([[1.0, 0]] * 5)}
    second_in_two_folds = always_first | {"bias": torch.tensor([[0, 1.0]] * 2 + [[1, 0]] * 3)}
    found = _compare(samples, {"pooled": always_first, "layers": second_in_two_folds})
    assert (found["gain"], found["squares"]) == (3 + 1 - 1, 3**2 + 1 + 1)


def test_the_leading_components_keep_the_form_of_whitened_features():
    x = np.random.default_rng(0).normal(size=(200, 6)) * [1, 9, 2, 7, 1, 1]
    samples = samples_of(x, np.arange(200) % 2)
    stage = Whitening(task_for({"a": samples}, 2))
    record = _leading(stage.apply({}, 0, stage.site_step(Visit(samples, {}, {}, {}, Key(0))).reply), 2)
    z = stage.view(samples, record, Key(0)).x
    assert record["transform"]["matrix"].abs().argmax(0).tolist() == [3, 1]
    close(z.T @ z / 200, record["mean_squares"].diag())
    close(record["mean_squares"][:-1].sum(), 1)
    close(record["class_sums"].sum(0)[1] / 4, z[1::2].sum(0), 1e-3)


def test_layers_that_know_more_are_chosen_and_the_model_carries_them(tmp_path, layered):
    test = stored(tmp_path / "test.parquet", layered, 24, seed=9)
    run = fedgeom.fit(sites(tmp_path, layered, 24), test=test, out=tmp_path / "run", settings=NO_PAGES)
    assert (run.summary["details"]["readout"], run.summary["exchanges"] <= 14) == ("layers", True)
    assert run.summary["test"]["accuracy"] > 0.95
    description = json.loads((tmp_path / "run/model/model.json").read_text())
    assert (description["format"], description["encoder"]["widths"]) == (2, [24, 8, 8])
    with pytest.raises(fedgeom.InputError, match="embed --layers"):
        run.model.predict(stored(tmp_path / "plain.parquet", layered.without_layers(), 24))

    images = [picture((80 * seed, 90, 20), seed) for seed in range(3)]
    fedgeom.embed(images, out=tmp_path / "e.parquet", encoder=layered.name, layers=True)
    expected = run.model.predict_proba(tmp_path / "e.parquet")
    close(run.model.predict_proba(images), expected)


@pytest.mark.slow
def test_the_onnx_file_carries_the_layers(tmp_path, layered):
    import onnxruntime

    run = fedgeom.fit(sites(tmp_path, layered, 24), out=tmp_path / "run", settings=NO_PAGES)
    run.model.export(tmp_path / "model.onnx")
    images = [picture((80 * seed, 90, 20), seed) for seed in range(3)]
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"pixels": np.stack(images)})
    assert run.summary["details"]["readout"] == "layers"
    close(found, run.model.predict_proba(images), 1e-4)


@pytest.mark.parametrize(("method", "informative"), [("fedjoint", 0), ("fedavg", 24), ("fedjoint+ggeur", 24)])
def test_layers_that_are_not_read_change_nothing(tmp_path, layered, method, informative):
    def weights(name, encoder):
        data, settings = sites(tmp_path / name, encoder, informative), NO_PAGES | {"train.rounds": 2}
        fedgeom.fit(data, method=method, test=data["a"], out=tmp_path / name / "run", settings=settings)
        return contents(tmp_path / name / "run/model")

    assert weights("with", layered) == weights("without", layered.without_layers())
    assert len(fedgeom.load(tmp_path / "with/run").predict(tmp_path / "with/a.parquet")) == 160


def test_one_source_without_layers_or_the_setting_turns_them_off(tmp_path, layered):
    plain = stored(tmp_path / "plain.parquet", layered.without_layers(), 24, seed=5)
    for name, options in {"test": {"test": plain}, "set": {"settings": NO_PAGES | {"encoder.layers": False}}}.items():
        run = fedgeom.fit(sites(tmp_path, layered, 24), out=tmp_path / name, **{"settings": NO_PAGES} | options)
        assert "readout" not in run.summary["details"]


def test_embed_gives_layers_only_if_asked(tmp_path, layered):
    for layers, width in [(True, 40), (False, 24)]:
        fedgeom.embed([picture()], out=tmp_path / "e.parquet", encoder=layered.name, layers=layers)
        assert len(pq.read_table(tmp_path / "e.parquet")["embedding"][0]) == width


@pytest.mark.parametrize(("method", "everyone"), [("fedjoint", True), ("fedjoint", False), ("fedavg", True)])
def test_a_deployment_reads_the_layers_if_every_site_has_them(tmp_path, layered, method, everyone):
    paths = sites(tmp_path / "data", layered, 24)
    if not everyone:
        stored(paths["b"], layered.without_layers(), 24, seed=1)
    federation = Federation(tmp_path, paths)
    details = summary_of(federation.start(method)).get("details", {})
    assert details.get("readout") == ("layers" if everyone and method == "fedjoint" else None)
    local = local_run(paths, method, tmp_path / "local", {"report.gains": everyone})
    # A site that has the layers reads them when it fits alone, even if the federation cannot.
    assert_same_as(local, tmp_path / "run", {name: tmp_path / name for name in paths if everyone})
