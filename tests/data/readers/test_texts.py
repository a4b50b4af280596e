"""Which tables are read as text, and that texts arrive as they were written."""

import csv

import pytest
from pictures import encoded, picture, write_files
from texts import tickets, write_csv

import fedgeom
from fedgeom.data.readers.options import ReadOptions
from fedgeom.data.readers.raw_dataset import ColumnSpec, read_dataset

ROWS = range(90)
BODY = tickets(column="body")
CHANNEL = {"channel": [("mail", "phone")[row % 2] for row in ROWS]}
AGE = {"age": [20 + row % 7 for row in ROWS]}


def read(source, **options):
    return read_dataset(source, "The data", ReadOptions(**options), {"label": ColumnSpec(["label"])})


def inspected(columns, **arguments):
    found = fedgeom.inspect({"north": columns}, **arguments)
    return found["sites"][0]["input"], found["sites"][0]["columns"], " ".join(found["warnings"])


@pytest.mark.parametrize(
    "columns",
    [
        BODY,
        BODY | {"ticket_id": list(ROWS), "opened": [f"2024-01-{1 + row % 28:02}" for row in ROWS]},
        BODY | {"customer_name": [f"Given Middle Family{row}" for row in ROWS], "desk": ["one"] * 90},
        BODY | {"body": [f"打印机{chr(0x4E00 + row)}又卡纸了" for row in ROWS]},
        BODY | {"body": [f"reset password {chr(97 + row % 26)}" for row in ROWS]},
        BODY | {"body": BODY["body"][:3] * 30},
        BODY | {"body": [f"{BODY['body'][0]}, see photo.jpg", *BODY["body"][1:]]},
    ],
    ids=["alone", "bookkeeping", "names", "no spaces", "short", "repeated", "ends like an image"],
)
def test_free_text_is_found_if_nothing_else_could_be_learnt_from(columns):
    assert inspected(columns) == ("texts", ["body"], "")


def test_beside_numbers_the_text_is_left_out_as_in_the_release_and_the_warning_says_how_to_use_it():
    kind, columns, warnings = inspected(tickets() | AGE)
    assert (kind, columns) == ("features", ["age"])
    assert "'text', because it holds free text" in warnings and "--set data.text_column=text" in warnings
    assert inspected(tickets() | AGE, text_column="Text") == ("texts", ["text"], "")


def test_beside_categories_only_a_column_named_text_is_taken_without_asking():
    with pytest.raises(fedgeom.InputError, match=r"data\.text_column=body, or .* data\.ignore_columns=body"):
        inspected(BODY | CHANNEL)
    assert inspected(BODY | CHANNEL, settings={"data.ignore_columns": ["body"]})[:2] == ("features", ["channel"])
    kind, _, warnings = inspected(tickets() | CHANNEL)
    assert kind == "texts" and "does not use 'channel'" in warnings


def test_occasional_notes_do_not_compete_with_categories():
    notes = {"body": [text if row % 4 == 0 else "" for row, text in enumerate(BODY["body"])]}
    assert inspected(BODY | notes | CHANNEL)[:2] == ("features", ["channel"])


@pytest.mark.parametrize(
    ("sites", "arguments", "message"),
    [
        ([BODY | {"reply": BODY["body"]}], {}, "free text in 'body', 'reply'"),
        ([BODY], {"text_column": "bdy"}, "no column 'bdy'.*nearest is 'body'"),
        ([tickets()], {"text_column": "bdy"}, "Correct data.text_column"),
        ([BODY], {"text_column": "label"}, "has another role"),
        ([BODY, BODY | AGE], {}, "To read the texts of both, add --set data.text_column=body"),
        ([BODY, ([picture()] * 2, ["a", "b"])], {}, "holds images, and .* texts"),
        ([BODY | {"body": [""] * 90}], {"text_column": "body"}, "its text is empty"),
    ],
)
def test_refusals(sites, arguments, message):
    with pytest.raises(fedgeom.InputError, match=message):
        fedgeom.inspect({f"s{at}": site for at, site in enumerate(sites)}, **arguments)


def test_a_folder_of_documents_is_refused_with_the_remedy(tmp_path):
    write_files(tmp_path, {f"{label}/{row}.txt": b"It is broken, again." for label in "ab" for row in range(4)})
    with pytest.raises(fedgeom.InputError, match="put them in one table"):
        inspected(tmp_path)


def test_any_number_of_empty_texts_is_skipped():
    texts = [("", " \n", None, "NaN")[row % 4] if row < 60 else text for row, text in enumerate(BODY["body"])]
    (site,) = fedgeom.inspect({"north": (texts, BODY["label"])})["sites"]
    assert (site["rows"], site["left_out"]) == (30, [{"reason": "its text is empty", "count": 60, "example": "0"}])


def test_label_studio_s_columns_are_not_features():
    studio = {"annotator": [1] * 90, "annotation_id": list(ROWS), "lead_time": [row / 7 for row in ROWS]}
    raw = read({"text": BODY["body"], "topic": BODY["label"], **studio})
    assert (list(raw.inputs.values), list(raw.text["label"])) == (BODY["body"], BODY["label"])
    assert read({"photo": [picture()] * 90, "text": BODY["body"], "label": BODY["label"], **studio}).kind == "images"


LETTERS = [
    "Hello\nplease help",
    "Hello, sir\nthanks",
    "Dear desk, good day\nmy parcel, sadly, is late\nthanks, bye",
    'He said "no".\n\n"\nOrder 12, please',
    "Hi,\nit broke.\nRegards,\nA customer",
    "مرحبا، الطابعة معطلة\nشكرا",
]


@pytest.mark.parametrize(
    "order",
    [
        ("text", "label"),
        ("label", "text"),
        ("id", "text", "label"),
        ("id", "label", "text"),
        ("id", "text", "day_id", "label"),
    ],
)
@pytest.mark.parametrize("dialect", [{}, {"delimiter": ";"}, {"quoting": csv.QUOTE_ALL}])
def test_texts_of_several_lines_survive_a_csv_file(tmp_path, order, dialect):
    columns = tickets(len(LETTERS)) | {"text": [text.replace("\n", "\r\n") for text in LETTERS], "day_id": range(6)}
    path = write_csv(tmp_path / "a.csv", {name: columns[name] for name in order}, **dialect)
    assert list(read(path).inputs.values) == LETTERS


@pytest.mark.parametrize(("images", "tables"), [("images", "north"), ("holiday", "tables"), ("north/old", "north")])
@pytest.mark.parametrize(("columns", "kind"), [(AGE, "features"), ({"text": BODY["body"]}, "texts")])
def test_a_table_is_not_held_up_by_unrelated_numbered_images(tmp_path, images, tables, columns, kind):
    count = 60 if images.startswith(tables) else 90
    write_files(tmp_path / images, {f"{row}.png": encoded(picture()) for row in range(count)})
    (tmp_path / tables).mkdir(exist_ok=True)
    path = write_csv(tmp_path / tables / "a.csv", {"id": ROWS, **columns, "label": BODY["label"]})
    found, _, warnings = inspected(path)
    assert found == kind and "the images with --set data.image_column=id" in warnings
    assert inspected(path, settings={"data.ignore_columns": ["id"]})[::2] == (kind, "")
    assert inspected(path, settings={"data.image_column": "id", "data.train_rows": 60})[0] == "images"
