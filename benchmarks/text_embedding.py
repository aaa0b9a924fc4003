"""Texts on Banking77: `python benchmarks/text_embedding.py DATA [speed] [networks] [accuracy]`.

DATA/banking77 holds its train.csv and test.csv.
"""

import json

import numpy as np
import pandas as pd
import torch
from sentence_transformers import SentenceTransformer
from sklearn.model_selection import StratifiedKFold, cross_val_score

import llknn_pipeline as pipeline
from llknn import LLKNNClassifier
from llknn_pipeline.stores.dataset import Dataset
from measure import command, print_table, run_parts, timed

NETWORKS = [
    "sentence-transformers/all-mpnet-base-v2",
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
]


def speed(data, folder):
    """From the test file to a store, against `encode` on a list. Both have loaded the network."""
    source, lines = data / "banking77/test.csv", []
    table = pd.read_csv(source)
    texts, first_rows = table["text"].tolist(), table[:64]
    for number, name in enumerate(NETWORKS[:2]):
        model = SentenceTransformer(name, device="cpu")
        model.encode(texts[:64])
        pipeline.import_data(first_rows, folder / f"first-{number}", embed=name)
        theirs, expected = timed(model.encode, texts)
        ours, info = timed(pipeline.import_data, source, folder / f"all-{number}", embed=name)
        error = np.abs(Dataset.open(info["location"]).features() - expected).max()
        lines.append([name, f"{theirs:.1f}", f"{ours:.1f}", f"{ours / theirs:.2f}", f"{error:.0e}"])
    print(f"{len(texts):,} texts; encode has {torch.get_num_threads()} threads\n")
    print_table(["Network", "encode, s", "llknn, s", "Ratio", "Largest difference"], lines)


def networks(data, folder):
    """Five folds of 30 training texts a class."""
    table = pd.read_csv(data / "banking77/train.csv")
    sample, lines = table.groupby("category").sample(30, random_state=0), []
    for number, name in enumerate(NETWORKS):
        dataset = Dataset.open(
            pipeline.import_data(sample, folder / str(number), embed=name)["location"]
        )
        folds = StratifiedKFold(5, shuffle=True, random_state=0)
        scores = cross_val_score(LLKNNClassifier(), dataset.features(), dataset.labels(), cv=folds)
        lines.append([name, f"{scores.mean():.1%}"])
    print_table(["Network", "Accuracy"], lines)


def accuracy(data, folder):
    """One command, from the two files to a report."""
    arguments = data / "banking77", "--embed", NETWORKS[0], "--out", folder / "run", "--json"
    seconds, peak, printed = command("evaluate", *arguments)
    figures = f"{json.loads(printed)['accuracy']:.2%}", f"{seconds:.0f}", f"{peak:.1f}"
    print_table(["Accuracy", "Seconds", "Peak GiB"], [figures])


if __name__ == "__main__":
    run_parts([speed, networks, accuracy])
