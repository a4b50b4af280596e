import json
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from browser import NASTY, PHONE, overflows, visit
from helpers import blobs, cli, rows_of
from markdown_it import MarkdownIt

import fedgeom
from fedgeom.reports.comparison import SCORES, Comparison, grouped
from fedgeom.reports.exports import as_latex, as_markdown, typeset
from fedgeom.reports.paper_charts import mixed_clusters, paper_charts
from fedgeom.reports.study_charts import learning_curves, loss_curves
from fedgeom.stats import shapes


def study():
    data = blobs(600, classes=6, width=12)
    names = dict(zip(sorted(set(data["label"])), NASTY, strict=True))
    data |= {"label": [names[label] for label in data["label"]], "domain": NASTY[:2] * 300}
    return {
        "description": NASTY[1],
        "methods": ["fedrg", "fedavg+ggeur"],
        "seeds": [0, 1],
        "data": {"train": data, "test": data},
        "split": {"kind": "column"},
        "noise": {"kind": "symmetric"},
        "train": {"rounds": 3},
        "sweep": {"train.learning_rate": [0.01, 0.05, 1e30]},
        "published": [{"where": {"train.learning_rate": 0.01}, "accuracy": {"fedrg": 63.29}}],
    }


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    fedgeom.run(study(), out=(folder := tmp_path_factory.mktemp("study")), progress=False)
    return folder


def words_in(path):
    return {text.strip() for text in ElementTree.parse(path).getroot().itertext()}


def test_the_table_has_means_published_figures_and_failures(page, out):
    scores = [100 * float(row["accuracy"]) for row in rows_of(out / "results.csv")[:4] if row["method"] == "fedrg"]
    figure = f"{np.mean(scores):.1f} ± {np.std(scores, ddof=1):.1f}"
    page.set_viewport_size(PHONE)
    visit(page, out / "report.html")
    assert not overflows(page)
    assert "published" in page.locator("#accuracy thead th").all_inner_texts()[2]
    measured, published, _, failed = page.locator("#accuracy tbody tr >> nth=0 >> td").all_inner_texts()
    assert (measured, published, failed.strip()) == (figure, "63.29", "failed")
    assert NASTY[1] in page.inner_text("header")
    assert "diverged" in page.inner_text("main")
    assert page.locator("script").count() == 0

    assert figure in (out / "export/accuracy.md").read_text()
    assert figure.replace("±", r"$\pm$") in (out / "export/accuracy.tex").read_text()
    first, *_, last = rows_of(out / "export/accuracy.csv")
    assert (float(first["mean"]), first["published"]) == (pytest.approx(np.mean(scores), abs=1e-3), "63.29")
    assert (last["mean"], last["failed"]) == ("", "2")
    with page.expect_download() as download:
        page.click("a[download='accuracy.tex']")
    assert download.value.path().read_bytes() == (out / "export/accuracy.tex").read_bytes()
    page.click("h2#runs + div a >> nth=0")
    assert page.inner_text("h1") == "Run report: fedrg"


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("ranking-1", ["Test accuracy, %", "Method", "published"]),
        ("sensitivity-1-1-1", ["train.learning_rate", "Test accuracy, %", "fedrg, published"]),
        ("learning-1-1", ["Round", "Test accuracy, %", "fedavg+ggeur"]),
        ("loss-1-1", ["Round", "Mean loss of a batch", "fedrg", "fedavg+ggeur"]),
        ("tsne-by-class", ["t-SNE, first axis", "t-SNE, second axis", NASTY[3], NASTY[4], NASTY[5]]),
        ("tsne-by-cluster", ["t-SNE, first axis", "t-SNE, second axis"]),
        ("class-to-cluster", ["vMF cluster", "Label", NASTY[4]]),
        ("detection-auc-1", ["Round", "AUC in finding wrong labels", "small loss", "chance"]),
        ("generated-points", ["The class's first principal axis", "Its second principal axis", "generated here"]),
        ("shape-overlap", ["Overlap of the 5 main axes", "What two sets share"]),
        ("shape-overlap-by-class", ["Class in one domain", "Class in another"]),
    ],
)
def test_each_figure_is_exported_with_its_axes_labelled_and_names_as_text(out, name, labels):
    assert set(labels) <= words_in(out / f"export/{name}.svg")
    assert (out / f"export/{name}.pdf").read_bytes().startswith(b"%PDF")


