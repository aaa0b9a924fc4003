"""AnnData as rows: one matrix as the features, columns of `obs` as labels, and cells as ids."""

from collections.abc import Iterator
from itertools import compress

import numpy as np

from llknn.errors import InputError
from llknn.raw_rows import RawRows, count_non_zeros, dense, held_values, sparse
from llknn_pipeline.errors import NoLabelsError
from llknn_pipeline.form import COUNTS, NORMALISED, Form, plain_name
from llknn_pipeline.readers import names
from llknn_pipeline.readers.absent_columns import notes_on_genes
from llknn_pipeline.readers.arrays.anndata_parts import NAMES, Parts, Table
from llknn_pipeline.readers.arrays.array import Array
from llknn_pipeline.readers.arrays.sparse_array import block_rows
from llknn_pipeline.readers.limits import check_width
from llknn_pipeline.readers.reading import NONE, Block, Reading, ReadRequest, Role, RowText
from llknn_pipeline.readers.source import Source

_OBS_NAMES = "obs_names"  # What a model calls the cells' own names.
_LABEL_NAMES = ("cell_type", "celltype", "cell type", "cell_types")
_PROBED_ROWS = 256
# No logarithm of a count is this large. Counts that are corrected or estimated are not whole.
_LARGEST_LOGARITHM = 30


def read(parts: Parts, request: ReadRequest, source: Source) -> Reading:
    name = _features(parts, request, source)
    matrix = parts.matrices[name]()
    if len(matrix.shape) != 2 or matrix.dtype.kind not in "biuf":
        raise InputError(f"{source}: {name} is no matrix of real numbers")
    (n_rows, width), first_rows = matrix.shape, _rows(matrix, slice(0, _PROBED_ROWS))
    in_first_rows = count_non_zeros(first_rows) * n_rows / max(1, len(first_rows))
    step, stays_sparse = block_rows(n_rows, width, getattr(matrix, "n_non_zeros", in_first_rows))
    check_width(width, source, is_sparse=stays_sparse)

    columns = _roles(parts.obs, request, source)
    text: RowText = {role: parts.obs[column]() for role, column in columns.items()}
    kept = [
        parts.obs[_column(parts.obs, n, "keep-columns", source)]()
        for n in request.options.kept_names
    ]
    for role, values in text.items():
        if len(values) != n_rows:
            raise InputError(f"{source} has {n_rows} rows in {name} but {len(values)} {role}")
    is_used = _cells_to_use(text, n_rows, request)
    genes = None if name.startswith("obsm/") else parts.raw_var if name == "raw/X" else parts.var
    form = Form(
        width,
        columns=_gene_names(genes, request) if genes else None,
        label_column=columns.get("labels"),
        id_column=_OBS_NAMES if columns.get("ids") == NAMES else columns.get("ids"),
        group_column=columns.get("groups"),
        vector_column=name,
        kept_columns=request.options.kept_names,
        genes=_kind_of_values(first_rows, request.like) if genes else None,
    )
    request.notes.append(f"features: {name}" + (f", {form.genes}" if form.genes else ""))
    request.notes.extend(
        f"{role}: {_OBS_NAMES if column == NAMES else f'obs/{column}'}"
        for role, column in columns.items()
        if role in text
    )
    if request.like:
        request.notes.extend(notes_on_genes(form, request.like, source.shown))

    def block(start: int) -> Block:
        rows = slice(start, min(start + step, n_rows))
        features, is_own = _rows(matrix, rows), is_used[rows]
        numbers = start + np.flatnonzero(is_own)

        def place(row: int, column: int | None) -> str:
            gene = column if column is None or not form.columns else repr(form.columns[column])
            cell = "" if gene is None else f", column {gene}"
            return f"{source}, {name!r}, row {numbers[row]}{cell} (counting from 0)"

        features = features if is_own.all() else features[is_own]
        return Block(
            sparse(features) if stays_sparse else dense(features),
            {role: list(compress(values[rows], is_own)) for role, values in text.items()},
            place,
            kept=[list(compress(cells[rows], is_own)) for cells in kept],
        )

    blocks: Iterator[Block] = map(block, range(0, max(1, n_rows), step))
    return Reading(form, blocks, int(is_used.sum()), is_sparse=stays_sparse)


