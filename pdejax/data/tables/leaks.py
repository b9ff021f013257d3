"""Signs that a table gives its labels away."""

from collections.abc import Iterator

import numpy as np

from pdejax._util.text import listed
from pdejax.data.dataset import Split
from pdejax.data.encoding import CATEGORY, Encoding

_FEWEST_ROWS, _MOST_ROWS = 40, 2000
_SHARE_OF_CHANCE = 0.05


def doubts(train: Split, encoding: Encoding) -> Iterator[str]:
    """`train` has the order of the source."""
    if len(train) < _FEWEST_ROWS:
        return
    if _sorts(train.labels):
        yield (
            "has its rows in the order of their classes. The split is shuffled, but a column that "
            "follows the order, such as a date, gives the label away; --drop_columns leaves it out"
        )
    rows = np.random.default_rng(0).choice(len(train), min(len(train), _MOST_ROWS), replace=False)
    few, start, telling = train[rows], 0, []
    for column in encoding.used:
        values = few.inputs[:, start : (start := start + len(column.features))]
        order = values.argmax(1) if column.kind == CATEGORY else values[:, 0]
        if _sorts(few.labels[np.argsort(order, kind="stable")]):
            telling.append(column.name)
    if telling:
        yield (
            f"has its labels all but given by {listed(telling)} alone. If that is not known when "
            "a prediction is needed, leave it out with --drop_columns"
        )


def _sorts(labels: np.ndarray) -> bool:
    """Whether neighbours differ far less often than by chance, beyond once for each class."""
    counts = np.bincount(labels)
    by_chance = len(labels) - (counts.astype(float) ** 2).sum() / len(labels)
    needed = np.count_nonzero(counts) - 1
    excess = np.count_nonzero(np.diff(labels)) - needed
    return bool(by_chance - needed >= 12 and excess <= _SHARE_OF_CHANCE * (by_chance - needed))
