"""Help-desk tickets made from a small vocabulary, and a tiny sentence encoder with random weights that knows it."""

import csv
import json

import numpy as np

TOPICS = {
    "billing": ["invoice", "refund", "charge", "payment"],
    "login": ["password", "account", "locked", "code"],
    "shipping": ["parcel", "courier", "late", "address"],
}
FILLERS = ["please", "help", "my", "the", "is", "again"]
MAX_TOKENS = 16


def tickets(count=90, seed=0, wrong=0, column="text"):
    """Columns in which the first `wrong` rows have the next topic's label."""
    rng, names = np.random.default_rng(seed), list(TOPICS)
    topics = [names[row % len(names)] for row in range(count)]
    texts = [" ".join([*rng.choice(FILLERS, 2), *rng.choice(TOPICS[topic], 6)]) for topic in topics]
    labels = [names[(row + (row < wrong)) % len(names)] for row in range(count)]
    return {"id": [f"t{seed}-{row}" for row in range(count)], column: texts, "label": labels}


def write_csv(path, columns, **dialect):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows([columns, *zip(*columns.values(), strict=True)])
    return path


def save_sentence_encoder(folder, pooling="mean_tokens", normalise=False):
    """In the layout of the hub's sentence encoders. With no `pooling`, it is a plain model of transformers."""
    import torch
    import transformers as tf

    torch.manual_seed(0)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *FILLERS, *(w for words in TOPICS.values() for w in words)]
    tf.BertTokenizer(vocab={word: place for place, word in enumerate(words)}).save_pretrained(folder)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    tf.BertModel(tf.BertConfig(vocab_size=len(words), max_position_embeddings=32, **sizes)).save_pretrained(folder)
    if pooling:
        steps = {"": "Transformer", "1_Pooling": "Pooling"} | ({"2_Normalize": "Normalize"} if normalise else {})
        files = {
            "modules.json": [
                {"idx": at, "name": str(at), "path": path, "type": f"sentence_transformers.models.{kind}"}
                for at, (path, kind) in enumerate(steps.items())
            ],
            "sentence_bert_config.json": {"max_seq_length": MAX_TOKENS, "do_lower_case": False},
            "1_Pooling/config.json": {"word_embedding_dimension": 16, f"pooling_mode_{pooling}": True},
        }
        (folder / "1_Pooling").mkdir()
        for name, content in files.items():
            (folder / name).write_text(json.dumps(content))
    return folder
