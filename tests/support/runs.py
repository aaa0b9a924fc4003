"""Looking at stores from outside, with plain Zarr and the file system."""

from pathlib import Path

import zarr


def result(run, name, unit=0):
    return zarr.open_array(f"{run}/results/{unit}/{name}", mode="r")[:]


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def everything_in(folder):
    return contents(folder), sorted(Path(folder).rglob("*"))


def write_times(folder):
    return {
        file.relative_to(folder).as_posix(): file.stat().st_mtime_ns for file in contents(folder)
    }


def flip_bit(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
