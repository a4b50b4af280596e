"""Texts through every command, with a tiny sentence encoder."""

import json
import shutil
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from consortium import OPEN, Federation
from helpers import close, rows_of, summary_of
from pictures import picture, write_files
from texts import MAX_TOKENS, save_sentence_encoder, tickets, write_csv

import fedgeom
from fedgeom.api.model import write_predictions
from fedgeom.models.encoders import DEFAULT_TEXT_ENCODER, Encoder

QUIET = {"progress": False}
NO_PAGES = {"settings": {"report.pages": False}, **QUIET}
LONG = " ".join(["refund"] * 40)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory, sentence_encoder):
    folder = tmp_path_factory.mktemp("text")
    north = tickets(150, wrong=6, column="body")
    north["body"][9], north["body"][10] = LONG, ""
    sites = [write_csv(folder / "north.csv", north), write_csv(folder / "south.csv", tickets(150, 1, column="body"))]
    test = tickets(30, 2, column="body") | {"minutes": list(range(30))}
    return fedgeom.fit(sites, out=folder / "run", test=test, encoder=sentence_encoder, **QUIET)


def embedded(folder, texts, encoder):
    fedgeom.embed(texts, out=folder / "e.parquet", encoder=encoder, **QUIET)
    return np.array(pq.read_table(folder / "e.parquet")["embedding"].to_pylist())


def test_fit_learns_finds_the_wrong_labels_and_says_what_was_cut_or_empty(fitted):
    assert fitted.summary["test"]["accuracy"] > 0.95
    assert {row["id"] for row in fitted.audit("north") if row["flagged"]} == {f"t0-{row}" for row in range(6)}
    (cut,) = (warning for warning in fitted.summary["warnings"] if "were cut" in warning)
    assert "1 of 149 texts, such as that of row 't0-9'" in cut and f"{MAX_TOKENS} tokens" in cut
    assert rows_of(fitted.folder / "sites/north/skipped.csv") == [{"id": "t0-10", "reason": "its text is empty"}]


def test_only_the_review_page_holds_texts(fitted):
    holders = [path for path in fitted.folder.rglob("*.*") if path.is_file() and LONG.encode() in path.read_bytes()]
    assert holders == [fitted.folder / "sites/north/audit.html"]


@pytest.mark.parametrize(
    ("pooling", "normalise", "pool"),
    [
        ("mean_tokens", False, lambda tokens: tokens.mean(0)),
        ("cls_token", False, lambda tokens: tokens[0]),
        ("max_tokens", True, lambda tokens: tokens.amax(0) / tokens.amax(0).norm()),
        (None, False, lambda tokens: tokens.mean(0)),
    ],
)
def test_the_encoder_s_own_pooling_and_limit_are_followed(tmp_path, capsys, pooling, normalise, pool):
    import transformers

    folder, texts = save_sentence_encoder(tmp_path / "encoder", pooling, normalise), ["my parcel", LONG + " late"]
    tokenizer, network = (kind.from_pretrained(folder) for kind in (transformers.AutoTokenizer, transformers.AutoModel))
    limit = {"truncation": True, "max_length": MAX_TOKENS if pooling else 32, "return_tensors": "pt"}
    with torch.no_grad():
        expected = [pool(network(**tokenizer(text, **limit)).last_hidden_state[0]).numpy() for text in texts]
    fedgeom.embed(texts, out=tmp_path / "e.parquet", encoder=folder)
    close(pq.read_table(tmp_path / "e.parquet")["embedding"].to_pylist(), expected)
    assert ("was not saved as a sentence encoder" in capsys.readouterr().err) == (pooling is None)


def test_a_second_run_needs_no_network_and_still_says_what_was_cut(tmp_path, sentence_encoder, empty_cache, capsys):
    texts = [" ".join(["late"] * words) for words in (MAX_TOKENS - 2, MAX_TOKENS - 1)]
    first = embedded(tmp_path, texts, sentence_encoder)
    with mock.patch("fedgeom.models.backbones.sentences.SentenceBackbone", side_effect=AssertionError):
        fedgeom.embed(texts, out=tmp_path / "e.parquet", encoder=sentence_encoder)
    assert pq.read_table(tmp_path / "e.parquet")["embedding"].to_pylist() == first.tolist()
    said = capsys.readouterr().err
    assert "encoded 0 new texts of 2" in said and "1 of 2 texts, such as that of row '1'" in said


