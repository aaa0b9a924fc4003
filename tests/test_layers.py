"""Imports run one way: between the three packages, and between the layers within each."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = {
    "llknn": ROOT / "llknn",
    "llknn_cluster": ROOT / "cluster/llknn_cluster",
    "llknn_pipeline": ROOT / "pipeline/llknn_pipeline",
}
# From the bottom up. A file or folder may import from its own layer and from those before it.
LAYERS = {
    "llknn": [
        "errors definitions memo parallel lapack categories metrics significance",
        "raw_rows sparse_rows",
        "precision validation",
        "settings docstrings splits",
        "devices",
        "solvers",
        "search",
        "training_rows neighborhoods",
        "rules calibration novelty acceptance standing solved prediction",
        "held_out training_set preprocessing defaults",
        "model",
        "tuning",
        "judging calibrating fitting growing editing",
        "audit explanation encoding general baselines",
        "partitioned",
        "estimators",
    ],
    "llknn_pipeline": [
        "errors arguments chunking class_names read_ahead results protocol phrases",
        "storage",
        "readers features form",
        "point evaluation job_file sweep",
        "stores",
        "report",
        "stages",
        "commands",
        "cli __main__",
    ],
}


def imports_in(package):
    """Each file's top-level part of the package, and a dotted name that it imports."""
    for file in FOLDERS[package].rglob("*.py"):
        part = file.relative_to(FOLDERS[package]).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from ((part, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{file} has a relative import"
                yield from ((part, f"{node.module}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize(
    ("package", "unknown_to_it"),
    [
        ("llknn", {"dask", "distributed", "zarr", "click", "llknn_pipeline", "llknn_cluster"}),
        ("llknn_cluster", {"llknn", "llknn_pipeline"}),
    ],
)
def test_the_model_and_the_cluster_know_no_other_package(package, unknown_to_it):
    imported = {name.split(".")[0] for _, name in imports_in(package)}
    assert package in imported
    assert not imported & unknown_to_it


@pytest.mark.parametrize("package", LAYERS)
def test_no_layer_imports_a_higher_one(package):
    level = {part: at for at, layer in enumerate(LAYERS[package]) for part in layer.split()}
    parts = {path.stem for path in FOLDERS[package].iterdir()} - {"__init__", "__pycache__", "py"}
    assert parts == level.keys()
    upwards = [
        f"{part} imports {name}"
        for part, name in imports_in(package)
        if name.startswith(f"{package}.") and level[name.split(".")[1]] > level[part]
    ]
    assert upwards == []
