"""A tiny sentence encoder, and made-up texts that even its random weights tell apart."""

import csv
from string import ascii_lowercase, digits

import numpy as np
import pytest

TOPICS = {
    "card": ["card", "lost", "stolen", "pin", "blocked", "new"],
    "rate": ["rate", "euro", "dollar", "exchange", "fee", "high"],
    "wire": ["wire", "sent", "transfer", "late", "friend", "bank"],
}
MAX_TOKENS = 24


def save_encoder(folder, seed=0, *, dense=False, **settings):
    """The `settings` are those of a `SentenceTransformer`, such as its prompts."""
    library = pytest.importorskip("sentence_transformers", reason="needs the 'text' extra")
    import torch
    import transformers
    from sentence_transformers.sentence_transformer import modules

    words = [word for topic in TOPICS.values() for word in topic]
    letters = ascii_lowercase + digits
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words, *letters, *",.:\"'"]
    tokens += [f"##{letter}" for letter in letters]
    torch.manual_seed(seed)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    config = transformers.BertConfig(vocab_size=len(tokens), num_attention_heads=2, **sizes)
    transformers.BertModel(config).save_pretrained(folder)
    vocabulary = {token: number for number, token in enumerate(tokens)}
    transformers.BertTokenizer(vocabulary).save_pretrained(folder)
    steps = [modules.Transformer(str(folder), max_seq_length=MAX_TOKENS), modules.Pooling(32)]
    steps += [modules.Dense(32, 8)] if dense else []
    model = library.SentenceTransformer(modules=steps, device="cpu", **settings)
    model.save(str(folder), create_model_card=False)
    return model


def made_up(n_rows, seed=0):
    """Distinct texts, and their topics."""
    rng, names = np.random.default_rng(seed), list(TOPICS)
    labels = [names[row % len(names)] for row in range(n_rows)]
    texts = [
        " ".join([*rng.choice(TOPICS[label], rng.integers(5, 12)), f"{seed}x{row}"])
        for row, label in enumerate(labels)
    ]
    return texts, labels


def save_table(path, delimiter=",", **columns):
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="") as file:
        rows = zip(*columns.values(), strict=True)
        csv.writer(file, delimiter=delimiter).writerows([columns, *rows])
    return path
