"""Reading options that an input has no use for, which are errors."""

from llknn.errors import InputError
from llknn_pipeline.form import Form
from llknn_pipeline.phrases import option_name
from llknn_pipeline.readers import formats, second_files
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.readers.source import Source, blaming
from llknn_pipeline.stages.ingest_store import ignored_by_store
from llknn_pipeline.stores.store import read_manifest


def ignored_options(options: ReadOptions, source: Source) -> dict[str, str]:
    """The options for which reading `source` has no use, each with what the source is."""
    with blaming(source):
        if source.kind is None:
            return {}
        if source.is_folder() and read_manifest(source.location):
            return dict.fromkeys(ignored_by_store(source.location, options), "a dataset store")
        kinds = formats.formats_in(source, options)
        ignored = formats.ignored_options(options, kinds)
        if second_files.find(options):
            ignored = [name for name in ignored if name != "encoding"]
    return dict.fromkeys(ignored, formats.describe(kinds[0]))


def refuse_ignored_options(options: ReadOptions, source: Source, like: Form | None) -> None:
    for name, what in ignored_options(options, source).items():
        raise InputError(f"{option_name(name)} does not apply to {source}, which is {what}")
    if options.fill_absent_columns and not (like and like.columns and like.takes_gaps):
        raise InputError(
            "--fill-absent-columns needs training data with named columns, and a model of format 2"
        )
