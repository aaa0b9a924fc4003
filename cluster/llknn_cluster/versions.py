"""The packages on which a run's results and its tasks' pickles depend."""

_PACKAGES = ("llknn", "numpy", "scipy", "numba", "zarr", "dask", "distributed")


def package_versions() -> dict[str, str]:
    """Each package's installed version, or `(none)`. No package is imported to find it."""
    return {package: _installed_version(package) for package in _PACKAGES}


def _installed_version(package: str) -> str:
    from importlib.metadata import PackageNotFoundError, version  # It would slow `--help`.

    try:
        return version(package)
    except PackageNotFoundError:
        return "(none)"
