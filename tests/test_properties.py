"""What holds for any input of the splits, the noise, the readers and the saved state. The examples are seeded."""

import csv
import json

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from helpers import same
from hypothesis import given, reject
from hypothesis import strategies as st

from fedgeom import InputError
from fedgeom.core.random import Key
from fedgeom.core.record import decode, encode
from fedgeom.core.store import Store
from fedgeom.data.readers.options import ReadOptions
from fedgeom.data.readers.raw_dataset import ColumnSpec, read_dataset
from fedgeom.data.synthetic.noise import NOISES, Population
from fedgeom.data.synthetic.splits import SPLITS
from fedgeom.utils.settings import parse_choice

SEEDS = st.integers(0, 2**32)
UNEVEN_LABELS = st.lists(st.integers(12, 60), min_size=2, max_size=6).map(lambda n: np.repeat(np.arange(len(n)), n))


@pytest.mark.parametrize("kind", [kind for kind in SPLITS if kind != "file"])
@given(UNEVEN_LABELS, st.integers(1, 3), SEEDS)
def test_a_split_is_seeded_and_gives_no_row_twice(kind, y, sites, seed):
    fields = SPLITS[kind].model_fields
    settings = {key: own for key, own in {"kind": kind, "sites": sites, "min_rows": 1}.items() if key in fields}
    split, classes = parse_choice(SPLITS, settings, "split"), [*map(str, range(y.max() + 1))]
    domains = np.array(["art", "photo", "toy"], object)[np.arange(len(y)) % sites]
    try:
        first, again = (split.assign(y, classes, domains, Key(seed)) for _ in range(2))
    except InputError:
        reject()
    dealt = np.concatenate([*first.values()])
    assert len(first) == sites
    assert all(len(rows) and np.array_equal(rows, again[site]) for site, rows in first.items())
    assert len(set(dealt)) == len(dealt)
    assert set(dealt) == set(range(len(y))) or kind == "label-domain"


@pytest.mark.parametrize("kind", [kind for kind in NOISES if kind != "instance-model"])
@given(UNEVEN_LABELS, st.integers(2, 5), SEEDS)
def test_noise_is_seeded_and_gives_only_known_classes(kind, y, sites, seed):
    rng, classes, model = np.random.default_rng(seed), y.max() + 1, parse_choice(NOISES, {"kind": kind}, "noise")
    rows = dict(zip("abcde", np.array_split(rng.permutation(len(y)), sites), strict=False))
    population = Population(rng.normal(size=(len(y), 3)), y.copy(), classes, rows)
    labels = model.corrupt(population, Key(seed))
    assert np.array_equal(labels, model.corrupt(population, Key(seed)))
    assert np.array_equal(population.y, y)
    assert labels.shape == y.shape
    assert set(labels) <= set(range(classes))


@given(st.sampled_from(["symmetric", "pairflip"]), UNEVEN_LABELS, st.integers(0, 100), SEEDS)
def test_fedrgs_noise_changes_its_exact_share_of_each_class(kind, y, percent, seed):
    model = parse_choice(NOISES, {"kind": kind, "rate": percent / 100}, "noise")
    labels = model.corrupt(Population(np.zeros((len(y), 1)), y, y.max() + 1, {"a": np.arange(len(y))}), Key(seed))
    assert np.array_equal(np.bincount(y, labels != y), np.bincount(y) * percent // 100)


def write_rows(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".npz":
        np.savez(path, **{name: [row[name] for row in rows] for name in rows[0]})
    elif path.suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, rows)))
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in (rows[0], *map(dict.values, rows)):
            book.active.append([*row])
        book.save(path)
    else:
        with path.open("w", newline="", encoding="utf-8") as file:
            separator = "\t" if path.suffix == ".tsv" else ","
            csv.writer(file, delimiter=separator).writerows([rows[0], *map(dict.values, rows)])


AWKWARD_LABELS = st.from_regex(r'[0-9aNé猫]([0-9a.,;|" ]?[0-9A"]){0,3}', fullmatch=True)


@pytest.mark.parametrize("form", ["csv", "tsv", "jsonl", "xlsx", "parquet", "npz"])
@given(st.lists(AWKWARD_LABELS, min_size=1, max_size=6))
def test_every_form_of_table_gives_back_its_labels(tmp_path_factory, form, labels):
    path = tmp_path_factory.mktemp("table") / f"a.{form}"
    write_rows(path, [{"width": number, "label": label} for number, label in enumerate(labels)])
    assert read_dataset(path, "A", ReadOptions(), {"label": ColumnSpec(["label"])}).text["label"].tolist() == labels


@given(st.data(), st.sampled_from([torch.float32, torch.bfloat16, torch.int64, torch.bool]), st.integers(0, 5))
def test_a_damaged_record_is_refused_or_unchanged(data, dtype, size):
    record = {"weights": {"a": torch.arange(size).to(dtype), "b": torch.tensor(0.5)}, "round": 3}
    content = bytearray(encode(record))
    assert same(decode(bytes(content)), record)
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    try:
        assert same(decode(bytes(content)), record)
    except ValueError:
        return


@given(st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from(["put", "commit", "idle", "crash"])), max_size=20))
def test_a_store_always_has_what_was_last_committed(tmp_path_factory, steps):
    store, current, committed = Store(folder := tmp_path_factory.mktemp("store")), {}, {}
    for version, (name, step) in enumerate(steps):
        if step == "put":
            store.put(name, version, {"x": torch.tensor(version)})
            current = current | {name: version}
        elif step == "commit":
            store.save(committed := current)
            store.prune(committed)
        elif step == "idle":
            store.release(current)
        else:
            store, current = Store(folder), committed
        for reader, versions in ((store, current), (Store(folder), committed)):
            assert {own: record["x"].item() for own, record in reader.checkout(versions).items()} == versions
