"""The defaults on Banking77's word counts, beside logistic regression on their TF-IDF.

python benchmarks/word_counts.py DATA
"""

import sys
from pathlib import Path

import pyarrow.csv
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedShuffleSplit
from sklearn.pipeline import make_pipeline

from llknn import LLKNNClassifier
from measure import print_table


def read(file):
    options = pyarrow.csv.ParseOptions(newlines_in_values=True)
    table = pyarrow.csv.read_csv(file, parse_options=options)
    return table["text"].to_pylist(), table["category"].to_pylist()


def logistic_regression():
    """Its `C` is chosen on a fifth of the training rows."""
    split = StratifiedShuffleSplit(1, test_size=0.2, random_state=0)
    search = GridSearchCV(LogisticRegression(max_iter=200), {"C": [3, 10, 30, 100]}, cv=split)
    return make_pipeline(TfidfTransformer(sublinear_tf=True), search)


if __name__ == "__main__":
    folder, rows = Path(sys.argv[1], "banking77"), []
    (texts, labels), (test_texts, test_labels) = (
        read(folder / "train.csv"),
        read(folder / "test.csv"),
    )
    for name, longest in {"Words": 1, "Words and pairs": 2}.items():
        counter = CountVectorizer(ngram_range=(1, longest))
        counts, test_counts = counter.fit_transform(texts), counter.transform(test_texts)
        models = [each.fit(counts, labels) for each in (LLKNNClassifier(), logistic_regression())]
        scores = [f"{model.score(test_counts, test_labels):.2%}" for model in models]
        rows.append([name, f"{counts.shape[1]:,}", *scores])
    print_table(["Counts of", "Columns", "llknn", "Logistic regression"], rows)
