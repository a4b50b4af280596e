"""Tables as people save them give what a clean one gives, or a message."""

import json
import unicodedata
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pictures import write_files, write_workbook

from fedgeom import InputError
from fedgeom.data import limits
from fedgeom.data.readers.options import ReadOptions
from fedgeom.data.readers.raw_dataset import ColumnSpec, read_dataset

ROWS = [("a/1.png", "007"), ("a/2.png", "NA"), ("bär/3.png", "1.0"), ("bär/4.png", "café"), ("a/5.png", "None")]
CLEAN = "image,label\n" + "".join(f"{name},{label}\n" for name, label in ROWS)
HEADER, BODY = CLEAN.split("\n", 1)

SPELLINGS = {
    "clean": CLEAN.encode(),
    "semicolons": CLEAN.replace(",", ";").encode(),
    "tabs": CLEAN.replace(",", "\t").encode(),
    "bars": CLEAN.replace(",", "|").encode(),
    "a declared separator": ("sep=;\r\n" + CLEAN.replace(",", ";")).encode(),
    "a byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-be"),
    "Windows": CLEAN.replace("\n", "\r\n").replace("/", "\\").encode("cp1252"),
    "an old Mac": CLEAN.replace("\n", "\r").encode("mac_roman"),
    "another machine's paths": (HEADER + "\n" + "".join(f"C:\\My data\\{n},{y}\n" for n, y in ROWS)).encode(),
    "dot slash, in another case": CLEAN.replace("a/", "./A/").replace("png", "PNG").encode(),
    "the other normal form": unicodedata.normalize("NFD", CLEAN).encode(),
    "a title": f"Ward 3, all images\nExported today\n\n{CLEAN}".encode(),
    "a preamble of keys and values": f"File,export 3\nID,4471\n{CLEAN}".encode(),
    "no suffixes": CLEAN.replace("image", "image_id").replace(".png", "").encode(),
    "paths as ids": CLEAN.replace("image", "id").encode(),
    "a padded title": f"Image;\n;\n{CLEAN.replace(',', ';')}".encode(),
    "empty rows": CLEAN.replace("\n", "\n\n,\n  \n").encode(),
    "header case and spaces": (" File Name , LABEL\n" + BODY.replace(",", " ,  ")).encode(),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()).encode(),
    "Excel's text guard": CLEAN.replace("007", '="007"').encode(),
    "a pandas index": "".join(f"{at or ''},{line}\n" for at, line in enumerate(CLEAN.splitlines())).encode(),
    "trailing separators": CLEAN.replace("\n", ",,\n").encode(),
    "two files joined": CLEAN.replace("bär/3", "image,label\nbär/3").encode(),
    "no header": BODY.encode("utf-16"),
    "no header, and spaces": BODY.replace(",", "  ").replace("\n", "\r\n").encode("utf-8-sig"),
    "no header, and labels first": "".join(f'"{label}";"{name}"\n' for name, label in ROWS).encode(),
    "an unusual column name": CLEAN.replace("image", "Foto").encode(),
}


@pytest.fixture
def folder(tmp_path):
    return write_files(tmp_path, {name: b"" for name, _ in ROWS})


def read(path, content=None, **options):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_dataset(path, "", ReadOptions(**options), {"label": ColumnSpec(["label"])})


def assert_clean(listing, folder):
    assert list(zip(listing.text["id"], listing.text["label"], strict=True)) == ROWS
    assert list(listing.inputs) == [folder / name for name, _ in ROWS]
    assert not listing.problems


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_of_a_list(folder, spelling):
    listing = read(folder / "list.CSV", SPELLINGS[spelling])
    assert_clean(listing, folder)
    assert bool(listing.warnings) == (spelling in ("Windows", "an old Mac", "another machine's paths"))


def test_files_named_in_the_other_normal_form_are_found(tmp_path):
    write_files(tmp_path, {unicodedata.normalize("NFD", name): b"" for name, _ in ROWS})
    listing = read(tmp_path / "list.csv", CLEAN)
    assert listing.text["id"].tolist() == [name for name, _ in ROWS]
    assert all(path.exists() for path in listing.inputs)


