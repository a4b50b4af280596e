"""Two variants of one method in a study, and the names that reports show."""

import re
from pathlib import Path

import pytest
from helpers import NO_REPORTS, blobs, summary_of

import fedgeom
from fedgeom.config.study import Study
from fedgeom.simulation.published import Published


def study(**settings):
    tables = {
        "methods": ["sce", "strong", "ceiling"],
        "data": {"train": blobs(80), "test": blobs(40, seed=1)},
        "split": {"sites": 2},
        "train": {"rounds": 1},
        "report": NO_REPORTS,
        "method": {
            "sce": {"display_name": "SCE & co", "alpha": 0.2, "beta": 2.0},
            "strong": {"variant_of": "sce", "display_name": "SCE (α = 6)", "alpha": 6.0, "learning_rate": 0.1},
            "ceiling": {"variant_of": "pooled"},
        },
    }
    return Study(tables, Path()).with_overrides(settings)


def test_display_names_reach_the_report_and_the_latex_and_repeat_no_run(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("fedgeom.reports.study_page.drawn", lambda charts: [])
    monkeypatch.setattr("fedgeom.outputs.report_files.report_run", lambda *_: None)
    rows = fedgeom.run(study().tables, out=tmp_path)
    assert [(row["method"], row["variant_of"], row["display_name"]) for row in rows] == [
        ("sce", None, "SCE & co"),
        ("strong", "sce", "SCE (α = 6)"),
        ("ceiling", "pooled", "ceiling"),
    ]
    used = [summary_of(tmp_path / "runs" / row["run"])["settings"] for row in rows[:2]]
    assert [(each["method"]["sce"], each["train"]["learning_rate"]) for each in used] == [
        ({"alpha": 0.2, "beta": 2}, 0.01),
        ({"alpha": 6, "beta": 2}, 0.1),
    ]
    assert "SCE (α = 6)" in fedgeom.report(tmp_path).read_text()
    latex = (tmp_path / "export/accuracy.tex").read_text()
    assert re.findall(r"^(SCE.*?) & \d", latex, re.MULTILINE) == [r"SCE \& co", r"SCE ($\alpha$ = 6)"]

    fedgeom.run(study(**{"method.strong.display_name": "Other"}).tables, out=tmp_path)
    assert "3 of 3 runs are already done" in capsys.readouterr().err
    assert "Other" in fedgeom.report(tmp_path).read_text()
    assert len(fedgeom.run(study(methods="sce", method={"sce": {"alpha": 0.2, "beta": 2}}).tables, out=tmp_path)) == 3
    with pytest.raises(fedgeom.InputError, match=r"alpha was 6\.0 and is now 5\.0"):
        fedgeom.run(study(**{"method.strong.alpha": 5}).tables, out=tmp_path)


def test_a_variant_is_swept_by_its_name_and_has_no_published_figure_of_its_method():
    settings = {"methods": ["sce", "strong"], "sweep.method.strong.beta": [3, 4]}
    swept = study(**settings, published=[{"accuracy": {"sce": 50.0}}])
    assert [(run.name, run.recipe.host.beta) for run in swept.runs()] == [
        ("sce", 2),
        ("strong", 3),
        ("sce", 2),
        ("strong", 4),
    ]
    assert [Published.of(swept).beside(run)["published_accuracy"] for run in swept.runs()[:2]] == [0.5, None]
    assert swept.warnings(swept.runs()) == ["No run is of the variant 'ceiling'. Add it to 'methods'."]


def test_a_variant_of_a_combination_and_of_a_users_method():
    cautious = f"{Path(__file__).parents[2]}/examples/own_method.py:Cautious"
    method = {"a": {"variant_of": "ggeur", "per_class": 7}, "b": {"variant_of": cautious, "q": 0.1}}
    a, b, plain = study(methods=["a", "b", "ggeur"], method=method).runs()
    assert (a.recipe.add_ons[0].per_class, b.recipe.host.q) == (7, 0.1)
    assert plain.recipe.add_ons[0].per_class != 7


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method.strong.alfa": 1}, "method.strong.alfa"),
        ({"method.strong.alpha": -1}, "'method.strong.alpha' is -1"),
        ({"method.strong.variant_of": "nothing"}, "'nothing'"),
        ({"method.strong.variant_of": "ceiling"}, "Name 'pooled' instead"),
        ({"method.fedavg.variant_of": "sce"}, "needs a new name"),
        ({"method.strong.display_name": 3}, "it should be a name"),
        ({"method.strong.display_name": "ceiling"}, "Two methods would be shown as 'ceiling'"),
        ({"sweep.method.strong.variant_of": ["sce", "fedavg"]}, "cannot be swept"),
    ],
)
def test_bad_variants_are_refused(settings, message):
    with pytest.raises(fedgeom.InputError, match=re.escape(message)):
        study(**settings).runs()
