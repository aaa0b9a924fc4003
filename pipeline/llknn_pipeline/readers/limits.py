"""The sizes past which input is refused."""

from llknn.errors import InputError

MAX_COLUMNS, MAX_SPARSE_COLUMNS = 1_000_000, 1 << 24
MAX_CLASSES = 100_000
MAX_IMAGE_PIXELS = 150_000_000


def check_width(width: int, source: object, *, is_sparse: bool = False) -> None:
    if width > (limit := MAX_SPARSE_COLUMNS if is_sparse else MAX_COLUMNS):
        raise InputError(f"{source} has {width:,} columns; the limit is {limit:,}")
    if width == 0:
        raise InputError(f"{source} has no column of numbers to use as features")
