"""The tutorial, and the pages on reviewing, shipping, deployment and privacy."""

import configparser
import json
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest
from browser import save, visit
from consortium import CLASSES, SECURE, Federation, site_data, stop_the_clock
from helpers import close, rows_of, summary_of
from manual import block, follows

from fedgeom.methods.private_fedjoint.mechanism import RELEASES
from fedgeom.stats.gaussian_dp import detection_rate, epsilon_for, mu_for

_INSTALLS = {"pip install": "It installs packages."}
NOT_RUN = {
    "docs/tutorial.md": _INSTALLS,
    "docs/deployment.md": _INSTALLS | {"pip wheel": "It downloads packages and the encoder."},
}
_EXPORT = ("fedgeom export", "import onnxruntime")


@pytest.fixture
def tutorial_sites(reader, encoder):
    """The other pages continue the tutorial. A tiny encoder keeps them quick."""
    reader.shell("python examples/make_sites.py sites")
    reader.flags["fit"] = ["--encoder", encoder, "--set", "method.fedjoint.exchanges=6"]


def review_north(reader, page, keys):
    visit(page, reader.folder / "run/sites/north/audit.html").keyboard.type(keys)
    return save(page, reader.folder / "corrections-north.csv")


@follows("docs/tutorial.md", skip=["pip install", "fedgeom export"])
@pytest.mark.usefixtures("default_encoder")
def test_the_tutorial_goes_from_folders_to_predictions(reader, page):
    reader.run(through="head -n 4")
    first = summary_of(reader.folder / "run")
    assert first["test"]["accuracy"] > 0.85
    assert all(0.05 < site["noise_rate"] < 0.25 for site in first["sites"])
    assert {site["trust"]["verdict"] for site in first["sites"]} == {"trusted"}

    decisions = review_north(reader, page, "aaaaa")
    assert "The corrections changed 5 labels" in reader.run()
    for row in decisions:
        assert (reader.folder / "north-clean" / row["label"] / row["id"].partition("/")[2]).exists()
    assert len(rows_of(reader.folder / "labels.csv")) == 20


@pytest.mark.slow
@follows("docs/tutorial.md", "make_sites", "fedgeom export")
@pytest.mark.usefixtures("default_encoder")
def test_the_tutorials_model_exports(reader):
    reader.run(through="make_sites")
    reader.shell("fedgeom fit sites/north --image-size 56 --out run")
    assert "Wrote model.onnx" in reader.run()


@follows("docs/review.md")
@pytest.mark.usefixtures("tutorial_sites")
def test_the_review_loop(reader, page):
    assert "Labels to check" in reader.run(through="--out run\n")
    assert len(review_north(reader, page, "kx")) == 2
    printed = reader.run()
    assert "confirmed 1 and excluded 1 row" in printed
    assert "with 199 rows: north-clean" in printed
    assert len(rows_of(reader.folder / "batch-audit/audit.csv")) == 120
    (reader.folder / "by-hand.csv").write_text(block(reader.page, "site,id,label").text)
    by_hand = reader.shell("fedgeom clean sites/north --corrections by-hand.csv --out other")
    assert "Changed 1 label and left out 1 row" in by_hand


@follows("docs/shipping.md", skip=_EXPORT)
@pytest.mark.usefixtures("tutorial_sites")
def test_using_a_model(reader):
    reader.shell("fedgeom fit sites/north --image-size 56 --out run")
    reader.run()
    assert "p_zero" in rows_of(reader.folder / "labels.csv")[0]
    assert {row["doubt"] for row in rows_of(reader.folder / "checked.csv")} <= {"", "unsure", "unfamiliar"}
    assert summary_of(reader.folder / "scores")["test"]["samples"] == 120
    assert [site["accuracy"]["source"] for site in summary_of(reader.folder / "gains")["sites"]] == [
        "test",
        "out-of-fold",
    ]
    assert len(rows_of(reader.folder / "north-labels.csv")) == len(rows_of(reader.folder / "balanced.csv")) == 20


@pytest.mark.slow
@follows("docs/shipping.md", "--probabilities", *_EXPORT)
@pytest.mark.usefixtures("tutorial_sites")
def test_the_exported_model_predicts_as_fedgeom_does(reader):
    reader.shell("fedgeom fit sites/north --image-size 56 --out run")
    reader.run(through="--probabilities")
    first = rows_of(reader.folder / "labels.csv")[0]
    shutil.copy(reader.folder / "sites/new" / first["id"], reader.folder / "photo.jpg")
    assert reader.run().split()[-1] == first["label"]
    close(reader.names["probabilities"][0], [float(first[f"p_{name}"]) for name in reader.names["classes"]], 1e-4)


