import pytest
import torch
from helpers import blobs, contents, same
from hypothesis import given
from hypothesis import strategies as st

import fedgeom
from fedgeom.core.random import Key
from fedgeom.core.record import decode, encode, seal
from fedgeom.outputs.run_folder import folder_name
from fedgeom.utils import files
from fedgeom.utils.spreadsheet import defuse, read_csv, write_csv

TENSORS = st.builds(
    lambda shape, dtype: (Key(0).normal(*shape) * 9).to(dtype),
    st.lists(st.integers(0, 3), max_size=3),
    st.sampled_from([torch.float32, torch.float64, torch.int64, torch.bool]),
)
JSON = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.lists(st.text(), max_size=2)
RECORDS = st.recursive(
    st.dictionaries(st.text(), TENSORS | JSON, max_size=3),
    lambda inner: st.dictionaries(st.text(), inner, max_size=2),
)


@given(RECORDS)
def test_a_record_survives_encoding(record):
    assert repr(decode(encode(record))) == repr(seal(record))


def test_a_tensor_may_stand_twice_in_a_record_or_be_a_view():
    tensor = torch.arange(6.0).reshape(2, 3)
    record = {"a": tensor, "b": tensor, "c": tensor.T, "d": tensor[1]}
    assert same(decode(encode(record)), record)
    assert all(value.is_contiguous() and not value.storage_offset() for value in seal(record).values())


def test_keys_name_independent_streams():
    draws = [Key(*path).rng().random() for path in [(0, "a", 1), (0, "a", "1"), (0, "a1"), (1, "a", 1)]]
    assert len(set(draws)) == 4
    assert Key(0).child("a").child(1).rng().random() == draws[0]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    files.write_bytes(tmp_path / "file", b"old")
    with pytest.raises(OSError, match="full"), files.replacing(tmp_path / "file") as file:
        file.write(b"new")
        raise OSError("The disk is full")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"file": b"old"}


@given(st.lists(st.text("'=+-@ \t\r\n\",1aé"), min_size=2, max_size=2))
def test_text_is_no_formula_and_reads_back_unchanged(tmp_path_factory, cells):
    path = tmp_path_factory.mktemp("csv") / "table.csv"
    write_csv(path, ["a", "b"], [cells])
    assert read_csv(path) == [dict(zip("ab", cells, strict=True))]
    assert not defuse(cells[0]).lstrip().startswith(("=", "@", "+a", "-a"))


def test_numbers_and_ordinary_text_are_written_as_they_are():
    assert [defuse(text) for text in ("-1", "+2.5", "'tis", "a=b", "-1+1")] == [
        "-1",
        "+2.5",
        "'tis",
        "a=b",
        "'-1+1",
    ]


@given(st.lists(st.text("./\\% a:") | st.sampled_from(["con", "x" * 300, "x" * 301]), unique=True))
def test_any_name_is_one_folder_of_its_own(names):
    folders = list(map(folder_name, names))
    assert len(set(folders)) == len(names)
    assert not any(set(name) & set("/\\:") or name.startswith(".") or len(name) > 255 for name in folders)


class Crash(BaseException):
    pass


def fit(out, crash_at=None, monkeypatch=None):
    sites = [blobs(40, seed=seed) for seed in range(2)]
    settings = {"train.rounds": 3, "train.fraction": 0.5}
    if crash_at is not None:
        writes = iter(range(10**6))

        def sync(descriptor):
            if next(writes) == crash_at:
                raise Crash

        monkeypatch.setattr(files.os, "fsync", sync)
    return fedgeom.fit(sites, out=out, method="fedrg+ggeur", settings=settings, checkpoint_seconds=0, progress=False)


def test_a_crash_at_any_write_loses_nothing(tmp_path, monkeypatch):
    fit(tmp_path / "unbroken")
    for write in range(1000):
        try:
            fit(tmp_path / str(write), write, monkeypatch)
        except Crash:
            fit(tmp_path / str(write))
            assert contents(tmp_path / str(write)) == contents(tmp_path / "unbroken")
        else:
            break
    assert 20 < write < 100
