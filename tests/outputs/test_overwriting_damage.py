"""`--overwrite` on a folder whose run.json, or the like for another command, is damaged. The user's files stay."""

import json
import shutil
from pathlib import Path

import pytest
from consortium import QUIET, Federation, site_data, stop_the_clock
from helpers import NO_REPORTS, blobs, cli, contents, summary_of
from pictures import encoded, picture, write_files

import fedgeom
from fedgeom.deployment.site import join

STORED = Path(__file__).parents[1] / "fixtures" / "format-1"
QUICK = {"train.rounds": 1, "report.pages": False}
DAMAGES = {
    "empty": lambda content: b"",
    "zeros": lambda content: bytes(len(content)),
    "cut short": lambda content: content[:60],
    "rubbish": lambda content: b"\xff\xfe{",
    "a list": lambda content: b"[]",
    "no entries": lambda content: b'{"format": 1}',
    "wrong types": lambda content: json.dumps(dict.fromkeys(json.loads(content), 1)).encode(),
}


def damage(path, how="rubbish"):
    path.write_bytes(DAMAGES[how](path.read_bytes()))


def add_own_files(folder, *names):
    """Return a check that they are still there."""
    write_files(folder, dict.fromkeys(names, b"mine"))
    return lambda: all((folder / name).read_bytes() == b"mine" for name in names)


def fit(out, **options):
    return fedgeom.fit({"west": blobs(40)}, out=out, method="fedavg", settings=QUICK, progress=False, **options)


def study(out, **options):
    tables = {"methods": ["fedavg"], "data": {"train": blobs(40)}, "split": {"sites": 2}, "report": NO_REPORTS}
    return fedgeom.run(tables, out=out, settings=QUICK, progress=False, **options)


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(STORED / "run", tmp_path / "run")


@pytest.mark.parametrize("how", DAMAGES)
def test_fit(run, how):
    kept = add_own_files(run, "notes.txt", "model/notes.txt", "sites/north/mine.csv", "sites/other/audit.csv")
    damage(run / "run.json", how)
    before = contents(run)
    with pytest.raises(fedgeom.InputError, match=r"run.json is damaged.*--overwrite"):
        fit(run)
    assert contents(run) == before
    assert fit(run, overwrite=True).summary["method"] == "fedavg"
    assert kept()
    assert not (run / "sites/north/audit.csv").exists()


def test_the_command_with_corrections_and_a_damaged_summary(run):
    for name in ("run.json", "summary.json"):
        damage(run / name)
    flags = ["--out", run, "--corrections", STORED / "corrections.csv", "--set", "report.pages=false", "--overwrite"]
    cli("fit", f"north={STORED / 'data.npz'}", *flags)
    assert "review" in summary_of(run)


def test_an_unfinished_run(tmp_path):
    paused = shutil.copytree(STORED / "paused", tmp_path / "paused")
    damage(paused / "run.json")
    assert fit(paused, overwrite=True).summary["method"] == "fedavg"


@pytest.mark.parametrize("command", [fit, study])
@pytest.mark.parametrize("marker", ["run.json", "study.json"])
@pytest.mark.parametrize("content", [b'{"lr": 0.1}', b'{"format": 1, "sites": ["a"]}', b"mine"])
def test_a_folder_of_another_program_loses_nothing(tmp_path, command, marker, content):
    kept = add_own_files(tmp_path, "summary.json", "report.html", "results.csv", "model/model.json")
    (tmp_path / marker).write_bytes(content)
    with pytest.raises(fedgeom.InputError, match=f"{marker} was not written by fedgeom"):
        command(tmp_path, overwrite=True)
    assert kept()
    assert (tmp_path / marker).read_bytes() == content


@pytest.mark.parametrize(("command", "marker"), [(fit, "run.json"), (study, "study.json")])
def test_an_empty_marker_vouches_for_no_other_file(tmp_path, command, marker):
    kept = add_own_files(tmp_path, "report.html")
    (tmp_path / marker).touch()
    with pytest.raises(fedgeom.InputError, match=r"report\.html was not written by fedgeom"):
        command(tmp_path, overwrite=True)
    assert kept()
    (tmp_path / "report.html").unlink()
    (tmp_path / marker).touch()
    assert command(tmp_path, overwrite=True)


def test_a_later_release_is_not_taken_for_damage(run):
    (run / "run.json").write_text('{"format": 99}')
    with pytest.raises(fedgeom.InputError, match="Upgrade fedgeom"):
        fit(run, overwrite=True)


