"""Exact confidence bounds on a proportion (Clopper and Pearson, 1934)."""

import numpy as np
from numpy.typing import ArrayLike


def lower_bound(successes: ArrayLike, trials: int, alpha: float) -> np.ndarray:
    """The true proportion lies below this with probability at most `alpha`."""
    from scipy.special import betaincinv  # Too slow to import with the package.

    k = np.asarray(successes, float)
    return np.where(k > 0, betaincinv(np.maximum(k, 1), trials - k + 1, alpha), 0.0)


def interval(successes: int, trials: int) -> tuple[float, float]:
    """The two-sided 95% interval."""
    low, high = lower_bound([successes, trials - successes], trials, 0.025)
    return float(low), float(1 - high)
