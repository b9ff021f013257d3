"""Which wrong classes are worth aiming for."""

import jax
import jax.numpy as jnp
import numpy as np

from pdejax._util.rows import row_sum
from pdejax.robustness.climb import lead
from pdejax.robustness.contest import Contest
from pdejax.robustness.threats import Threat
from pdejax.robustness.victim import Victim

_CANDIDATES = 100


def nearest_classes(contest: Contest, rows: np.ndarray, count: int) -> np.ndarray:
    """`[rows, count]`: the classes whose linearised boundaries are nearest, in no fixed order.

    Among many classes, a high logit says less than a steep one. So the 100 highest are ranked by
    one gradient each, as in MALT (Melamed et al., 2024).
    """
    candidates = contest.wrong_classes[rows, :_CANDIDATES].astype(np.int32)
    if candidates.shape[1] <= count:
        return candidates
    pairs = np.repeat(rows, candidates.shape[1]), candidates.ravel()
    distances = contest.attack("ranking targets", _plane_distance, *pairs)
    order = np.argsort(distances.reshape(candidates.shape), axis=1, kind="stable")
    return np.take_along_axis(candidates, order[:, :count], axis=1)


def plane_step(
    victim: Victim, threat: Threat, x: jax.Array, labels: jax.Array, targets: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The shortest move to the linearised boundary with each target, and the share that it gets."""
    _, leads, gradient = victim.gradient(lambda z: lead(z, labels, targets), x, None)
    gaps = jnp.maximum(-leads, 1e-30).astype(x.dtype)
    move = threat.to_plane(x, gradient, gaps)
    return move, jnp.nan_to_num(row_sum(gradient * move) / gaps)


def _plane_distance(
    victim: Victim, threat: Threat, x: jax.Array, labels: jax.Array, targets: jax.Array
) -> jax.Array:
    move, share = plane_step(victim, threat, x, labels, targets)
    return jnp.where(share > 0, threat.distance(x + move, x) / share, jnp.inf)