def test_a_copied_model_predicts_from_lists_tables_and_embeddings(fitted, tmp_path, sentence_encoder):
    model = fedgeom.load(shutil.copytree(fitted.folder / "model", tmp_path / "model"))
    assert (tmp_path / "model/encoder/1_Pooling/config.json").is_file()
    new = ["refund invoice charge payment refund", "parcel courier late address late"]
    embedded(tmp_path, new, sentence_encoder)
    for data in (new, np.array(new), {"body": new, "minutes": [3, 4]}, tmp_path / "e.parquet"):
        assert model.predict(data).tolist() == ["billing", "shipping"]
    table = write_csv(tmp_path / "new.csv", {"id": "abc", "body": [new[0], "", new[1]]})
    write_predictions(model, table, tmp_path / "p.csv", False, False)
    assert [row["label"] for row in rows_of(tmp_path / "p.csv")] == ["billing", "", "shipping"]
    for data, message in [(["a", ""], "its text is empty"), ([picture()], "holds images"), ({"x": new}, "no column")]:
        with pytest.raises(fedgeom.InputError, match=message):
            model.predict(data)
    with pytest.raises(fedgeom.InputError, match="put it in a list"):
        model.predict(LONG * 2)
    with pytest.raises(fedgeom.InputError, match="A model of texts cannot be exported"):
        model.export(tmp_path / "model.onnx")


def test_evaluate_audit_and_clean(fitted, tmp_path):
    batch = write_csv(tmp_path / "batch.csv", tickets(120, 5, wrong=3, column="body"))
    assert fedgeom.evaluate(fitted.folder, batch, out=tmp_path / "e", **QUIET)["test"]["accuracy"] == 117 / 120
    fedgeom.audit(fitted.folder, batch, out=tmp_path / "a", **QUIET)
    assert {row["id"] for row in rows_of(tmp_path / "a/audit.csv")[:3]} == {"t5-0", "t5-1", "t5-2"}

    record = json.loads((fitted.folder / "sites/north/review.json").read_text())
    line = {"site": ["north"], "id": ["t0-0"], "label": ["billing"], "hash": record["hashes"][:1]}
    given = {"corrections": write_csv(tmp_path / "c.csv", line), **QUIET}
    before = rows_of(north := fitted.folder.parent / "north.csv")
    after = rows_of(fedgeom.clean(north, out=tmp_path / "clean", **given)["data"])
    assert after == [before[0] | {"label": "billing"}, *before[1:]]
    edited = write_csv(tmp_path / "north.csv", tickets(column="body", seed=3) | {"id": tickets()["id"]})
    with pytest.raises(fedgeom.InputError, match="changed"):
        fedgeom.clean(edited, out=tmp_path / "refused", **given)


def test_embeddings_stand_in_for_texts_and_leave_them_out(tmp_path, sentence_encoder):
    table = tickets(column="body") | {"text": ["kept"] * 90}
    fedgeom.embed(table, out=tmp_path / "north.parquet", encoder=sentence_encoder, text_column="body", **QUIET)
    stored = pq.read_table(tmp_path / "north.parquet")
    assert set(stored.column_names) == {"id", "text", "label", "content_hash", "embedding"}
    assert set(stored["text"].to_pylist()) == {"kept"}
    mixed = fedgeom.fit({"north": tmp_path / "north.parquet", "south": tickets(seed=1)}, out=tmp_path / "a", **NO_PAGES)
    sites = {"north": tickets(), "south": tickets(seed=1)}
    plain = fedgeom.fit(sites, out=tmp_path / "b", encoder=sentence_encoder, **NO_PAGES)
    close(*(run.model.predict_proba(tickets(9, 4)) for run in (mixed, plain)))


