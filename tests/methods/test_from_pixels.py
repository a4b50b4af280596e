"""Stage I and its cache, and what FedRG and fedjoint add from pixels."""

import json

import numpy as np
import pytest
import torch
from helpers import FROM_PIXELS, NO_REPORTS, build, close, contents, same, simulate, summary_of, swatches

import fedgeom
from fedgeom.core.record import size_in_bytes
from fedgeom.engines.local import LocalEngine
from fedgeom.methods import fedrg
from fedgeom.methods.stages.pretraining import Pretraining
from fedgeom.models.image_network import ImageNetwork
from fedgeom.stats import vmf


def study(**tables):
    data = {"train": swatches(120), "test": swatches(40, seed=1)}
    return {
        "methods": ["fedrg"],
        "data": data,
        "report": NO_REPORTS,
        "split": {"sites": 2},
        "train": {"rounds": 7, "fraction": 0.5},
        **tables,
    }


@pytest.fixture
def visits(monkeypatch, empty_cache):
    """Counts the visits of Stage I."""
    made, end = [], Pretraining.end
    monkeypatch.setattr(Pretraining, "end", lambda *arguments: made.append(1) or end(*arguments))
    return made


@pytest.mark.parametrize(
    ("method", "settings", "lengths"),
    [
        ("fedrg", {"train.rounds": 500}, {"pretrain": 150, "train": 350}),
        ("fedjoint", {"train.rounds": 500}, {"pretrain": 150, "train": 350}),
        ("fedjoint", {"train.rounds": 500, "method.fedjoint.fine_tune": False}, {"pretrain": 150}),
        ("sce", {"train.rounds": 500}, {"train": 500}),
        ("sce", {"train.rounds": 500, "pixels.pretrain": 0.3}, {"pretrain": 150, "train": 350}),
        ("fedrg", {"train.rounds": 2, "pixels.pretrain": 0.01}, {"pretrain": 1, "train": 1}),
        ("fedrg", {"train.rounds": 1}, {"train": 1}),
    ],
)
def test_the_stages_divide_the_rounds(method, settings, lengths):
    stages, _ = build(study(methods=[method]), FROM_PIXELS | settings)
    assert {stage.name: stage.length for stage in stages if stage.name in ("pretrain", "train")} == lengths


def test_shuffling_the_labels_changes_nothing_in_stage_one():
    data, settings = swatches(), FROM_PIXELS | {"split": {"sites": 3}}
    first = simulate("fedrg", settings, data)
    second = simulate("fedrg", settings, data | {"label": data["label"][::-1]})
    assert same(first.state["pretrain"], second.state["pretrain"])
    assert not same(first.state["train"], second.state["train"])


def test_after_stage_one_the_traffic_is_fedavgs():
    ours, fedavg = (simulate(method, FROM_PIXELS) for method in ("fedrg", "fedavg"))
    sizes = [
        {
            (size_in_bytes(request.message), size_in_bytes(response.reply))
            for request, response in done.messages("train")
        }
        for done in (ours, fedavg)
    ]
    assert sizes[0] == sizes[1]
    assert ours.model.keys() == fedavg.model.keys()
    sent = ours.messages("pretrain")[0][1].reply["weights"]
    assert (sent["projector.first.weight"].shape, sent["projector.second.weight"].shape) == ((96, 12), (48, 96))
    assert "classifier.weight" not in sent
    first_message = ours.messages("train")[0][0].message["weights"]
    assert same(
        {name: first_message[name] for name in ours.state["pretrain"]["weights"]}, ours.state["pretrain"]["weights"]
    )


def test_noise_settings_and_methods_share_stage_one(tmp_path, visits):
    tables = study(methods=["fedrg", "fedjoint", "sce"], sweep={"noise.kind": ["symmetric", "pairflip"]})
    settings = FROM_PIXELS | {"pixels.pretrain": 0.3}
    fedgeom.run(tables, out=tmp_path / "shared", settings=settings)
    assert len(visits) == 2
    fedgeom.run(tables, out=tmp_path / "apart", settings=settings | {"pixels.reuse": False})
    assert len(visits) == 2 + 6 * 2

    def results(out):
        files = contents(tmp_path / out)
        return {name: own | {"settings": None} if isinstance(own, dict) else own for name, own in files.items()}

    assert results("shared") == results("apart")


def test_whatever_shapes_stage_one_is_in_its_key(tmp_path, visits):
    changed_image = swatches(120)
    changed_image["image"][5, 0, 0, 0] ^= 1
    changes = [
        {},
        {"seeds": [1]},
        {"data.train": changed_image},
        {"split.sites": 3},
        {"model.image_size": 9},
        {"model.name": FROM_PIXELS["model.name"].replace("batchnorm", "dropout")},
        {"model.frozen": ["backbone.0.*"]},
        {"train.rounds": 6},
        {"train.learning_rate": 0.02},
        {"train.fraction": 1},
        {"pixels.flip": False},
        {"pixels.temperature": 0.2},
        {"pixels.mixed_precision": True},
    ]
    for place, change in enumerate(changes):
        visits.clear()
        fedgeom.run(study(), out=tmp_path / str(place), settings=FROM_PIXELS | {"train.rounds": 2} | change)
        assert visits, change


def test_a_damaged_or_unwritable_cache_costs_only_time(tmp_path, visits, empty_cache, monkeypatch, capsys):
    fedgeom.run(study(), out=tmp_path / "first", settings=FROM_PIXELS)
    (entry,) = empty_cache.glob("stages-*/*")
    entry.write_bytes(entry.read_bytes()[:-40] + b"\0" * 40)
    fedgeom.run(study(), out=tmp_path / "damaged", settings=FROM_PIXELS)
    monkeypatch.setenv("FEDGEOM_CACHE", str(entry))
    fedgeom.run(study(), out=tmp_path / "unwritable", settings=FROM_PIXELS)
    assert len(visits) == 3 * 2
    assert "cannot be kept" in capsys.readouterr().err
    assert contents(tmp_path / "first") == contents(tmp_path / "damaged") == contents(tmp_path / "unwritable")