def test_curves_are_means_over_seeds_and_a_method_has_one_colour_in_all_of_them():
    rows = [
        {"method": "closed-form", "lines": [{"round": 1, "validation_accuracy": 0.9}]},
        {"method": "sgd", "lines": [{"round": 1, "validation_accuracy": 0.5, "loss": 1.0}]},
        {"method": "sgd", "lines": [{"round": 1, "validation_accuracy": 0.7, "loss": 3.0}]},
    ]
    (accuracy,), (loss,) = (
        draw(grouped(rows, []), lambda row: row["lines"]) for draw in (learning_curves, loss_curves)
    )
    assert accuracy.y_label == "Validation accuracy, %"
    assert [(each.name, each.y, each.style) for each in accuracy.series] == [("closed-form", [90], 0), ("sgd", [60], 1)]
    assert [(each.name, each.y, each.style) for each in loss.series] == [("sgd", [2], 1)]


def test_a_stage_that_counts_its_own_rounds_is_left_out_of_the_curve():
    lines = [{"round": number, "accuracy": 0.5} for number in (1, 2, 3, 4, 3, 4, 5)]
    (chart,) = learning_curves(grouped([{"method": "fedjoint"}], []), lambda row: lines)
    assert chart.series[0].x == [3, 4, 5]


def test_mixed_clusters_are_hollow(out):
    assert mixed_clusters([0] * 5 + [1] * 5, [7, 7, 7, 7, 2, 7, 7, 7, 2, 2]) == {1}
    report_data = json.loads(next(out.glob("runs/fedrg,*=0.01,seed=0/report.json")).read_text())
    figure = report_data["figures"]["clusters"]
    by_cluster = list(paper_charts(report_data["figures"], report_data["classes"]))[1]
    hollow = {int(each.name) - 1 for each in by_cluster.series if each.form == "hollow"}
    assert hollow == mixed_clusters(figure["cluster"], figure["class"])
    assert sum(len(each.x) for each in by_cluster.series) == 300
    np.testing.assert_allclose(np.sum(figure["affinity"], 1), 1, atol=1e-2)
    assert "figures" not in json.loads(next(out.glob("runs/fedrg,*=0.01,seed=1/report.json")).read_text())


def test_an_unfinished_study_shows_what_is_missing_and_drops_stale_exports(page, out, tmp_path):
    copy = shutil.copytree(out, tmp_path / "copy")
    (copy / "export/mine.txt").write_text("mine")
    for folder in [*copy.glob("runs/fedrg,*"), *copy.glob("runs/*=0.05,*"), *copy.glob("runs/*=0.01,seed=0")]:
        shutil.rmtree(folder, ignore_errors=True)
    cli("report", copy)
    cells = visit(page, copy / "report.html").locator("#accuracy td").all_inner_texts()
    assert [cells[0].strip(), cells[1]] == ["unfinished", "63.29"]
    assert cells[4].endswith("1 of 2 unfinished")
    assert not list(copy.glob("export/tsne*"))

    only = study() | {"methods": ["fedavg"], "seeds": [0], "sweep": {}, "report": {"pages": False}}
    fedgeom.run(only, out=copy, overwrite=True)
    assert [path.name for path in copy.glob("export/*")] == ["mine.txt"]


def comparison(scores, setting="a", test_rows=100_000):
    rows = [
        {"method": method, "key": setting, "test_rows": test_rows}
        | ({"status": "failed"} if score is None else {"status": "done", "accuracy": score / 100})
        for method, values in scores.items()
        for score in values
    ]
    return Comparison.of(rows, ["key"], SCORES[0])