@follows("docs/privacy.md", "policy.toml", "--out statement.html", "--run results")
def test_the_statement_before_and_after_a_run(reader, monkeypatch):
    stop_the_clock(monkeypatch)
    policy = {"policy.epsilon": 5, "report.pages": False, "report.gains": False}
    settings = SECURE | {"privacy.epsilon": 3, "report.pages": False}
    federation = Federation(reader.folder, site_data(reader.folder / "data"), policy, **settings)
    (reader.folder / "peers.txt").write_text("".join(f"{key} {name}\n" for name, key in federation.peers.items()))
    reader.run(through="--out statement.html")
    statement = (reader.folder / "statement.html").read_text()
    assert all(words in statement for words in ("ε = 3", "over ε = 5", federation.peers["south"]))

    federation.start()
    (reader.folder / "north").rename(reader.folder / "results")
    assert "What did leave" in reader.run()


@follows("docs/privacy.md", "--out masked")
@pytest.mark.usefixtures("tutorial_sites")
def test_trying_the_protections_on_one_machine(reader):
    reader.flags["fit"] += ["--set", "report.gains=false", "--set", "report.pages=false"]
    reader.run()
    assert "privacy" in summary_of(reader.folder / "private")["details"]
    assert "privacy" not in summary_of(reader.folder / "masked")["details"]


def test_the_figures_that_the_page_on_privacy_works_out(pytestconfig):
    page, mu = " ".join((pytestconfig.rootpath / "docs/privacy.md").read_text().split()), mu_for(3, 1e-5)
    for epsilon in (1, 3, 8):
        assert f"| {epsilon} | {detection_rate(mu_for(epsilon, 1e-5), 0.01):.1%} |" in page
    whole = sum(release.share * release.times for release in RELEASES.values() if release.used_at_site)
    five_honest, one_honest = (whole + (1 - whole) * 9 / honest for honest in (5, 1))
    for factor, digits in ((2, 2), (4, 1), (five_honest, 2), (one_honest, 1)):  # The first two are numbers of runs.
        assert f"ε = {epsilon_for(mu * factor**0.5, 1e-5):.{digits}f}" in page


@pytest.mark.slow
@follows("docs/deployment.md", skip=["pip install", "pip wheel"])
@pytest.mark.usefixtures("nginx")
def test_a_federation_of_three_sites_on_this_machine(reader):
    """The sites bring embeddings. North and south join as in step 4, and the third by the command of the service."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    reader.replace = {"fed.example.org:8443": address, "backpack,bike,mug": ",".join(CLASSES), " --image-size 112": ""}
    init, invite = reader.take("coordinator init").splitlines()
    fingerprint, approve, start, join = map(
        reader.take, ("fedgeom fingerprint", "coordinator approve", "coordinator start", "--out results\n")
    )
    (unit := configparser.ConfigParser()).read_string(reader.take("[Service]"))
    service = unit["Service"]["ExecStart"].removeprefix("/srv/fedgeom/.venv/bin/")
    joins, paths = {"north": join, "south": join, "east": service}, site_data(reader.folder / "data")
    (reader.folder / "policy.toml").write_text('[policy]\nallow = ["fedjoint"]\n')

    reader.shell(init)
    for site in joins:
        reader.shell(f"{invite}\n{fingerprint.strip()} >> peers.txt\n{approve}".replace("north", site))
    reader.run(through="fedgeom disclosure")
    assert "masked" in (reader.folder / "statement.html").read_text()
    commands = [start] + [
        command.replace("north", site).replace("images", str(paths[site])).replace("--out results", f"--out {site}")
        for site, command in joins.items()
    ]
    with ExitStack() as running:
        processes = []
        for command in commands:
            processes.append(subprocess.Popen([sys.executable, "-m", *shlex.split(command)], cwd=reader.folder))
            running.enter_context(processes[-1])
            running.callback(processes[-1].kill)
        assert [process.wait(600) for process in processes] == [0] * 4
    assert "It finished" in reader.run()

    assert all((reader.folder / "run" / name).exists() for name in ("model", "report.html", "summary.json"))
    for site in joins:
        for name in ("audit.csv", "audit.html", "model", "report.html"):
            assert (reader.folder / site / "sites" / site / name).exists()
        log = map(json.loads, (reader.folder / site / "outgoing.jsonl").read_text().splitlines())
        assert any(field["field"].endswith("/masked") for line in log for field in line["fields"])
