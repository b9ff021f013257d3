"""What all figures share. They never touch `pyplot`, so they need no display."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pdejax._util import files


def panels(
    rows: int, columns: int, size: tuple[float, float] = (3.6, 2.9), **options: Any
) -> tuple[Figure, Any]:
    """A figure and its `[rows, columns]` axes, each `size` inches large."""
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def heat_map(values: np.ndarray, rows: Sequence[str], columns: Sequence[str]) -> Figure:
    """Each percentage as a number, and as a colour on a fixed scale from 0 to 100."""
    size = (max(5.0, 1.8 + 0.75 * len(columns)), 1.4 + 0.27 * len(rows))
    figure, ((axis,),) = panels(1, 1, size)
    image = axis.imshow(values, cmap="viridis", aspect="auto", vmin=0, vmax=100)
    figure.colorbar(image, label="%", aspect=2 * len(rows) + 4)
    for (row, column), value in np.ndenumerate(values):
        colour = "black" if image.norm(value) > 0.6 else "white"
        axis.text(column, row, f"{value:.1f}", ha="center", va="center", color=colour, fontsize=9)
    axis.set_xticks(range(len(columns)), columns, fontsize=9)
    axis.set_yticks(range(len(rows)), rows, fontsize=9)
    return figure


def save(figure: Figure, path: Path) -> None:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110, bbox_inches="tight")
    files.write(path, picture.getvalue())
