"""The plots, each as a PNG."""

# Matplotlib is slow to import, and training starts without it.
__lazy_modules__ = ["matplotlib.axes", "matplotlib.figure", "matplotlib.ticker"]

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from PIL import Image

type Rows = Sequence[Mapping[str, Any]]


def new_axes(x_label: str, y_label: str, height: float = 3.4) -> Axes:
    axes = Figure((6.4, height), layout="constrained").subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def success_axes(x_label: str) -> Axes:
    axes = new_axes(x_label, "Success")
    axes.set_ylim(-0.02, 1.02)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="y", alpha=0.3)
    return axes


def png(axes: Axes) -> bytes:
    if axes.get_legend_handles_labels()[0] and not axes.get_legend():
        axes.legend(frameon=False)
    content = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(content, format="png", dpi=150)
    return content.getvalue()


def _literal(text: object) -> str:
    return str(text).replace("$", r"\$")  # Matplotlib reads $...$ as mathematics


def learning_curve(curve: Rows, checks: Rows) -> bytes:
    axes = success_axes("Training images")
    axes.plot([p["images"] for p in curve], [p["success"] for p in curve], label="In training, which is made harder")
    if checks:
        axes.plot(
            [p["images"] for p in checks], [p["success"] for p in checks], "o-", label="Checks with the whole model"
        )
    return png(axes)


def success_against(rows: Rows, column: str, x_label: str) -> bytes:
    """With 95% intervals, and the paper's figure in the rows that have one."""
    axes = success_axes(x_label)
    x = [row[column] for row in rows]
    errors = [[row["asr"] - row["low"] for row in rows], [row["high"] - row["asr"] for row in rows]]
    style = "o" if isinstance(x[0], str) else "o-"
    axes.errorbar(x, [row["asr"] for row in rows], errors, fmt=style, capsize=3, label="Measured, with 95% interval")
    if published := [(row[column], row["paper"]) for row in rows if row.get("paper") is not None]:
        axes.plot(*zip(*published, strict=True), "s", color="grey", label="The paper, on ImageNet")
    axes.margins(x=0.1)
    return png(axes)


def heat_map(rows: Rows, across: str, down: str) -> bytes:
    xs, ys = (list(dict.fromkeys(row[key] for row in rows)) for key in (across, down))
    rates = np.full((len(ys), len(xs)), np.nan)
    for row in rows:
        rates[ys.index(row[down]), xs.index(row[across])] = np.nan if row.get("asr") is None else row["asr"]
    axes = new_axes(across.replace("_", " "), down.replace("_", " "), height=4.8)
    axes.figure.colorbar(axes.imshow(rates, vmin=0, vmax=1), format=PercentFormatter(1), label="Success")
    named = isinstance(xs[0], str)
    axes.set_xticks(
        range(len(xs)), [_literal(x)[-28:] for x in xs], rotation=30 * named, ha="right" if named else "center"
    )
    axes.set_yticks(range(len(ys)), [_literal(y)[-28:] for y in ys])
    for (y, x), rate in np.ndenumerate(rates):
        if len(xs) <= 8 and not np.isnan(rate):
            axes.text(x, y, f"{rate:.0%}", ha="center", va="center", color="black" if rate > 0.6 else "white", size=8)
    return png(axes)


def histograms(patches: Mapping[str, Image.Image]) -> bytes:
    axes = new_axes("Pixel value", "Share of the patch's values")
    for name, picture in patches.items():
        counts, edges = np.histogram(np.asarray(picture), bins=32, range=(0, 256))
        axes.stairs(counts / counts.sum(), edges / 256, label=name)
    return png(axes)
