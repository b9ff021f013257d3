"""A short gradient ascent that can be paused, so that finished rows leave their batch."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from pdejax._util.rows import per_row, unit_rows
from pdejax.robustness.margins import Best, log_odds, pick
from pdejax.robustness.threats import Threat
from pdejax.robustness.threats.threat import finite
from pdejax.robustness.victim import Victim

ANY_CLASS = -1
_MOMENTUM = 0.6


def lead(logits: jax.Array, labels: jax.Array, targets: jax.Array) -> jax.Array:
    """How far the target leads the true class; for `ANY_CLASS`, all other classes together."""
    aimed = pick(logits, jnp.maximum(targets, 0)) - pick(logits, labels)
    return jnp.where(targets == ANY_CLASS, log_odds(logits, labels), aimed)


class Climb(NamedTuple):
    """Where each row's ascent stands.

    Attributes:
        momentum: A decaying sum of the gradients, each scaled to length 1.
        best: The point of the highest `lead` so far, or the error that ended the ascent.
    """

    point: jax.Array
    momentum: jax.Array
    best: Best


class Pace(NamedTuple):
    """The steps from `first` up to `last`, of a run of `total`. All rows have the same.

    Attributes:
        length: Of the run's first step, in radii. The others fall to zero along a cosine.
    """

    first: jax.Array
    last: jax.Array
    total: jax.Array
    length: jax.Array


def ascend(
    victim: Victim,
    threat: Threat,
    x: jax.Array,
    labels: jax.Array,
    targets: jax.Array,
    climb: Climb,
    pace: Pace,
) -> Climb:
    """A kernel. A run's last point is the one that is best if the model is linear."""

    def visit(state: tuple[jax.Array, Climb]) -> tuple[jax.Array, Climb]:
        step, (point, momentum, best) = state
        logits, leads, gradient = victim.gradient(lambda z: lead(z, labels, targets), point, None)
        best = best.offer(victim, point, logits, labels, leads)
        length = (pace.length * cosine(step / pace.total) * threat.radius).astype(x.dtype)
        moved, momentum = advance(threat, point, momentum, gradient, length)
        radius = jnp.asarray(threat.radius, x.dtype)
        moved = lax.cond(
            step == pace.total[0] - 2,
            lambda: x + radius * threat.steepest(momentum, x),
            lambda: moved,
        )
        return step + 1, Climb(threat.nearest(moved, x), momentum, best)

    return lax.while_loop(
        lambda s: (s[0] < pace.last[0]) & ~s[1].best.done.all(), visit, (pace.first[0], climb)
    )[1]


def advance(
    threat: Threat, point: jax.Array, momentum: jax.Array, gradient: jax.Array, length: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The point after a step of `[B]` lengths, not yet projected, and the new momentum."""
    momentum = _MOMENTUM * momentum + unit_rows(finite(gradient))
    return point + per_row(length, point) * threat.uphill(momentum, point), momentum


def cosine(progress: jax.Array) -> jax.Array:
    """Falls from 1 to 0."""
    return (1 + jnp.cos(jnp.pi * progress)) / 2
