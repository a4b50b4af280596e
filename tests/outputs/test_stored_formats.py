"""What an earlier release stored opens whole. The folders under fixtures/ are never rewritten."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from clinics import clinic
from consortium import Federation, local_run
from helpers import TINY_NETWORK, cli, close, swatches
from pictures import COLOURS, picture

import fedgeom
from fedgeom.deployment.invitations import JoinRequest
from fedgeom.deployment.settings import Policy
from fedgeom.deployment.site.budget import Budget
from fedgeom.outputs.review_files import ReviewFiles

FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASES = sorted(path.name for path in FIXTURES.glob("format-*"))
since_format_2 = pytest.mark.parametrize("stored", RELEASES[1:], indirect=True)


@pytest.fixture(params=RELEASES)
def stored(request, tmp_path):
    folder = shutil.copytree(FIXTURES / request.param, tmp_path / "stored")
    return folder, dict(np.load(folder / "data.npz")), json.loads((folder / "expected.json").read_text())


def test_a_finished_run(stored, capsys):
    folder, data, expected = stored
    run = fedgeom.fit({"north": data}, out=folder / "run", test=data, settings={"decision.threshold": 0.3})
    assert "already done" in capsys.readouterr().err
    assert (run.summary["test"]["threshold"], len(run.audit("north"))) == (0.3, 60)
    close(run.model.predict_proba(data)[:5], expected["run"])


def test_corrections(stored):
    folder, data, expected = stored
    run = fedgeom.fit({"north": data}, out=folder / "reviewed", corrections=folder / "corrections.csv")
    assert run.summary["review"] == expected["review"]


@pytest.mark.parametrize(("name", "words"), [("run", "60 test rows"), ("paused", "unfinished"), ("study", "1 of 1")])
def test_a_report_is_rebuilt(stored, name, words):
    assert words in fedgeom.report(stored[0] / name).read_text()


def test_a_review_page_is_rebuilt(stored):
    fedgeom.report(stored[0] / "run")
    page = stored[0] / "run/sites/north/audit.html"
    assert len(ReviewFiles(page, page).read()["queue"]) == 60


def test_the_audit_of_a_batch_is_recognised(stored):
    folder, data, _ = stored
    assert fedgeom.audit(folder / "run", data, out=folder / "audited")["samples"] == 60
    with pytest.raises(fedgeom.InputError, match="holds another audit"):
        fedgeom.audit(folder / "run", {name: column[:30] for name, column in data.items()}, out=folder / "audited")


def test_what_clean_wrote_can_be_replaced(stored):
    folder, _, expected = stored
    options = {"corrections": folder / "corrections.csv", "out": folder / "cleaned", "overwrite": True}
    assert fedgeom.clean(folder / "data.npz", **options)["relabelled"] == expected["review"]["relabelled"]


def test_a_federation_in_the_middle_of_a_run(stored, request):
    folder, data, _ = stored
    federation = Federation(folder / "deployed", {"north": data})
    federation.home.private.mkdir(exist_ok=True)
    federation.home.approve(JoinRequest.read(folder / "deployed/north.request"))
    logged = len(federation.log("north"))
    resumed = fedgeom.load(federation.start())
    assert federation.log("north")[logged]["turn"] == 4
    unbroken = fedgeom.load(local_run({"north": data}, "fedjoint", folder / "local"))
    tolerance = 0.1 if "format-1" in request.node.name else 1e-3  # An earlier fedjoint made its first exchanges.
    close(resumed.predict_proba(data), unbroken.predict_proba(data), tolerance)


@since_format_2
def test_a_run_under_secure_sums_with_a_sites_invitation_and_log(stored):
    run = stored[0] / "secure-run"
    assert "not shared" in fedgeom.report(run).read_text()
    statement = " ".join(cli("disclosure", run / "east.invitation", "--run", run).stdout.split())
    assert "products yes 1" in statement


@since_format_2
def test_a_private_model_and_a_budget_ledger(stored):
    folder, data, expected = stored
    close(fedgeom.load(folder / "private-model").predict_proba(data)[:5], expected["private-model"])
    assert Budget(folder / "north.budget", Policy()).spent() == pytest.approx(3)


@since_format_2
def test_a_model_of_texts_and_their_embeddings(stored):
    folder, _, expected = stored
    close(fedgeom.load(folder / "text-model").predict_proba(folder / "text-embeddings.parquet"), expected["text-model"])


def test_a_checkpoint(stored, capsys):
    folder, data, expected = stored
    run = fedgeom.fit({"north": data}, out=folder / "paused", method="fedrg+ggeur", settings={"train.rounds": 4})
    assert "after exchange 4 " in capsys.readouterr().err
    close(run.model.predict_proba(data)[:5], expected["paused"], 1e-3)


def test_a_study(stored, capsys):
    folder, data, _ = stored
    study = {"methods": ["sce", "fedavg"], "data": {"train": data}, "split": {"sites": 2}}
    assert len(fedgeom.run(study, out=folder / "study")) == 2
    assert "1 of 2 runs are already done" in capsys.readouterr().err


@since_format_2
def test_a_tuned_study_with_a_variant_and_a_shared_run(stored, capsys):
    folder, data, expected = stored
    rows = fedgeom.run(expected["tuned"]["study"] | {"data": {"train": data}}, out=folder / "tuned")
    assert "3 of 3 runs are already done" in capsys.readouterr().err
    assert all(row.items() >= before.items() for row, before in zip(rows, expected["tuned"]["rows"], strict=True))


@since_format_2
def test_a_saved_split(stored):
    folder, data, _ = stored
    path = folder / "split.csv"
    study = {"data": {"train": data}, "split": {"kind": "file", "path": path}}
    assert fedgeom.split(study, out=folder / "again.csv") == {"site-0": 30, "site-1": 30}
    assert (folder / "again.csv").read_text() == path.read_text()


@pytest.mark.usefixtures("default_encoder")
def test_embeddings_and_a_model_of_images(stored):
    folder, _, expected = stored
    model = fedgeom.load(folder / "image-model")
    close(model.predict_proba(folder / "embeddings.parquet"), expected["image-model"])
    close(model.predict_proba([picture(COLOURS["007"])]), expected["image-model"][:1], 1e-4)


@pytest.mark.usefixtures("default_encoder")
@since_format_2
def test_embeddings_and_a_model_with_inner_layers(stored):
    folder, _, expected = stored
    model = fedgeom.load(folder / "layers-model")
    close(model.predict_proba(folder / "layers.parquet"), expected["layers-model"])
    close(model.predict_proba([picture(COLOURS["007"])]), expected["layers-model"][:1], 1e-3)


@since_format_2
def test_embeddings_and_a_model_in_8_bits(stored):
    folder, _, expected = stored
    model = fedgeom.load(folder / "int8-model")
    close(model.predict_proba(folder / "int8.parquet"), expected["int8-model"])
    with pytest.raises(fedgeom.InputError, match="int8"):
        model.predict_proba(folder / "embeddings.parquet")


@since_format_2
def test_a_model_of_a_table_with_gaps_and_categories(stored):
    folder, _, expected = stored
    model = fedgeom.load(folder / "table-model")
    close(model.predict_proba(clinic(1, 8, ["east", "roof"])), expected["table-model"])


@since_format_2
def test_a_sites_model_that_abstains_and_its_evaluation(stored):
    folder, data, expected = stored
    found = fedgeom.load(folder / "site-model").predict_with_doubt(data, rate=0.2)
    assert [part.tolist() for part in found] == expected["site-model"]
    before = json.loads((folder / "evaluation/summary.json").read_text())
    again = fedgeom.evaluate(folder / "site-model", [data], out=folder / "evaluation")
    assert again["test"]["accuracy"] == before["test"]["accuracy"]


def test_a_network_from_pixels(stored):
    folder, _, expected = stored
    model = fedgeom.load(folder / "network-model", module=TINY_NETWORK)
    close(model.predict_proba(swatches(5)), expected["network-model"], 1e-4)
