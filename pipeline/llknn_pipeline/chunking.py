"""The size of a stored chunk. Readers cut their blocks to whole chunks, which saves a copy."""

_CHUNK_BYTES = 4 << 20


def rows_per_chunk(row_bytes: int) -> int:
    return max(1, _CHUNK_BYTES // max(1, row_bytes))
