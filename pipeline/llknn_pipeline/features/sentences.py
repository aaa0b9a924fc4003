"""Text features from a pretrained sentence encoder, through sentence-transformers."""

import copy
import json
import logging
import os
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from msgspec.structs import replace

from llknn.errors import InputError
from llknn_pipeline.features import pretrained
from llknn_pipeline.features.extractor import Recipe
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.readers.source import blaming

_MODULES_FILE = "modules.json"
# The library's own modules that keep their weights in their own folder, where we can check them.
_KNOWN_MODULES = {
    *("Transformer", "StaticEmbedding", "Pooling", "WeightedLayerPooling"),
    *("Dense", "LayerNorm", "Dropout", "Normalize"),
}
# Training texts and new ones are of one kind, for which networks advise these, and not "document".
_PROMPT_NAMES = ("classification", "Classification", "query")
# The E5 networks need this prompt too, but say so only in their model cards.
_E5, _E5_PROMPT = re.compile(r"(^|/)(multilingual-)?e5-(small|base|large)(-v2)?$"), "query: "
_TOKENS_A_BATCH = 512  # Enough for fast products on one core, and few enough to need no padding.
_CHARACTERS_A_TOKEN = 32  # Far more than any usual text has.
_LOADING = threading.Lock()
_loaded: dict[tuple[str, str | None], "Encoder"] = {}


class SentenceRecipe(Recipe, frozen=True, kw_only=True):
    """A network is known by its weights, wherever it was loaded from."""

    key = "encoder"
    takes = "texts"
    shared_bytes = 1 << 30

    encoder: str  # The hub's name for the network, or its folder.
    revision: str | None  # The hub's commit.
    checkpoint: str  # A digest of the tensors in its files.
    vocabulary: str  # A digest of its tokens.
    pooling: str  # Its steps from tokens to a vector.
    prompt: str  # Put before every text.
    max_tokens: int | None  # It reads no more of a text.

    @classmethod
    def is_asked_for(cls, options: ReadOptions) -> bool:
        return bool(options.embed)

    @classmethod
    def choose(cls, options: ReadOptions, trained: "SentenceRecipe | None") -> "SentenceRecipe":
        if trained is None:
            assert options.embed
            return _load_once(options.embed, None).recipe
        name = options.embed or trained.encoder
        encoder = _load_once(name, trained.revision if name == trained.encoder else None)
        return replace(encoder.recipe, prompt=trained.prompt)

    def describe(self, options: ReadOptions) -> str:
        prompt = f", after the prompt {self.prompt!r}" if self.prompt else ""
        limit = f", up to {self.max_tokens:,} tokens a text" if self.max_tokens else ""
        return f"{options.embed or self.encoder}{prompt}{limit}"

    def load(self) -> "SentenceExtractor":
        encoder = _load_once(self.encoder, self.revision)
        for field in self.differing_fields(replace(encoder.recipe, prompt=self.prompt)):
            raise InputError(
                f"the network {self.encoder} is not the one that embedded the training texts "
                f"(another {field!r}); give that one as --embed, or fit again"
            )
        return SentenceExtractor(encoder, self.prompt)

    def differing_fields(self, other: "SentenceRecipe") -> list[str]:
        return [f for f in super().differing_fields(other) if f not in ("encoder", "revision")]


@dataclass(frozen=True)
class PreparedText:
    text: str
    n_tokens: int  # That the network reads.
    is_cut: bool


@dataclass(frozen=True)
class SentenceExtractor:
    encoder: "Encoder"
    prompt: str

    @property
    def width(self) -> int:
        return self.encoder.width

    def prepare(self, content: str) -> PreparedText:
        limit = self.encoder.recipe.max_tokens
        if limit is None:
            return PreparedText(content, len(content.split()), False)
        # Of a book, only the first pages need be split into tokens.
        text = content[: _CHARACTERS_A_TOKEN * limit] if self.encoder.keeps_the_start else content
        n_tokens = self.encoder.count_tokens(self.prompt + text)
        if n_tokens <= 2 * limit and len(text) < len(content):
            text, n_tokens = content, self.encoder.count_tokens(self.prompt + content)
        return PreparedText(text, min(n_tokens, limit), n_tokens > limit)

    def extract(self, prepared: list[PreparedText]) -> np.ndarray:
        features = np.empty((len(prepared), self.width), np.float32)
        for batch in _batches_of_like_length(np.array([each.n_tokens for each in prepared])):
            features[batch] = self.encoder.embed([prepared[at].text for at in batch], self.prompt)
        return features


