"""The encoder's precision: its arithmetic, and how caches, files, models and federations keep to one."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from consortium import Federation, stop_the_clock
from helpers import blobs, cli, close, summary_of
from pictures import COLOURS, picture, save_tiny_encoder, site_rows, write_site

import fedgeom
from fedgeom.core.random import Key
from fedgeom.models.backbones import precision
from fedgeom.models.backbones.precision import Int8Linear
from fedgeom.utils.progress import Progress

IMAGES = [picture(colour, seed) for seed, colour in enumerate(COLOURS.values())]
INT8 = {"encoder.precision": "int8"}
QUICK = {"method": "fedavg", "progress": False}
SHORT = {"train.rounds": 3, "report.pages": False}

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture(scope="module")
def transformer(tmp_path_factory):
    return save_tiny_encoder(tmp_path_factory.mktemp("transformer"), "dinov2")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return write_site(tmp_path_factory.mktemp("site") / "north", site_rows(30))


@pytest.fixture
def warnings(monkeypatch):
    seen = []
    monkeypatch.setattr(Progress, "warn", lambda _, text: seen.append(text))
    return seen


def embedded(data, path, encoder, kind=None):
    fedgeom.embed(data, out=path, encoder=encoder, settings={"encoder.precision": kind}, progress=False)
    return np.array(pq.read_table(path)["embedding"].to_pylist())


def layer_with(weight, bias=None):
    layer = torch.nn.Linear(*reversed(weight.shape), bias=bias is not None).requires_grad_(False)
    layer.load_state_dict({"weight": weight} | ({} if bias is None else {"bias": bias}))
    return layer


@pytest.mark.parametrize("has_kernel", [True, False])
def test_int8_rounds_each_token_and_each_row_of_weights_to_its_own_scale(has_kernel, monkeypatch):
    if not has_kernel:
        monkeypatch.setattr(precision, "_has_int8_kernel", lambda weight: False)
    layer = Int8Linear(layer_with(torch.tensor([[63, 1.4], [0, 0], [-6.3, 0.26]]), torch.tensor([1.0, 2, 3])))
    tokens = torch.tensor([[[127, -1.6], [0, 0], [0.026, -1.27]]])
    # The weights become (63, 1) and (-6.3, 0.3), and the tokens (127, -2) and (0.03, -1.27).
    close(layer(tokens), [[[8000, 2, -797.7], [1, 2, 3], [1.62, 2, 2.43]]], 1e-3)


def test_the_integer_kernel_is_exact_even_at_the_largest_values(monkeypatch):
    weight = torch.cat([torch.ones(2, 1536), -torch.ones(2, 1536), Key("weight").normal(4, 1536)])
    tokens = torch.cat([torch.ones(1, 1536), Key("tokens").normal(1536, 5).T]).T.contiguous().T
    by_kernel = Int8Linear(layer_with(weight))(tokens)
    monkeypatch.setattr(precision, "_has_int8_kernel", lambda weight: False)
    close(by_kernel, Int8Linear(layer_with(weight))(tokens), 1e-3)
    close(by_kernel[0, :4], [1536, 1536, -1536, -1536], 1e-3)


@pytest.mark.parametrize("kind", ["int8", "bfloat16"])
@pytest.mark.parametrize("texts", [False, True])
def test_a_fast_precision_is_near_float32_and_has_its_own_cache(kind, texts, tmp_path, request, monkeypatch):
    monkeypatch.setattr(precision, "has_bfloat16", lambda device: True)  # Where it has not, PyTorch emulates it.
    encoder = request.getfixturevalue("sentence_encoder" if texts else "transformer")
    data = {"text": ["please refund my order", "the parcel is late again"]} if texts else IMAGES
    exact, fast, again = (embedded(data, tmp_path / "e.parquet", encoder, each) for each in (None, kind, "float32"))
    assert 0 < np.abs(fast - exact).max() < 0.05 * np.abs(exact).max()
    assert np.array_equal(again, exact)


def test_a_device_without_bfloat16_says_so_and_uses_float32(tmp_path, transformer, warnings, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    found = [embedded(IMAGES, tmp_path / "e.parquet", transformer, kind) for kind in (None, "bfloat16")]
    assert np.array_equal(*found)
    assert ["has no bfloat16" in warning for warning in warnings] == [True]


def test_the_path_for_amds_processors_gives_the_same_embeddings(tmp_path, transformer, monkeypatch):
    found = []
    for is_slow in (False, True):
        monkeypatch.setattr(precision, "_mkl_is_slow", lambda is_slow=is_slow: is_slow)
        monkeypatch.setenv("FEDGEOM_CACHE", str(tmp_path / str(is_slow)))
        found.append(embedded(IMAGES, tmp_path / "e.parquet", transformer))
    close(*found, 1e-4)


def test_a_model_records_its_precision_and_predicts_in_it(tmp_path, transformer, site):
    cli("fit", site, "--out", tmp_path / "run", "--encoder", transformer, "--precision", "int8", "--method", "fedavg")
    stored = json.loads((tmp_path / "run/model/model.json").read_text())
    assert (stored["format"], stored["encoder"]["precision"]) == (2, "int8")
    model = fedgeom.load(tmp_path / "run", progress=False)
    fast, exact = (embedded(IMAGES, tmp_path / f"{kind}.parquet", transformer, kind) for kind in ("int8", "float32"))
    by_images = model.predict_proba(IMAGES)
    assert (
        np.abs(by_images - model.predict_proba(fast)).max() < np.abs(by_images - model.predict_proba(exact)).max() / 10
    )
    with pytest.raises(fedgeom.InputError, match="with --precision int8"):
        model.predict(tmp_path / "float32.parquet")
    with pytest.raises(fedgeom.InputError, match=r"encoder\.precision"):
        fedgeom.fit([site], out=tmp_path / "run", encoder=transformer, **QUICK)


def test_a_file_of_embeddings_passes_its_precision_on(tmp_path, transformer, site):
    cli("embed", site, "--out", file := tmp_path / "north.parquet", "--encoder", transformer, "--precision", "int8")
    for name, encoder in {"unnamed": None, "named": transformer}.items():
        fedgeom.fit({"a": file, "b": site}, out=tmp_path / name, encoder=encoder, settings=SHORT, **QUICK)
        assert summary_of(tmp_path / name)["encoder"]["precision"] == "int8"
    with pytest.raises(fedgeom.InputError, match="with --precision float32"):
        fedgeom.fit([file], out=tmp_path / "other", settings={"encoder.precision": "float32"}, **QUICK)


def test_an_export_warns_that_it_runs_in_float32(tmp_path, transformer, site, warnings, monkeypatch):
    monkeypatch.setattr("fedgeom.models.export.as_onnx", lambda *_: b"")
    fedgeom.fit([site], out=tmp_path / "run", encoder=transformer, settings=SHORT | INT8, **QUICK)
    fedgeom.load(tmp_path / "run").export(tmp_path / "model.onnx")
    assert "made in int8, and the exported encoder runs in float32" in warnings[-1]


def test_a_precision_that_cannot_apply_is_refused(tmp_path, encoder):
    with pytest.raises(fedgeom.InputError, match="is for linear layers, and this encoder has none"):
        embedded(IMAGES, tmp_path / "e.parquet", encoder, "int8")
    with pytest.raises(fedgeom.InputError, match="'float32', 'bfloat16' or 'int8'"):
        embedded(IMAGES, tmp_path / "e.parquet", encoder, "half")
    table = {"a": blobs()["embedding"][:, 0], "b": blobs()["embedding"][:, 1], "label": blobs()["label"]}
    with pytest.raises(fedgeom.InputError, match="need no encoder"):
        fedgeom.fit({"a": table}, out=tmp_path / "run", settings=INT8, **QUICK)


def test_a_federation_has_the_precision_of_its_invitations(tmp_path, transformer, monkeypatch):
    stop_the_clock(monkeypatch)
    sites = {name: write_site(tmp_path / "data" / name, site_rows(60, seed)) for seed, name in enumerate("ab")}
    federation = Federation(tmp_path, sites, {"encoder.name": transformer}, None, COLOURS, **INT8)
    with pytest.raises(fedgeom.InputError, match="precision must be the same everywhere, and differs at 'a', 'b'"):
        federation.start("fedavg", **{"encoder.precision": "float32"})
    for folder in (federation.start("fedavg"), tmp_path / "a"):
        assert json.loads((folder / "model/model.json").read_text())["encoder"]["precision"] == "int8"
    federation.overrides["b"] |= {"encoder.precision": "float32"}
    with pytest.raises(fedgeom.InputError, match="precision"):
        federation.restart("b")
