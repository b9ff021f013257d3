"""One measured accuracy, as a plain record that `results.json` can hold."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pdejax._util import binomial

# What was measured ("kind", "split", "num_examples", "settings"), and what came out.
Measurement = dict[str, Any]

_BALL = ("norm", "epsilon", "units", "columns")


def measurement(kind: str, split: str, correct: np.ndarray, **settings: Any) -> Measurement:
    """The record of one accuracy, from whether each example was right, or how often."""
    interval = binomial.interval(int(correct.sum()), len(correct))
    if correct.dtype != bool and len(correct) > 1:
        reach = 1.96 * correct.std(ddof=1) / len(correct) ** 0.5
        interval = (max(0.0, correct.mean() - reach), min(1.0, correct.mean() + reach))
    return {
        "kind": kind,
        "split": split,
        "num_examples": len(correct),
        "settings": settings,
        "accuracy": float(correct.mean()),
        "interval": interval,
    }


def matching(measurements: list[Measurement], wanted: dict[str, Any]) -> list[Measurement]:
    """Those that have all the wanted fields and settings.

    A radius matches only in its units, and a figure at a chosen time only if that time is wanted.
    """
    wanted = {"time": None} | wanted
    if "epsilon" in wanted or "radius" in wanted:
        wanted = dict.fromkeys(_BALL) | wanted
    pairs = ((m, m | m["settings"]) for m in measurements)
    return [m for m, own in pairs if all(own.get(name) == value for name, value in wanted.items())]


def ball_of(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that say what the attacker may do."""
    return {name: settings[name] for name in _BALL if name in settings}


def by_class(correct: np.ndarray, labels: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    """The accuracy on each class that has examples here, and the mean of those."""
    shares = {names[label]: float(correct[labels == label].mean()) for label in np.unique(labels)}
    return {"balanced_accuracy": float(np.mean(list(shares.values()))), "class_accuracies": shares}
