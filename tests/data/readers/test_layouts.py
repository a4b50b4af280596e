"""Layouts of well-known data sets and tools are read rightly, and those with two readings are refused.

Each image is one pixel whose colour is its class, so that a label that was joined to the wrong file is noticed.
"""

import io
import json
import pickle
import re
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pictures import encoded, picture, write_files
from PIL import Image

import fedgeom
from fedgeom.config.data import parse_data
from fedgeom.config.study import Study, parse_assignments
from fedgeom.data.images.decoding import decode
from fedgeom.data.readers.options import ReadOptions
from fedgeom.data.readers.raw_dataset import read_dataset
from fedgeom.pipeline.read import read_sources

CLASSES = ("ant", "bee", "cat")
PIXELS = [encoded(Image.new("RGB", (1, 1), (number, 0, 0))) for number in range(3)]
STRAY = encoded(Image.new("RGB", (1, 1), (9, 0, 0)))
"""An image that must never be trained on."""
ROWS = range(12)
PHOTO = encoded(picture())
MASK = encoded(Image.fromarray(np.tri(30, 40, dtype=bool)))


def filled(pattern, n):
    """`n` is the row, `c` its class, `k` the class's code, and `b` a batch that has nothing to do with the class."""
    hot = ",".join(str(int(k == n % 3)) for k in range(3))
    return pattern.format(n=n, c=CLASSES[n % 3], k=n % 3, b=1 + n // 3 % 2, hot=hot, age=20 + n * 7 % 11)


def images(pattern, rows=ROWS):
    return {filled(pattern, n): PIXELS[n % 3] for n in rows}


def strays(pattern, rows=range(6)):
    return {filled(pattern, n): STRAY for n in rows}


def table(name, header, line, rows=ROWS):
    return {name: "".join(f"{text}\n" for text in (header, *(filled(line, n) for n in rows)) if text).encode()}


def as_json(name, value):
    return {name: json.dumps(value).encode()}


def parquet(name, rows=ROWS, names=CLASSES, first=0, column="label", stray=False):
    records = [
        {"image": {"bytes": STRAY if stray else PIXELS[n % 3], "path": None}, column: first + n % 3} for n in rows
    ]
    features = {"info": {"features": {column: {"names": names, "_type": "ClassLabel"}}}}
    metadata = {"huggingface": json.dumps(features)} if names else None
    pq.write_table(pa.Table.from_pylist(records, metadata=metadata), content := io.BytesIO())
    return {name: content.getvalue()}


def npz(name, pixels, labels, **others):
    x = np.zeros((len(ROWS), 2, 2, 3), np.uint8)
    x[..., 0] = (y := np.arange(len(ROWS)) % 3)[:, None, None]
    arrays = {pixels: x, labels: np.eye(3)[y] if "y" in labels else y[:, None]}
    held_out = {key: arrays[like][:5] * 0 + 9 for key, like in others.items()}
    np.savez(content := io.BytesIO(), **arrays, **held_out)
    return {name: content.getvalue()}


def zipped(name, files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for member, data in files.items():
            archive.writestr(member, data)
    return {name: content.getvalue()}


def tarred(name, files):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as archive:
        for path, data in files.items():
            (member := tarfile.TarInfo(path)).size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return {name: content.getvalue()}


def studio_task(n, *chosen):
    results = [[{"from_name": "kind", "type": "choices", "value": {"choices": [label]}}] for label in chosen]
    data = {"image": f"/data/local-files/?d=all%20photos/{n}.png"}
    return {"id": n, "data": data, "annotations": [{"result": result} for result in results], "predictions": []}


def coco(extra=()):
    return {
        "images": [{"id": n, "file_name": f"{n}.png"} for n in ROWS],
        "categories": [{"id": 7 + k, "name": name} for k, name in enumerate(CLASSES)],
        "annotations": [{"image_id": n, "category_id": 7 + k % 3} for n, k in (*zip(ROWS, ROWS, strict=True), *extra)],
    }


def read(folder, files, command):
    """Read as `fit` would. The command has the sites' paths, and keys of `[data]` as KEY=VALUE."""
    write_files(folder, files)
    words = command.split()
    sites = {re.sub(r"\W.*", "", word): folder / word for word in words if "=" not in word}
    settings = parse_assignments(f"data.{word}" for word in words if "=" in word)
    data = parse_data(Study({"data": {"sites": sites}}, folder).with_overrides(settings).tables["data"], folder)
    return read_sources(data, data.site_column)


def assert_right(sources, rows=ROWS):
    for raw in sources.values():
        usable = [
            (label, image)
            for row, (label, image) in enumerate(zip(raw.text["label"], raw.inputs, strict=True))
            if row not in raw.problems
        ]
        codes = [decode(image).getpixel((0, 0))[0] for _, image in usable]
        assert sorted(codes) == sorted(n % 3 for n in rows)
        assert [label for label, _ in usable] in ([CLASSES[code] for code in codes], list(map(str, codes)))


KAGGLE = images("s/train/{n}.png") | strays("s/test/{n}.png") | table("s/sample_submission.csv", "id,label", "{n},0")
ISIC = images("ISIC_Training_Input/ISIC_{n:07}.jpg") | strays("ISIC_Training_GroundTruth/ISIC_{n:07}.png")
FOLDERS = images("s/{c}/{n}.png")
LISTED = images("{n}.png") | table("s.csv", "image,label", "{n}.png,{c}")

READ = {
    "Training and Testing": (images("s/Training/{c}/{n}.png") | strays("s/Testing/{c}/{n}.png"), "s"),
    "splits in wrappers": (images("s/a/b/TrainSet/{c}/{n}.png") | strays("s/a/b/ValSet/{c}/{n}.png"), "s"),
    "Intel scenes": (
        images("s/seg_train/seg_train/{c}/{n}.png")
        | strays("s/seg_test/seg_test/{c}/{n}.png")
        | strays("s/seg_pred/seg_pred/{n}.png"),
        "s",
    ),
    "a second copy beside the splits": (
        images("s/train/{c}/{n}.png") | strays("s/val/{c}/{n}.png") | strays("s/chest/train/{c}/{n}.png"),
        "s",
    ),
    "splits below the classes": (images("s/{c}/train/{n}.png") | strays("s/{c}/test/{n}.png"), "s"),
    "a training split in parts": (images("s/train_{b}/{c}/{n}.png") | strays("s/test/{c}/{n}.png"), "s"),
    "only a training split": (images("s/train/{c}/{n}.png"), "s"),
    "a split beside unlabelled images": (images("s/train/{c}/{n}.png") | strays("s/unlabeled/{b}/{n}.png"), "s"),
    "Tiny-ImageNet": (images("s/train/{c}/images/{n}.png") | strays("s/val/images/{n}.png"), "s"),
    "two splits by choice": (
        images("s/train/{c}/{n}.png", range(6)) | images("s/val/{c}/{n}.png", range(6, 12)) | strays("s/test/{n}.png"),
        "s split=train,validation",
    ),
    "a split of any name": (images("s/fold_a/{c}/{n}.png") | strays("s/fold_b/{c}/{n}.png"), "s split=fold_a"),
    "a wrapper and a preview": (images("s/insects/{c}/{n}.png") | {"s/preview.png": STRAY}, "s"),
    "wrappers at two sites": (images("s/insects/{c}/{n}.png") | images("t/2024/final/{c}/{n}.png"), "s t"),
    "PlantVillage's colour": (
        images("s/color/{c}/{n}.png") | strays("s/grayscale/{c}/{n}.png"),
        "s image_folder=color",
    ),
    "sites pooled by choice": (images("s/ward {b}/{c}/{n}.png"), "s class_level=2"),
    "patients numbered anew in each class": (images("s/{c}/patient_{b}/{n}.png"), "s"),
    "subfolders that are the groups": (images("s/{c}/{b}/{n}.png"), "s group_column=folder"),
    "subfolders that another site settles": (images("s/{c}/{b}0X/{n}.png") | images("t/{c}/{n}.png"), "s t"),
    "Roboflow's Unlabeled": (images("s/{c}/{n}.png") | strays("s/Unlabeled/{n}.png"), "s"),
    "a folder skipped by choice": (images("s/{c}/{n}.png") | strays("s/misc/{n}.png"), "s missing_labels=misc"),
    "imagefolder with splits": (
        images("s/train/{n}.png")
        | strays("s/test/{n}.png")
        | table("s/train/metadata.csv", "file_name,label", "{n}.png,{c}")
        | table("s/test/metadata.csv", "file_name,label", "{n}.png,x", range(6)),
        "s",
    ),
    "one table for all splits": (
        images("s/train/{n}.png")
        | strays("s/test/{n}.png")
        | as_json(
            "s/metadata.jsonl",
            [
                {"file_name": f"{part}/{n}.png", "label": CLASSES[n % 3]}
                for part, count in (("test", 6), ("train", 12))
                for n in range(count)
            ],
        ),
        "s",
    ),
    "a table in each batch": (
        images("s/monday/{n}.png", range(6))
        | images("s/friday/{n}.png", range(6, 12))
        | table("s/monday/metadata.csv", "file_name,label", "{n}.png,{c}", range(6))
        | table("s/friday/metadata.csv", "file_name,label", "{n}.png,{c}", range(6, 12)),
        "s",
    ),
    "a table with its own column": (
        images("s/part_{b}/I{n}.png") | table("s/HAM_metadata.csv", "lesion_id,image_id,dx,age", "L{n},I{n},{c},{age}"),
        "s label_column=dx",
    ),
    "a table that agrees with the folders": (FOLDERS | table("s/list.csv", "path,label", "{c}/{n}.png,{k}"), "s"),
    "a table of other facts": (FOLDERS | table("s/metadata.csv", "file_name,age", "{c}/{n}.png,{age}"), "s"),
    "predictions saved in the site": (FOLDERS | table("s/l.csv", "id,label,confidence", "{c}/{n}.png,ant,0.5"), "s"),
    "a competition's folder": (
        KAGGLE | table("s/train.csv", "id,label", "{n},{c}") | table("s/test.csv", "id", "{n}"),
        "s",
    ),
    "a competition's table": (KAGGLE | table("s/train.csv", "id,label", "{n},{c}"), "s/train.csv"),
    "a table beside the folder": (
        images("s/{n}.png") | table("l.csv", "image,label", "{n}.png,{c}"),
        "s label_file=../l.csv",
    ),
    "a column of splits in a folder": (
        images("s/{n}.png")
        | strays("s/x{n}.png")
        | table("s/l.csv", "image,label,split", "{n}.png,{c},train\nx{k}.png,a,test"),
        "s",
    ),
    "a column of splits by choice": (
        images("{n}.png") | table("s.csv", "image,label,Data Set", "{n}.png,{c},TRAIN\nx{n}.png,a,VALID"),
        "s.csv split=train",
    ),
    "ids of any name": (images("all/{b}/u{n}x.jpg") | table("s.csv", "isic,age,label", "u{n}x,{age},{c}"), "s.csv"),
    "ids that lost their zeros": (images("p/{n:05}.png") | table("s.csv", "image,age,label", "{n},{age},{c}"), "s.csv"),
    "ids that pandas made floats": (
        images("p/1{n}.png") | table("s.csv", "image_id,age,label", "1{n}.0,{age},{c}"),
        "s.csv",
    ),
    "one-hot truth with decimal commas": (
        images("{n}.png")
        | {"s.csv": table("", "image,ant,bee,cat", "{n}.png,{hot}")[""].replace(b",", b";").replace(b";1", b";1,00")},
        "s.csv",
    ),
    "ids that are stored as numbers": (
        images("p/1{n}.png") | as_json("s.json", [{"photo": int(f"1{n}"), "age": 5, "label": n % 3} for n in ROWS]),
        "s.json",
    ),
    "CheXpert's paths": (
        images("train/p{n}/study1/view1.jpg") | table("s.csv", "Path,label", "Chex-v1/train/p{n}/study1/view1.jpg,{c}"),
        "s.csv",
    ),
    "URLs": (images("d/a {n}.png") | table("s.csv", "image,label", "https://x.test/b/a%20{n}.png?s=1,{c}"), "s.csv"),
    "images beside masks": (
        images("i/{n}.png") | strays("masks/{n}.png") | table("s.csv", "file,label", "{n},{c}"),
        "s.csv",
    ),
    "two sites' images side by side": (
        images("s_img/{n}.png") | images("t_img/{n}.png") | dict.fromkeys(("s.csv", "t.csv"), LISTED["s.csv"]),
        "s.csv t.csv",
    ),
    "two sites that label the same images": (
        images("all/{n}.png") | dict.fromkeys(("s.csv", "t.csv"), LISTED["s.csv"]),
        "s.csv t.csv image_folder=all",
    ),
    "a table in a folder of its own": (images("JPEGImages/{n}.png") | {"s/l.csv": LISTED["s.csv"]}, "s/l.csv"),
    "images in an archive": (
        zipped("i.zip", images("x/{n}.png")) | {"s.csv": LISTED["s.csv"]},
        "s.csv image_folder=i.zip",
    ),
    "one-hot truth with an empty class": (
        ISIC | table("ISIC_Training_GroundTruth.csv", "image,ant,bee,cat,UNK", "ISIC_{n:07},{hot},0.0"),
        "ISIC_Training_GroundTruth.csv",
    ),
    "one-hot truth beside other facts": (
        images("{n}.png") | table("s.csv", "image,age,ant,bee,cat", "{n}.png,{age},{hot}"),
        "s.csv",
    ),
    "one-hot truth by choice": (
        images("{n}.png") | table("s.csv", "image,blurred,ant,bee,cat", "{n}.png,1,{hot}"),
        "s.csv one_hot_columns=ant,bee,cat",
    ),
    "Roboflow's whole export": (
        images("s/train/{n}.png")
        | strays("s/valid/{n}.png")
        | table("s/train/_classes.csv", "filename, ant, bee, cat", "{n}.png,{hot}"),
        "s",
    ),
    "lists of each split": (
        images("s/i/{n}.png")
        | strays("s/i/x{n}.png")
        | table("s/train.txt", "", "i/{n}.png {k}")
        | table("s/val.txt", "", "i/x{k}.png 0"),
        "s",
    ),
    "Label Studio with local files": (
        images("all photos/{n}.png")
        | as_json("s.json", [*(studio_task(n, *[CLASSES[n % 3]] * 2) for n in ROWS), studio_task(0, "a", "b")]),
        "s.json",
    ),
    "Label Studio with another control": (
        images("i/a_{n}.png")
        | table(
            "s.csv", "annotation_id,annotator,lead_time,image,kind", "{n},1,2.5,/data/upload/1/0a1b2c3d-a_{n}.png,{c}"
        ),
        "s.csv",
    ),
    "FiftyOne with names": (
        images("s/data/{n}.png")
        | as_json("s/labels.json", {"classes": None, "labels": {n: {"label": CLASSES[n % 3]} for n in ROWS}}),
        "s",
    ),
    "COCO": (images("s/i/{n}.png") | as_json("s/annotations/instances.json", coco([(0, 0)])), "s"),
    "a map of names": (images("{n}.png") | as_json("s.json", {f"{n}.png": CLASSES[n % 3] for n in ROWS}), "s.json"),
    "MedMNIST": (
        npz("s.npz", "train_images", "train_labels", val_images="train_images", val_labels="train_labels"),
        "s.npz",
    ),
    "Keras": (npz("s.npz", "x_train", "y_train", x_test="x_train", y_test="y_train"), "s.npz"),
    "arrays without splits": (npz("s.npz", "images", "labels"), "s.npz"),
    "shards in folders": (
        parquet("s/train/0000.parquet", range(5))
        | parquet("s/train/0001.parquet", range(5, 12))
        | parquet("s/test/0000.parquet", stray=True),
        "s",
    ),
    "shards and a README": (
        parquet("s/data/train-00000-of-00001-5f3a.parquet", column="labels") | {"s/README.md": b"", "s/a.png": STRAY},
        "s",
    ),
    "codes from one by choice": (parquet("s.parquet", first=1), "s.parquet first_code=1"),
    "names that a list borrows": (
        parquet("t.parquet") | images("{n}.png") | table("s.csv", "image,label", "{n}.png,{k}"),
        "s.csv t.parquet",
    ),
    "a column that only the first site lacks": (
        LISTED | table("a.csv", "image,sex,verdict", "{n}.png,m,{c}"),
        "a.csv s.csv",
    ),
    "a column for one site by choice": (
        LISTED | table("a.csv", "image,first,second", "{n}.png,ant,{c}"),
        "a.csv s.csv per_site.a.label_column=second",
    ),
    "an archive with splits": (
        zipped("s.zip", images("d/train/{c}/{n}.png") | strays("d/test/{c}/{n}.png") | strays("__MACOSX/d/._{n}.png")),
        "s.zip",
    ),
    "a tar archive": (tarred("s.tar.gz", images("./d/{c}/{n}.png") | strays("./d/../ant/x{n}.png")), "s.tar.gz"),
    "a table in a folder with a figure": (
        images("i/{n}.png") | {"labels/l.csv": LISTED["s.csv"], "labels/a.png": STRAY},
        "labels/l.csv",
    ),
    "batches of one class each": (
        images("s/{c}_day/{n}.png") | table("s/metadata.csv", "file,label", "{n}.png,{c}"),
        "s",
    ),
    "an archive from Windows": (zipped("s.zip", images("{c}\\{n}.png")), "s.zip"),
    "an archive with a table": (zipped("s.zip", LISTED), "s.zip"),
    "minus one beside codes": (images("{n}.png") | table("s.csv", "image,label", "{n}.png,{k}\n{n}.png,-1"), "s.csv"),
    "pandas' missing values": (images("{n}.png") | table("s.csv", "image,label", "{n}.png,{c}\n{n}.png,<NA>"), "s.csv"),
}


@pytest.mark.parametrize("layout", READ)
def test_each_layout_gives_every_training_image_its_label(tmp_path, layout):
    sources, _ = read(tmp_path, *READ[layout])
    assert_right(sources)
    assert_right(pickle.loads(pickle.dumps(sources)))  # As Ray hands them to its workers.


TWO_READINGS = {
    "sites in one folder": (images("s/ward {b}/{c}/{n}.png"), "s", "class_level=1", "class_level=2"),
    "sites with splits": (
        images("s/ward {b}/train/{c}/{n}.png") | strays("s/ward {b}/test/{c}/{n}.png"),
        "s",
        "class_level=1",
        "class_level=3",
    ),
    "a table that contradicts the folders": (
        FOLDERS
        | {"s/metadata.csv": table("", "file_name,label", "{c}/{n}.png,{c}")[""].replace(b"0.png,ant", b"0.png,bee")},
        "s",
        "label_file=metadata.csv",
        "class_level=1",
    ),
    "a table of other labels": (
        FOLDERS | table("s/quality.csv", "image,label", "{n}.png,grade {b}"),
        "s",
        "label_file=quality.csv",
        "class_level=1",
    ),
    "codes that mostly follow the folders": (
        FOLDERS | {"s/labels.csv": table("", "image,label", "{n}.png,{k}")[""].replace(b"4.png,1", b"4.png,2")},
        "s",
        "label_file=labels.csv",
        "class_level=1",
    ),
    "two tables": (
        images("s/{n}.png")
        | table("s/old.csv", "image,label", "{n}.png,ant")
        | table("s/v2.csv", "image,label", "{n}.png,{c}"),
        "s",
        "label_file=old.csv",
        "label_file=v2.csv",
    ),
    "two training splits": (
        strays("s/train_aug/{c}/{n}.png") | images("s/train_raw/{c}/{n}.png") | strays("s/test/{c}/{n}.png"),
        "s",
        "split=train_aug",
        "split=train_raw",
    ),
    "two folders for one row": (
        strays("large/{n}.png", ROWS) | images("small/{n}.png") | {"s.csv": LISTED["s.csv"]},
        "s.csv",
        "image_folder={}/large",
        "image_folder={}/small",
    ),
    "two suffixes for one row": (
        images("{n}.png") | {"4.jpg": STRAY} | table("s.csv", "image,label", "{n},{c}"),
        "s.csv",
        "image_suffix=jpg",
        "image_suffix=png",
    ),
    "numbers, and images that are numbered alike": (
        images("i/{n}.png") | table("s.csv", "id,margin,label", "{n},{age},{c}"),
        "s.csv",
        "ignore_columns=id",
        "image_column=id",
    ),
    "two columns with the other site's classes": (
        LISTED | table("a.csv", "image,first,second", "{n}.png,ant,{c}"),
        "a.csv s.csv",
        "label_column=first",
        None,
    ),
}


@pytest.mark.parametrize("layout", TWO_READINGS)
def test_two_readings_are_refused_with_a_working_setting_for_each(tmp_path, layout):
    files, command, wrong, right = TWO_READINGS[layout]
    with pytest.raises(fedgeom.InputError) as refusal:
        read(tmp_path, files, command)
    assert f"--set data.{wrong.format(tmp_path)}" in str(refusal.value)
    if right is None:
        assert "data.per_site.a.label_column" in str(refusal.value)
        return
    assert f"--set data.{right.format(tmp_path)}" in str(refusal.value)
    read(tmp_path, {}, f"{command} {wrong.format(tmp_path)}")
    assert_right(read(tmp_path, {}, f"{command} {right.format(tmp_path)}")[0])


REFUSED = {
    "no images": ({"s/cat/notes.txt": b""}, "s", "is empty: it holds no images"),
    "no classes": (images("s/{n}.png"), "s", "a subfolder for each class"),
    "a container": (images("s/images/{n}.png") | {"s/notes.csv": b""}, "s", "'notes.csv', lists its images"),
    "flat splits": (KAGGLE, "s", "'test', 'train' are taken as splits.*class_level=1"),
    "no training split": (images("s/test/{c}/{n}.png") | images("s/val/{c}/{n}.png"), "s", "none is 'train'"),
    "a copy among the classes": (FOLDERS | images("s/all/{c}/{n}.png"), "s", "both beside 'all' and inside"),
    "data beside figures": (images("s/data/{c}/{n}.png") | strays("s/docs/{n}.png"), "s", "either level"),
    "a lone folder that no site knows": (FOLDERS | images("t/moth/{c}x/{n}.png"), "s t", "If 'moth' is the class"),
    "a table with an unnamed label": (
        images("s/{n}.png") | table("s/t.csv", "id,dx", "{n},{c}"),
        "s",
        "--label-column dx",
    ),
    "findings that occur together": (
        images("{n}.png") | table("s.csv", "Path,Edema,Mass", "{n}.png,1,1\n{n}.png,0,1"),
        "s.csv",
        "occur together",
    ),
    "one-hot features": (table("s.csv", "outcome,a,b,c", "{c},{hot}"), "s.csv", "--label-column outcome"),
    "one-hot facts beside a class": (
        images("{n}.png") | table("s.csv", "image,class,a,b,c", "{n}.png,x,{hot}"),
        "s.csv",
        "--label-column class",
    ),
    "several labels in a list": (
        images("{n}.png") | table("s.txt", "", "{n}.png 0 1 {k}"),
        "s.txt",
        "no column 'label'",
    ),
    "most images missing": (
        images("p/a{n}.png", range(4)) | table("s.csv", "image_id,age,label", "a{n},{age},{c}"),
        "s.csv",
        "8 of 12.*image_folder",
    ),
    "two paths and one file": (
        images("i/{n}.png") | table("s.csv", "image,label", "x/{n}.png,a\ny/{n}.png,b"),
        "s.csv",
        "the only such file",
    ),
    "another site's images": (
        images("t_img/{n}.png") | dict.fromkeys(("s.csv", "t.csv"), LISTED["s.csv"]),
        "s.csv t.csv",
        "the same 12 image files",
    ),
    "another site's folder": (images("t/{n}.png") | {"s/l.csv": LISTED["s.csv"]}, "s/l.csv", "12 of 12 rows"),
    "a missing shard": (parquet("s/train-00000-of-00002.parquet"), "s", "1 of the 2 shards"),
    "sites' tables": (parquet("s/site1.parquet") | parquet("s/site2.parquet"), "s", "not shards of one"),
    "codes from one": (parquet("s.parquet", first=1), "s.parquet", "from 1 to 3.*range 0 to 2.*first_code=1"),
    "borrowed names that do not fit": (
        parquet("s.parquet") | parquet("t.parquet", names=None, first=1),
        "s.parquet t.parquet",
        "from 1 to 3",
    ),
    "two orders of names to borrow": (
        parquet("r.parquet", names=CLASSES[::-1]) | parquet("s.parquet") | parquet("t.parquet", names=None),
        "r.parquet s.parquet t.parquet",
        "per_site.t.class_names=cat,bee,ant or .*=ant,bee,cat",
    ),
    "detections": (images("{n}.png") | as_json("s.json", coco((n, n + 1) for n in ROWS)), "s.json", "several labels"),
    "sites with different classes": (images("s/site {c}/{c}{b}x/{n}.png"), "s", "either level"),
    "a damaged tar archive": ({"s.tgz": b"\x1f\x8b"}, "s.tgz", "cannot be unpacked"),
    "batches with an empty table": (images("s/batch_{b}/{n}.png") | {"s/metadata.csv": b""}, "s", "csv is empty"),
    "a damaged archive": ({"s.zip": b"PK"}, "s.zip", "cannot be read as a zip"),
    "a misspelt site": (FOLDERS, "s per_site.x.split=all", "Unknown site in data.per_site 'x'"),
}


@pytest.mark.parametrize("layout", REFUSED)
def test_what_cannot_be_read_says_why(tmp_path, layout):
    files, command, message = REFUSED[layout]
    with pytest.raises(fedgeom.InputError, match=message):
        read(tmp_path, files, command)


def classes_of(*names, pattern="s/{}/{{n}}.png"):
    return {path: PHOTO for name in names for path in images(pattern.format(name), range(2))}


def labelled(*names):
    return images("{n}.png") | table("s.csv", "image,label", "\n".join(f"{{n}}.png,{name}" for name in names), range(2))


LOOKALIKES = {
    "a class of trains": (classes_of("train", "bus", "test tube"), "s", {"train", "bus", "test tube"}),
    "valid and invalid": (classes_of("valid", "invalid"), "s", {"valid", "invalid"}),
    "trains with subfolders": (classes_of("train/p1", "train/p2", "bus/p3"), "s", {"train", "bus"}),
    "train and test by choice": (classes_of("train", "test"), "s class_level=1", {"train", "test"}),
    "one class at each site": (
        classes_of("s/cat/p1", "s/cat/p2", "t/dog/p1", pattern="{}/{{n}}.png"),
        "s t",
        {"cat", "dog"},
    ),
    "one class with kinds": (
        classes_of("s/cat/a", "s/cat/b", "t/cat", "t/dog", pattern="{}/{{n}}.png"),
        "s t",
        {"cat", "dog"},
    ),
    "kinds within classes": (classes_of("ill/rust", "ill/scab", "well"), "s", {"ill", "well"}),
    "faces with masks": (classes_of("mask", "no_mask"), "s", {"mask", "no_mask"}),
    "photographs named as masks": (classes_of("al", "bo") | {"s/al/0_mask.png": PHOTO}, "s", {"al", "bo"}),
    "regions": (labelled("EU", "NA", "SA"), "s.csv", {"EU", "NA", "SA"}),
    "signs": (labelled("-1", "1"), "s.csv", {"-1", "1"}),
    "a scale": (labelled("-2", "-1", "0", "2"), "s.csv", {"-2", "-1", "0", "2"}),
    "nan by choice": (labelled("nan", "a"), "s.csv missing_labels=[]", {"nan", "a"}),
    "nan renamed": (labelled("nan", "a"), "s.csv rename_classes.nan=b", {"a", "b"}),
}


@pytest.mark.parametrize("layout", LOOKALIKES)
def test_a_lookalike_keeps_its_classes_and_all_its_rows(tmp_path, layout):
    files, command, classes = LOOKALIKES[layout]
    sources, warnings = read(tmp_path, files, command)
    assert {label for raw in sources.values() for label in raw.text["label"]} == classes
    assert not any(raw.problems or raw.table.passed_over or raw.table.layout.left_out for raw in sources.values())
    assert not [warning for warning in warnings if "data." in warning]


WARNED = {
    "NA": (labelled("NA", "nan", "ant"), "s.csv", "'NA' is kept as a class of 2 rows.*missing_labels=NA,nan"),
    "an uncertain finding": (labelled("-1", "0", "1"), "s.csv", "'-1' is kept"),
    "batches": (images("s/batch_{b}/{n}.png"), "s", "not named like classes"),
    "test images among the classes": (FOLDERS | strays("s/test/{n}.png"), "s", "'test' are taken as classes"),
    "a broken table": (FOLDERS | {"s/metadata.csv": b'a,b\n"x'}, "s", "not used for labels"),
    "a table in another language": (FOLDERS | table("s/l.csv", "image,label", "{n}.png,{c}o"), "s", "label_file"),
    "a table with no known column": (FOLDERS | table("s/t.csv", "image,kind", "{n}.png,x"), "s", "--label-column"),
    "a column of splits": (table("s.csv", "x,split,label", "{n},train,{c}\n{n},test,{c}"), "s.csv", "split=train"),
    "images that are nowhere": (table("s.csv", "image_id,age,label", "a{n},{age},{c}"), "s.csv", "no image files"),
    "numbers beside embeddings": (table("s.csv", "embedding,age,label", "[{n}],{age},{c}"), "s.csv", "'age' are not"),
    "lost names": (parquet("s.parquet") | parquet("t.parquet", names=None), "s.parquet t.parquet", "'0=ant'"),
}


@pytest.mark.parametrize("layout", WARNED)
def test_a_doubtful_reading_is_warned_of(tmp_path, layout):
    files, command, warning = WARNED[layout]
    assert re.search(warning, "\n".join(read(tmp_path, files, command)[1]))


@pytest.mark.parametrize(
    ("photographs", "masks"),
    [
        ("s/{c}/{c} ({n}).png", "s/{c}/{c} ({n})_mask_1.png"),
        ("s/{c}/{n}.jpg", "s/{c}/{n}_segmentation.png"),
        ("s/{c}/{n}.png", "s/{c}/mask_{n}.png"),
        ("s/{c}/images/{n}.png", "s/{c}/masks/{n}.png"),
        ("s/{c}/{n}.png", "s/masks/{n}.png"),
        ("s/lung_segmentation/images/{c}/{n}.png", "s/lung_segmentation/ground_truth/{c}/{n}.png"),
        ("s/seg_train/{c}/{n}.png", "s/seg_train/{c}/{n}_mask.png"),
    ],
)
def test_masks_are_skipped_unless_they_are_wanted(tmp_path, photographs, masks):
    files = dict.fromkeys(images(photographs), PHOTO) | dict.fromkeys(images(masks), MASK)
    (raw,) = read(tmp_path, files, "s")[0].values()
    assert sorted(f"s/{name}" for name in raw.text["id"]) == sorted(images(photographs))
    assert set(raw.text["label"]) == set(CLASSES)
    assert [reason for _, reason in raw.table.passed_over] == ["it is a segmentation mask"] * 12
    assert len(read_dataset(tmp_path / "s", "", ReadOptions(skip_masks=False), {})) == 24


@pytest.mark.parametrize(
    ("files", "source"),
    [
        (images("s/train/{c}/{n}.png") | images("s/valid/{c}/{n}.png", range(6)), "s"),
        (parquet("s/train.parquet") | parquet("s/test.parquet", range(6)), "s"),
    ],
)
def test_one_path_gives_its_training_split_its_test_split_or_all(tmp_path, files, source):
    sources, _ = read(tmp_path, files, f"{source} test={tmp_path / source}")
    assert_right({"train": sources["sites.s"]})
    assert_right({"test": sources["test"]}, range(6))
    assert len(read_dataset(tmp_path / source, "", ReadOptions(), {})) == 18


@pytest.mark.parametrize(
    ("header", "line", "nearby"),
    [("id,x,label", "{n},{age},{c}", range(60)), ("image_count,x,label", "{k},{age},{c}", ROWS)],
)
def test_unrelated_images_nearby_do_not_replace_a_tables_features(tmp_path, header, line, nearby):
    (raw,) = read(tmp_path, strays("digits/{n}.png", nearby) | table("s.csv", header, line), "s.csv")[0].values()
    assert "x" in raw.features


def test_the_folders_above_the_classes_can_be_the_sites(tmp_path):
    write_files(tmp_path, images("ward {b}/{c}/{n}.png"))
    found = fedgeom.inspect([tmp_path], site_column="parent", settings={"data.class_level": 2})
    assert [site["example"] for site in found["sites"]] == ["ward 1/ant/0.png", "ward 2/ant/3.png"]
    assert {site["name"]: site["classes"] for site in found["sites"]} == dict.fromkeys(
        ("ward 1", "ward 2"), dict.fromkeys(CLASSES, 2)
    )


def test_ids_are_paths_from_the_site_or_rows_of_the_file(tmp_path):
    def ids(layout):
        return next(iter(read(tmp_path / layout, *READ[layout])[0].values())).text["id"][0]

    assert ids("Training and Testing") == "Training/ant/0.png"
    assert ids("ids of any name") == "all/1/u0x.jpg"
    assert ids("a competition's folder") == "0"
    files = table("s.csv", "x,split,label", "{n},test,{c}\n{n},train,{c}", range(3))
    assert read(tmp_path, files, "s.csv split=train")[0]["sites.s"].text["id"].tolist() == ["1", "3", "5"]
