"""The report's plots and images, as data URLs. Users' names stay in the page's own text."""

import base64
import io
from collections.abc import Iterable, Mapping
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np

from gaitfast.evaluation.metrics import Figure
from gaitfast.imaging.images import encode_png

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, which stay apart under colour blindness.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
GREY = "#8a929c"
TRAINING_POINTS = 300


def data_url(kind: str, contents: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(contents).decode()}"


def png(image: np.ndarray) -> str:
    """Of uint8 [H, W] or RGB [H, W, 3]."""
    return data_url("image/png", encode_png(image))


def cmc_plot(figures: Iterable[Figure]) -> str:
    axes = _axes("Rank", "Identified (%)")
    for figure, colour in zip(figures, cycle(COLOURS)):
        ranks = np.arange(1, len(figure.cmc) + 1)
        axes.plot(ranks, figure.cmc, color=colour, marker="o", markersize=3 * (len(ranks) <= 30))
        axes.plot(ranks, np.minimum(100 * ranks / figure.gallery_subjects, 100), ":", color=GREY)
    axes.locator_params("x", integer=True, min_n_ticks=1)
    axes.set_ylim(0, 102)
    return _svg(axes)


def roc_plot(figures: Iterable[Figure]) -> str | None:
    axes, lowest = _axes("False accepts (%)", "True detections (%)"), 100.0
    for figure, colour in zip(figures, cycle(COLOURS)):
        if figure.roc["far"]:
            finest = 100 / figure.impostor_pairs
            axes.step(np.maximum(figure.roc["far"], finest), figure.roc["tdr"], where="post", color=colour)
            lowest = min(lowest, finest)
    if lowest == 100:
        return None
    chance = np.geomspace(lowest, 100)
    axes.plot(chance, chance, ":", color=GREY)
    axes.set(xscale="log", xlim=(max(lowest, 1e-4), 100), ylim=(0, 102))
    axes.minorticks_off()
    axes.xaxis.set_major_formatter("{x:g}")
    return _svg(axes)


def training_plots(history: Mapping[str, np.ndarray]) -> dict[str, str]:
    """One for each value that the steps report. Long runs are averaged over neighbouring steps."""
    plots = {}
    for name, values in history.items():
        if name != "step" and len(values):
            parts = np.array_split(np.stack([history["step"], values], 1), min(len(values), TRAINING_POINTS))
            axes = _axes("Step", "", (3.3, 2.1))
            axes.plot(*np.transpose([part.mean(0) for part in parts]), color=COLOURS[0], linewidth=1.1)
            axes.locator_params("x", nbins=5, integer=True, min_n_ticks=1)
            plots[name] = _svg(axes)
    return plots


def validation_plot(rank1: Mapping[int, float]) -> dict[str, str]:
    """By its caption. There is none if the run measured nothing."""
    if not rank1:
        return {}
    axes = _axes("Step", "", (3.3, 2.1))
    axes.plot(list(rank1), list(rank1.values()), color=COLOURS[1], marker="o", markersize=3)
    axes.locator_params("x", nbins=5, integer=True, min_n_ticks=1)
    axes.set(xlim=(0, 1.03 * max(rank1)), ylim=(0, 102))
    return {f"validation rank-1 (last {rank1[max(rank1)]:.1f}%)": _svg(axes)}


def _axes(x: str, y: str, size: tuple[float, float] = (5, 3.3)) -> "Axes":
    from matplotlib.figure import Figure as Canvas

    left, bottom = (
        0.62 / size[0],
        0.48 / size[1],
    )  # fixed margins: a layout engine would draw everything twice
    axes = Canvas(size).add_axes((left, bottom, 0.96 - left, 0.92 - bottom), xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.tick_params(color=GREY, labelsize=9)
    axes.grid(color="#e8ebee")
    return axes


def _svg(axes: "Axes") -> str:
    import matplotlib

    file = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "gaitfast"}):  # the same figures give the same file
        axes.figure.figure.savefig(
            file, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    return data_url("image/svg+xml", file.getvalue())
