"""Where the loop's log and checkpoints go."""

from typing import Any, NamedTuple

from pdejax.models import Weights
from pdejax.training.step import State

Line = dict[str, Any]


class Best(NamedTuple):
    """The weights with the highest validation score so far."""

    weights: Weights
    score: float
    step: int


class Journal:
    """The record of one stage. This one keeps the log in memory and saves nothing.

    Attributes:
        name: The stage's: "base" or "main".
        lines: The stage's log so far.
        saved: The step of the last checkpoint, or None if this journal keeps none.
    """

    def __init__(self, name: str = "main") -> None:
        self.name = name
        self.lines: list[Line] = []
        self.saved: int | None = None

    def resume(self, start: State) -> tuple[State, Best | None]:
        """Where to go on from: the last checkpoint, or else `start`."""
        return start, None

    def log(self, line: Line) -> None:
        self.lines.append(line)

    def save(self, state: State, best: Best | None) -> None:
        """Keeps a checkpoint, if this journal does."""

    def close(self) -> None:
        """Frees what `resume` opened."""