def test_images_may_lie_in_a_folder_named_after_the_list(tmp_path):
    write_files(tmp_path / "south", {name: b"" for name, _ in ROWS})
    assert_clean(read(tmp_path / "south.csv", CLEAN), tmp_path / "south")


def test_one_missing_file_does_not_attach_a_list_to_other_images(tmp_path):
    write_files(tmp_path / "south", {name: b"" for name, _ in ROWS[1:]})
    write_files(tmp_path / "images", {name: b"" for name, _ in ROWS})
    listing = read(tmp_path / "south.csv", CLEAN)
    assert list(listing.problems) == [0]
    assert f"is taken to be {tmp_path / 'south/a/2.png'}" in listing.warnings[0]


def test_a_missing_file_does_not_take_a_namesakes_place(folder):
    (folder / "a/2.png").rename(folder / "2.png")
    assert read(folder / "list.csv", SPELLINGS["another machine's paths"]).problems == {1: "its file does not exist"}


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ["кошка", "собака"]),
        ("cp1250", ["zgniły", "świeży"]),
        ("cp932", ["ねこ", "いぬの写真"]),
        ("gb18030", ["健康", "病害"]),
        ("cp1252", ["Größe µm", "20×30 °C"]),
        ("cp850", ["bénin", "sévère"]),
    ],
)
def test_other_scripts_are_guessed_or_named(tmp_path, encoding, names):
    content = ("x,label\n" + "".join(f"{at},{names[at % 2]}\n" for at in range(20))).encode(encoding)
    guessed, told = (read(tmp_path / "t.csv", content, encoding=given) for given in (None, encoding))
    assert set(guessed.text["label"]) == set(told.text["label"]) == set(names)
    assert ("data.encoding" in guessed.warnings[0], told.warnings) == (True, [])


def test_a_workbook_with_a_title_notes_and_other_sheets(folder):
    table = [["Images of ward 3"], [], [None, "Image", "Label "], *([None, *row] for row in ROWS), []]
    table[4] += [None, "ask again"]
    path = write_workbook(folder / "list.xlsx", notes=[["Read me"]], data=table)
    book = openpyxl.load_workbook(path)
    for place, value, form in (("C4", 7, "000"), ("C6", 1, "0.0")):  # Numbers that are shown as 007 and 1.0.
        book["data"][place], book["data"][place].number_format = value, form
    book.save(path)
    assert_clean(read(path), folder)


def test_two_sheets_with_tables_are_ambiguous(folder):
    path = write_workbook(folder / "list.xlsx", old=[("image", "label"), ROWS[0]], new=[("image", "label"), *ROWS])
    with pytest.raises(InputError, match=r"sheets 'old', 'new'\. Choose with --set data\.sheet"):
        read(path)
    assert_clean(read(path, sheet="NEW"), folder)
    with pytest.raises(InputError, match="no sheet 'final'"):
        read(path, sheet="final")


def test_json_as_lines_or_as_a_list(folder):
    objects = [{"file_name": name, "Label": label} for name, label in ROWS]
    assert_clean(read(folder / "a.jsonl", "\ufeff" + "\r\n\r\n".join(map(json.dumps, objects))), folder)
    assert_clean(read(folder / "a.json", json.dumps(objects, indent=2)), folder)


def test_a_whole_number_is_one_label_in_every_form(tmp_path):
    np.savez(tmp_path / "a.npz", x=[0.5], label=[1.0])
    listings = [
        read(tmp_path / "a.npz"),
        read(tmp_path / "a.csv", "x,label\n0.5,1\n"),
        read(tmp_path / "a.jsonl", '{"x": 0.5, "label": 1}'),
        read(write_workbook(tmp_path / "a.xlsx", only=[("x", "label"), (0.5, 1.0)])),
    ]
    assert [listing.text["label"].tolist() for listing in listings] == [["1"]] * 4


