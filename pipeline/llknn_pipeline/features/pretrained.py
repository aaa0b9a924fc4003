"""What the extractors that run a pretrained network share."""

import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import xxhash

from llknn.errors import InputError


def silence_transformers() -> None:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


@contextmanager
def one_thread(usual_threads: int) -> Iterator[None]:
    """As for BLAS: the thread count changes the last bits, and tasks fill the cores anyway."""
    import torch

    torch.get_num_threads()  # A new thread's first call sets its count, and would undo ours.
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(usual_threads)


@contextmanager
def needing_packages(name: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        cause = " ".join(str(error).split()).partition(". ")[0]
        advice = "; install llknn's 'timm' extra" if "timm" in cause.lower() else ""
        raise InputError(f"the network {name} needs a package: {cause}{advice}") from error


def random_weights(name: str, missing_keys: Iterable[str]) -> list[str]:
    """transformers fills what a checkpoint lacks with random values. Only a pooler may be so."""
    random = [key for key in missing_keys if "num_batches_tracked" not in key]
    if untrained := [key for key in random if "pooler" not in key]:
        raise InputError(f"the network {name} has no weights for {min(untrained)}")
    return random


def checkpoint_digest(*folders: str) -> str:
    """Of the stored tensors, in no order and under no names, which libraries change."""
    import torch
    from safetensors import safe_open

    digests: list[bytes] = []
    for folder in map(glob.escape, folders):
        whole = glob.glob(f"{folder}/model.safetensors")
        for path in whole or glob.glob(f"{folder}/model*-of-*.safetensors"):
            with safe_open(path, "pt") as file:
                tensors = map(file.get_tensor, file.offset_keys())
                contents = (each.reshape(-1).view(torch.uint8).numpy() for each in tensors)
                digests += map(xxhash.xxh3_64_digest, contents)
    return xxhash.xxh3_64_hexdigest(b"".join(sorted(digests)))


def folder_of(name: str, revision: str | None, file: str = "config.json") -> str:
    """A local folder, or the hub's cached one with this `file`, whose name is the commit."""
    from transformers.utils import cached_file

    return os.path.dirname(str(cached_file(name, file, revision=revision, local_files_only=True)))
