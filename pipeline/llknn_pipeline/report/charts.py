"""The report's charts, as inline SVG. Users' text never enters one: it stays in the HTML."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from llknn.definitions import spell
from llknn.settings import RULES
from llknn_pipeline.results import ConfidenceBins, PrecisionCurve

INK, MUTED = "#1f5fa8", "#8a939e"
_PALETTE = (INK, "#d9731a", "#2e8b57", "#8e4fa8", "#b3362f", "#6b6b2a", "#3a9ca8", "#555")
_MOST_CELLS = 250


def _axes(width: float = 5.0, height: float = 3.2) -> Axes:
    axes = Figure(figsize=(width, height), layout="constrained").add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
    return axes


def _svg(axes: Axes) -> str:
    text = io.StringIO()
    figure: Any = axes.figure
    unnamed = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    FigureCanvasSVG(figure).print_figure(text, format="svg", metadata=unnamed)
    return "<svg" + text.getvalue().partition("<svg")[2]


def spread(accuracies: dict[str, list[float]]) -> str:
    """A row of dots for each classifier, one dot a split, and a bar at the mean."""
    axes = _axes(height=1.0 + 0.4 * len(accuracies))
    for row, (name, values) in enumerate(accuracies.items()):
        color = INK if name in RULES else MUTED
        axes.plot(values, [row] * len(values), "o", color=color, alpha=0.5)
        axes.plot(np.mean(values), row, "|", color="black", markersize=18)
    axes.set_yticks(range(len(accuracies)), list(accuracies))
    axes.set(xlabel="accuracy", ylim=(len(accuracies) - 0.4, -0.6))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.xaxis.set_major_locator(MaxNLocator(5))
    return _svg(axes)


def confusion(rows: np.ndarray, n_classes: int) -> str:
    """Errors only, so that the diagonal does not drown them. Many classes share a cell."""
    size = min(n_classes, _MOST_CELLS)
    errors = rows[rows[:, 0] != rows[:, 1]]
    cells = np.zeros((size, size))
    np.add.at(cells, tuple(errors[:, :2].T * size // n_classes), errors[:, 2])
    axes = _axes(5.4, 4.5)
    axes.spines[["top", "right"]].set_visible(True)
    edges = (0.5, n_classes + 0.5, n_classes + 0.5, 0.5)
    # The scale starts below 1, so that a single error is plainly visible.
    scale = LogNorm(0.3, max(2, cells.max()))
    image = axes.imshow(cells, cmap="Reds", norm=scale, extent=edges, interpolation="none")
    ticks = [tick for tick in (1, 2, 5, 10, 100, 1000, 10_000, 100_000) if tick <= cells.max()]
    bar = axes.figure.colorbar(image, label="errors", ticks=ticks, format="%d", shrink=0.8)
    bar.minorticks_off()
    axes.set(xlabel="predicted class, by number", ylabel="true class, by number")
    return _svg(axes)


def calibration(bins: ConfidenceBins) -> str:
    rows, confidence, right = np.array([bins["rows"], bins["confidence"], bins["right"]])
    used = rows > 0
    axes = _axes()
    axes.plot([0, 1], [0, 1], color=MUTED, linestyle="--", linewidth=1)
    sizes = 12 + 260 * np.sqrt(rows[used] / rows.sum())
    axes.scatter(confidence[used] / rows[used], right[used] / rows[used], sizes, INK, alpha=0.65)
    axes.set(xlabel="confidence", ylabel="share right", xlim=(0, 1.05), ylim=(-0.05, 1.08))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return _svg(axes)


def precision(
    curve: PrecisionCurve, level: float | None, reached: tuple[float, float] | None
) -> str:
    """With the `level` that was asked for, and the share and precision that were `reached`."""
    axes = _axes()
    axes.plot(curve["share"], curve["precision"], color=INK)
    if level is not None:
        axes.axhline(level, color=MUTED, linestyle="--", linewidth=1, label="asked for")
        if reached:
            axes.plot(*reached, "o", color=_PALETTE[1], label="accepted")
        axes.legend(frameon=False, loc="best")
    axes.set(xlabel="share of the rows accepted, surest first", ylabel="precision", xlim=(0, 1.02))
    axes.set_ylim(top=min(axes.get_ylim()[1], 1 + 0.05 * (1 - axes.get_ylim()[0])))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return _svg(axes)


def gaps(values: np.ndarray, tol: float) -> str:
    exponents = np.log10(np.clip(values, tol * 1e-4, 1e3))
    axes = _axes(height=2.6)
    axes.hist(exponents, bins=40, color=INK)
    axes.axvline(np.log10(tol), color="#b3362f", linestyle="--", label="tol")
    axes.set(xlabel="log10 of the relative duality gap", ylabel="test rows")
    axes.legend(frameon=False, loc="upper left")
    return _svg(axes)


def sweep(name: str, curves: dict[str, dict[str, list[tuple[Any, float]]]], measure: str) -> str:
    """`curves[others_at][classifier]` holds (value of the setting `name`, accuracy) pairs."""
    values: Sequence[Any] = list(
        dict.fromkeys(x for lines in curves.values() for line in lines.values() for x, _ in line)
    )
    axes = _axes(8.5, 3.8)
    for color, (others_at, lines) in zip(_PALETTE, curves.items(), strict=False):
        for style, (classifier, line) in zip(
            ("o-", "s--", *["^:"] * 6), lines.items(), strict=False
        ):
            label = ", ".join(filter(None, [classifier, others_at]))
            positions = [values.index(x) for x, _ in line]
            axes.plot(
                positions, [y for _, y in line], style, color=color, markersize=4, label=label
            )
    axes.set_xticks(range(len(values)), [spell(value) for value in values])
    axes.set(xlabel=name, ylabel=measure.replace("_", " "))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="y", alpha=0.3)
    axes.figure.legend(frameon=False, fontsize=8, loc="outside right center")
    return _svg(axes)