NUMBERS = {
    "points": "mass,Body Height,label\n1234.5,-1.125,a\n7,2e-1,b\n",
    "another order": "label,body_height,MASS\na,-1.125,1234.5\nb,.2,7\n",
    "decimal commas": "mass;body height;label\n1234,5;-1,125;a\n7;0,2;b\n",
    "quoted decimal commas": 'mass,body height,label\n"1234,5","-1,125",a\n7,"0,2",b\n',
    "thousands by comma": 'mass,body height,label\n"1,234.5",-1.125,a\n7,0.2,b\n',
    "thousands by point": "mass;body height;label\n1.234,5;\u22121,125;a\n7;0,2;b\n",
    "thousands by space": "mass\tbody height\tlabel\n1\u202f234,5\t-1,125\ta\n7\t0,2\tb\n",
    "other columns": "PatientID,mass,filename,body height,label\n5,1234.5,1.wav,-1.125,a\n6,7,,0.2,b\n",
}


@pytest.mark.parametrize("spelling", NUMBERS)
def test_each_spelling_of_numbers(tmp_path, spelling):
    listing = read(tmp_path / "a.csv", NUMBERS[spelling])
    assert [column.name for column in listing.features.columns if column.kind == "number"] == ["body_height", "mass"]
    np.testing.assert_array_equal(listing.inputs.views[0], np.float32([[-1.125, 1234.5], [0.2, 7]]))
    assert bool(listing.warnings) == (spelling == "other columns")


@pytest.mark.parametrize(("cell", "point", "comma"), [("1.250", 1.25, 1250), ("1,250", 1250, 1.25)])
def test_a_number_that_could_be_read_two_ways_is_asked_about(tmp_path, cell, point, comma):
    content = f"x;label\n3;a\n{cell};b\n"
    with pytest.raises(InputError, match=rf"line 3: 'x' is '{cell}', which could be {point} or {comma}\."):
        read(tmp_path / "a.csv", content)
    for decimal, value in {"point": point, "comma": comma}.items():
        assert read(tmp_path / "a.csv", decimal=decimal).inputs.views[0][1, 0] == value


def test_a_stated_decimal_mark_beats_the_evidence_of_another_column(tmp_path):
    content = "count;firmware;label\n987;2.1;a\n1.234;2.1;b\n"
    assert read(tmp_path / "a.csv", content, decimal="comma").inputs.views[0][:, 0].tolist() == [987, 1234]


@given(st.lists(st.floats(-1e9, 1e9, width=32), min_size=1, max_size=5), st.sampled_from([",", "\t"]))
def test_numbers_that_python_wrote_are_read_exactly(tmp_path_factory, values, separator):
    content = f"x{separator}label\n" + "".join(f"{value!r}{separator}a\n" for value in values)
    assert read(tmp_path_factory.mktemp("t") / "a.csv", content).inputs.views[0][:, 0].tolist() == values


def test_a_gap_is_kept_unless_only_numbers_are_wanted(tmp_path):
    listing = read(tmp_path / "a.csv", "x,y,label\n1,2,a\n3,NA,a\n5,6,\n7,1e99,b\n")
    assert listing.problems == {2: "its label is empty", 3: "its 'y' is infinite"}
    np.testing.assert_array_equal(listing.inputs.views[0][1], [3, np.nan])
    assert read(tmp_path / "a.csv", numbers_only=True).problems[1] == "its 'y' is empty or not finite"


