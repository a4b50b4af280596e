"""From images to a shipped model, with a tiny encoder."""

import io
import json
import shutil
import signal
import sqlite3
import subprocess
import sys
import unicodedata
from contextlib import closing

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from helpers import cli, close, rows_of, summary_of
from pictures import COLOURS, FORMS, encoded, picture, save_tiny_encoder, site_rows, write_files, write_site
from PIL import Image

import fedgeom
from fedgeom.pipeline.featurizers.encoder import EncoderFeaturizer

ROWS = site_rows(120, wrong=12)
HOLDOUT = site_rows(40, seed=9)


@pytest.fixture(scope="module")
def team(tmp_path_factory, encoder):
    """Three sites, each in its own form, and a fit of them."""
    folder = tmp_path_factory.mktemp("team")
    write_site(folder / "north", ROWS)
    write_files(folder / "north", {"1/broken.png": ROWS[0][2][:99], "1/scan.dcm": bytes(128) + b"DICM"})
    write_site(folder / "south", site_rows(seed=1), "xlsx").rename(folder / "south.xlsx")
    write_site(folder, site_rows(seed=2), "parquet").rename(folder / "east.parquet")
    write_site(folder / "holdout", HOLDOUT)
    write_files(folder / "holdout", {"1/empty.jpg": b""})
    own_encoder = shutil.copytree(encoder, folder / "encoder")
    sites = ["north/", "south.xlsx", "east.parquet"]
    done = cli("fit", *sites, "--test", "holdout/", "--encoder", "encoder", "--out", "run", cwd=folder)
    shutil.rmtree(own_encoder)
    return folder, done


@pytest.fixture
def encodings(monkeypatch, empty_cache):
    """The size of each batch that reaches the encoder."""
    sizes, forward = [], EncoderFeaturizer._forward
    monkeypatch.setattr(
        EncoderFeaturizer, "_forward", lambda self, pixels: sizes.append(len(pixels)) or forward(self, pixels)
    )
    return sizes


def test_sites_in_three_forms_give_a_model_and_audits(team):
    folder, done = team
    summary = summary_of(folder / "run")
    assert summary["classes"] == ["1", "007", "Bär", "NA"]
    assert [(site["name"], site["samples"]) for site in summary["sites"]] == [
        ("east", 100),
        ("north", 120),
        ("south", 100),
    ]
    assert summary["test"]["accuracy"] == 1
    flagged = {row["id"] for row in rows_of(folder / "run/sites/north/audit.csv") if row["flagged"] == "true"}
    assert flagged == {name for name, _, _ in ROWS[:12]}
    assert done.stderr.splitlines()[0].split() == ["Class", "east", "north", "south", "(test)"]


def test_broken_files_are_listed_and_the_run_goes_on(team):
    broken, scan = rows_of(team[0] / "run/sites/north/skipped.csv")
    assert (broken["id"], scan["id"]) == ("1/broken.png", "1/scan.dcm")
    assert "damaged" in broken["reason"]
    assert "DICOM" in scan["reason"]
    assert [(row["data"], row["id"]) for row in rows_of(team[0] / "run/skipped.csv")] == [("test", "1/empty.jpg")]
    assert "north: 2 skipped" in team[1].stderr


def test_too_many_broken_files_stop_the_run(tmp_path, encoder):
    site = write_site(
        tmp_path / "site", [(name, label, content[:99]) for name, label, content in ROWS[:40]] + ROWS[40:]
    )
    with pytest.raises(fedgeom.InputError, match=r"31 of 120 rows cannot be used.*damaged"):
        fedgeom.fit([site], encoder=encoder, out=tmp_path / "out")


def test_a_site_gives_the_same_audit_in_every_form_and_spelling(tmp_path, encoder):
    shuffled = [ROWS[at] for at in np.random.default_rng(0).permutation(len(ROWS))]
    sources = {form: write_site(tmp_path / form, shuffled, form) for form in FORMS}

    lines = [
        f"{name};{label.upper() if at == 0 else label} ".replace("/", "\\") for at, (name, label, _) in enumerate(ROWS)
    ]
    sources["messy list"] = tmp_path / "csv/messy.csv"
    sources["messy list"].write_bytes("\r\n".join(["Ward 3", "", "File Name; Label", *lines, ";"]).encode("cp1252"))

    def respelt(content, at):
        image, exif = Image.open(io.BytesIO(content)), Image.Exif()
        exif[0x0112] = 8
        return [
            encoded(image.convert("RGBA")),
            encoded(image.convert("CMYK"), "TIFF"),
            encoded(image, "WEBP", lossless=True),
            encoded(image.transpose(Image.Transpose.ROTATE_270), exif=exif),
        ][at % 4]

    files = {unicodedata.normalize("NFD", name): respelt(own, at) for at, (name, _, own) in enumerate(ROWS)}
    sources["messy folder"] = write_files(tmp_path / "messy", files | {".DS_Store": b"", "1/._0.png": b""})
    sources["embedded"] = tmp_path / "embedded.parquet"
    fedgeom.embed(sources["xlsx"], out=sources["embedded"], encoder=encoder)

    audits = {}
    for name, source in sources.items():
        fedgeom.fit({"site": source}, encoder=encoder, out=tmp_path / "out" / name)
        audits[name] = (tmp_path / "out" / name / "sites/site/audit.csv").read_text()
    assert audits["folder"].count("true") == 12
    assert audits == dict.fromkeys(sources, audits["folder"])