@pytest.mark.parametrize("command", [fit, study])
@pytest.mark.parametrize("patterns", [["study.json"], ["runs/*/run.json"], ["study.json", "runs/*/run.json"]])
def test_a_study(tmp_path, command, patterns):
    out = shutil.copytree(STORED / "study", tmp_path / "study")
    (old,) = (out / "runs").iterdir()
    kept = add_own_files(out, "notes.txt", f"runs/{old.name}/plot.png")
    write_files(out, {"runs/not-begun/run.json": b"?"})
    for path in (path for pattern in patterns for path in out.glob(pattern)):
        damage(path, "no entries")
    assert command(out, overwrite=True)
    assert kept()
    assert [path.name for path in old.iterdir()] == ["plot.png"]
    assert not (out / "runs/not-begun").exists()


def test_a_study_replaces_a_damaged_run(run):
    damage(run / "run.json")
    assert study(run, overwrite=True)
    assert not (run / "summary.json").exists()


def test_audit(tmp_path):
    def audit(**options):
        return fedgeom.audit(STORED / "run", STORED / "data.npz", out=tmp_path, progress=False, **options)

    first, kept = audit(), add_own_files(tmp_path, "notes.txt")
    for how in DAMAGES:
        damage(tmp_path / "audit.json", how)
        with pytest.raises(fedgeom.InputError, match=r"audit.json is damaged.*--overwrite"):
            audit()
        assert audit(overwrite=True) == first
    assert kept()
    kept = add_own_files(tmp_path, "audit.json", "audit.csv")
    with pytest.raises(fedgeom.InputError, match="not written by fedgeom"):
        audit(overwrite=True)
    assert kept()


def test_clean(tmp_path, capsys):
    images = {f"{label}/{row}.png": encoded(picture(seed=row, size=(8, 8))) for row, label in enumerate("aaabbb")}
    write_files(tmp_path / "north", images)
    out = tmp_path / "out"

    def clean(image, label, **options):
        corrections = {"site": ["north"], "id": [image], "label": [label]}
        return fedgeom.clean(tmp_path / "north", corrections=corrections, out=out, **options)

    clean("a/0.png", "b")
    before = contents(out)
    for how in DAMAGES:
        damage(out / ".fedgeom-clean.json", how)
        with pytest.raises(fedgeom.InputError, match=r"is damaged.*--overwrite"):
            clean("a/0.png", "b")
        clean("a/0.png", "b", overwrite=True)
        assert contents(out) == before
    assert "Warning: The list" not in capsys.readouterr().err

    kept = add_own_files(out, "notes.txt")
    damage(out / ".fedgeom-clean.json")
    clean("a/1.png", "b", overwrite=True)
    assert kept()
    assert "'a/1.png', 'b/0.png', 'notes.txt' may be yours" in capsys.readouterr().err


def test_a_coordinator_and_a_site(tmp_path, monkeypatch):
    stop_the_clock(monkeypatch)
    federation = Federation(tmp_path, paths := site_data(tmp_path), **{"report.pages": False})
    out, site = federation.start("fedavg"), tmp_path / "east"
    kept, log = add_own_files(site, "sites/east/mine.csv"), (site / "outgoing.jsonl").read_text()
    for folder in (out, site):
        damage(folder / "run.json")
    with pytest.raises(fedgeom.InputError, match="is damaged"):
        federation.start("sce")
    with pytest.raises(fedgeom.InputError, match="another command"):
        federation.start("sce", out="east", overwrite=True)

    def serve(handler, *_):  # In the place of the connection.
        federation.handlers["east"] = handler
        federation.start("sce", overwrite=True)

    def take_part(folder, overwrite):
        options = {"key_file": None, "settings_file": None, "overrides": federation.overrides["east"], "give_up": 0}
        join.join(tmp_path / "east.invitation", paths["east"], folder, overwrite=overwrite, progress=QUIET, **options)

    monkeypatch.setattr(join, "_serve", serve)
    federation.restart("north"), federation.restart("south")
    with pytest.raises(fedgeom.InputError, match="is damaged"):
        take_part(site, overwrite=False)
    with pytest.raises(fedgeom.InputError, match="another command"):
        take_part(out, overwrite=True)
    take_part(site, overwrite=True)
    assert summary_of(out)["method"] == summary_of(site)["method"] == "sce"
    assert kept()
    with pytest.raises(fedgeom.InputError, match="is a coordinator's folder"):
        fedgeom.Run(out).audit_frame()
    assert "3 sites" in fedgeom.Run(out)._repr_html_()
    assert "east" in fedgeom.Run(site)._repr_html_()
    assert (site / "outgoing.jsonl").read_text().startswith(log)
