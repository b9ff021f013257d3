"""A test of "the vote's share is above p" that stays valid however often one looks at it.

The Krichevsky–Trofimov mixture's likelihood of the votes, over their likelihood at p, is a
martingale if the share is p. By Ville's inequality it then ever reaches 1/α with probability at
most α, and a lower share is less likely still to pass (Voráček, 2024).
"""

from typing import NamedTuple

import numpy as np

_GROWTH = 1.03  # Of the number of votes, from one look to the next.


class Looks(NamedTuple):
    """When to look at the votes, and what decides.

    Attributes:
        totals: The numbers of votes at which to look, rising.
        enough: At each look, the fewest votes for the class that certify it.
        hopeless: The most votes for the class at which to give up; -1 if there are none.
    """

    totals: np.ndarray
    enough: np.ndarray
    hopeless: np.ndarray


def looks(num_samples: int, share: float, alpha: float) -> Looks:
    """The test of a share above `share`, with at most `num_samples` votes."""
    count = int(np.log(num_samples) / np.log(_GROWTH)) + 2
    totals = np.unique(np.geomspace(1, num_samples, count).round().astype(np.int64))
    enough = _fewest(totals, share, alpha)
    # Give up once the opposite is shown as surely, or the last look is out of reach.
    refuted = totals - _fewest(totals, 1 - share, alpha)
    hopeless = np.maximum(refuted, enough[-1] - 1 - (num_samples - totals)).clip(-1)
    return Looks(*(array.astype(np.int32) for array in (totals, enough, hopeless)))


def highest_share(num_samples: int, alpha: float) -> float:
    """The share that the test shows to be exceeded when all votes agree."""
    total = np.array(num_samples)
    return float(np.exp((_log_mixture(total, total) + np.log(alpha)) / num_samples))


def _fewest(totals: np.ndarray, share: float, alpha: float) -> np.ndarray:
    """The fewest successes that pass, by bisection; one more than the total if none do."""
    from scipy.special import xlogy  # Too slow to import with the package.

    low, high = np.floor(share * totals).astype(np.int64), totals + 1
    while (open_ := high - low > 1).any():
        votes = (low + high) // 2
        null = xlogy(votes, share) + xlogy(totals - votes, 1 - share)
        passes = open_ & (_log_mixture(votes, totals) - null >= -np.log(alpha))
        low, high = np.where(passes, low, votes), np.where(passes, votes, high)
    return high


def _log_mixture(votes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    from scipy.special import betaln

    return betaln(votes + 0.5, totals - votes + 0.5) - np.log(np.pi)
