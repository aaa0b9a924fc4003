"""The options of every command that reads data."""

from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from typing import Any

import click

from llknn_pipeline.cli.help import READING, options_under
from llknn_pipeline.readers.options import CHOICES, ReadOptions

_option = options_under(READING)
_SOURCE = "NAME_OR_FILE"
_OPTIONS = [
    click.option(
        "--features",
        metavar="NAMES",
        help="The features' variable or columns, such as 'a,b,pixel_*', or the column to --embed.",
    ),
    click.option(
        "--labels",
        metavar=_SOURCE,
        help="The labels' column (a name, 'first' or 'last'), variable, FILE[:COLUMN], or 'none'.",
    ),
    click.option("--ids", metavar=_SOURCE, help="The samples' ids, given like --labels."),
    _option("--groups", metavar=_SOURCE, help="The samples' groups, given like --labels."),
    _option(
        "--categories",
        metavar="NAMES",
        help="Columns to read as categories whatever they hold, such as 'zip,store_*'.",
    ),
    _option(
        "--exclude",
        metavar="PATTERN",
        multiple=True,
        help="Columns or files to leave out, such as '*Ambient*'. May be repeated.",
    ),
    _option(
        "--keep-columns",
        metavar="NAMES",
        help="For predict and import: columns to pass on to the export, such as 'subject,date'.",
    ),
    _option(
        "--split",
        type=click.Choice(CHOICES["split"]),
        help="Read one split of a file or folder that holds both.",
    ),
    _option(
        "--skip-bad-rows", is_flag=True, help="Leave out and list rows and images that are bad."
    ),
    _option("--header/--no-header", default=None, help="Whether a table names its columns."),
    _option("--delimiter", metavar="CHARACTER", help="A text table's separator, or 'tab'."),
    _option("--decimal", metavar="MARK", help="A text table's decimal mark, '.' or ','."),
    _option("--encoding", metavar="NAME", help="A text file's encoding, such as cp1250."),
    _option("--sheet", metavar="NAME", help="The sheet of a workbook."),
    _option(
        "--samples-in",
        type=click.Choice(CHOICES["samples_in"]),
        help="Whether an array's samples are its rows or its columns.",
    ),
    _option("--first-index", type=int, help="The first column of a libsvm file, 0 or 1."),
    _option(
        "--fill-absent-chunks",
        is_flag=True,
        help="Read the absent chunks of a Zarr or HDF5 array as its fill value.",
    ),
    _option(
        "--fill-absent-columns",
        is_flag=True,
        help="Read training columns that new data lacks as gaps.",
    ),
    _option(
        "--extract",
        type=click.Choice(CHOICES["extract"], case_sensitive=False),
        help="Image features that need no network: hog for faces and shapes, pyramid or fisher "
        "for scenes and textures.  [default: pixels]",
    ),
    _option(
        "--image-size",
        metavar="HxW",
        help="Resize images for --extract.  [default: 32x32 for pixels]",
    ),
    click.option(
        "--embed",
        metavar="MODEL",
        help="Embed images or a table's texts with this network: a Hugging Face name or folder.",
    ),
]


def read_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options to `command`, which gets them as one keyword, `read`."""

    @wraps(command)
    def with_read_options(*args: Any, **given: Any) -> Any:
        read = ReadOptions(**{field.name: given.pop(field.name) for field in fields(ReadOptions)})
        return command(*args, read=read, **given)

    for option in reversed(_OPTIONS):
        option(with_read_options)
    return with_read_options
