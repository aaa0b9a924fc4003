"""Image features from a pretrained network, through transformers."""

import json
import os
import threading
from importlib.util import find_spec
from typing import Any

import numpy as np
import xxhash
from PIL import Image

from llknn.errors import InputError
from llknn_pipeline.readers.source import blaming

BATCH_SIZE = 16
_MAX_ASPECT = 200
_LOADING = threading.Lock()
_loaded: dict[tuple[str, str | None], "Network"] = {}


class Network:
    """Weights come only from safetensors files, and no code from the model's folder is run."""

    def __init__(self, name: str, revision: str | None) -> None:
        import torch
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        settings: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
        with blaming(f"the network {name}"):
            self._processor = transformers.AutoImageProcessor.from_pretrained(name, **settings)
            self._model, loaded = transformers.AutoModel.from_pretrained(
                name,
                use_safetensors=True,
                dtype=torch.float32,
                output_loading_info=True,
                **settings,
            )
        self._model.eval()
        random = [key for key in loaded["missing_keys"] if "num_batches_tracked" not in key]
        if untrained := [key for key in random if "pooler" not in key]:
            raise InputError(f"the network {name} has no weights for {min(untrained)}")
        # A pooler with no stored weights gives random numbers.
        self._pooling = "class token" if random else "pooled"
        weights = xxhash.xxh3_64()
        for key, values in sorted(self._model.state_dict().items()):
            if key not in random:
                weights.update(values.contiguous().numpy().tobytes())
        with blaming(f"the network {name}"):
            self.width = self.embed([self.prepare(Image.new("RGB", (256, 256)))]).shape[1]
        self.recipe = {
            "embed": name,
            "revision": _commit(name, revision),
            "weights": weights.hexdigest(),
            "pooling": self._pooling,
            "preprocessing": json.loads(self._processor.to_json_string()),
        }

    def prepare(self, image: Image.Image) -> Any:
        """The network's input, which is small however large the image is."""
        if max(image.size) > _MAX_ASPECT * min(image.size):
            raise ValueError(f"it is over {_MAX_ASPECT} times as long as it is wide")
        prepared = self._processor(
            images=image.convert("RGB"), return_tensors="pt", input_data_format="channels_last"
        )
        return prepared["pixel_values"]

    def embed(self, prepared: list[Any]) -> np.ndarray:
        import torch

        if len({item.shape for item in prepared}) > 1:
            return np.concatenate([self.embed([item]) for item in prepared])
        # CLIP and its kin hold a text network too.
        vision = getattr(self._model, "vision_model", self._model)
        with torch.inference_mode():
            output = vision(pixel_values=torch.cat(prepared))
        if getattr(output, "pooler_output", None) is None:
            self._pooling = "class token"
        if self._pooling == "pooled":
            return output.pooler_output.flatten(1).numpy()
        if output.last_hidden_state.ndim != 3:
            raise InputError("the network has neither a pooled output nor a class token")
        return output.last_hidden_state[:, 0].numpy().copy()


def _commit(name: str, revision: str | None) -> str | None:
    """The hub's commit, which names the cached folder. A local folder has none."""
    from transformers.utils import cached_file

    if os.path.isdir(name):
        return None
    config = cached_file(name, "config.json", revision=revision, local_files_only=True)
    return os.path.basename(os.path.dirname(str(config)))


def load(name: str, revision: str | None = None) -> Network:
    """One copy a process, shared by its threads."""
    if not (find_spec("torch") and find_spec("transformers")):
        raise InputError("--embed needs PyTorch and transformers: install llknn's 'embed' extra")
    with _LOADING:
        name = os.path.abspath(name) if os.path.isdir(name) else name
        if (name, revision) not in _loaded:
            network = Network(name, revision)
            _loaded.clear()
            _loaded[name, revision] = _loaded[name, network.recipe["revision"]] = network
        return _loaded[name, revision]
