"""Pieces that the commands' summaries share."""

from collections.abc import Iterator, Sequence

from llknn_pipeline.cli.failures import printable
from llknn_pipeline.phrases import as_options
from llknn_pipeline.results import Tuning, Values

Lines = Iterator[str]

_MAIN_SETTINGS = (
    *(
        "power",
        "scale",
        "reduce",
        "n_components",
        "whiten",
        "within_ridge",
        "between_power",
        "lift",
    ),
    *("kernel", "neighbors", "gamma", "lam", "alpha", "beta", "sigma", "top_k", "rule"),
)


def table(rows: Sequence[Sequence[object]], n_left: int = 1) -> list[str]:
    """The first `n_left` columns are flush left, and the others flush right."""
    from tabulate import tabulate

    cells = [[printable(str(cell)) for cell in row] for row in rows]
    sides = ["left"] * n_left + ["right"] * (len(rows[0]) - n_left)
    return tabulate(cells, tablefmt="plain", colalign=sides, disable_numparse=True).split("\n")


def main_settings(settings: Values) -> str:
    unused = ["gamma"] if settings["kernel"] == "linear" else []
    shown = [name for name in _MAIN_SETTINGS if name in settings and name not in unused]
    return as_options({name: settings[name] for name in shown})


def tuning_lines(tuned: Sequence[Tuning]) -> Lines:
    for number, tuning in enumerate(tuned, start=1):
        which = f" (fit {number})" if len(tuned) > 1 else ""
        yield f"Tuned{which} in {tuning['seconds']:.0f} s: {as_options(tuning['chosen'])}"
