"""Failures that are the pipeline's own. Bad input raises `llknn.errors.InputError`."""

from llknn.errors import InputError


class DamagedStoreError(InputError):
    """A stored chunk is missing, or is not what was written."""


class RunError(RuntimeError):
    """A run could not finish, through no fault of its input."""
