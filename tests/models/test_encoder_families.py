"""Each family of encoder, tiny and with random weights, against the features that its library documents."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import timm
import torch
import transformers as tf
from helpers import close
from pictures import picture, site_rows, write_site
from safetensors.torch import save_file

import fedgeom
from fedgeom.models.backbones.base import inner_layers

SIZE = 64
IMAGES = [picture((60 * seed, 90, 200 - 50 * seed), seed, (SIZE, SIZE)) for seed in range(3)]
PIXELS = (torch.tensor(np.stack(IMAGES)).permute(0, 3, 1, 2) / 255 - 0.5) / 0.5
TEXT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
VIT = TEXT | {"num_hidden_layers": 4, "image_size": SIZE, "patch_size": 16}
PAIR = {"text_config": TEXT, "vision_config": VIT}
STAGES = {"hidden_sizes": [8, 16, 24, 32], "depths": [1] * 4}
PYRAMID = STAGES | {"num_attention_heads": [1] * 4, "image_size": SIZE}
SWIN = {"image_size": SIZE, "embed_dim": 8, "depths": [1] * 4, "num_heads": [1] * 4, "window_size": 2}


def pooled(model):
    return model(PIXELS).pooler_output.flatten(1)


def first_token(model):
    return model.base_model(PIXELS).last_hidden_state[:, 0]


def mean_token(model):
    return model.base_model(PIXELS).last_hidden_state.mean(1)


def mean_cell(model):
    return model.base_model(PIXELS).last_hidden_state.mean((2, 3))


def image_features(model):
    return model.get_image_features(pixel_values=PIXELS).pooler_output


def every_patch_seen(model):
    model.config.mask_ratio = 0.0
    return first_token(model)


def head_input(model):
    model.classifier = torch.nn.Identity()
    return model(PIXELS).logits


# The class that was saved, its configuration, its features, and whether fedgeom's first release gave those.
FAMILIES = {
    "ViTMAEForPreTraining": (VIT | {"decoder_num_hidden_layers": 1}, every_patch_seen, False),
    "IJepaModel": (VIT, mean_token, False),
    "SegformerModel": (PYRAMID, mean_cell, False),
    "CLIPVisionModelWithProjection": (VIT | {"projection_dim": 8}, lambda model: model(PIXELS).image_embeds, False),
    "Aimv2VisionModel": (VIT | {"use_head": False}, mean_token, False),
    "PvtV2ForImageClassification": (PYRAMID, mean_cell, False),
    "SegformerForSemanticSegmentation": (PYRAMID, mean_cell, False),
    "SwiftFormerModel": ({"depths": [1] * 4, "embed_dims": [8, 16, 24, 32]}, mean_cell, False),
    "PoolFormerForImageClassification": (STAGES, head_input, False),
    "CvtForImageClassification": ({"embed_dim": [8, 12, 24], "depth": [1, 2, 3]}, head_input, False),
    "ViTModel": (VIT, first_token, True),
    "ViTMSNModel": (VIT, first_token, True),
    "DeiTForImageClassificationWithTeacher": (VIT, first_token, True),
    "PvtForImageClassification": (PYRAMID, first_token, True),
    "BeitModel": (VIT, pooled, True),
    "Data2VecVisionForImageClassification": (VIT, head_input, False),
    "Dinov2Model": (VIT, pooled, True),
    "Dinov2WithRegistersModel": (VIT, pooled, True),
    "DINOv3ViTModel": (VIT, pooled, True),
    "CLIPVisionModel": (VIT, pooled, True),
    "SiglipVisionModel": (VIT, pooled, True),
    "CLIPModel": (PAIR, image_features, True),
    "SiglipModel": (PAIR, image_features, True),
    "Aimv2Model": (PAIR, image_features, True),
    "SwinModel": (SWIN, pooled, True),
    "Swinv2Model": (SWIN, pooled, True),
    "FocalNetModel": ({"image_size": SIZE, "embed_dim": 8, "depths": [1] * 4}, pooled, True),
    "ResNetModel": (STAGES, pooled, True),
    "RegNetModel": (STAGES | {"groups_width": 8}, pooled, True),
    "ConvNextModel": (STAGES, pooled, True),
    "ConvNextV2Model": (STAGES, pooled, True),
    "MobileNetV2Model": ({"depth_multiplier": 0.25}, pooled, True),
}
QUICK = 4


def save(folder, name, config):
    torch.manual_seed(0)
    kind = getattr(tf, name)
    model = kind(kind.config_class(**config)).eval().requires_grad_(False)
    for weight in model.parameters():  # Some families start so near zero that any pooling would pass.
        weight += torch.randn_like(weight) * 0.1 * (weight.ndim > 1)
    model.save_pretrained(folder)
    tf.ViTImageProcessorPil(size={"height": SIZE, "width": SIZE}).save_pretrained(folder)
    return model


def save_timm(folder, name, stored=None, **unstored):
    described = {"input_size": (3, SIZE, SIZE), "crop_pct": 1.0, "mean": [0.5] * 3, "std": [0.5] * 3}
    model = timm.create_model(name, pretrained_cfg_overlay=described, **(stored or {}), **unstored).eval()
    config = {"architecture": name, "num_classes": model.num_classes, "model_args": stored or {}}
    (folder / "config.json").write_text(json.dumps(config | {"pretrained_cfg": model.pretrained_cfg}))
    save_file(model.state_dict(), folder / "model.safetensors")
    return model.requires_grad_(False)


def embedded(folder, **options):
    fedgeom.embed(IMAGES, out=folder / "e.parquet", encoder=folder, progress=False, **options)
    return np.array(pq.read_table(folder / "e.parquet")["embedding"].to_pylist())


def stored_record(folder):
    return json.loads(pq.read_schema(folder / "e.parquet").metadata[b"fedgeom"])


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (at >= QUICK)) for at, name in enumerate(FAMILIES)]
)
def test_a_family_of_transformers_gives_its_documented_features(tmp_path, name):
    config, features, was_right = FAMILIES[name]
    expected = features(save(tmp_path, name, config)).numpy()
    tolerance = 1e-4 * np.abs(expected).max()
    assert np.abs(expected[0] - expected[1]).max() > 10 * tolerance
    close(embedded(tmp_path), expected, tolerance)
    assert stored_record(tmp_path)["format"] == (1 if was_right else 2)

    with_layers = embedded(tmp_path, layers=True)
    pooled_width, *layers = stored_record(tmp_path)["encoder"]["widths"]
    assert (len(layers) >= 2, pooled_width + sum(layers)) == (True, with_layers.shape[1])
    close(with_layers[:, :pooled_width], expected, tolerance)


@pytest.mark.parametrize(
    ("name", "stored", "features"),
    [
        ("test_vit", {"global_pool": ""}, lambda tokens: tokens[:, 0]),
        ("test_resnet", {"global_pool": ""}, lambda cells: cells.mean((2, 3))),
        ("test_vit", {"global_pool": "", "class_token": False}, lambda tokens: tokens.mean(1)),
    ],
)
def test_a_timm_model_with_no_pooling_gets_the_usual_one(tmp_path, name, stored, features):
    model = save_timm(tmp_path, name, stored | {"num_classes": 0})
    close(embedded(tmp_path), features(model.forward_features(PIXELS)))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["test_vit3", "test_convnext", "test_efficientnet", "test_byobnet", "test_mambaout"])
def test_a_family_of_timm_gives_its_documented_features(tmp_path, name):
    model = save_timm(tmp_path, name)
    model.reset_classifier(0)
    expected = model(PIXELS)
    close(embedded(tmp_path), expected)
    close(embedded(tmp_path, layers=True)[:, : expected.shape[1]], expected)


def test_the_layers_are_the_means_at_each_quarter_of_the_depth(tmp_path):
    states = save(tmp_path, "Dinov2Model", VIT | {"num_hidden_layers": 8})(
        PIXELS, output_hidden_states=True
    ).hidden_states
    close(embedded(tmp_path, layers=True)[:, 16:], torch.cat([states[block].mean(1) for block in (2, 4, 6)], 1), 1e-4)


@pytest.mark.parametrize(("blocks", "expected"), [(4, [1, 2, 3]), (12, [3, 6, 9]), (24, [6, 12, 18])])
def test_a_stem_does_not_shift_the_layers(blocks, expected):
    assert inner_layers(range(blocks + 1)) == inner_layers(range(1, blocks + 1)) == expected


def test_the_layers_of_a_wide_convolutional_network_fit_the_upload(tmp_path):
    model = save(tmp_path, "ResNetModel", {"embedding_size": 8, "hidden_sizes": [16, 512, 32, 2048], "depths": [1] * 4})
    found, maps = embedded(tmp_path, layers=True), model(PIXELS, output_hidden_states=True).hidden_states
    assert stored_record(tmp_path)["encoder"]["widths"] == [2048, 16, 128, 32]
    np.testing.assert_allclose(found[:, 2064:2192], maps[2].mean((2, 3))[:, ::4], rtol=1e-3, atol=1e-4)


def test_timms_arguments_are_needed_recorded_and_checked(tmp_path):
    arguments = {"init_values": 0.5, "mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU}
    model = save_timm(tmp_path, "test_vit", **arguments)
    given = {"init_values": 0.5, "mlp_layer": "SwiGLUPacked", "act_layer": "torch.nn.SiLU"}
    # Without init_values, timm itself would drop the layer scales in silence.
    with pytest.raises(fedgeom.InputError, match=r"encoder\.arguments\.NAME=VALUE"):
        embedded(tmp_path, settings={"encoder.arguments": {"mlp_layer": "SwiGLUPacked"}})
    found = embedded(tmp_path, settings={f"encoder.arguments.{name}": value for name, value in given.items()})
    close(found, model.forward_head(model.forward_features(PIXELS), pre_logits=True))
    assert stored_record(tmp_path)["encoder"]["arguments"] == given
    with pytest.raises(fedgeom.InputError, match="The nearest is 'SwiGLUPacked'"):
        embedded(tmp_path, settings={"encoder.arguments.mlp_layer": "SwiGluPacked"})
    with pytest.raises(fedgeom.InputError, match="is for timm's loader"):
        embedded(tmp_path, settings={"encoder.arguments.checkpoint_path": "weights.bin"})


def test_a_network_with_no_documented_embedding_is_refused(tmp_path):
    save(tmp_path, "SiglipVisionModel", VIT | {"vision_use_head": False})
    with pytest.raises(fedgeom.InputError, match=r"has no known embedding.*column 'embedding'"):
        embedded(tmp_path)


def test_naflex_is_refused_with_its_remedy(tmp_path):
    save(tmp_path, "Siglip2VisionModel", TEXT)
    tf.Siglip2ImageProcessorPil().save_pretrained(tmp_path)
    with pytest.raises(fedgeom.InputError, match=r"NaFlex.*fixed resolution"):
        embedded(tmp_path)


def test_a_run_with_the_first_releases_pooling_keeps_it_and_says_so(tmp_path, capsys):
    folder, site = tmp_path / "encoder", write_site(tmp_path / "site", site_rows(40))
    model = save(folder, "IJepaModel", VIT)
    legacy, options = (
        {"encoder.legacy_pooling": True},
        {"encoder": folder, "settings": {"report.pages": False, "report.gains": False}},
    )
    close(embedded(folder), mean_token(model))
    close(embedded(folder, settings=legacy), first_token(model))
    old = fedgeom.fit([site], encoder=folder, out=tmp_path / "old", settings=legacy | options["settings"])
    assert json.loads((tmp_path / "old/model/model.json").read_text())["encoder"].keys() == {
        "name",
        "revision",
        "digest",
    }
    close(old.model.predict_proba(IMAGES), old.model.predict_proba(first_token(model).numpy()))
    capsys.readouterr()
    fedgeom.load(old.folder, progress=True).predict(site)
    assert "not as its authors intend" in capsys.readouterr().err

    manifest = json.loads((old.folder / "run.json").read_text())
    del manifest["identity"]["encoder.layers"], manifest["identity"]["data.numbers_only"]
    (old.folder / "run.json").write_text(json.dumps(manifest))
    fedgeom.fit([site], out=old.folder, **options)
    assert "already done" in capsys.readouterr().err

    new = fedgeom.fit([site], out=old.folder, overwrite=True, **options)
    assert "authors intend" not in capsys.readouterr().err
    with pytest.raises(fedgeom.InputError, match=r"is to be used with .*pooling classifier"):
        new.model.predict(folder / "e.parquet")
