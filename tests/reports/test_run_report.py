import base64
import json
import re
import shutil
import tomllib
from contextlib import suppress
from unittest import mock
from xml.etree import ElementTree

import numpy as np
import pytest
from browser import PHONE, overflows, visit
from consortium import Federation
from helpers import blobs, cli, summary_of, write_table
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

import fedgeom
from fedgeom.reports.next_steps import noisy_sites

SITES = ["north.parquet", "south.parquet"]


def table_rows(page, selector):
    rows = page.eval_on_selector_all(
        f"{selector} tbody tr", "rows => rows.map(r => [...r.cells].map(c => c.textContent))"
    )
    return {name: [cell.strip() for cell in cells] for name, *cells in rows}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Half of the test's dogs look like cats, and a third of the labels at `south` are wrong."""
    folder, south, test = tmp_path_factory.mktemp("report"), blobs(300, seed=2), blobs(400, seed=1)
    south["label"][:130] = np.roll(south["label"][:130], 1)
    test["label"][np.flatnonzero(test["label"] == "cat")[:50]] = "dog"
    for name, data in {"north": blobs(400), "south": south, "test": test}.items():
        write_table(folder / f"{name}.parquet", data)
    assert "Report: run/report.html" in cli("fit", *SITES, "--test", "test.parquet", "--out", "run", cwd=folder).stdout
    return folder, test


def test_it_opens_with_four_answers_in_plain_words(page, home):
    summary = summary_of(home[0] / "run")
    good, weak, labels, doubts = visit(page, home[0] / "run/report.html").locator(".answers section").all_inner_texts()
    low, high = summary["test"]["accuracy_interval"]
    assert f"{summary['test']['accuracy']:.1%} of 400 test rows" in good
    assert f"{low:.1%} to {high:.1%}" in good
    assert re.findall("“(.*?)”", weak) == ["south", "dog"]
    assert f"{sum(site['flagged'] for site in summary['sites'])} of 700 labels" in labels
    assert "Test labels can be wrong" in doubts


def test_its_tables_hold_the_runs_own_figures(page, home):
    folder, test = home
    run = fedgeom.Run(folder / "run")
    visit(page, folder / "run/report.html")
    counts = [[int(cell or 0) for cell in row] for row in table_rows(page, ".shaded").values()]
    assert counts[:4] == confusion_matrix(test["label"], run.model.predict(test)).tolist()
    assert counts[4] == [100] * 4
    rows, flagged, verdict, noise, _, exchanges, *_ = table_rows(page, "#sites")["south"]
    south = run.summary["sites"][1]
    assert (rows, flagged, noise, exchanges) == ("300", str(south["flagged"]), f"{south['noise_rate']:.1%}", "13")
    assert verdict == south["trust"]["verdict"]

    costs = json.loads((folder / "run/report.json").read_text())["costs"].values()
    assert all(sum(site[way] for site in costs) == run.summary[way] for way in ("bytes_up", "bytes_down"))
    assert 0 < sum(site["seconds"] for site in costs) <= run.summary["seconds"]

    chart = base64.b64decode(page.get_attribute("figure img", "src").partition(",")[2])
    assert {"Round", "Test accuracy, %"} <= set(ElementTree.fromstring(chart).itertext())

    precision, recall, _, support = precision_recall_fscore_support(test["label"], run.model.predict(test))
    expected = [[f"{r:.1%}", f"{p:.1%}", str(rows)] for r, p, rows in zip(recall, precision, support, strict=True)]
    assert [row[:3] for row in table_rows(page, "#classes").values()] == expected
    flags = [row["label"] for site in ("north", "south") for row in run.audit(site) if row["flagged"]]
    assert all(int(row[-1]) == flags.count(name) for name, row in table_rows(page, "#classes").items())


def test_it_opens_with_each_sites_next_step_and_the_counts_agree_everywhere(page, home):
    said = cli("fit", *SITES, "--test", "test.parquet", "--out", "run", cwd=home[0]).stdout
    assert "much worse at “south”" in said
    visit(page, home[0] / "run/report.html")
    assert page.locator("main h2").first.inner_text() == "What to do next"
    south, north = page.locator("#next li").all_inner_texts()
    assert ("much worse" in south, "much worse" in north) == (True, False)
    flagged = re.search(r"Check (\d+) flagged", south)[1]
    assert re.search(rf"south +300 +{flagged} ", said)
    page.click("#next li a")
    assert page.text_content("#tally").startswith(f"0 of {flagged} flagged")


@pytest.mark.parametrize(
    ("rates", "rows", "named"),
    [
        ([0.42, 0.1, 0.15], 200, [0]),
        ([0.05, 0.4, 0.42], 200, [2, 1]),
        ([0.42, 0.4, 0.35], 200, []),
        ([0.03, 0.005], 10_000, []),
        ([0.2, 0.1], 30, []),
        ([0.42], 200, []),
    ],
)
def test_a_site_is_named_only_if_its_labels_are_much_worse_beyond_doubt(rates, rows, named):
    sites = [{"name": name, "samples": rows, "flagged": 0, "noise_rate": rate} for name, rate in enumerate(rates)]
    assert list(noisy_sites(sites)) == named


