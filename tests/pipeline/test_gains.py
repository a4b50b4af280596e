"""A model for each site, and its accuracy alone, shared and adapted."""

import numpy as np
import pytest
import torch
from browser import NASTY, PHONE, overflows, visit
from helpers import ANIMALS, blobs, cli, close, summary_of, take, write_table

import fedgeom
from fedgeom.evaluation.site_accuracy import MODELS, out_of_fold
from fedgeom.stats import adaptation

QUICK = {"settings": {"report.pages": False}, "progress": False}


def shifted(rows, seed):
    """At this site every class lies halfway toward the next one, so the shared model fits it badly."""
    data = blobs(rows, seed=seed)
    centres = np.stack([(many := blobs(2000))["embedding"][many["label"] == name].mean(0) for name in ANIMALS[:4]])
    y = ANIMALS.searchsorted(data["label"])
    return data | {"embedding": data["embedding"] + 0.4 * (centres[(y + 1) % 4] - centres[y])}


def noisy(data, rate, seed=0):
    rng, y = np.random.default_rng(seed), ANIMALS.searchsorted(data["label"])
    return data | {"label": ANIMALS[(y + (rng.random(len(y)) < rate) * rng.integers(1, 4, len(y))) % 4]}


SITES = {
    "large": noisy(blobs(1200), 0.25),
    "odd": shifted(300, seed=1),
    "partial": take(partial := blobs(80, seed=2), partial["label"] > "bee"),
}
TESTS = {"large": blobs(2000, seed=5), "odd": shifted(2000, seed=6), "partial": blobs(400, seed=7)}


def figures(summary):
    return {site["name"]: site.get("accuracy") for site in summary["sites"]}


@pytest.fixture(scope="module")
def tested(tmp_path_factory):
    """The folder of the files, and what the command printed."""
    folder = tmp_path_factory.mktemp("tested")
    paths = [write_table(folder / f"{name}.npz", data) for name, data in SITES.items()]
    tests = [f"--test={name}={write_table(folder / f'{name}-test.npz', data)}" for name, data in TESTS.items()]
    return folder, cli("fit", *paths, *tests, "--out", folder / "out").stdout


@pytest.fixture(scope="module")
def untested(tmp_path_factory):
    return fedgeom.fit(SITES, out=tmp_path_factory.mktemp("untested"), **QUICK)


def test_each_figure_is_the_accuracy_of_a_model_that_the_user_can_get(tested, tmp_path):
    run = fedgeom.Run(tested[0] / "out")
    for site in ("odd", "partial"):
        alone = fedgeom.fit({site: SITES[site]}, out=tmp_path / site, **QUICK)
        models = dict(zip(MODELS, (alone.model, run.model, run.site_model(site)), strict=True))
        found = figures(run.summary)[site]
        assert found["source"] == "test"
        for name, model in models.items():
            assert found[name] == pytest.approx(np.mean(model.predict(TESTS[site]) == TESTS[site]["label"]))
        assert f"{found['alone']:.1%}" in tested[1] and f"{found['adapted']:.1%}" in tested[1]
    assert run.summary["test"]["samples"] == 4400


def test_adapting_recovers_a_site_that_differs_and_costs_the_others_nothing(tested):
    found = figures(summary_of(tested[0] / "out"))
    assert found["odd"]["adapted"] > max(found["odd"]["shared"] + 0.03, found["odd"]["alone"] - 0.015)
    assert found["large"]["adapted"] > found["large"]["shared"] - 0.01
    assert found["partial"]["recall"]["ant"]["alone"] == 0 < found["partial"]["recall"]["ant"]["adapted"]


def test_no_model_or_audit_depends_on_a_sites_test_data(tested, untested):
    files = [
        path.relative_to(untested.folder)
        for path in untested.folder.rglob("*")
        if path.suffix in (".safetensors", ".csv")
    ]
    assert len(files) > 9
    assert all((untested.folder / path).read_bytes() == (tested[0] / "out" / path).read_bytes() for path in files)


def test_without_test_data_the_intervals_cover_the_accuracy_on_true_labels(tested, untested):
    for site in ("large", "odd"):
        estimated, measured = figures(untested.summary)[site], figures(summary_of(tested[0] / "out"))[site]
        assert estimated["source"] == "out-of-fold"
        for name in MODELS:
            low, high = estimated["intervals"][name]
            assert low <= measured[name] <= high < low + 0.15


def test_a_site_whose_rows_are_all_alike_does_not_stop_the_run(tmp_path):
    alike = (data := blobs(40)) | {"embedding": np.ones_like(data["embedding"])}
    run = fedgeom.fit({"alike": alike, "usual": blobs(200)}, site_tests={"alike": data}, out=tmp_path, **QUICK)
    assert figures(run.summary)["alike"]["alone"] == 0.25


