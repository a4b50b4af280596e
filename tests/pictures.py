"""Small images in every form of site, and tiny encoders with random weights."""

import csv
import io
import json

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

COLOURS = {"007": (200, 40, 40), "1": (40, 200, 40), "Bär": (40, 40, 200), "NA": (200, 200, 40)}
"""Each class is a colour, under a name that a careless reader would change."""
FORMS = ("folder", "csv", "xlsx", "jsonl", "parquet")


def picture(colour=(120, 120, 120), seed=0, size=(40, 30)):
    noise = np.random.default_rng(seed).normal(0, 25, (size[1], size[0], 3))
    return Image.fromarray(np.clip(colour + noise, 0, 255).astype(np.uint8))


def encoded(image, form="PNG", **options):
    buffer = io.BytesIO()
    image.copy().save(buffer, form, **options)
    return buffer.getvalue()


def site_rows(count=100, seed=0, wrong=0):
    """(path, label, bytes) of each image. The first `wrong` have the next class's label."""
    names, rows = list(COLOURS), []
    for number in range(count):
        label = names[(number + (number < wrong)) % len(names)]
        image = picture(COLOURS[names[number % len(names)]], seed=seed * 10_000 + number)
        rows.append((f"{label}/{number}.png", label, encoded(image)))
    return rows


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def write_site(folder, rows, form="folder"):
    """Returns what to give to a command."""
    path = folder / f"list.{form}"
    if form == "parquet":
        names = sorted({label for _, label, _ in rows}, reverse=True)
        features = {"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}}
        table = [{"image": {"bytes": own, "path": name}, "label": names.index(label)} for name, label, own in rows]
        folder.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.Table.from_pylist(table, metadata={"huggingface": json.dumps(features)}), path)
        return path
    write_files(folder, {name: content for name, _, content in rows})
    listed = [("image", "label"), *((name, label) for name, label, _ in rows)]
    if form == "csv":
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(listed)
    elif form == "xlsx":
        write_workbook(path, images=[(name, 1 if label == "1" else label) for name, label in listed])
    elif form == "jsonl":
        path.write_text("".join(json.dumps({"image": name, "label": label}) + "\n" for name, label in listed[1:]))
    return folder if form == "folder" else path


def save_tiny_encoder(folder, kind, seed=0):
    import torch
    import transformers as tf

    torch.manual_seed(seed)
    small = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    vision = {**small, "image_size": 32, "patch_size": 8}
    cropping = {"size": {"shortest_edge": 37}, "crop_size": {"height": 32, "width": 32}}
    if kind == "timm":
        import timm

        model = timm.create_model("test_resnet", pretrained_cfg_overlay={"input_size": (3, 32, 32), "crop_pct": 0.85})
        timm.models._hub.save_for_hf(model, folder, safe_serialization=True)
        return folder
    if kind == "dinov2":
        model, processor = tf.Dinov2Model(tf.Dinov2Config(**vision)), tf.BitImageProcessorPil(**cropping)
    elif kind == "vit":
        model = tf.ViTForImageClassification(tf.ViTConfig(**vision))
        processor = tf.ViTImageProcessorPil(size={"height": 32, "width": 32})
    elif kind == "clip":
        letters = [letter + end for letter in "abcdefghijklmnopqrstuvwxyz." for end in ("", "</w>")]
        vocabulary = {token: place for place, token in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])}
        tf.CLIPTokenizer(vocab=vocabulary, merges=[]).save_pretrained(folder)
        text = {**small, "vocab_size": 56, "bos_token_id": 54, "eos_token_id": 55, "pad_token_id": 55}
        config = tf.CLIPConfig(text_config=text, vision_config=vision, projection_dim=8)
        model, processor = tf.CLIPModel(config), tf.CLIPImageProcessorPil(**cropping)
    else:
        config = tf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 24], depths=[1, 1])
        model, processor = (
            tf.ResNetForImageClassification(config),
            tf.ConvNextImageProcessorPil(size={"shortest_edge": 32}),
        )
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
