"""Tables as people keep them, with totals, ditto marks and units, give what a clean one gives, or a message."""

import numpy as np
import pytest
from pictures import encoded, picture, write_files, write_workbook

from fedgeom import InputError
from fedgeom.data.readers.options import ReadOptions
from fedgeom.data.readers.raw_dataset import ColumnSpec, read_dataset

ROWS = [(3.5 + at, 7 * at % 5 + 1, "ab"[at // 6]) for at in range(12)]
LINES = [f"{x},{y},{label}" for x, y, label in ROWS]
HEADER, FIRST, SECOND = "x,y,label\n", "\n".join(LINES[:6]) + "\n", "\n".join(LINES[6:]) + "\n"
CLEAN = HEADER + FIRST + SECOND


def with_notes(**notes):
    return "x,y,label,notes\n" + "".join(f"{line},{notes.get(f'at{at}', '')}\n" for at, line in enumerate(LINES))


def from_r(separator, name):
    lines = [[f'"{name(at)}"', x, y, f'"{label}"'] for at, (x, y, label) in enumerate(ROWS)]
    return "".join(separator.join(map(str, cells)) + "\n" for cells in [['"x"', '"y"', '"label"'], *lines])


FORMS = {
    "two ditto marks": (with_notes(at1="dark", at2='"', at9='"'), "line 4 and 1 more: a lone quotation mark"),
    "three ditto marks": (with_notes(at2='"', at3=' " ', at11='"'), "line 4 and 2 more"),
    "a ditto mark for a label": (CLEAN.replace("4.5,3,a", '4.5,3,"'), "line 3: a lone"),
    "a note of several lines": (with_notes(at2='"dark, blurred,\nask again"', at5='"\nsee above"'), None),
    "inches": (with_notes(at2='5" wide', at9='7" wide'), None),
    "a total": (CLEAN + "108,34,Total\n", "line 14: not used, as it holds totals"),
    "a total in front": (CLEAN + "TOTAL:,34,\n", "line 14"),
    "a count": (CLEAN + ",,Total (n=12)\n", "line 14"),
    "a total in another language": (CLEAN + "108,34,Yhteensä\n", "line 14"),
    "several statistics": (CLEAN + "\n108,34,Sum\n9,2.83,Average\n14.5,5,Max\n", "line 15, 16, 17"),
    "subtotals": (f"{HEADER}{FIRST}36,16,a Total\n{SECOND}72,18,b Total\n108,34,Grand Total\n", "line 8, 15, 16"),
    "a column with no name": ("x,y,,label\n" + "".join(f"{x},{y},{x / 3},{z}\n" for x, y, z in ROWS), "column 3: it"),
    "a first column with no name": (",x,y,label\n" + "".join(f"0.{line[0]},{line}\n" for line in LINES), "column 1"),
    "joined with byte-order marks": (f"\ufeff{HEADER}{FIRST}\ufeff{HEADER}{SECOND}", None),
    "joined without a line break": (f"{HEADER}{FIRST.strip()}\ufeff{HEADER}{SECOND}", None),
    "joined in another case": (f"{HEADER}{FIRST}X, Y, Label\r\n{SECOND}", None),
    "joined in another order": (
        f"{HEADER}{FIRST}label,x,y\n" + "".join(f"{z},{x},{y}\n" for x, y, z in ROWS[6:]),
        None,
    ),
    "joined with titles": (f"Ward 3\nMay\n{HEADER}{FIRST}Ward 3\nJune\n{HEADER}{SECOND}", None),
    "joined with separators declared": (f"sep=,\n{HEADER}{FIRST}sep=,\n{HEADER}{SECOND}", None),
    "joined with totals": (f"{HEADER}{FIRST}36,16,Total\n{HEADER}{SECOND}72,18,Total\n", "line 8, 16"),
    "R's row numbers": (from_r("\t", lambda at: at + 1), None),
    "R's row names": (from_r(",", lambda at: f"mouse {at}"), None),
    "R's default": (from_r(" ", lambda at: at + 1), None),
    "R without quotes": (from_r(";", lambda at: at + 1).replace('"', ""), None),
}


def read(path, content=None, **options):
    if content is not None:
        path.write_bytes(content.encode())
    return read_dataset(path, "", ReadOptions(**options), {"label": ColumnSpec(["label"])})


def rows_in(raw):
    return list(zip(raw.inputs.values["x"], raw.inputs.values["y"], raw.text["label"], strict=True))


@pytest.mark.parametrize("form", FORMS)
def test_each_form_reads_like_the_clean_table(tmp_path, form):
    content, warning = FORMS[form]
    raw = read(tmp_path / "a.csv", content)
    assert rows_in(raw) == ROWS
    assert [warning in text for text in raw.warnings] == ([True] if warning else [])


def test_a_workbook_with_a_total_and_an_unnamed_last_column(tmp_path):
    table = [("x", "y", "label"), *((*row, row[0] / 2) for row in ROWS), (108, 34, "Total")]
    raw = read(write_workbook(tmp_path / "a.xlsx", only=table))
    assert rows_in(raw) == ROWS
    assert ["line 14" in raw.warnings[0], "column 4" in raw.warnings[1]] == [True, True]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("b\n", "total\n"),
        CLEAN.replace("4.5,3,a", "4.5,3,Total") + "2,2,Total\n",
        CLEAN + "2,2,average\n",
        CLEAN + "200,100,b\n",
        with_notes(at11="asked for a total"),
    ],
)
def test_a_real_row_is_not_taken_for_a_total(tmp_path, content):
    raw = read(tmp_path / "a.csv", content)
    assert (len(raw), raw.warnings) == (content.count("\n") - 1, [])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_notes(at2='"dark', at9='about 5"'), "line 4: a quotation mark opens a cell that ends only in line 11"),
        (f"{HEADER}{FIRST}x,y,z,label\n1,2,3,b\n", "line 8 is a second header, which differs from the first in 'z'"),
        (HEADER + "".join(f"m{at},{line}\n" for at, line in enumerate(LINES)), "lines have 4 cells.*R's row names"),
    ],
)
def test_an_ambiguous_table_is_refused_for_the_right_reason(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.csv", content)


@pytest.mark.parametrize(
    ("cells", "unit", "values"),
    [
        (["12%", "0", "7.5 %", ""], "%", [0.12, 0, 0.075, np.nan]),
        (["$5", "-$1,250.50", "$ .5"], "$", [5, -1250.5, 0.5]),
        (["1.250,50 €", "3 €"], "€", [1250.5, 3]),
        (["37.5°C", "-2 °C", "n/a"], "°C", [37.5, -2, np.nan]),
        (["5 mg/l", "12mg/l"], "mg/l", [5, 12]),
    ],
)
def test_numbers_with_one_unit_are_read(tmp_path, cells, unit, values):
    raw = read(tmp_path / "a.csv", "x\tlabel\n" + "".join(f"{cell}\ta\n" for cell in cells))
    assert raw.features.columns[0].unit == unit
    np.testing.assert_array_equal(raw.inputs.values["x"], np.float32(values))


def test_a_zero_among_numbers_with_a_unit_does_not_name_an_image_nearby(tmp_path):
    write_files(tmp_path, {"images/0.png": encoded(picture())})
    raw = read(tmp_path / "a.csv", "x,label\n12%,a\n0,b\n7%,a\n")
    np.testing.assert_array_equal(raw.inputs.values["x"], np.float32([0.12, 0, 0.07]))


@pytest.mark.parametrize("cells", [["5 kg", "11 lb"], ["1st", "2nd"], ["1.wav", "2.wav"], ["$5", "€5"], ["T1", "T2"]])
def test_other_mixtures_of_digits_and_letters_stay_text(tmp_path, cells):
    raw = read(tmp_path / "a.csv", "x,y,label\n" + "".join(f"{cell},1,a\n" for cell in cells))
    assert raw.inputs.values["x"].tolist() == cells