def _batches_of_like_length(n_tokens: np.ndarray) -> Iterator[np.ndarray]:
    """A batch costs as if all its texts were as long as its longest."""
    remaining = np.argsort(-n_tokens, kind="stable")
    while len(remaining):
        size = max(1, _TOKENS_A_BATCH // max(1, n_tokens[remaining[0]]))
        batch, remaining = np.split(remaining, [size])
        yield batch


class Encoder:
    """Weights come only from safetensors files, and no code from the network's folder is run."""

    def __init__(self, name: str, revision: str | None) -> None:
        import torch
        from sentence_transformers import SentenceTransformer

        pretrained.silence_transformers()
        logging.getLogger("sentence_transformers").setLevel(logging.ERROR)
        self._usual_threads = torch.get_num_threads()
        with blaming(f"the network {name}"), pretrained.needing_packages(name):
            subfolders = _checked_subfolders(name, revision)
            self._model = SentenceTransformer(
                name,
                revision=revision,
                device="cpu",
                trust_remote_code=False,
                model_kwargs={"use_safetensors": True, "dtype": torch.float32},
            ).eval()
            if set(self._model.modalities) - {"text", "message"}:
                # It would take a text that names an image's address for that image, and fetch it.
                raise InputError(f"the network {name} is not one for texts alone; choose another")
            root = pretrained.folder_of(
                name, revision, _MODULES_FILE if subfolders else "config.json"
            )
            folders = [os.path.join(root, each) for each in subfolders or [""]]
            transformer = getattr(self._model[0], "auto_model", None)
            if transformer is not None:
                _require_trained(name, transformer, folders[0])
            # A tokenizer changes its own settings for a call, so threads share it only for calls
            # of one kind, and after a first such call.
            self._counter = copy.deepcopy(self._model.tokenizer)
            self.keeps_the_start = getattr(self._counter, "truncation_side", "") == "right"
            if transformer is not None:
                self.count_tokens("A first text.")
            prompt = _own_prompt(self._model, name)
            self.width = self.embed(["A first text."], prompt).shape[1]
        vocabulary = json.dumps(self._model.tokenizer.get_vocab(), sort_keys=True)
        self.recipe = SentenceRecipe(
            encoder=name,
            revision=None if os.path.isdir(name) else os.path.basename(root),
            checkpoint=pretrained.checkpoint_digest(*folders),
            vocabulary=xxhash.xxh3_64_hexdigest(vocabulary.encode()),
            pooling=", ".join(map(_step_name, list(self._model)[1:])),
            prompt=prompt,
            max_tokens=None if transformer is None else self._model.max_seq_length,
        )

    def count_tokens(self, text: str) -> int:
        return len(self._counter.encode(text, verbose=False))

    def embed(self, texts: list[str], prompt: str) -> np.ndarray:
        """One batch. `encode` would also move the weights to their device, under other threads."""
        import torch

        with torch.inference_mode(), pretrained.one_thread(self._usual_threads):
            output = self._model(self._model.preprocess(texts, prompt=prompt or None))
        return output["sentence_embedding"][:, : self._model.truncate_dim].float().numpy()


def _own_prompt(model: Any, name: str) -> str:
    prompts = map(model.prompts.get, (model.default_prompt_name, *_PROMPT_NAMES))
    return next(filter(None, prompts), _E5_PROMPT if _E5.search(name) else "")


def _step_name(module: Any) -> str:
    return str(getattr(module, "pooling_mode", type(module).__name__.lower()))


def _checked_subfolders(name: str, revision: str | None) -> list[str]:
    """Of the network's modules, if it lists any. The library would load pickles, and local code."""
    from transformers.utils import cached_file

    def find(file: str) -> str | None:
        return cached_file(
            name, file, revision=revision, _raise_exceptions_for_missing_entries=False
        )

    listing = find(_MODULES_FILE)
    modules = json.loads(Path(listing).read_bytes()) if listing else []
    for module in modules:
        package, *_, kind = module["type"].split(".")
        if package != "sentence_transformers" or kind not in _KNOWN_MODULES:
            raise InputError(f"the network {name} needs code that is never run: {module['type']}")
        safe, pickled = (
            os.path.join(module["path"], file)
            for file in ("model.safetensors", "pytorch_model.bin")
        )
        if kind not in ("Transformer", "Pooling", "Normalize") and not find(safe) and find(pickled):
            raise InputError(f"the network {name} keeps weights in a pickle, which is never loaded")
    return [module["path"] for module in modules]


def _require_trained(name: str, transformer: Any, folder: str) -> None:
    """sentence-transformers does not tell which weights it has not found."""
    _, loaded = type(transformer).from_pretrained(
        folder, use_safetensors=True, output_loading_info=True
    )
    pretrained.random_weights(name, loaded["missing_keys"])


def _load_once(name: str, revision: str | None) -> Encoder:
    """One copy a process, shared by its threads."""
    if not (find_spec("torch") and find_spec("sentence_transformers")):
        raise InputError(
            "embedding texts needs sentence-transformers: install llknn's 'text' extra"
        )
    with _LOADING:
        name = os.path.abspath(name) if os.path.isdir(name) else name
        if (name, revision) not in _loaded:
            encoder = Encoder(name, revision)
            _loaded.clear()
            _loaded[name, revision] = _loaded[name, encoder.recipe.revision] = encoder
        return _loaded[name, revision]
