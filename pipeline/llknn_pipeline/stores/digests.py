"""The hashes by which stored things are checked and told apart."""

import json
from typing import Any

import msgspec
import xxhash


def digest(content: Any) -> str:
    """Of bytes, or of any other buffer."""
    return xxhash.xxh3_64_hexdigest(content)


def fingerprint(value: object) -> str:
    """Of anything that can be stored as JSON."""
    return digest(json.dumps(msgspec.to_builtins(value), sort_keys=True).encode())
