"""The two kinds of file that `--cluster` names: scheduler files and cluster files."""

import pkgutil
import re
import time
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Required, TypedDict, cast, get_type_hints

import yaml

from llknn_cluster.errors import ClusterError, ClusterUsageError, one_line, without_secrets

# A cluster file as it is written.
_Content = TypedDict(
    "_Content", {"class": Required[str], "kwargs": dict, "scale": int, "adapt": dict}, total=False
)
_KEY_TYPES = get_type_hints(_Content)
# Dask accepts any keyword here, and fails on an unknown one only when it retires a worker.
_ADAPT_KEYS = re.compile(
    r"(min|max)imum(_jobs|_cores|_memory)?|interval|wait_count|target_duration"
)


@dataclass(frozen=True)
class SchedulerFile:
    """What `dask scheduler --scheduler-file` writes."""

    address: str


@dataclass(frozen=True)
class ClusterFile:
    """A cluster to start. `kwargs` go to its class, and `adapt` to its method of that name."""

    cluster_class: type
    kwargs: dict[str, Any]
    scale: int | None
    adapt: dict[str, Any] | None


def read_file(name: str, timeout: float) -> ClusterFile | SchedulerFile:
    """Read either kind. A `.json` file is waited for, as its scheduler may still be starting."""
    path = Path(name)
    if path.suffix == ".json" and "://" not in name:
        _wait_for(path, timeout)
    if not path.is_file():
        raise ClusterUsageError(
            f"--cluster {without_secrets(name)!r} is not threads, local, a tcp:// or tls:// "
            "address, or an existing file"
        )
    try:
        text = path.read_text(encoding="utf-8")
        content = tomllib.loads(text) if path.suffix == ".toml" else yaml.safe_load(text)
    except yaml.MarkedYAMLError as error:
        # Its own message quotes the file, which may hold a secret.
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ClusterUsageError(f"{path} is not valid YAML or JSON{line}") from None
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise ClusterUsageError(f"cannot read {path}: {one_line(error)}") from None
    if isinstance(content, dict) and "class" in content:
        checked = _checked_content(path, content)
        return ClusterFile(
            cluster_class=_imported_class(path, checked["class"]),
            kwargs=checked.get("kwargs", {}),
            scale=checked.get("scale"),
            adapt=checked.get("adapt"),
        )
    if isinstance(content, dict) and isinstance(content.get("address"), str):
        return SchedulerFile(content["address"])
    raise ClusterUsageError(
        f"{path} has neither a cluster file's 'class' nor a scheduler file's 'address'"
    )


def _wait_for(path: Path, timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while not (path.exists() and path.stat().st_size):
        if time.monotonic() > deadline:
            raise ClusterError(f"the scheduler file {path} has not appeared in {timeout:g} s")
        time.sleep(0.1)


def _checked_content(path: Path, parsed: dict[str, object]) -> _Content:
    for key, value in parsed.items():
        if key not in _KEY_TYPES:
            raise ClusterUsageError(f"{path}: unknown key {key!r}; use {', '.join(_KEY_TYPES)}")
        if type(value) is not _KEY_TYPES[key]:
            raise ClusterUsageError(f"{path}: {key!r} must be of type {_KEY_TYPES[key].__name__}")
    content = cast(_Content, parsed)
    if "scale" in content and "adapt" in content:
        raise ClusterUsageError(f"{path}: give 'scale' or 'adapt', not both")
    for key in content.get("adapt", {}):
        if not _ADAPT_KEYS.fullmatch(str(key)):
            raise ClusterUsageError(f"{path}: unknown key {key!r} in 'adapt'")
    if content.get("scale", 1) < 1:
        raise ClusterUsageError(f"{path}: 'scale' must be at least 1")
    return content


def _imported_class(path: Path, name: str) -> type:
    try:
        cluster_class = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ClusterUsageError(f"{path}: cannot import {name}: {one_line(error)}") from None
    if not (isinstance(cluster_class, type) and hasattr(cluster_class, "close")):
        raise ClusterUsageError(f"{path}: {name} is not a Dask cluster class")
    return cluster_class
