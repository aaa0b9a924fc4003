"""Image features from a pretrained network, through transformers."""

import json
import os
import threading
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, Literal

import numpy as np
import xxhash
from msgspec import UNSET, UnsetType
from msgspec.structs import replace
from PIL import Image

from llknn.errors import InputError
from llknn_pipeline.features import pretrained
from llknn_pipeline.features.extractor import Recipe
from llknn_pipeline.readers.images import pixels
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.readers.source import blaming

Pooling = Literal["pooled", "class token", "mean of the patches"]

_MAX_ASPECT = 200
_CLASS_TOKENS = ("cls_token", "class_embedding", "class_token")
_LOADING = threading.Lock()
_loaded: dict[tuple[str, str | None], "Network"] = {}


class NetworkRecipe(Recipe, frozen=True, kw_only=True):
    """A network is known by its weights, wherever it was loaded from.

    The fields that may be UNSET are absent from stores of format 1.
    """

    key = "embed"
    rows_per_block = 64
    shared_bytes = 1 << 30

    embed: str  # The hub's name for the network, or its folder.
    revision: str | None  # The hub's commit.
    checkpoint: str | UnsetType = UNSET  # A digest of the tensors in its files.
    weights: str  # A digest of the loaded tensors, in the order of the library's names for them.
    pooling: Pooling
    depth: Literal["used bits"] | UnsetType | None = UNSET  # See `pixels.decode`.
    preprocessing: dict[str, Any]  # The image processor's own settings.

    @classmethod
    def is_asked_for(cls, options: ReadOptions) -> bool:
        return bool(options.embed)

    @classmethod
    def choose(cls, options: ReadOptions, trained: "NetworkRecipe | None") -> "NetworkRecipe":
        if trained is None:
            assert options.embed
            return _load_once(options.embed, None).recipe
        name = options.embed or trained.embed
        network = _load_once(name, trained.revision if name == trained.embed else None)
        # New images are pooled and scaled as the training images were.
        depth = None if trained.depth is UNSET else trained.depth
        return replace(network.recipe, pooling=trained.pooling, depth=depth)

    def describe(self, options: ReadOptions) -> str:
        return f"{options.embed or self.embed}, {self.pooling}"

    def load(self) -> "NetworkExtractor":
        network = _load_once(self.embed, self.revision)
        if network.recipe.checkpoint != self.checkpoint:
            raise InputError(f"a worker has other weights for the network {self.embed}")
        return NetworkExtractor(network, self)

    def differing_fields(self, other: "NetworkRecipe") -> list[str]:
        compared = ["checkpoint", "weights", "pooling", "depth", "preprocessing"]
        # A library that renames its tensors changes `weights`, so it counts only as a last resort.
        is_same_commit = self.revision and self.revision == other.revision
        if is_same_commit or UNSET not in (self.checkpoint, other.checkpoint):
            compared.remove("weights")
        return [name for name in compared if _differ(getattr(self, name), getattr(other, name))]

    def identity(self) -> "NetworkRecipe":
        """As format 1 had it, so that its stores still match."""
        return replace(self, checkpoint=UNSET, depth=UNSET)


def _differ(one: object, other: object) -> bool:
    """What only one release of llknn or of transformers records does not count."""
    if one is UNSET or other is UNSET:
        return False
    if isinstance(one, dict) and isinstance(other, dict):
        shared = (key for key in one.keys() & other.keys() if not key.endswith("_type"))
        return any(_differ(one[key], other[key]) for key in shared)
    return one != other


@dataclass(frozen=True)
class NetworkExtractor:
    """`recipe` is a model's, which may pool or scale otherwise than the network's own."""

    network: "Network"
    recipe: NetworkRecipe

    @property
    def width(self) -> int:
        return self.network.width

    def prepare(self, content: bytes) -> Any:
        image = pixels.decode(content, by_used_bits=self.recipe.depth == "used bits")
        return self.network.prepare(image)

    def extract(self, prepared: list[Any]) -> np.ndarray:
        return self.network.embed(prepared, self.recipe.pooling)