def test_embeddings_may_be_written_out_in_text(tmp_path):
    assert read(tmp_path / "a.csv", 'embedding,label\n"[1, 2.5]",a\n').inputs.views[0].tolist() == [[1, 2.5]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "image,label\n", "is empty"),
        ("a.csv", BODY.replace("\n", ",5\n"), "has no header"),
        ("a.csv", CLEAN.replace("label", "class"), "no column 'label'"),
        ("a.csv", "x,label\n1,a\n1,5,b\n2,a\n", "line 3: 3 cells, but the header has 2"),
        ("a.csv", "x,label,note\n1,a,\n1,5,b,\n2,a,\n", "line 3: 4 cells"),
        ("a.csv", 'x,label\n1,"a\n2,b\n', "line 2: unexpected end of data"),
        ("a.csv", "x,label,Label\n1,a,b\n", "several columns named 'label', 'Label'"),
        ("a.csv", "x,x,label\n1,2,b\n", "several columns named 'x', 'x'"),
        ("a.csv", "x,label\n1,a\n2,a\n3 kg,b\n", "line 4: 'x' is '3 kg'"),
        ("a.csv", "x;label\n1,5;a\n2,5;a\n3.5;b\n", "line 4: 'x' is '3.5'"),
        ("a.csv", "note,label\nhm,a\n", "nothing to learn from"),
        ("a.csv", "scan,mask,label\na/1.png,a/2.png,a\n", "data.image_column"),
        ("a.csv", CLEAN.replace("png", "jpg"), "5 of 5 rows cannot be used.*its own folder"),
        ("a.csv", b"PK\x03\x04", "not text"),
        ("a.xlsx", CLEAN, "cannot be read as a workbook"),
        ("a.xls", "", "save the table as"),
        ("a.jsonl", '{"x": 1, "label": "a"}\n{"x": 2,\n', "line 3 is not valid JSON"),
        ("a.jsonl", '{"x": 1, "label": "a", "label": "b"}', "same key twice"),
        ("a.jsonl", "[" * 100_000, "not valid JSON"),
        ("a.jsonl", '"a/1.png"', "expected an object"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_a_table_that_cannot_be_read_says_why(folder, name, content, message):
    with pytest.raises(InputError, match=message):
        read(folder / name, content)


@given(st.sampled_from(["csv", "jsonl"]), st.text('x,;\t"\n\r{}[]:1.\\/é\0', max_size=40))
def test_any_text_is_read_or_refused(tmp_path_factory, form, body):
    path = tmp_path_factory.mktemp("t") / f"a.{form}"
    try:
        assert len(read(path, {"csv": "x,label\n", "jsonl": '{"label":"a","x":'}[form] + body))
    except InputError as error:
        assert str(path) in str(error)


def test_a_very_long_cell_is_read(folder):
    assert len(read(folder / "list.csv", f"image,label,notes\na/1.png,007,{'x' * 200_000}\n")) == 1


def test_parquet_that_python_cannot_represent_is_refused(tmp_path):
    table = pa.table({"id": pa.array([2**60], pa.timestamp("ms")), "x": [1.0], "label": ["a"]})
    pq.write_table(table.replace_schema_metadata({"huggingface": '{"info": {"features": null}}'}), tmp_path / "a.pq")
    with pytest.raises(InputError, match=r"a\.pq cannot be read"):
        read_dataset(tmp_path / "a.pq", "", ReadOptions(), {"label": ColumnSpec(["label"])})


def test_parquet_that_miscounts_its_rows_is_not_cut_short(tmp_path):
    pq.write_table(pa.table({"x": range(37), "label": ["a"] * 37}), path := tmp_path / "a.parquet")
    total = b"\x16\x4a\x19\x1c"  # Thrift for the file's 37 rows, and then its one row group.
    assert path.read_bytes().count(total) == 1
    with pytest.raises(InputError, match="counts of rows disagree"):
        read(path, path.read_bytes().replace(total, b"\x16\x48\x19\x1c"))


def test_too_many_columns_are_refused(tmp_path):
    with pytest.raises(InputError, match="10,002 columns, and the limit is 10,000"):
        read(tmp_path / "a.csv", ",".join(["label", *(f"x{at}" for at in range(10_001))]) + "\n")


@pytest.mark.parametrize(("name", "limit"), [("a.xlsx", "XLSX_BYTES"), ("a.npz", "NPZ_BYTES")])
def test_an_archive_that_unpacks_too_large_is_refused_unopened(tmp_path, monkeypatch, name, limit):
    monkeypatch.setattr(limits, limit, 10**6)
    with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("embedding.npy", bytes(2 * 10**6))
    with pytest.raises(InputError, match="2,000,000 bytes when unpacked, and the limit is 1,000,000"):
        read(tmp_path / name)


def test_an_array_that_claims_a_huge_shape_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("embedding.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": (10**12, 8)})
    with pytest.raises(InputError, match="shorter than its shape"):
        read(tmp_path / "a.npz")
