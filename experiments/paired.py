"""One method's lead over another, measured on the same examples, so that their luck cancels."""

import io
import json
import zlib
from collections.abc import Mapping, Sequence

import numpy as np

from pdejax._util import files
from pdejax.data.corrupted import CorruptedSets
from pdejax.evaluation import corruption
from pdejax.runs.evaluation import RunEvaluation

# For each column, and for each seed, the accuracy on every example.
Scores = Mapping[str, Sequence[np.ndarray]]


def corruption_scores(
    evaluations: Sequence[RunEvaluation], sets: CorruptedSets
) -> list[np.ndarray]:
    """As `corruption.score`. Each run's folder keeps its scores, so that they are found once."""
    paths = []
    for each in evaluations:
        settings = [sets.settings, sets.names, sets.size, each.split_name, each.model_settings]
        paths.append(
            each.run.folder / f"corrupted_{zlib.crc32(json.dumps(settings).encode()):08x}.npy"
        )
    missing = {
        path: each for path, each in zip(paths, evaluations, strict=True) if not path.exists()
    }
    for path, correct in zip(missing, corruption.score(list(missing.values()), sets), strict=True):
        np.save(content := io.BytesIO(), correct)
        files.write(path, content.getvalue())
    return [np.load(path) for path in paths]


def lead(ours: Scores, theirs: Scores) -> dict[str, float]:
    """For each column, the mean lead and the reach of its 95% interval.

    The interval is over the examples, for the mean of these seeds. It leaves out how another seed
    would differ.
    """
    found: dict[str, float] = {}
    for column in ours:
        gaps = np.mean(ours[column], 0) - np.mean(theirs[column], 0)
        reach = 1.96 * gaps.std(ddof=1) / len(gaps) ** 0.5 if len(gaps) > 1 else 1.0
        found |= {column: float(gaps.mean()), f"Reach of {column}": float(reach)}
    return found