def test_stage_one_lowers_its_loss(monkeypatch):
    losses, loss = [], Pretraining.loss

    def watched(*arguments):
        value, carry = loss(*arguments)
        losses.append(value.item())
        return value, carry

    monkeypatch.setattr(Pretraining, "loss", watched)
    simulate("fedavg", FROM_PIXELS | {"split": {"sites": 1}, "train.rounds": 11, "pixels.pretrain": 0.9})
    assert np.mean(losses[-9:]) < 0.85 * np.mean(losses[:3])


def test_stage_one_normalises_both_views_together_and_stage_two_each_alone(monkeypatch):
    sizes, features = [], ImageNetwork.features

    def watched(network, weights, x, training=True):
        sizes.extend([len(x)] * training)
        return features(network, weights, x, training)

    monkeypatch.setattr(ImageNetwork, "features", watched)
    settings = {"split": {"sites": 1}, "train": {"rounds": 2, "batch_size": 40}, "pixels.pretrain": 0.5}
    simulate("fedrg", FROM_PIXELS | settings, swatches(40))
    assert sizes == [80, 40, 40]


def test_stage_two_compares_two_views_of_the_moving_features(monkeypatch):
    pairs, reliability = [], vmf.reliability
    monkeypatch.setattr(vmf, "reliability", lambda *own: pairs.append(own[:2]) or reliability(*own))
    done = simulate("fedrg", FROM_PIXELS | {"pixels.pretrain": 0.0})
    weak, strong = pairs[0]
    assert weak.shape == strong.shape == (32, 12)
    assert not (weak.requires_grad or strong.requires_grad or torch.allclose(weak, strong, atol=0.01))
    close(weak.norm(dim=1), 1)
    assert done.memory("site-0")["train"]["mixture"]["median"] > 0


def test_the_random_mask_keeps_the_count_and_moves_the_rows(monkeypatch):
    def second_mask(kind):
        masks, batch_means = [], fedrg.batch_means
        with monkeypatch.context() as patch:
            patch.setattr(fedrg, "batch_means", lambda values, mask: masks.append(mask) or batch_means(values, mask))
            simulate("fedrg", {"method.fedrg.mask": kind, "train.rounds": 1})
        assert all((noisy <= real).all() for real, noisy in zip(masks[::2], masks[1::2], strict=True))
        return masks[3]  # In the first batch, all labels look alike.

    geometry, random = second_mask("geometry"), second_mask("random")
    assert geometry.sum() == random.sum()
    assert not torch.equal(geometry, random)


def test_the_run_reports_detection_by_round_neighbours_and_the_last_rounds(tmp_path):
    settings = FROM_PIXELS | {"noise.kind": "symmetric", "train": {"rounds": 20, "batch_size": 16}}
    (row,) = fedgeom.run(study(), out=tmp_path, settings=settings)
    folder = tmp_path / "runs" / row["run"]
    rounds = [json.loads(line) for line in (folder / "rounds.jsonl").read_text().splitlines()]
    assert [each["round"] for each in rounds] == [*range(1, 21)]
    assert [each["round"] for each in rounds if "accuracy" in each] == [*range(7, 21)]
    assert rounds[5]["loss"] < rounds[0]["loss"]
    assert rounds[-1]["detection"].keys() == {"geometry", "small_loss"}
    assert rounds[-1]["detection"]["small_loss"]["auc"] > 0.95
    last = [each["accuracy"] for each in rounds[-10:]]
    close([row["last_rounds_accuracy"], row["last_rounds_std"]], [np.mean(last), np.std(last)])
    assert summary_of(folder)["neighbour_accuracy"]["pretrained"]["test"] == row["pretrained_neighbour_accuracy"] > 0.9
    assert row["bytes_kept"] > 10 * 12 * 4


def test_fedjoint_fine_tunes_on_the_corrected_labels_and_audits_as_it_would_without():
    settings = FROM_PIXELS | {"noise": {"kind": "pairflip", "rate": 0.3}, "train.rounds": 10}
    tuned = simulate("fedjoint", settings)
    frozen = simulate("fedjoint", settings | {"method.fedjoint.fine_tune": False})
    assert torch.equal(frozen.model["backbone.0.weight"], frozen.state["pretrain"]["weights"]["backbone.0.weight"])
    assert not torch.equal(tuned.model["backbone.0.weight"], frozen.model["backbone.0.weight"])
    assert torch.equal(tuned.audit("site-0").p_wrong, frozen.audit("site-0").p_wrong)

    test = swatches(200, seed=1)
    for done in (tuned, frozen):  # Trained on the given labels, the right class would get only 0.7.
        network, weights = done.stages[0].task.network, done.model
        probabilities = network.classify(weights, network.scan(weights, torch.tensor(test["image"]))).softmax(1)
        assert probabilities[range(200), np.unique(test["label"], return_inverse=True)[1]].mean() > 0.85


def test_a_network_that_every_site_is_handed_is_stored_and_read_once(tmp_path):
    done = simulate("fedjoint", FROM_PIXELS, folder=tmp_path, save_every=0)
    copies = list(tmp_path.glob("site-*/features.handout.*"))
    assert (len(copies), len({path.stat().st_ino for path in copies})) == (4, 1)
    resumed = LocalEngine(done.engine._samples, done.stages, 0, tmp_path, stack=False)
    assert len({id(resumed.memory(site, own)["features.handout"]) for site, own in done.ledger.sites.items()}) == 1