def _rows(matrix: Array, rows: slice) -> RawRows:
    values = matrix[rows]
    values = values.compute() if hasattr(values, "compute") else values
    return sparse(values) if hasattr(values, "tocsr") else np.asarray(values)


def _features(parts: Parts, request: ReadRequest, source: Source) -> str:
    """The matrix that is named; else the one that the training data had; else X."""
    like, wanted = request.like, request.options.features
    if not wanted and like and (known := like.vector_column):
        wanted = known if known in parts.matrices or known.startswith("obsm/") else None
    wanted = (wanted or "X").strip("/")
    spellings = (wanted, f"{wanted}/X", f"layers/{wanted}", f"obsm/{wanted}")
    if name := next((each for each in spellings if each in parts.matrices), None):
        return name
    raise InputError(
        f"{source} has no {wanted}; give --features one of {names.listed(list(parts.matrices))}"
    )


def _column(obs: Table, wanted: str, option: str, source: Source) -> str:
    for name in (wanted, wanted.removeprefix("obs/")):
        if name in obs or name == _OBS_NAMES:
            return name if name in obs else NAMES
    raise InputError(
        f"--{option} {wanted} is neither a file nor a column of obs in {source}, which has "
        f"{_listed(obs)}"
    )


def _listed(obs: Table) -> str:
    return names.listed([name for name in obs if name != NAMES]) or "no columns"


def _roles(obs: Table, request: ReadRequest, source: Source) -> dict[Role, str]:
    """Each role's column of `obs`: the one that is named, or else the one that clearly is it."""
    like, found = request.like, dict[Role, str]()
    labels = [n for n in obs if plain_name(n) in _LABEL_NAMES] or list(
        filter(names.suggests_labels, obs)
    )
    if like and like.label_column is not None and like.label_column in obs:
        labels = [like.label_column]
    inferred: dict[Role, str | None] = {
        "labels": labels[0] if len(labels) == 1 else None,
        "ids": request.id_column if request.id_column in (*obs, NONE) else NAMES,
        "groups": like.group_column if like and request.labelled else None,
    }
    for role, guess in inferred.items():
        if (wanted := getattr(request.options, role)) is None:
            found |= {role: guess} if guess is not None and guess in obs else {}
        elif wanted != NONE:
            found[role] = _column(obs, wanted, role, source)
    if request.labelled and "labels" not in found:
        raise NoLabelsError(
            f"{source}: give --labels with a column of obs, which has {_listed(obs)}"
        )
    return found


def _cells_to_use(text: RowText, n_rows: int, request: ReadRequest) -> np.ndarray:
    """An atlas often leaves some cells unannotated. They cannot teach, but can be labelled."""
    if "labels" not in text or not (n_unlabelled := text["labels"].count("")):
        return np.ones(n_rows, bool)
    if request.labelled or (request.labelled is None and request.options.labels):
        request.notes.append(f"cells left out, as they have no label: {n_unlabelled:,}")
        return np.fromiter(map(bool, text["labels"]), bool, n_rows)
    request.notes.append(f"labels left out, as {n_unlabelled:,} cells have none")
    del text["labels"]
    return np.ones(n_rows, bool)


def _gene_names(genes: Table, request: ReadRequest) -> tuple[str, ...]:
    """One file names its genes by symbols, and another by ids. Most have the other in `var` too."""
    own = genes[NAMES]()
    known = set(request.like.columns or ()) if request.like else set()
    if 2 * len(known.intersection(own)) >= len(known):
        return tuple(own)
    columns = {name: read_column() for name, read_column in genes.items()}
    best = max(columns, key=lambda name: len(known.intersection(columns[name])))
    if best != NAMES:
        request.notes.append(f"gene names: var/{best}")
    return tuple(columns[best])


def _kind_of_values(rows: RawRows, like: Form | None) -> str:
    if like and like.genes and not count_non_zeros(rows):  # Nothing tells against it.
        return like.genes
    values = held_values(rows).astype(np.float64)
    values = values[np.isfinite(values)]
    are_large_or_whole = values.max(initial=0) > _LARGEST_LOGARITHM or not (values % 1).any()
    return COUNTS if values.min(initial=0) >= 0 and are_large_or_whole else NORMALISED
