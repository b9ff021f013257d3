"""Warnings that a model does no better than one constant answer."""

import math
import warnings

import numpy as np

from pdejax.data import Split
from pdejax.data.facts import Origin
from pdejax.evaluation.measurements import Measurement

_UNEVEN = 1.3  # Times an even share, for the largest class.


def warn_of_collapse(accuracy: float, split: Split, origin: Origin | None) -> None:
    chance = np.bincount(split.labels).max() / len(split)
    noise = 2 * math.sqrt(chance * (1 - chance) / len(split))
    margin = max(noise, min(chance / 2, (1 - chance) / 10))
    if accuracy <= chance + min(margin, (1 - chance) / 3) < 1:  # A small set proves no collapse.
        hint = origin and origin.hint
        advice = (
            f"Try more --epochs, or {hint}."
            if hint
            else "Check its weights, and the inputs' scale."
        )
        warnings.warn(
            f"The model collapsed to chance: {accuracy:.1%} correct, where always answering the "
            f"majority class gets {chance:.1%}. Its robustness means nothing. {advice}"
            + _about_weights(split.labels, origin),
            stacklevel=2,
        )


def warn_of_majority(audit: Measurement, labels: np.ndarray, origin: Origin | None) -> None:
    """No attack changes a constant answer, so with uneven classes it sets a high floor."""
    counts = np.bincount(labels)
    if _is_uneven(labels) and round(audit["accuracy"] * len(labels)) <= counts.max():
        warnings.warn(
            f"The audited accuracy, {audit['accuracy']:.1%}, is no better than always answering "
            f"the majority class, which gets {counts.max() / len(labels):.1%} under any attack. Go "
            f"by the balanced figure, {audit['balanced_accuracy']:.1%}."
            + _about_weights(labels, origin),
            stacklevel=2,
        )


def _is_uneven(labels: np.ndarray) -> bool:
    counts = np.bincount(labels)
    return bool(counts.max() > _UNEVEN * counts[counts > 0].mean())


def _about_weights(labels: np.ndarray, origin: Origin | None) -> str:
    could = origin and origin.hint and not origin.weighs_classes and _is_uneven(labels)
    return " Training with --class_weights=balanced may help the rare classes." if could else ""
