"""The callback and the TensorBoard logs get every round's line, and change no result."""

import json
import struct

import numpy as np
import pytest
import torch
from helpers import NO_REPORTS, blobs, cli, contents, write_table

import fedgeom
from fedgeom.pipeline.tracking import trackers

SETTINGS = {"train.rounds": 3, "report.pages": False}


def lines_in(folder):
    return [json.loads(line) for line in (folder / "rounds.jsonl").read_text().splitlines()]


def scalars_in(folder):
    """Read the event files, in which a record is a length, its checksum, an event and its checksum."""
    from tensorboardX.proto.event_pb2 import Event

    scalars = {}
    for content in (path.read_bytes() for path in sorted(folder.glob("events.out.tfevents.*"))):
        while content:
            (length,) = struct.unpack("<Q", content[:8])
            event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
            for value in event.summary.value:
                scalars.setdefault(value.tag, {})[event.step] = value.simple_value
    return scalars


def test_a_stage_that_counts_its_own_rounds_gets_curves_of_its_own(tmp_path):
    with trackers(None, tmp_path) as log:
        for stage, number in [("pretrain", 1), ("pretrain", 2), ("fit", 1), ("fit", 2), ("fit", 3), ("train", 3)]:
            log({"run": "a", "stage": stage, "round": number, "bytes_up": 1})
    steps = {tag: list(values) for tag, values in scalars_in(tmp_path / "a").items()}
    assert steps == {"bytes_up": [1, 2, 3], "fit/bytes_up": [1, 2, 3]}


def fit(out, **options):
    sites = {"north": blobs(60), "south": blobs(60, seed=1)}
    return fedgeom.fit(sites, out=out, method="sce", test=blobs(40, seed=2), settings=SETTINGS, **options)


def study():
    data = {"train": blobs(80), "test": blobs(40, seed=1)}
    return {"methods": ["sce", "fedrg"], "data": data, "split": {"sites": 2}, "noise": {"kind": "symmetric"}}


def test_trackers_get_every_line_and_change_nothing_however_they_meddle(tmp_path):
    seen = []

    def meddle(line):
        seen.append(dict(line))
        line.clear()
        torch.manual_seed(len(seen))
        np.random.seed(len(seen))  # noqa: NPY002
        return {"accuracy": 1}

    fit(tmp_path / "plain")
    fit(tmp_path / "tracked", callback=meddle, tensorboard=tmp_path / "logs")
    assert contents(tmp_path / "tracked") == contents(tmp_path / "plain")
    lines = lines_in(tmp_path / "plain")
    assert seen == [{"run": "tracked", "method": "sce", "seed": 0} | line for line in lines]
    scalars = scalars_in(tmp_path / "logs/tracked")
    assert scalars.keys() == {"accuracy", "loss", "bytes_up", "bytes_down"}
    assert scalars["loss"] == pytest.approx({line["round"]: line["loss"] for line in lines})


def test_an_error_in_the_callback_stops_the_run_which_then_resumes(tmp_path):
    seen = []

    def fail_at_second(line):
        seen.append(line["round"])
        if seen == [1, 2]:
            raise ConnectionError

    with pytest.raises(ConnectionError):
        fit(tmp_path, callback=fail_at_second, checkpoint_seconds=0)
    fit(tmp_path, callback=fail_at_second)
    fit(tmp_path, callback=fail_at_second)
    assert seen == [1, 2, 3]
    with pytest.raises(fedgeom.InputError, match="should be a function"):
        fit(tmp_path, callback="wandb")


def test_a_study_logs_each_run_under_its_name(tmp_path):
    seen = []
    tables = study() | {"train": {"rounds": 2}, "report": NO_REPORTS}
    rows = fedgeom.run(tables, out=tmp_path / "out", callback=seen.append, tensorboard=tmp_path / "logs")
    assert [(line["run"], line["round"]) for line in seen] == [(row["run"], n) for row in rows for n in (1, 2)]
    for row in rows:
        assert scalars_in(tmp_path / "logs" / row["run"])["accuracy"][2] == pytest.approx(row["accuracy"])
    assert any(tag.startswith("detection/") for tag in scalars_in(tmp_path / "logs/fedrg,seed=0"))


def test_a_missing_extra_is_named_before_anything_is_done(tmp_path, monkeypatch):
    monkeypatch.setattr("fedgeom.utils.extras.find_spec", lambda name: None)
    with pytest.raises(fedgeom.InputError, match=r"fedgeom\[tensorboard\]"):
        fit(tmp_path / "out", tensorboard=tmp_path / "logs")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_runs_on_ray_workers_are_logged_from_the_command_line(tmp_path):
    write_table(tmp_path / "train.npz", blobs(80))
    (path := tmp_path / "study.toml").write_text(
        'methods = ["sce"]\ndata.train = "train.npz"\ntrain.rounds = 2\nreport = { pages = false, papers = false }'
    )
    cli("run", path, "--out=out", "--tensorboard=logs", "--engine=ray", "--workers=1", "--spread=runs", cwd=tmp_path)
    assert scalars_in(tmp_path / "logs/sce,seed=0")["loss"].keys() == {1, 2}
