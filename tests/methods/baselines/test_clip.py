"""Zero-shot, FedCLIP and FedTPG, on a tiny CLIP with random weights. Their accuracy is not measured."""

import math

import numpy as np
import pytest
import torch
import transformers
from helpers import blobs, close, same, simulate
from pictures import COLOURS, picture

import fedgeom
from fedgeom import InputError
from fedgeom.core.random import Key
from fedgeom.methods.baselines.fedtpg import prompt

X = torch.tensor(blobs()["embedding"])


@pytest.fixture
def on_clip(clip):
    return lambda method, data=None, **settings: simulate(
        method, {"encoder.name": str(clip), "train.rounds": 2} | settings, data
    )


def logits_of(done, x=X):
    return done.stages[0].task.network.scores(done.model, x)


def test_zero_shot_from_images_is_clips_own_answer(clip, tmp_path):
    images, names = [picture(colour) for colour in COLOURS.values()], ["red_fox", "green", "blue", "yellow"]
    model = fedgeom.fit([(images, names)], method="zeroshot", encoder=clip, out=tmp_path).model
    texts = [f"a photo of a {name.replace('_', ' ')}." for name in model.classes]
    inputs = transformers.AutoTokenizer.from_pretrained(clip)(texts, padding=True, return_tensors="pt")
    pixels = transformers.CLIPImageProcessorPil.from_pretrained(clip)(images, return_tensors="pt")
    theirs = transformers.CLIPModel.from_pretrained(clip)(**inputs, **pixels).logits_per_image.softmax(1)
    close(theirs, fedgeom.load(tmp_path).predict_proba(images), 2e-3)


def test_zero_shot_ignores_the_split_the_rounds_and_the_scale_and_follows_the_names(on_clip):
    plain = on_clip("zeroshot")
    assert plain.ledger.bytes_up == 0
    assert same(plain.model, on_clip("zeroshot", **{"split.sites": 2, "train.rounds": 9}).model)
    close(logits_of(plain, 7 * X), logits_of(plain))
    renamed = on_clip("zeroshot", **{"data.rename_classes": {"ant": "zebra"}})
    close(logits_of(renamed)[:, :3], logits_of(plain)[:, 1:])


def test_several_prompts_are_averaged_as_unit_vectors(on_clip):
    first, second, both = (
        on_clip("zeroshot", **{"method.zeroshot.prompts": prompts}).model["classifier.weight"]
        for prompts in (["a {}"], ["{} here"], ["a {}", "{} here"])
    )
    close(both, torch.nn.functional.normalize(first + second) * first.norm(dim=1, keepdim=True))


def test_fedclip_with_an_even_gate_is_zero_shot_and_sends_the_gate_alone(on_clip):
    done = on_clip("fedclip")
    even = {name: 0 * tensor for name, tensor in done.model.items() if name.startswith("gate.second")}
    zero_shot = logits_of(on_clip("zeroshot", **{"method.zeroshot.prompts": ["a picture of a {}"]}))
    close(done.stages[0].task.network.scores(done.model | even, X), zero_shot)
    assert not torch.allclose(logits_of(done), zero_shot, atol=1e-3)
    assert not torch.equal(done.models[0]["gate.first.weight"], done.models[1]["gate.first.weight"])
    sent = done.messages("train")[0][1].reply["weights"]
    assert sum(tensor.numel() for tensor in sent.values()) == 2 * (8 * 8 + 8)
    assert (done.stages[1].task.train.learning_rate, done.stages[1].task.train.weight_decay) == (5e-5, 0.2)


def test_fedclips_loss_is_in_batch_so_one_class_costs_at_least_the_log_of_its_size(on_clip):
    done = on_clip("fedclip")
    batch = {"x": X[:8], "y": torch.zeros(8, dtype=torch.int64), "mask": torch.ones(8)}
    assert done.stages[1].loss(done.model, {}, batch)[0] >= math.log(8)
    batch |= {"y": torch.arange(8) % 4, "mask": (torch.arange(8) < 6).float()}
    pairs = logits_of(done, X[:6])[:, batch["y"][:6]]
    expected = sum(torch.nn.functional.cross_entropy(logits, torch.arange(6)) for logits in (pairs, pairs.T)) / 2
    close(done.stages[1].loss(done.model, {}, batch)[0], expected)


def test_fedtpgs_prompt_follows_the_set_of_classes_and_clip_never_moves(on_clip):
    tower = on_clip("zeroshot").stages[0].tower
    before = {name: tensor.clone() for name, tensor in tower.model.state_dict().items()}
    done = on_clip("fedtpg")
    assert same(dict(tower.model.state_dict()), before)
    generator, names = done.state["train"]["weights"], Key(0).normal(4, 8)
    close(prompt(generator, names.flip(0)), prompt(generator, names))
    assert not torch.allclose(prompt(generator, names[:3]), prompt(generator, names), atol=1e-3)
    fewer = on_clip("fedtpg", blobs(classes=2)).state["train"]["weights"]
    assert [tensor.shape for tensor in fewer.values()] == [tensor.shape for tensor in generator.values()]
    assert not torch.equal(done.models[0]["classifier.weight"], done.models[1]["classifier.weight"])
    assert done.memory("site-0")["train"]["visits"] == 2


def test_fedtpg_at_a_site_reads_only_the_names_of_its_own_classes(on_clip):
    done = on_clip("fedtpg", **{"train.rounds": 1})
    weights, held = done.state["train"]["weights"] | done.state["texts"], torch.tensor([0, 1])
    others = torch.cat([weights["classifier.weight"][:2], Key(0).normal(2, 8)])
    close(*(done.stages[1].directions(model, held) for model in (weights, weights | {"classifier.weight": others})))


def test_a_context_of_real_words_gives_what_the_words_would(on_clip):
    tower = on_clip("zeroshot").stages[0].tower
    words = tower._tokenizer("a b", add_special_tokens=False, return_tensors="pt")["input_ids"][0]
    context = tower.model.embeddings.token_embedding(words)
    close(tower.encode(["cat.", "zebras."], context), tower.encode(["a b cat.", "a b zebras."]))


@pytest.mark.parametrize("method", ["fedclip", "fedtpg"])
def test_a_saved_model_needs_no_text_side(clip, tmp_path, method):
    data = blobs(80)
    run = fedgeom.fit([data], test=data, method=method, encoder=clip, out=tmp_path, settings={"train.rounds": 1})
    assert np.mean(fedgeom.load(tmp_path).predict(data) == data["label"]) == run.summary["test"]["accuracy"]


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("zeroshot+ggeur", {}, "would do nothing"),
        ("fedclip+ccvr", {}, "last layer is trained"),
        ("zeroshot", {"method.zeroshot.prompts": ["a photo"]}, "prompts"),
        ("fedclip", {"model.name": "resnet18", "data.sites": {"a": ([picture()] * 2, ["a", "b"])}}, "from pixels"),
    ],
)
def test_what_cannot_work_is_refused(clip, tmp_path, method, settings, message):
    with pytest.raises(InputError, match=message):
        fedgeom.fit([blobs()], method=method, encoder=clip, out=tmp_path, settings=settings)
