"""`fedgeom clean`: the corrected data, in the form that it came in."""

import json
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import cli, contents
from pictures import encoded, picture, write_files, write_workbook

import fedgeom
from fedgeom.config.study import Study
from fedgeom.data.corrections.reading import hash_text
from fedgeom.pipeline.partition import load
from fedgeom.utils.progress import Progress

NAMES = ["007", "cat", "=Bär"]
CODES = [row % 3 for row in range(12)]
LABELS = [NAMES[code] for code in CODES]
IMAGES = [encoded(picture(seed=row, size=(8, 8))) for row in range(12)]
X = np.random.default_rng(0).normal(size=(12, 3)).round(3)
PICTURES = {f"img/{row}.png": image for row, image in enumerate(IMAGES)}


def lines(header, form, end="\n"):
    rows = (
        form.format(row=row, label=LABELS[row], x=X[row], code=CODES[row], hot=np.eye(3, dtype=int)[CODES[row]])
        for row in range(12)
    )
    return (end.join([*filter(None, [header]), *rows]) + end).encode()


def parquet(columns, metadata=None, rows=slice(None)):
    pq.write_table(pa.table(columns).replace_schema_metadata(metadata)[rows], sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


def class_folders(above=""):
    return {f"{above}{LABELS[row]}/{row // 3}.png": image for row, image in enumerate(IMAGES)}


HUB = {"image": [{"bytes": image, "path": None} for image in IMAGES], "label": CODES}
HUB_NAMES = {"huggingface": json.dumps({"info": {"features": {"label": {"names": NAMES}}}})}
FORMS = {
    "class folders": (".", class_folders() | {"README.md": b"Ours."}),
    "folders with splits": (".", class_folders("train/") | {"test/cat/0.png": IMAGES[0]}),
    "a list": ("a.csv", PICTURES | {"a.csv": lines("image,label", "img/{row}.png,{label}")}),
    "a list apart": ("lists/a.tsv", PICTURES | {"lists/a.tsv": lines("Label\tfile", "{label}\t../img/{row}.png")}),
    "a bare list": ("a.txt", PICTURES | {"a.txt": lines("", "img/{row}.png {label}")}),
    "a label file": (
        ".",
        PICTURES | {"metadata.jsonl": lines("", '{{"file_name": "img/{row}.png", "label": "{label}"}}')},
    ),
    "one-hot": ("a.csv", PICTURES | {"a.csv": lines("image,a,b,c", "img/{row}.png,{hot[0]},{hot[1]},{hot[2]}")}),
    "features": ("a.csv", {"a.csv": lines("sep=;\r\nTrial 4\r\nu;label;v", "{x[0]};{label};{x[1]}", "\r\n")}),
    "a split column": ("a.csv", {"a.csv": lines("split,label,u\ntest,cat,1", "train,{label},{x[0]}")}),
    "hub parquet": ("a.parquet", {"a.parquet": parquet(HUB, HUB_NAMES)}),
    "shards": (
        ".",
        {f"train-0000{n}-of-00002.parquet": parquet(HUB, HUB_NAMES, slice(6 * n, 6 * n + 6)) for n in (0, 1)},
    ),
    "a workbook": (
        "a.xlsx",
        lambda path: write_workbook(
            path, sheet=[["Title"], ["u", "label"], *zip(X[:, 0], ["007", "cat", "Bär"] * 4, strict=True)]
        ),
    ),
    "npz": ("a.npz", lambda path: np.savez(path, embedding=X, label=LABELS)),
    "one-hot npz": ("a.npz", lambda path: np.savez(path, x=X, y=np.eye(3)[CODES])),
}


def written(form, folder):
    name, content = FORMS[form]
    folder.mkdir()
    content(folder / name) if callable(content) else write_files(folder, content)
    return folder / name


def as_fitted(source, corrections=None, **data):
    """Return the rows of the data as a fit has them, and the label of each one that it trains on, by its hash."""
    tables = {"data": {"sites": {"a": source}, "corrections": [corrections] if corrections else [], **data}}
    is_images = fedgeom.inspect({"a": source})["sites"][0]["input"] == "images"
    pixels = {"model": {"name": "resnet18", "image_size": 8}} if is_images else {}
    run = Study(tables | pixels, Path()).runs()[0]
    made = load(run, Progress(False)).split(run)
    return made, {made.train.hashes[row]: made.classes[made.labels[row]] for row in made.rows["a"]}


def review(made, decisions):
    """Return corrections as the page saves them, for rows by their position."""
    text = made.train.text
    return {
        "site": ["a"] * len(decisions),
        "id": [text["id"][row] for row in decisions],
        "label": [label or "" for label in decisions.values()],
        "old_label": [text["label"][row] for row in decisions],
        "hash": [hash_text(made.train.hashes[row]) for row in decisions],
        "decision": ["relabel" if label else "exclude" for label in decisions.values()],
    }


@pytest.mark.parametrize("form", FORMS)
def test_fitting_the_copy_is_fitting_with_the_corrections(form, tmp_path):
    source = written(form, tmp_path / "in")
    split = {"split": "train"} if form == "a split column" else {}
    made, before = as_fitted(source, **split)[0], contents(tmp_path / "in")
    others = {row: made.classes[(made.given[row] + 1) % 3] for row in (0, 4, 8)}
    corrections = review(made, others | {1: None, 6: None, 11: None, 2: made.train.text["label"][2]})
    done = fedgeom.clean(
        source, corrections=corrections, out=tmp_path / "out", settings={f"data.{key}": split[key] for key in split}
    )
    assert (done["rows"], done["relabelled"], done["excluded"]) == (9, 3, 3)
    assert (done["data"].suffix, contents(tmp_path / "in")) == (source.suffix, before)

    corrected, expected = as_fitted(source, corrections, **split)
    shutil.rmtree(tmp_path / "in")
    cleaned, found = as_fitted(done["data"], **split)
    assert (cleaned.classes, found) == (corrected.classes, expected)
    if cleaned.train.text["id"][0].endswith(".png"):
        assert as_fitted(done["data"], corrections)[1] == expected
        assert len(contents(tmp_path / "out")) == len(before) - 3


@pytest.mark.parametrize("form", ["class folders", "features", "a workbook", "npz", "a label file"])
def test_a_class_may_be_renamed_or_come_from_another_site(form, tmp_path):
    source, renames = written(form, tmp_path / "in"), {"cat": "a house cat"}
    made, before = as_fitted(source, rename_classes=renames)
    settings = {"data.rename_classes": renames}
    done = fedgeom.clean(source, corrections=review(made, {0: "=zebra"}), out=tmp_path / "out", settings=settings)
    assert as_fitted(done["data"])[1] == before | {made.train.hashes[0]: "=zebra"}


def test_the_rest_of_a_file_stays_as_it_was(tmp_path):
    text = (
        'Trial 4\r\n\r\nid;u;label;note\r\n"1";1,5;cat; as is \r\n2;2,5;cat;"two\nlines"\r\n3;3,5;dog;\r\n4;4,5;dog;é'
    )
    (tmp_path / "a.csv").write_bytes(text.encode("cp1252"))
    corrections = {"site": ["a"] * 2, "id": [2, 3], "label": ["dog", ""], "decision": ["", "exclude"]}
    fedgeom.clean(tmp_path / "a.csv", corrections=corrections, out=tmp_path / "csv")
    expected = text.replace("2,5;cat", "2,5;dog").replace("3;3,5;dog;\r\n", "")
    assert (tmp_path / "csv/a.csv").read_bytes().decode("utf-8-sig") == expected

    rows = [["id", "u", "label"], [1, 1.5, "cat"], [2, 2.5, "cat"], [3, 3.5, "dog"], [4, 4.5, "dog"]]
    fedgeom.clean(
        write_workbook(tmp_path / "a.xlsx", notes=[["Ours"]], data=rows), corrections=corrections, out=tmp_path / "xlsx"
    )
    sheets = {sheet.title: [*map(list, sheet.values)] for sheet in openpyxl.load_workbook(tmp_path / "xlsx/a.xlsx")}
    assert sheets == {"notes": [["Ours"]], "data": [*rows[:2], [2, 2.5, "dog"], rows[4]]}


def test_the_command_touches_no_file_but_its_own(tmp_path):
    written("class folders", tmp_path / "a")
    (tmp_path / "1.csv").write_text("site,id,label\na,007/0.png,cat\nb,x.png,cat\n")
    (tmp_path / "2.csv").write_text("site,id,label\na,007/1.png,cat\n")
    done = cli("clean", "a", "--corrections", "1.csv", "--out", "out", cwd=tmp_path)
    assert ("Changed 1 label" in done.stdout, "'b' are passed over" in done.stderr) == (True, True)
    assert (tmp_path / "out/cat/0-2.png").read_bytes() == IMAGES[0]

    def clean(file, out="out", **options):
        return fedgeom.clean(tmp_path / "a", corrections=tmp_path / file, out=tmp_path / out, **options)

    write_files(tmp_path, {"out/cat/1-2.png": b"mine", "out/notes.txt": b"mine", "full/notes.txt": b"mine"})
    before = contents(tmp_path)
    clean("1.csv")
    for arguments, options, message in (
        (["2.csv"], {}, "other corrections"),
        (["2.csv"], {"overwrite": True}, "1-2.png was not written by fedgeom"),
        (["1.csv", "full"], {"overwrite": True}, "already holds notes.txt"),
        (["1.csv", "a/out"], {}, "lies within"),
        (["1.csv", "."], {"overwrite": True}, "lies within"),
    ):
        with pytest.raises(fedgeom.InputError, match=message):
            clean(*arguments, **options)
    assert contents(tmp_path) == before
    (tmp_path / "out/cat/1-2.png").unlink()
    clean("2.csv", overwrite=True)
    assert {"notes.txt", "cat/1-2.png", "cat/0-2.png"} & contents(tmp_path / "out").keys() == {
        "notes.txt",
        "cat/1-2.png",
    }


def test_what_cannot_be_written_is_refused_by_name(tmp_path):
    folder = written("class folders", tmp_path / "a")
    coco = {"images": [{"id": 0, "file_name": "a/cat/0.png"}], "categories": [{"id": 1, "name": "cat"}]}
    (tmp_path / "coco.json").write_text(json.dumps(coco | {"annotations": [{"image_id": 0, "category_id": 1}]}))
    for source, site, name, label, message in (
        (shutil.make_archive(tmp_path / "zipped", "zip", folder), "zipped", "cat/0.png", "007", "is an archive"),
        (tmp_path / "coco.json", "coco", "a/cat/0.png", "cat", "COCO"),
        (written("hub parquet", tmp_path / "hub"), "a", "0", "zebra", "has none for 'zebra'"),
        (folder, "a", "cat/0.png", "../up", "cannot be the name of a folder"),
        (folder, "a", "cat/0.png", "catt", "The nearest is 'cat'"),
        (folder, "south", "cat/0.png", "007", "south=PATH"),
    ):
        with pytest.raises(fedgeom.InputError, match=message):
            fedgeom.clean(source, corrections={"site": [site], "id": [name], "label": [label]}, out=tmp_path / "out")
        assert not contents(tmp_path / "out")


def test_a_copy_that_does_not_read_back_right_is_not_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("fedgeom.data.cleaning.table_files._npz", lambda edit, target: shutil.copy(edit.source, target))
    corrections = {"site": ["a"], "id": [0], "label": ["cat"]}
    with pytest.raises(fedgeom.InputError, match="Nothing was written"):
        fedgeom.clean(written("npz", tmp_path / "in"), corrections=corrections, out=tmp_path / "out")
    assert not contents(tmp_path / "out")


def test_corrections_follow_an_image_that_was_moved_by_hand_and_spare_the_copy_that_was_kept(tmp_path):
    folder = written("class folders", tmp_path / "a")
    shutil.copy(folder / "cat/3.png", folder / "cat/copy.png")
    made = as_fitted(folder)[0]
    rows = {name: row for row, name in enumerate(made.train.text["id"])}
    corrections = review(made, {rows["007/0.png"]: "cat", rows["cat/0.png"]: "007", rows["cat/copy.png"]: None})
    expected = as_fitted(folder, corrections)[1]
    for old, new in (("007/0.png", "swap"), ("cat/0.png", "007/0.png"), ("swap", "cat/0.png")):
        (folder / old).rename(folder / new)
    (folder / "cat/copy.png").unlink()
    moved, found = as_fitted(folder, corrections)
    assert (found, moved.review.settled.sum()) == (expected, 2)
    assert any("no longer in the data" in warning for warning in moved.warnings)
