"""What a `Run` shows of itself, and its audit as a DataFrame."""

import json
import shutil
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest
from helpers import blobs

import fedgeom

STORED = Path(__file__).parents[1] / "fixtures" / "format-1"
HOSTILE = "<img src=x onerror=alert(1)>&amp;$x$"


class Shown(HTMLParser):
    def __init__(self, run):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(run._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    sites = {"north": blobs(150), HOSTILE: blobs(150, seed=1)}
    sites["north"]["label"][:20] = sites["north"]["label"][1:21].copy()
    labels = [HOSTILE, *sites[HOSTILE]["label"][1:]]  # A rare class, which a warning names.
    sites[HOSTILE] = sites[HOSTILE] | {"label": labels}
    options = {"settings": {"report.pages": False, "report.gains": False}, "progress": False}
    return fedgeom.fit(sites, test=blobs(40, seed=2), out=tmp_path_factory.mktemp("run") / "a&lt;b", **options)


def test_the_summary_has_the_figures_and_keeps_users_text_as_text(run):
    shown, north = Shown(run), next(site for site in run.summary["sites"] if site["name"] == "north")
    assert "img" not in shown.tags
    assert shown.text.count(HOSTILE) >= 2  # As a site, and as a class in a warning.
    for expected in (str(run.folder), f"{run.summary['test']['accuracy']:.1%}", f"{north['noise_rate']:.1%}"):
        assert expected in shown.text
    flags = sum(site["flagged"] for site in run.summary["sites"])
    assert repr(run).endswith(f"fedjoint, 2 sites, 5 classes, test accuracy 100.0%, {flags} labels flagged>")


def test_the_summary_stays_short(run, tmp_path):
    folder = shutil.copytree(run.folder, tmp_path / "run")
    longer = {"sites": [{"name": f"s{n}", "samples": None} for n in range(500)], "warnings": ["Look."] * 500}
    (folder / "summary.json").write_text(json.dumps(run.summary | longer))
    shown = Shown(fedgeom.Run(folder))
    assert (shown.tags.count("tr"), shown.tags.count("li")) == (11, 11)
    assert "500 sites" in shown.text


@pytest.mark.parametrize("folder", sorted(path.parent for path in STORED.rglob("summary.json")), ids=lambda f: f.name)
def test_every_kind_of_stored_run_can_be_shown(folder):
    run = fedgeom.Run(folder)
    assert run.summary["method"] in repr(run)
    assert all(site["name"] in Shown(run).text for site in run.summary["sites"])


def test_the_frame_has_every_row_of_every_site_with_the_most_suspect_first(run):
    frame = run.audit_frame()
    assert list(frame.columns[:6]) == ["site", "id", "label", "suggested", "p_wrong", "flagged"]
    assert frame.site.value_counts().to_dict() == {"north": 150, HOSTILE: 150}
    assert frame.p_wrong.is_monotonic_decreasing
    assert [frame[name].dtype.kind for name in ("p_wrong", "flagged", "benefit")] == ["f", "b", "f"]
    assert run.audit_frame("north").drop(columns="site").to_dict("records") == run.audit("north")
    assert fedgeom.Run(STORED / "run").audit_frame().benefit.isna().all()


def test_a_missing_audit_is_explained(run, monkeypatch):
    with pytest.raises(fedgeom.InputError, match="Did you mean 'north'"):
        run.audit_frame("nort")
    with pytest.raises(fedgeom.InputError, match="does not judge labels"):
        fedgeom.Run(next(STORED.glob("study/runs/*"))).audit_frame()
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(fedgeom.FedgeomError, match="needs pandas"):
        run.audit_frame()


def test_a_run_can_be_read_after_a_change_of_folder(run, tmp_path, monkeypatch):
    monkeypatch.chdir(run.folder.parent)
    opened = fedgeom.Run(run.folder.name)
    monkeypatch.chdir(tmp_path)
    assert opened.model.classes == run.summary["classes"]
    assert len(opened.audit("north")) == 150