def test_a_run_resumes_without_its_cache_and_is_replaced_whole(tmp_path, sentence_encoder, empty_cache):
    arguments = {"out": tmp_path / "run", "encoder": sentence_encoder, "method": "fed3r", **QUIET}
    settings = {"report.pages": False, "encoder.batch_size": 1}
    first = fedgeom.fit([tickets()], settings=settings, **arguments).summary
    shutil.rmtree(empty_cache)
    assert fedgeom.fit([tickets()], settings=settings | {"encoder.batch_size": 7}, **arguments).summary == first
    with pytest.raises(fedgeom.InputError, match="has changed"):
        fedgeom.fit([tickets() | {"text": tickets(seed=1)["text"]}], settings=settings, **arguments)
    fedgeom.fit([tickets()], settings=settings | {"encoder.bundle": False}, overwrite=True, **arguments)
    assert not (tmp_path / "run/model/encoder").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"encoder.image_size": 32}, "is for encoders of images"),
        ({"encoder.views": 2}, "texts have none"),
        ({"model.name": "resnet18"}, "holds no images"),
    ],
)
def test_settings_for_images_are_refused(tmp_path, sentence_encoder, settings, message):
    with pytest.raises(fedgeom.InputError, match=message):
        fedgeom.fit([tickets()], out=tmp_path, encoder=sentence_encoder, settings=settings, **QUIET)


def test_an_encoder_of_the_other_kind_is_refused(tmp_path, encoder, clip, sentence_encoder):
    for data, wrong in [(["late"], encoder), (["late"], clip), ([picture()], sentence_encoder)]:
        with pytest.raises(fedgeom.InputError, match=r"holds (texts|images), and the model takes"):
            embedded(tmp_path, data, wrong)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("1_Pooling/pytorch_model.bin", "", "is a pickle"),
        ("modules.json", '[{"idx": 0, "name": "0", "path": "", "type": "own.Module"}]', "cannot be loaded"),
    ],
)
def test_pickles_and_code_in_an_encoder_are_refused(tmp_path, sentence_encoder, name, content, message):
    (shutil.copytree(sentence_encoder, tmp_path / "encoder") / name).write_text(content)
    with pytest.raises(fedgeom.InputError, match=message):
        Encoder.named(str(tmp_path / "encoder"), None)


@pytest.mark.parametrize("pooling", ["cls_token", None])
def test_a_copy_that_another_program_fetched_in_part_is_completed_once(tmp_path, monkeypatch, empty_cache, pooling):
    whole, local = save_sentence_encoder(tmp_path / "hub", pooling), tmp_path / ("0" * 40)
    shutil.copytree(whole, local, ignore=shutil.ignore_patterns("modules.json", "sentence*", "1_Pooling"))

    def download(repository, revision, allow_patterns):
        files = (path for pattern in allow_patterns for path in whole.glob(pattern))
        return write_files(local, {path.relative_to(whole): path.read_bytes() for path in files})

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: str(local / "config.json"))
    monkeypatch.setattr("huggingface_hub.HfApi.repo_info", asked := mock.Mock())
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert Encoder.named("lab/model", None) == Encoder.named("lab/model", None) == Encoder.named(str(whole), None)
    assert asked.call_count == 1


def test_deployed_sites_train_the_model_that_fit_does_and_send_no_text(tmp_path, sentence_encoder):
    sites = {"north": tickets(column="body"), "south": tickets(seed=1)}
    named = {"encoder.name": str(sentence_encoder)}
    federation = Federation(tmp_path, sites, policy=OPEN | named, classes=["billing", "login", "shipping"], **named)
    out = federation.start()
    assert summary_of(out)["encoder"]["digest"] == Encoder.named(str(sentence_encoder), None).digest
    assert not any(b"invoice" in answer for answer in federation.sent)
    assert fedgeom.load(out).predict(tickets(9, 4)["text"]).tolist() == tickets(9, 4)["label"]


@pytest.mark.slow
def test_the_default_encoder_carries_a_class_across_languages(tmp_path):
    english = {
        "billing": ["I was charged twice", "The invoice is wrong", "Please refund my payment", "The bill is too high"],
        "login": ["I forgot my password", "My account is locked", "I cannot sign in", "The login code fails"],
    }
    rows = [(text + end, label) for label, texts in english.items() for text in texts for end in ("", ".", " again")]
    run = fedgeom.fit([tuple(zip(*rows, strict=True))], out=tmp_path, **NO_PAGES)
    assert run.summary["encoder"]["name"] == DEFAULT_TEXT_ENCODER
    assert run.model.predict(["Die Rechnung stimmt nicht", "نسيت كلمة المرور"]).tolist() == ["billing", "login"]
