"""`fedgeom inspect`, and layouts that people really have, through the command line."""

import hashlib
import json
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import cli, summary_of
from pictures import COLOURS, encoded, site_rows, write_files, write_site
from PIL import Image

import fedgeom
from fedgeom.cli import main
from fedgeom.data.images.decoding import decode
from fedgeom.deployment.site.local_data import LocalData, read_site_settings
from fedgeom.utils.progress import Progress

ROWS = site_rows(24)
WARNINGS = {
    "02": "given the names in .*north",
    "07b": "data.missing_labels=NA",
    "08d": "fourth band",
    "10": "label_circle",
    "11": "'width', 'height' are not used",
    "22": "share no|no class (name )?in common",
}
REFUSALS = {"03": "from 1 to 3.*0 to 2", "04f": "'north', 'south' hold the same subfolders"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A download with splits, unlabelled images and a note."""
    folder = tmp_path_factory.mktemp("download") / "north"
    write_site(folder / "train", ROWS)
    write_site(folder / "test", site_rows(8, seed=1))
    return write_files(folder, {"train/unlabeled/a.png": ROWS[0][2], "README.md": b""})


def test_inspect_shows_how_a_site_is_read_without_torch(site):
    command = [sys.executable, "-X", "importtime", "-m", "fedgeom", "inspect", site, "--test", site, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert " torch" not in done.stderr
    found = json.loads(done.stdout)
    assert found == fedgeom.inspect([site], test=site)
    assert found["sites"] == [
        {
            "name": "north",
            "source": str(site),
            "input": "images",
            "columns": [],
            "example": "train/007/0.png",
            "labels_from": "the folders 2 levels down",
            "splits": ["train"],
            "rows": 24,
            "classes": {"1": 6, "007": 6, "Bär": 6, "NA": 6},
            "left_out": [
                {"reason": "it is in the split 'test'", "count": 8, "example": None},
                {
                    "reason": "its label is 'unlabeled', which means none",
                    "count": 1,
                    "example": "train/unlabeled/a.png",
                },
                {"reason": "it is not an image", "count": 1, "example": "README.md"},
            ],
        }
    ]
    assert [(each["name"], each["rows"]) for each in found["held_out"]] == [("test", 8)]
    shown = cli("inspect", site).stdout
    assert all(text in shown for text in ("24  in all", "6  Bär", "8  it is in the split 'test'", "Warning: "))


def test_fit_predict_and_embed_read_one_download_alike(site, encoder, tmp_path, capsys):
    run = fedgeom.fit([site], test=site, encoder=encoder, out=tmp_path / "run", settings={"report.pages": False})
    said = capsys.readouterr().err
    assert "north: 24 images of the split 'train' in 4 classes, labelled by the folders 2 levels down. Left out" in said
    assert "test: 8 images of the split 'test'" in said
    assert len(run.model.predict(site)) == 33
    assert len(fedgeom.load(run.folder, settings={"data.split": "test"}).predict(site)) == 8
    assert fedgeom.embed(site, out=tmp_path / "north.parquet", encoder=encoder) == 25
    embedded = fedgeom.fit([tmp_path / "north.parquet"], out=tmp_path / "again", settings={"report.pages": False})
    assert embedded.audit("north") == run.audit("north")


def test_a_real_site_sets_its_layout_for_itself_and_says_how_it_was_read(site, encoder, capsys):
    invitation = SimpleNamespace(site="north", classes=list(COLOURS), encoder={"name": str(encoder)}, model={})
    tables, policy = read_site_settings(None, {"data.split": "all", "data.class_level": 2})
    LocalData(invitation, site, tables, Path(), policy, Progress(shown=True))
    assert "north: 32 images in 4 classes" in capsys.readouterr().err


def test_the_cache_does_not_serve_an_embedding_of_pixels_that_were_decoded_wrongly(encoder, empty_cache, tmp_path):
    def embedding(content):
        fedgeom.embed([content], out=tmp_path / "e.parquet", encoder=encoder, progress=False)
        return pq.read_table(tmp_path / "e.parquet")["embedding"].to_pylist()

    colour = decode(ROWS[0][2])
    aerial = encoded(Image.merge("RGBA", [*colour.split(), colour.split()[1]]), "TIFF")
    embedding(encoded(Image.new("RGB", colour.size, "white")))
    # Version 0.1.0 remembered the file, by this hash, as a washed-out picture.
    with closing(sqlite3.connect(next(empty_cache.glob("*/*.sqlite")))) as database, database:
        database.execute("UPDATE files SET file = ?", [hashlib.blake2b(aerial, digest_size=20).digest()])
    assert embedding(aerial) == embedding(ROWS[0][2])


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    """The cases that `make_layouts.py` writes, if it lies in `layouts/` beside the real data sets."""
    data = Path(os.environ.get("FEDGEOM_DATA", Path(__file__).parents[3] / "shared" / "data"))
    if not (script := data.parent / "layouts" / "make_layouts.py").is_file():
        pytest.skip("needs the generator of layouts, in layouts/ beside the folder FEDGEOM_DATA")
    subprocess.run([sys.executable, script, folder := tmp_path_factory.mktemp("layouts")], check=True)
    return folder


def test_every_generated_layout_gives_its_expected_result(generated, encoder, monkeypatch, capsys):
    monkeypatch.chdir(generated)
    for name, case in json.loads((generated / "expected.json").read_text()).items():
        number, out = name.partition("-")[0], generated / "out" / name
        flags = ["--encoder", str(encoder)] if case.get("learns_from", "pictures") == "pictures" else []
        quick = ["--method", "fed3r", "--set", "report.pages=false"]
        monkeypatch.setattr(
            sys, "argv", ["fedgeom", "fit", *case["sites"], *case["flags"], *flags, *quick, "--out", str(out)]
        )
        with pytest.raises(SystemExit) as end:
            main()
        said = capsys.readouterr().err
        assert (end.value.code or 0) == (2 if "refused" in case else 0), said
        if "refused" in case:
            assert re.search(REFUSALS[number], said)
            continue
        summary, model = summary_of(out), fedgeom.load(out)._classifier
        assert sorted(summary["classes"]) == case["classes"], name
        assert [site["samples"] for site in summary["sites"]] == case["rows"], name
        inputs = "pictures" if model.encoder else list(model.features) if model.features else "embedding"
        assert inputs == case["learns_from"], name
        if "warns" in case:
            assert any(re.search(WARNINGS[number], warning) for warning in summary["warnings"]), name
        for twin in (generated / case["looks_like"]).rglob("*.png") if "looks_like" in case else ():
            path = Path(case["sites"][0], twin.parent.name, twin.name).with_suffix(".tif")
            assert np.array_equal(decode(path), decode(twin)), name
