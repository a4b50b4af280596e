"""Each family of encoder against its own library. CLIP has random weights here, as do the others."""

import json
import shutil
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pictures import picture, save_tiny_encoder

import fedgeom
from fedgeom.models.encoders import Encoder
from fedgeom.models.exact_resize import fit_pixels
from fedgeom.models.preprocessing import Preprocessing

IMAGES = [picture(seed=seed, size=size) for seed, size in enumerate([(40, 30), (31, 32), (207, 100), (32, 90), (9, 9)])]


def embeddings(tmp_path, encoder, **options):
    fedgeom.embed(IMAGES, out=tmp_path / "e.parquet", encoder=encoder, progress=False, **options)
    return np.array(pq.read_table(tmp_path / "e.parquet")["embedding"].to_pylist())


@torch.no_grad()
def their_embeddings(source, kind):
    import timm
    import transformers as tf

    if kind == "timm":
        model = timm.create_model(f"local-dir:{source}", pretrained=True, num_classes=0).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        return model(torch.stack([transform(image) for image in IMAGES]))
    pixels = tf.AutoImageProcessor.from_pretrained(source, backend="pil")(IMAGES, return_tensors="pt")["pixel_values"]
    model = tf.AutoModel.from_pretrained(source)
    if kind == "clip":
        return model.visual_projection(model.vision_model(pixels).pooler_output)
    return model(pixels).last_hidden_state[:, 0] if kind == "vit" else model(pixels).pooler_output.flatten(1)


@pytest.mark.parametrize("kind", ["dinov2", "vit", "clip", "resnet", "timm"])
def test_embeddings_are_those_of_the_encoders_own_library(tmp_path, kind):
    folder = save_tiny_encoder(tmp_path / "encoder", kind)
    before = torch.get_rng_state()
    ours = embeddings(tmp_path, folder)
    assert torch.equal(before, torch.get_rng_state())
    np.testing.assert_allclose(ours, their_embeddings(folder, kind), atol=1e-5)
    resized = embeddings(tmp_path, folder, image_size=48)
    assert resized.shape == ours.shape
    assert not np.allclose(resized, ours)


@pytest.mark.usefixtures("default_encoder")
def test_the_default_encoder_comes_from_the_hub_and_is_pinned(tmp_path):
    ours = embeddings(tmp_path, None)
    np.testing.assert_allclose(ours, their_embeddings("facebook/dinov2-small", "dinov2"), atol=1e-3)
    recorded = json.loads(pq.read_schema(tmp_path / "e.parquet").metadata[b"fedgeom"])
    assert recorded["encoder"]["name"] == "facebook/dinov2-small"
    assert len(recorded["encoder"]["revision"]) == 40
    assert (recorded["preprocessing"]["resize"], recorded["preprocessing"]["crop"]) == (256, [224, 224])


@pytest.mark.usefixtures("default_encoder")
def test_a_fixed_size_gives_the_stored_embeddings(real_data, tmp_path):
    images = pq.read_table(real_data / "images/cifar10/test.parquet").slice(0, 32)
    pq.write_table(images, tmp_path / "images.parquet")
    fedgeom.embed(tmp_path / "images.parquet", out=tmp_path / "ours.parquet", image_size=112)
    ours, stored = (
        torch.tensor(pq.read_table(path)["embedding"][:32].to_pylist())
        for path in (tmp_path / "ours.parquet", real_data / "embeddings/cifar10/test.parquet")
    )
    assert torch.cosine_similarity(ours, stored).min() > 0.999


def test_a_failed_download_says_how_to_supply_a_folder(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(fedgeom.InputError, match=r"could not be downloaded.*--local-dir FOLDER.*--encoder FOLDER"):
        Encoder.named("nobody/nothing", None)
    with pytest.raises(fedgeom.InputError, match="timm has no pretrained model"):
        Encoder.named("timm:nothing", None)
    with pytest.raises(fedgeom.InputError, match="no folder, nor a hub name"):
        Encoder.named("nobody/no--thing", None)


def test_pickled_or_incomplete_weights_are_refused(tmp_path, encoder):
    from safetensors.torch import load_file, save_file

    folder = shutil.copytree(encoder, tmp_path / "encoder")
    weights = load_file(encoder / "model.safetensors")
    save_file(
        {name: weight for name, weight in weights.items() if "embedder" not in name}, folder / "model.safetensors"
    )
    with pytest.raises(fedgeom.InputError, match="its weights lack"):
        embeddings(tmp_path, folder)
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(fedgeom.InputError, match="unsafe to load"):
        embeddings(tmp_path, folder)


def test_preprocessing_that_we_cannot_follow_is_refused(tmp_path, encoder):
    path = shutil.copytree(encoder, tmp_path / "encoder") / "preprocessor_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"rescale_factor": 1 / 100}))
    for size in (None, 48):
        with pytest.raises(fedgeom.InputError, match="does more than resize"):
            Encoder.named(str(path.parent), size)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_device_that_is_not_there_is_named(tmp_path, encoder, empty_cache):
    with pytest.raises(fedgeom.InputError, match="finds no such device"):
        embeddings(tmp_path, encoder, settings={"encoder.device": "cuda"})


@given(
    st.tuples(st.integers(5, 300), st.integers(5, 300)),
    st.sampled_from([37, 32, [32, 32], [40, 50]]),
    st.sampled_from(["bilinear", "bicubic"]),
    st.sampled_from(["down", "even"]),
)
def test_the_exported_resize_is_pillows_to_the_last_bit(size, resize, kind, rounding):
    steps = Preprocessing(resize=resize, crop=[32, 32], crop_rounding=rounding, filter=kind, mean=[0], std=[1])
    image = picture((240, 128, 10), size=size)
    assert np.array_equal(fit_pixels(torch.tensor(np.array(image))[None], steps)[0], steps.fit(image))


@pytest.fixture
def hub(tmp_path, encoder, monkeypatch):
    """A stand-in for the hub's client, which notes each repository and revision that it is asked for."""
    asked, snapshot = [], shutil.copytree(encoder, tmp_path / ("0" * 40))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.HfApi.repo_info", lambda *_, **__: None)
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda name, revision, **_: asked.append((name, revision)) or snapshot
    )
    return asked


@pytest.mark.parametrize(
    ("name", "asked"),
    [
        ("hf-hub:lab/model", ("lab/model", None)),
        ("timm:hf_hub:lab/model@v1.0", ("lab/model", "v1.0")),
        ("lab/model@refs/pr/66", ("lab/model", "refs/pr/66")),
        ("openai/clip-vit-base-patch32", ("openai/clip-vit-base-patch32", "c237dc49a33fc61debc9276459120b7eac67e7ef")),
    ],
)
def test_hub_names_in_every_form(tmp_path, hub, name, asked):
    embeddings(tmp_path, name)
    recorded = json.loads(pq.read_schema(tmp_path / "e.parquet").metadata[b"fedgeom"])["encoder"]
    assert (hub[0], recorded["name"], recorded["revision"]) == (asked, asked[0], "0" * 40)


def test_a_gated_model_says_how_to_get_access(hub, monkeypatch):
    from huggingface_hub.errors import GatedRepoError

    refusal = GatedRepoError("401", response=mock.MagicMock())
    monkeypatch.setattr("huggingface_hub.snapshot_download", mock.Mock(side_effect=refusal))
    with pytest.raises(fedgeom.InputError, match=r"lab/model. is gated. Accept its terms .*hf auth login"):
        Encoder.named("lab/model", None)