def test_a_copied_model_predicts_a_flat_folder_with_its_bundled_encoder(team, tmp_path):
    shutil.copytree(team[0] / "run/model", tmp_path / "shipped")
    files = {f"{at:02}.PNG": content for at, (_, _, content) in enumerate(HOLDOUT)}
    write_files(tmp_path / "new", files | {"05 broken.png": b"no", "raw.cr2": b"?"})
    done = cli("predict", "shipped", "new", "--out", "labels.csv", cwd=tmp_path)
    rows = rows_of(tmp_path / "labels.csv")
    assert rows.pop(5) == {"id": "05 broken.png", "label": "", "confidence": ""}
    assert [(row["id"], row["label"]) for row in rows] == [
        (name, row[1]) for name, row in zip(files, HOLDOUT, strict=True)
    ]
    assert "labels.skipped.csv" in done.stderr
    assert [row["id"] for row in rows_of(tmp_path / "labels.skipped.csv")] == ["05 broken.png", "raw.cr2"]
    with pytest.raises(fedgeom.InputError, match=r"'05 broken\.png' cannot be used"):
        fedgeom.load(tmp_path / "shipped").predict(tmp_path / "new")


@pytest.mark.usefixtures("default_encoder")
def test_a_hub_encoder_can_be_bundled_for_a_machine_with_no_network(tmp_path, monkeypatch):
    site = write_site(tmp_path / "site", ROWS[12:])
    cli("fit", site, "--image-size", "28", "--bundle-encoder", "--out", tmp_path / "run")
    for name, value in {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": tmp_path / "hub", "FEDGEOM_CACHE": tmp_path}.items():
        monkeypatch.setenv(name, str(value))
    command = ["predict", tmp_path / "run/model", site / ROWS[20][0], "--out", tmp_path / "labels.csv"]
    cli(*command)
    assert rows_of(tmp_path / "labels.csv")[0]["label"] == ROWS[20][1]
    shutil.rmtree(tmp_path / "run/model/encoder")
    monkeypatch.setenv("FEDGEOM_CACHE", str(tmp_path / "other"))
    assert "--encoder FOLDER" in cli(*command, status=2).stderr


def test_predict_cannot_drift_from_fit(tmp_path, encoder, empty_cache):
    own = shutil.copytree(encoder, tmp_path / "encoder")
    site = write_site(tmp_path / "site", ROWS)
    fedgeom.fit([site], encoder=own, image_size=24, out=tmp_path / "out", settings={"encoder.bundle": False})
    new = [picture(seed=5)]
    expected = fedgeom.load(tmp_path / "out").predict_proba(new)

    (own / "preprocessor_config.json").write_text('{"size": 99}')
    assert np.array_equal(fedgeom.load(tmp_path / "out").predict_proba(new), expected)
    save_tiny_encoder(own, "resnet", seed=1)
    with pytest.raises(fedgeom.InputError, match="are not those of"):
        fedgeom.load(tmp_path / "out").predict(new)
    assert np.array_equal(fedgeom.load(tmp_path / "out", encoder=encoder).predict_proba(new), expected)
    with pytest.raises(fedgeom.InputError, match=r"content of encoder\.weights has changed"):
        fedgeom.fit([site], encoder=own, image_size=24, out=tmp_path / "out", settings={"encoder.bundle": False})


def test_predict_reads_a_table_as_fit_did(tmp_path, encoder):
    write_site(tmp_path, ROWS)
    table = {"image": [tmp_path / ROWS[0][0]] * 120, "crop": [tmp_path / row[0] for row in ROWS]}
    table["label"] = [row[1] for row in ROWS]
    model = fedgeom.fit([table], encoder=encoder, out=tmp_path / "out", settings={"data.image_column": "crop"}).model
    assert np.mean(model.predict(table) == table["label"]) == 0.9
    assert model.predict(picture(COLOURS["NA"])).tolist() == ["NA"]


def test_embeddings_bring_their_encoder_along(tmp_path, encoder):
    north, south = write_site(tmp_path / "north", ROWS), write_site(tmp_path / "south", site_rows(seed=1))
    cli("embed", north, "--encoder", encoder, "--image-size", "24", "--views", "2", "--out", tmp_path / "north.parquet")
    table = pq.read_table(tmp_path / "north.parquet")
    assert table.column_names == ["id", "label", "content_hash", "embedding", "embedding_2"]
    assert all(row["embedding"] != row["embedding_2"] for row in table.to_pylist())

    mixed = fedgeom.fit([tmp_path / "north.parquet", south], out=tmp_path / "mixed")
    assert mixed.model.predict([picture(colour) for colour in COLOURS.values()]).tolist() == list(COLOURS)
    with pytest.raises(fedgeom.InputError, match=r"stretched to 24 pixels\), and is to be used with .* 16 pixels"):
        fedgeom.fit([tmp_path / "north.parquet", south], image_size=16, out=tmp_path / "other")

    def fedrg(name, source, views):
        options = {"encoder": encoder, "image_size": 24, "settings": {"encoder.views": views, "train.rounds": 5}}
        fedgeom.fit({"north": source}, method="fedrg", out=tmp_path / name, **options)
        return (tmp_path / name / "sites/north/audit.csv").read_text()

    assert fedrg("stored", tmp_path / "north.parquet", 1) == fedrg("two", north, 2) != fedrg("one", north, 1)


def test_only_what_is_new_is_encoded(tmp_path, encoder, encodings):
    def encoded_by(site, **options):
        encodings.clear()
        fedgeom.embed(site, out=tmp_path / "e.parquet", **{"encoder": encoder, **options})
        return sum(encodings)

    site = write_site(tmp_path / "site", ROWS[:20])
    assert encoded_by(site) == 20
    write_files(site, {"1/copy.png": ROWS[0][2], ROWS[1][0]: ROWS[50][2], "1/new.png": ROWS[51][2]})
    assert encoded_by(site.rename(tmp_path / "moved")) == 2
    assert encoded_by(tmp_path / "moved", views=2) == 21
    assert encoded_by(tmp_path / "moved", image_size=24) == 21
    assert encoded_by(tmp_path / "moved", encoder=shutil.copytree(encoder, tmp_path / "same")) == 0
    assert encoded_by(tmp_path / "moved", encoder=save_tiny_encoder(tmp_path / "other", "resnet", seed=1)) == 21


def test_a_second_fit_does_not_even_load_the_encoder(tmp_path, encoder, empty_cache):
    site = write_site(tmp_path / "site", ROWS)
    fedgeom.fit([site], encoder=encoder, out=tmp_path / "first")
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "fedgeom",
        "fit",
        site,
        "--encoder",
        encoder,
        "--out",
        "second",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "transformers" not in done.stderr
    assert fedgeom.Run(tmp_path / "second").audit("site") == fedgeom.Run(tmp_path / "first").audit("site")


DIE_AT_THE_THIRD_BATCH = """
import itertools, os, signal, sys, fedgeom
from fedgeom.pipeline.featurizers.encoder import EncoderFeaturizer
forward, calls = EncoderFeaturizer._forward, itertools.count(1)
EncoderFeaturizer._forward = lambda *own: os.kill(os.getpid(), signal.SIGKILL) if next(calls) == 3 else forward(*own)
fedgeom.embed(sys.argv[1], out=sys.argv[2], encoder=sys.argv[3], settings={"encoder.batch_size": 16})
"""


def test_embedding_resumes_after_a_kill(tmp_path, encoder, encodings):
    site, out = write_site(tmp_path / "site", ROWS), tmp_path / "e.parquet"
    assert (
        subprocess.run([sys.executable, "-c", DIE_AT_THE_THIRD_BATCH, site, out, encoder]).returncode == -signal.SIGKILL
    )
    assert not out.exists()
    (tmp_path / ".e.parquet.1.fedgeom-partial").write_bytes(b"As a kill during the writing leaves it")
    assert fedgeom.embed(site, out=out, encoder=encoder) == 120
    assert not list(tmp_path.glob(".*"))
    assert sum(encodings) == 120 - 32


def test_a_damaged_cache_costs_only_time(tmp_path, encoder, encodings, empty_cache, capsys):
    def embeddings():
        fedgeom.embed([picture(seed=seed) for seed in range(5)], out=tmp_path / "e.parquet", encoder=encoder)
        return pq.read_table(tmp_path / "e.parquet")["embedding"].to_pylist()

    expected, (path,) = embeddings(), empty_cache.glob("*/*.sqlite")
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE embeddings SET vector = zeroblob(length(vector)) WHERE rowid = 3")
    close(embeddings(), expected)
    path.write_bytes(path.read_bytes()[:5000])
    close(embeddings(), expected)
    assert encodings == [5, 1, 5]
    assert "cannot be used" in capsys.readouterr().err


def test_predict_holds_only_a_few_images_at_a_time(team, monkeypatch):
    from fedgeom.data.images import decoding

    decoded, waiting, decode, forward = [], [], decoding.decode, EncoderFeaturizer._forward
    monkeypatch.setattr(decoding, "decode", lambda source: decoded.append(1) or decode(source))
    monkeypatch.setattr(
        EncoderFeaturizer, "_forward", lambda self, own: waiting.append(len(decoded)) or forward(self, own)
    )
    many = np.random.default_rng(0).integers(256, size=(2500, 8, 8, 3), dtype=np.uint8)
    assert len(fedgeom.load(team[0] / "run").predict(many)) == 2500
    assert np.diff([0, *waiting]).max() <= 512


def test_the_api_takes_arrays_pandas_and_hugging_face_data_sets(tmp_path, encoder):
    import datasets
    import pandas

    images, labels = [Image.open(io.BytesIO(content)) for _, _, content in ROWS], [label for _, label, _ in ROWS]
    site = write_site(tmp_path / "site", ROWS)
    features = datasets.Features({"img": datasets.Image(), "label": datasets.ClassLabel(names=list(COLOURS))})
    columns = {"img": [{"bytes": row[2], "path": None} for row in ROWS[::-1]], "label": labels[::-1]}
    sources = {
        "array": (np.stack(images), np.array(labels)),
        "tensor": (torch.tensor(np.stack(images)).permute(0, 3, 1, 2), np.array(labels)[:, None]),
        "Pillow": (images, labels),
        "paths": ([site / name for name, _, _ in ROWS], labels),
        "pandas": pandas.DataFrame({"path": [str(site / name) for name, _, _ in ROWS], "label": labels}),
        "datasets": datasets.Dataset.from_dict(columns, features).select(range(119, -1, -1)),
    }
    expected = fedgeom.fit([site], encoder=encoder, out=tmp_path / "folder").model.predict_proba(images)
    for name, source in sources.items():
        model = fedgeom.fit({"site": source}, encoder=encoder, out=tmp_path / name).model
        assert np.array_equal(model.predict_proba(source), expected), name
    assert np.array_equal(model.predict_proba(sources["datasets"]["img"]), expected)
    study = {"data": {"train": sources["datasets"], "test": sources["array"]}, "encoder": {"name": encoder}}
    assert fedgeom.run(study, out=tmp_path / "study", settings={"split.sites": 2})[0]["accuracy"] == 0.9


def session_of(path):
    import onnxruntime

    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def test_the_export_goes_from_pixels_of_any_size_to_predicts_probabilities(team, tmp_path):
    cli("export", team[0] / "run/model", "--out", tmp_path / "model.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()
    session, model = session_of(tmp_path / "model.onnx"), fedgeom.load(team[0] / "run")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == model.classes
    for size in [(40, 30), (7, 90), (640, 481)]:
        between_classes = np.stack([picture((red, 120, 40), size=size) for red in range(60, 130, 4)])
        expected = model.predict_proba(between_classes)
        assert expected.max(1).min() < 0.9
        close(session.run(None, {"pixels": between_classes})[0], expected, 1e-4)


def test_a_model_with_no_encoder_exports_from_its_inputs(tmp_path):
    x = np.random.default_rng(0).normal(5, 2, (200, 3)).astype("f4")
    settings = {"model.name": "mlp", "train.rounds": 5}
    model = fedgeom.fit([(x, x[:, 0] > 6)], method="fedavg", out=tmp_path, settings=settings).model
    model.export(tmp_path / "model.onnx", balanced=True)
    close(session_of(tmp_path / "model.onnx").run(None, {"inputs": x})[0], model.predict_proba(x, balanced=True), 1e-4)
    with pytest.raises(fedgeom.InputError, match="embeddings of an unknown encoder"):
        model.predict([picture()])


def test_a_missing_extra_names_the_command_that_installs_it(team, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(fedgeom.InputError, match=r'-m pip install "fedgeom\[onnx\]"'):
        fedgeom.load(team[0] / "run").export(tmp_path / "model.onnx")
