"""The estimator that `load_model` gives for a model of texts."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from llknn.errors import InputError
from llknn.estimators.classifier import LLKNNClassifier
from llknn.estimators.frames import is_frame
from llknn.parallel import batches, thread_map
from llknn.preprocessing.table_cells import as_text
from llknn_pipeline.form import Form, plain_name
from llknn_pipeline.stores.shown_texts import as_shown


@dataclass(frozen=True)
class Provenance:
    """What a loaded estimator keeps of its store, so that saving it loses nothing."""

    form: Form
    sources: list[str]
    texts: np.ndarray | None = None  # Of its training rows, if the store holds them.


class TextClassifier(LLKNNClassifier):
    """An `LLKNNClassifier` whose `X` may also be texts, which it embeds as in training.

    Give a list, an array or a Series of texts, or a DataFrame with the training texts' column.
    `fit` begins a new model, and so takes only numbers.
    """

    @classmethod
    def of(cls, fitted: LLKNNClassifier) -> Self:
        estimator = cls()
        estimator.__dict__.update(vars(fitted))
        return estimator

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, groups: Any = None, ids: Any = None
    ) -> Self:
        """Add rows, as `LLKNNClassifier.partial_fit` does. Their texts join those that it holds."""
        texts = self._texts_in(X)
        super().partial_fit(X if texts is None else self._embed(texts), y, classes, groups, ids)
        known = self._provenance
        if isinstance(known, Provenance) and known.texts is not None:
            added = as_shown(texts or [""] * (len(self._ids) - len(known.texts)))
            self._provenance = replace(known, texts=np.concatenate([known.texts, added]))
        return self

    def _new_rows(self, X: Any) -> np.ndarray:
        texts = self._texts_in(X)
        return super()._new_rows(X if texts is None else self._embed(texts))

    @property
    def _form(self) -> Form | None:
        known = getattr(self, "_provenance", None)
        return known.form if isinstance(known, Provenance) else None

    def _texts_in(self, X: Any) -> list[str] | None:
        """None if `X` is rows of features."""
        if self._form is None:
            return None
        if isinstance(X, str):
            raise InputError("X is one text; give a list of texts")
        if is_frame(X):
            wanted = plain_name(self._form.text_column or "")
            X = next((cells for name, cells in X.items() if plain_name(str(name)) == wanted), X)
        if hasattr(X, "isna") and X.ndim == 1:
            X = X.to_numpy(object, na_value=None)
        is_flat = X.ndim == 1 if hasattr(X, "ndim") else not any(map(np.ndim, X[:1]))
        if not is_flat or not any(isinstance(cell, str) for cell in X):
            return None
        texts = as_text(X)
        if "" in texts:
            raise InputError(f"X, row {texts.index('')}: the text is empty")
        return texts

    def _embed(self, texts: list[str]) -> np.ndarray:
        assert self._form and self._form.recipe
        recipe, extractor = self._form.recipe, self._form.recipe.load()
        place_of = {text: place for place, text in enumerate(dict.fromkeys(texts))}
        blocks = batches(np.array(list(place_of), object), recipe.rows_per_block)
        parts = thread_map(
            self.n_jobs, lambda block: extractor.extract([*map(extractor.prepare, block)]), blocks
        )
        return np.concatenate(list(parts))[[place_of[text] for text in texts]]