class Network:
    """Weights come only from safetensors files, and no code from the model's folder is run."""

    def __init__(self, name: str, revision: str | None) -> None:
        import torch
        import transformers

        pretrained.silence_transformers()
        self._usual_threads = torch.get_num_threads()
        settings: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
        with blaming(f"the network {name}"), pretrained.needing_packages(name):
            # Resizing by torchvision, where that is installed, would give other features.
            self._processor = transformers.AutoImageProcessor.from_pretrained(
                name, backend="pil", **settings
            )
            self._model, loaded = transformers.AutoModel.from_pretrained(
                name,
                use_safetensors=True,
                dtype=torch.float32,
                output_loading_info=True,
                **settings,
            )
        self._model.eval()
        random = pretrained.random_weights(name, loaded["missing_keys"])
        with blaming(f"the network {name}"):
            probe = [self.prepare(Image.linear_gradient("L").rotate(30))]
            pooling = self._choose_pooling(probe, has_random_pooler=bool(random))
            first, second = self.embed(probe, pooling), self.embed(probe, pooling)
        if not np.array_equal(first, second):
            raise InputError(
                f"the network {name} gives other features for the same image each time, as one "
                "that masks patches at random does; use its fine-tuned form, or another network"
            )
        by_name = xxhash.xxh3_64()
        for key, values in sorted(self._model.state_dict().items()):
            if key not in random:
                by_name.update(values.contiguous().numpy().tobytes())
        folder = pretrained.folder_of(name, revision)
        self.width = first.shape[1]
        self.recipe = NetworkRecipe(
            embed=name,
            revision=None if os.path.isdir(name) else os.path.basename(folder),
            checkpoint=pretrained.checkpoint_digest(folder),
            weights=by_name.hexdigest(),
            pooling=pooling,
            depth="used bits",
            preprocessing=json.loads(self._processor.to_json_string()),
        )

    def prepare(self, image: Image.Image) -> Any:
        """The network's input, which is small however large the image is."""
        if max(image.size) > _MAX_ASPECT * min(image.size):
            raise ValueError(f"it is over {_MAX_ASPECT} times as long as it is wide")
        with pretrained.one_thread(self._usual_threads):
            prepared = self._processor(images=image.convert("RGB"), return_tensors="pt")
        return prepared["pixel_values"]

    def embed(self, prepared: list[Any], pooling: Pooling) -> np.ndarray:
        if len({item.shape for item in prepared}) > 1:
            return np.concatenate([self.embed([item], pooling) for item in prepared])
        output = self._run(prepared)
        if pooling == "pooled":
            return output.pooler_output.flatten(1).numpy()
        tokens = output.last_hidden_state.numpy()
        return tokens[:, 0].copy() if pooling == "class token" else tokens.mean(axis=1)

    def _choose_pooling(self, probe: list[Any], *, has_random_pooler: bool) -> Pooling:
        output = self._run(probe)
        if getattr(output, "pooler_output", None) is not None and not has_random_pooler:
            return "pooled"
        if output.last_hidden_state.ndim != 3:
            raise InputError("the network has neither a pooled output nor tokens to pool")
        has_token = any(key.endswith(_CLASS_TOKENS) for key in self._model.state_dict())
        return "class token" if has_token else "mean of the patches"

    def _run(self, prepared: list[Any]) -> Any:
        import torch

        # CLIP and its kin hold a text network too.
        vision = getattr(self._model, "vision_model", self._model)
        with torch.inference_mode(), pretrained.one_thread(self._usual_threads):
            return vision(pixel_values=torch.cat(prepared))


def _load_once(name: str, revision: str | None) -> Network:
    """One copy a process, shared by its threads."""
    if not (find_spec("torch") and find_spec("transformers")):
        raise InputError("--embed needs PyTorch and transformers: install llknn's 'embed' extra")
    with _LOADING:
        name = os.path.abspath(name) if os.path.isdir(name) else name
        if (name, revision) not in _loaded:
            network = Network(name, revision)
            _loaded.clear()
            _loaded[name, revision] = _loaded[name, network.recipe.revision] = network
        return _loaded[name, revision]