def test_a_deployed_sites_folder_gets_a_report_of_its_own_part(page, tmp_path):
    test = write_table(tmp_path / "test.npz", blobs(100, seed=3))
    federation = Federation(tmp_path, {"north": blobs(120), "south": blobs(100, seed=1)})
    federation.start(**{"data.test": test})
    (tmp_path / "north/sites/north/audit.html").unlink()
    said = visit(page, fedgeom.report(tmp_path / "north")).inner_text("body")
    assert all(words in said for words in ("part of north", "of 100 test rows", "are the coordinator's", "120 rows"))
    assert not any(words in said for words in ("south", "study.toml", "no test data", "unfinished"))
    page.click("#next a")
    assert page.text_content("#position") == "1 of 120"


def test_its_settings_repeat_the_run(page, home, tmp_path):
    visit(page, home[0] / "run/report.html")
    (row,) = fedgeom.run(tomllib.loads(page.text_content("#settings")), out=tmp_path, settings={"report.pages": False})
    weights = (run / "model/weights.safetensors" for run in (home[0] / "run", tmp_path / "runs" / row["run"]))
    assert len({path.read_bytes() for path in weights}) == 1
    assert f"torch {summary_of(home[0] / 'run')['versions']['torch']}" in page.inner_text("main")


def test_it_is_rebuilt_from_the_folder_alone(page, home, tmp_path):
    run = shutil.copytree(home[0] / "run", tmp_path / "moved")
    (run / "report.html").unlink()
    shutil.rmtree(run / "model")
    assert "report.html" in cli("report", run).stdout
    assert "of 400 test rows" in visit(page, run / "report.html").inner_text(".answers")
    assert (run / "export/learning.pdf").read_bytes().startswith(b"%PDF")
    assert "to the sites" in (run / "export/traffic.svg").read_text()
    assert "holds no run and no study" in cli("report", tmp_path, status=2).stderr


def test_an_unfinished_run_says_so_until_it_is_finished(page, home, tmp_path):
    options = {"test": home[0] / "test.parquet", "method": "fedavg", "settings": {"train.rounds": 6}, "out": tmp_path}
    with suppress(KeyboardInterrupt), mock.patch("fedgeom.pipeline.train.Trainer.advanced") as advanced:
        advanced.side_effect = [None] * 4 + [KeyboardInterrupt]
        fedgeom.fit([home[0] / name for name in SITES], checkpoint_seconds=0, **options)
    said = visit(page, fedgeom.report(tmp_path)).inner_text("body")
    assert all(words in said for words in ("unfinished", "4 of about 8 exchanges", "After round 3", "Sites by classes"))

    fedgeom.fit([home[0] / name for name in SITES], **options)
    said = visit(page, tmp_path / "report.html").inner_text("body")
    assert "unfinished" not in said
    assert "does not judge labels" in said
    assert not list(tmp_path.glob("export/*"))


def test_a_failed_run_says_why(page, tmp_path):
    with pytest.raises(fedgeom.DivergedError):
        fedgeom.fit([blobs()], method="fedavg", settings={"train.learning_rate": 1e30}, out=tmp_path)
    assert "diverged" in visit(page, tmp_path / "report.html").inner_text(".answers")


@pytest.mark.parametrize("count", [2, 120])
def test_it_fits_a_phone_with_few_or_many_classes_and_sites(page, tmp_path, count):
    rng = np.random.default_rng(0)
    names = np.array([f"a_very_long_name_without_any_spaces_{number:040}" for number in range(count)])
    data = {"embedding": rng.normal(size=(5 * count, 4)), "label": np.tile(names, 5), "site": np.repeat(names, 5)}
    test = data if count > 2 else None
    fedgeom.fit([data], site_column="site", test=test, method="fedavg", settings={"train.rounds": 1}, out=tmp_path)
    page.set_viewport_size(PHONE)
    said = visit(page, tmp_path / "report.html").inner_text("main")
    assert not overflows(page)
    assert ("Only the 100 weakest" if test else "no test data") in said


def test_a_private_run_says_so_and_a_phone_shows_every_sites_next_step(page, tmp_path):
    sites = {name: blobs(40, seed=seed) for seed, name in enumerate("abcd")}
    fedgeom.fit(
        sites, out=tmp_path, settings={"privacy.epsilon": 1, "privacy.secure_sums": True, "report.gains": False}
    )
    page.set_viewport_size(PHONE)
    header = visit(page, tmp_path / "report.html").inner_text("header")
    assert "secure sums · differentially private, with ε = 1" in header
    assert page.eval_on_selector("#next ol", "list => list.scrollHeight === list.clientHeight")


def test_a_users_file_is_never_replaced(home, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    assert "in the way" in cli("fit", *SITES, "--out", tmp_path, "--overwrite", cwd=home[0], status=2).stderr
    run = shutil.copytree(home[0] / "run", tmp_path / "run")
    (run / "export").mkdir()
    (run / "export/learning.svg").write_text("mine")
    assert "in the way" in cli("report", run, status=2).stderr
    assert (run / "export/learning.svg").read_text() == "mine"


@pytest.mark.parametrize("content", ["{", '{"format": 1}'])
def test_a_damaged_list_of_exports_names_the_way_out(home, tmp_path, content):
    run = shutil.copytree(home[0] / "run", tmp_path / "run")
    (run / "export").mkdir()
    (run / "export/.written.json").write_text(content)
    assert "Move or remove the folder" in cli("report", run, status=2).stderr
    (run / "export").rename(tmp_path / "moved")
    assert fedgeom.report(run).exists()