@pytest.mark.parametrize(
    ("scores", "test_rows", "best"),
    [
        ({"a": [80, 81, 82], "b": [77, 78, 79]}, 100_000, ["a"]),  # t = 3.67, over the 2.78 of 4 degrees of freedom.
        ({"a": [80, 81, 82], "b": [78, 79, 80]}, 100_000, []),  # t = 2.45.
        ({"a": [80, 81, 82], "b": [77, 78, 79]}, 100, []),  # The test set's own error is 4 points.
        ({"a": [80, 81, 82], "b": [77, 78, 79], "c": [60, 70, 90]}, 100_000, []),
        ({"a": [90], "b": [10]}, 100_000, []),
        ({"a": [90, 91]}, 100_000, []),
        ({"a": [90, 90], "b": [80, 80], "pooled+ggeur": [99, 99]}, 100_000, ["a"]),
        ({"a": [90, 90, None], "b": [80, 80, 80]}, 100_000, []),
        ({"a": [90, 90], "b": [80, 80], "c": [None, None]}, 100_000, ["a"]),
    ],
)
def test_the_best_is_marked_only_beyond_the_noise(scores, test_rows, best):
    table = comparison(scores, test_rows=test_rows)
    assert [method for (method, _), cell in table.cells.items() if cell.best] == best
    assert as_markdown(table).count("**") // 2 == as_latex(table).count(r"\textbf") == len(best)


def test_a_method_stands_under_every_value_of_a_key_that_it_lacks():
    rows = [
        {"method": name, "mu": mu, "status": "done", "accuracy": 0.5} for name, mu in (("a", None), ("b", 1), ("b", 2))
    ]
    table = Comparison.of(rows, ["mu"], SCORES[0])
    assert [setting.title for setting in table.settings] == ["mu 1", "mu 2"]
    assert [cell.seeds for cell in table.cells.values()] == [1] * 4


@pytest.mark.parametrize("name", [*NASTY, "w [x](y) `z`", "a\nb"])
def test_names_stay_text_in_every_export(name, tmp_path):
    table = comparison({name: [1, 2]}, setting=name)
    page = ElementTree.fromstring(f"<body>{MarkdownIt().enable('table').render(as_markdown(table))}</body>")
    assert [cell.text for cell in page.iter("th")] == ["Method", name.replace("\n", r"\n")]
    assert {node.tag for node in page.iter()} == {"body", "table", "thead", "tbody", "tr", "th", "td", "p"}

    line = as_latex(table).splitlines()[-4]
    harmless = r"\\[#$%&_{}]|\\text(backslash|ascii\w+|less|greater|bar)\{\}|\\texttt\{\\char34\}|\{[-\[\]*!?]\}"
    assert re.findall(r"[\\#$%&_{}^~<>|\[]", re.sub(harmless, "", line)) == [*"&$\\$\\\\"]

    (tmp_path / "table.csv").write_bytes(typeset(table).files["csv"])
    (row,) = rows_of(tmp_path / "table.csv")
    assert row["method"] == row["key"] == (f"'{name}" if name.startswith("=") else name)


def test_overlap_is_the_mean_squared_cosine_between_spaces():
    plane, turned = np.eye(4)[:2], np.array([[0.6, 0.8, 0, 0], [-0.8, 0.6, 0, 0]])
    tilted = np.array([[1, 0, 0, 0], [0, 0.6, 0.8, 0]])
    np.testing.assert_allclose(shapes.overlaps(plane[None], np.stack([turned, tilted, np.eye(4)[2:]])), [[1, 0.68, 0]])


@pytest.mark.parametrize(("shaped_by", "alike"), [(0, "same_class_other_domain"), (1, "other_class_same_domain")])
def test_the_premise_is_found_where_it_holds_and_not_where_it_does_not(shaped_by, alike):
    rng = np.random.default_rng(0)
    y, domains = parts = rng.integers(3, size=(2, 2000))
    x = rng.normal(size=(2000, 30)) * np.where(np.arange(30) // 5 == parts[shaped_by][:, None], 10, 1)
    found = shapes.across_domains(x + 50 * y[:, None], y, domains, rng)
    high = {name for name, value in found.items() if "_class_" in name and value > 0.95}
    assert high == {"same_class_same_domain", alike}
    assert found["other_class_other_domain"] < 0.05
    assert shapes.across_domains(x[:60], y[:60], domains[:60], rng) is None
