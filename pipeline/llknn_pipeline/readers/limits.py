"""The sizes past which input is refused."""

from llknn.errors import InputError

MAX_COLUMNS = 1_000_000
MAX_CLASSES = 100_000
MAX_IMAGE_PIXELS = 150_000_000


def check_width(width: int, source: object) -> None:
    if width > MAX_COLUMNS:
        raise InputError(f"{source} has {width:,} columns; the limit is {MAX_COLUMNS:,}")
    if width == 0:
        raise InputError(f"{source} has no column of numbers to use as features")
