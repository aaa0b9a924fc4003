"""Giving rows their labels, ids or groups from a second file."""

from collections.abc import Iterable, Iterator

from llknn.errors import InputError
from llknn_pipeline.form import plain_name
from llknn_pipeline.readers import names
from llknn_pipeline.readers.reading import Block, ReadRequest, Role
from llknn_pipeline.readers.second_files import SecondFile
from llknn_pipeline.readers.tables.columns.column import Column


def attach(
    blocks: Iterable[Block],
    role: Role,
    file: SecondFile,
    id_column: str | None,
    request: ReadRequest,
    source: object,
) -> Iterator[Block]:
    """Give rows their values from a second file: by id where both have ids, else in order."""
    n_rows, by_key = 0, None
    for block in blocks:
        ids = block.text.get("ids", [])
        if n_rows == 0 and ids and (key := _key_column(file, ids, id_column, source)):
            by_key = file.by_key(key)
            request.notes.append(
                f"{role}: joined by id" + (f", on {key.name!r}" if key.name else "")
            )
        start, n_rows = n_rows, n_rows + len(block.features)
        if by_key is not None:
            block.text[role] = [_look_up(by_key, key) or "" for key in ids]
        else:
            block.text[role] = file.values[start:n_rows]
        # Rows past the file's end are only counted, for the message below.
        if by_key is not None or n_rows <= len(file.values):
            yield block
    if by_key is None and n_rows != len(file.values):
        message = f"{source} has {n_rows} rows, but {file.source} has {len(file.values)} {role}"
        if len(file.values) == n_rows + 1:
            message += (
                f"; if {file.values[0]!r} is its header, rename it {role.removesuffix('s')!r}"
            )
        raise InputError(message)


def _key_column(
    file: SecondFile, ids: list[str], id_column: str | None, source: object
) -> Column | None:
    """The file's column of the data's ids, or None if its rows are simply in the data's order."""

    def count_found(key: Column) -> int:
        known = dict.fromkeys(key.cells, "")
        return sum(_look_up(known, each) is not None for each in ids)

    def could_be_ids(key: Column) -> bool:
        is_namesake = id_column is not None and plain_name(key.name) == plain_name(id_column)
        return is_namesake or key.is_text or names.may_name_ids(key.name)

    likely = list(filter(could_be_ids, file.keys))
    likely.sort(key=lambda key: (-count_found(key), names.suggests_row_numbers(key.name)))
    if likely and count_found(likely[0]):
        return likely[0]
    # A count or a rank may share some values with the ids by chance, or with row numbers all.
    for key in file.keys:
        if count_found(key) == len(ids) and list(key.cells[: len(ids)]) != ids:
            if not Column("", ids).counts_rows:
                return key
            raise InputError(
                f"{file.source}: column {key.name!r} could hold the ids of {source}, in another "
                "order; name it 'id' if it does, and give --ids none if not"
            )
    if not all(key.counts_rows for key in likely):
        raise InputError(f"{file.source} has none of the ids of {source}, such as {ids[0]!r}")
    return None


def _look_up(by_key: dict[str, str], key: str) -> str | None:
    """An image is listed by its path, its name, or its name with no extension."""
    name = key.rpartition("/")[2]
    spellings = (key, name, name.rpartition(".")[0])
    return next((by_key[each] for each in spellings if each and each in by_key), None)
