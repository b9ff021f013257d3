"""What all figures share. They never touch `pyplot`, so they need no display."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure


def panels(
    rows: int, columns: int, size: tuple[float, float] = (3.6, 2.9), **options: Any
) -> tuple[Figure, Any]:
    """A figure and its `[rows, columns]` axes, each `size` inches large."""
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def save(figure: Figure, path: Path) -> None:
    figure.savefig(path, dpi=110, bbox_inches="tight")