def test_the_estimate_undoes_known_noise_exactly():
    """Of 1,000 predictions 800 are right. The labels are wrong for 20% of class 0 and 40% of class 1."""
    cells = [(0, 0, 360), (0, 1, 140), (1, 0, 240), (1, 1, 260)]  # Prediction, label, rows.
    predicted, labels = np.repeat([cell[:2] for cell in cells], [cell[2] for cell in cells], axis=0).T
    transition, unsettled, sure = np.array([[0.8, 0.4], [0.2, 0.6]]), np.zeros(1000, bool), np.ones(1000)
    found = out_of_fold({"shared": predicted}, labels, unsettled, transition, sure)
    assert found["shared"] == pytest.approx(0.8)
    assert out_of_fold({"shared": predicted}, labels, ~unsettled, transition, sure)["shared"] == pytest.approx(0.62)
    doubtful = out_of_fold({"shared": predicted}, labels, unsettled, transition, sure / 2)
    assert doubtful["intervals"]["shared"][0] < found["intervals"]["shared"][0] - 0.15


@pytest.mark.parametrize("width", [5, 60])
def test_a_correction_is_a_ridge_regression_on_the_rows_outside_its_fold(width):
    generator = torch.Generator().manual_seed(0)
    x, targets = torch.randn(40, width, generator=generator), torch.rand(30, 3, generator=generator)
    layers = adaptation._Ridge(x, torch.stack([torch.arange(40) < 30, torch.arange(40) >= 30])).layers(
        [targets, targets[:10]], [3, 0.3]
    )
    centred = x - x.mean(0)
    system = centred[:30].T @ centred[:30] + 0.3 * centred.square().sum() / 40 * torch.eye(width)
    weights = torch.linalg.solve(system, centred[:30].T @ (targets - targets.mean(0)))
    close(adaptation.out_of_fold(x, torch.zeros(40), layers[1]), centred @ weights, 1e-4)


def test_in_a_large_federation_a_site_fits_alone_in_eight_exchanges(tmp_path, monkeypatch):
    monkeypatch.setattr("fedgeom.pipeline.gains._MOST_WORK", 0)
    odd, quiet = {"odd": SITES["odd"]}, {"progress": False, "site_tests": {"odd": TESTS["odd"]}}
    run = fedgeom.fit(odd | {"other": blobs(60)}, out=tmp_path / "all", settings=QUICK["settings"], **quiet)
    alone = fedgeom.fit(
        odd, out=tmp_path / "odd", settings=QUICK["settings"] | {"method.fedjoint.exchanges": 8}, **quiet
    )
    recalls = figures(run.summary)["odd"]["recall"]
    assert {label: recall["alone"] for label, recall in recalls.items()} == alone.summary["test"]["recall"]


def test_the_test_rows_of_a_sites_domain_are_its_own(tmp_path):
    def table(rows, seed):
        return blobs(rows, seed=seed) | {"farm": np.repeat(["a", "b"], rows // 2)}

    run = fedgeom.fit([table(120, 0)], site_column="farm", test=take(table(60, 1), slice(30)), out=tmp_path, **QUICK)
    assert [(site["source"], site["rows"]) for site in figures(run.summary).values()] == [
        ("test", 30),
        ("out-of-fold", 60),
    ]
    with pytest.raises(fedgeom.InputError, match="shared model"):
        run.site_model("a").predict_with_doubt(blobs(4))


def test_another_method_is_scored_at_a_site_and_not_adapted(tmp_path):
    run = fedgeom.fit(SITES, method="fed3r", site_tests={"odd": TESTS["odd"]}, out=tmp_path, progress=False)
    found = figures(run.summary)
    assert found["large"] is None and found["odd"]["alone"] is None
    assert found["odd"]["shared"] == run.summary["test"]["accuracy"]
    assert "Only fedjoint" in (tmp_path / "sites/odd/report.html").read_text()
    with pytest.raises(fedgeom.InputError, match="no model for 'odd'"):
        run.site_model("odd")


@pytest.mark.parametrize(
    ("tests", "message"),
    [
        (["od=odd-test.npz"], "test data for 'od', but the sites are 'large', 'odd', 'partial'"),
        (["odd=odd-test.npz", "odd=odd.npz"], "both odd-test.npz and odd.npz for odd"),
        (["odd-test.npz", "odd.npz"], "one for each as NAME=PATH"),
        (["odd=absent.npz"], "absent.npz"),
        (
            ["large=large-test.npz", "odd=partial-test.npz", "partial=partial-test.npz"],
            "data.site_tests.odd has changed",
        ),
    ],
)
def test_a_mistake_in_the_test_data_is_named(tested, tests, message):
    arguments = [*(f"{name}.npz" for name in SITES), *(f"--test={test}" for test in tests), "--out", "out"]
    assert message in cli("fit", *arguments, cwd=tested[0], status=2).stderr


def test_the_run_report_leads_to_each_sites_gain_and_labels(page, tmp_path):
    sites = {NASTY[0]: noisy(blobs(200), 0.2), "south": blobs(60, seed=1)}
    run = fedgeom.fit(sites, out=tmp_path, progress=False)
    site = next(site for site in run.summary["sites"] if site["name"] == NASTY[0])
    visit(page, tmp_path / "report.html").click("#gains a[href*='img']")
    assert page.text_content("h1") == f"Site report: {NASTY[0]}"
    assert f"{100 * site['accuracy']['gain']:+.1f}" in page.text_content(".headline")
    assert page.text_content("#suspects tbody th") == run.audit(NASTY[0])[0]["id"]
    page.set_viewport_size(PHONE)
    assert not overflows(page)
    page.click("text=Review them")
    assert page.url.endswith("/audit.html")
