"""The corruption benchmark's ratios to a baseline (Hendrycks and Dietterich, 2019).

Accuracies are fractions: `[corruptions]`, or `[corruptions, severities]`.
"""

import numpy as np
from numpy.typing import ArrayLike


def mce(accuracy: ArrayLike, baseline: ArrayLike) -> float | None:
    """The mean over corruptions of the error ÷ the baseline's, each summed over severities."""
    return relative_mce(accuracy, baseline, clean=1.0, baseline_clean=1.0)


def relative_mce(
    accuracy: ArrayLike, baseline: ArrayLike, *, clean: float, baseline_clean: float
) -> float | None:
    """As `mce`, with each model's clean error subtracted from its errors first.

    It is None if some corruption costs the baseline nothing, since the ratio then has no meaning.
    """
    ours, theirs = clean - np.asarray(accuracy), baseline_clean - np.asarray(baseline)
    if ours.shape != theirs.shape:
        raise ValueError(f"The accuracies have shape {ours.shape}, the baseline's {theirs.shape}.")
    ours, theirs = (loss.reshape(len(loss), -1).sum(1) for loss in (ours, theirs))
    return float((ours / theirs).mean()) if (theirs > 1e-12).all() else None
