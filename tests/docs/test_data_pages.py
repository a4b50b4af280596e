"""The pages on data and on encoders."""

import json
import re
import shlex
import shutil

import numpy as np
import pytest
from helpers import close, rows_of, summary_of
from manual import ROOT, block, follows
from pictures import encoded, picture, site_rows, write_files, write_site
from PIL import Image
from texts import tickets, write_csv

import fedgeom
from fedgeom.cli import main

DATA, ENCODERS = "docs/data.md", "docs/encoders.md"
NOT_RUN = {ENCODERS: {"hf download": "It is the hub's own command, and downloads a model."}}
NO_PAGES = ["--set", "report.pages=false"]


def write_clinics(folder, label_at_b="label"):
    for seed, (site, wards, label) in enumerate([("a", ["east", "west"], "label"), ("b", ["annex"] * 2, label_at_b)]):
        ages = np.random.default_rng(seed).integers(20, 90, 60)
        columns = {
            "age": ["" if row < 4 else age for row, age in enumerate(ages)],
            "smoker": ["", *["yes", "no", "no"] * 20][:60],
            "ward": wards * 30,
            label: np.where(ages > 50, "ill", "well"),
        }
        write_csv(folder / f"clinic-{site}.csv", columns)


def write_desks(folder):
    for seed, name in enumerate(("desk-a", "desk-b", "new-tickets")):
        write_csv(folder / f"{name}.csv", tickets(60, seed, column="note"))


def test_the_commands_in_the_first_table_have_flags_that_exist(tmp_path, monkeypatch, capsys):
    """tests/data/readers/test_layouts.py reads each of the layouts."""
    monkeypatch.chdir(tmp_path)
    commands = re.findall(r"\| `(fedgeom fit .*)` \|", (ROOT / DATA).read_text())
    assert len(commands) > 15
    for command in commands:
        monkeypatch.setattr("sys.argv", [*shlex.split(command), "--out", "run"])
        with pytest.raises(SystemExit):
            main()
        assert "does not exist" in capsys.readouterr().err, command


@follows(DATA, "fedgeom inspect north")
def test_inspect_prints_what_the_page_shows(reader):
    counts = {"train/cat": 70, "train/dog": 50, "test/cat": 15, "test/dog": 15}
    files = {f"{folder}/{row}.png": encoded(picture()) for folder, count in counts.items() for row in range(count)}
    masks = {f"train/cat/{row}_mask.png": encoded(Image.new("L", (40, 30))) for row in range(4)}
    write_files(reader.folder / "north", files | masks)
    assert reader.run().strip() == block(DATA, "north (north)").text.strip()


@follows(DATA, "per_site.south")
def test_a_setting_for_one_site(reader):
    write_clinics(reader.folder, "diagnosis")
    for old, new in (("clinic-a", "north"), ("clinic-b", "south")):
        (reader.folder / f"{old}.csv").rename(reader.folder / f"{new}.csv")
    reader.flags["fit"] = NO_PAGES
    assert "south: 60 rows of features in 2 classes, labelled by the column 'diagnosis'" in reader.run()


@follows(DATA, "--text-column note", "import fedgeom")
def test_the_section_on_text(reader, sentence_encoder):
    write_desks(reader.folder)
    (sample := reader.folder / "sample.csv").write_text(block(DATA, "id,note,label").text)
    assert fedgeom.inspect([sample])["sites"][0]["rows"] == 3
    reader.flags["fit"] = ["--encoder", sentence_encoder, *NO_PAGES]
    reader.replace = {"Please refund the second payment": "refund payment invoice charge refund"}
    assert "['billing']" in reader.run()
    assert [row["label"] for row in rows_of(reader.folder / "predictions.csv")] == tickets(60)["label"]


@follows(DATA, "clinic-a.csv")
def test_fit_describes_a_table_as_the_page_shows(reader):
    write_clinics(reader.folder)
    reader.flags["fit"] = NO_PAGES
    assert block(DATA, "Learning from the columns").text.strip() in reader.run()


@pytest.mark.slow
@follows(DATA, "clinic-a.csv", "fedgeom export", "import onnxruntime")
def test_the_exported_table_model_fills_gaps_as_the_model_does(reader):
    write_clinics(reader.folder)
    reader.flags["fit"] = NO_PAGES
    reader.run()
    rows = {"age": [61, None], "smoker": ["yes", ""], "ward": ["east", "west"]}
    close(reader.names["probabilities"], fedgeom.load(reader.folder / "clinics").predict_proba(rows), 1e-4)


@follows(ENCODERS, skip=["hf download"])
def test_the_page_on_encoders(empty_cache, reader, encoder, sentence_encoder):
    import timm
    import torch
    from safetensors.torch import save

    for seed, site in enumerate(("north", "south")):
        write_site(reader.folder / site, site_rows(12, seed))
    write_desks(reader.folder)
    shutil.copytree(encoder, reader.folder / "encoder")
    layers = {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU}
    network, folder = timm.create_model("test_vit", **layers), reader.folder / "vit"
    config = {"architecture": "test_vit", "pretrained_cfg": network.pretrained_cfg}
    write_files(folder, {"config.json": json.dumps(config).encode(), "model.safetensors": save(network.state_dict())})
    reader.replace = {
        "timm/resnet18.a1_in1k": str(encoder),
        "embed north": f"embed north --encoder {encoder}",
        "embed desk-a.csv": f"embed desk-a.csv --encoder {sentence_encoder}",
        "hf-hub:paige-ai/Virchow2": "vit",
        "sentence-transformers/all-MiniLM-L6-v2": str(sentence_encoder),
    }
    reader.flags = {"fit": ["--method", "fed3r", *NO_PAGES]}
    said = reader.run()
    assert summary_of(reader.folder / "slides")["encoder"]["arguments"]["mlp_layer"] == "SwiGLUPacked"
    assert summary_of(reader.folder / "mixed")["encoder"]["name"] == str(encoder)
    assert (reader.folder / "offline/model/encoder/model.safetensors").is_file()
    assert re.search(r"precision int8\) +60 ", said)
    assert re.search(r"up to 16 tokens\) +120 ", said) and not list(empty_cache.rglob("*.sqlite"))
