"""Auto-PGD (Croce and Hein, 2020, "Reliable evaluation of adversarial robustness ...")."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from pdejax._util import keys
from pdejax._util.rows import per_row, where_rows
from pdejax.robustness.margins import Best, log_odds, margin, pick
from pdejax.robustness.threats import Threat
from pdejax.robustness.victim import Victim

_NEW_STEP_SHARE = 0.75  # α: the rest of a move repeats the last one.
_RISING_SHARE = 0.75  # ρ: with fewer rising steps than this, the step size is halved.

# Targets that are no class: they choose an untargeted loss.
CROSS_ENTROPY, ANY_CLASS = -1, -2


def loss(logits: jax.Array, labels: jax.Array, targets: jax.Array) -> jax.Array:
    """The cross-entropy, or the difference of logits ratio (DLR), which ignores their scale.

    DLR divides by a spread of the four largest logits. Fewer classes get the plain margin.
    """
    aimed = pick(logits, jnp.maximum(targets, 0)) - pick(logits, labels)
    lead = jnp.where(targets == ANY_CLASS, margin(logits, labels), aimed)
    if logits.shape[1] >= 4:
        top = lax.top_k(logits, 4)[0]
        floor = jnp.where(targets == ANY_CLASS, top[:, 2], (top[:, 2] + top[:, 3]) / 2)
        lead /= top[:, 0] - floor + 1e-12
    return jnp.where(targets == CROSS_ENTROPY, log_odds(logits, labels), lead)


def review_intervals(num_steps: int) -> np.ndarray:
    """For each step, the steps since the last review of the step size; 0 if none is due."""
    intervals, reviewed, percent, gap = np.zeros(num_steps, np.int32), 0, 22, 22
    while percent < 100:
        step = math.ceil(percent * num_steps / 100)
        if step > reviewed:
            intervals[step - 1], reviewed = step - reviewed, step
        gap = max(gap - 3, 6)
        percent += gap
    return intervals


class Iterate(NamedTuple):
    point: jax.Array
    value: jax.Array
    gradient: jax.Array


class _State(NamedTuple):
    step: jax.Array
    current: Iterate
    previous: jax.Array
    highest: Iterate
    step_size: jax.Array
    rises: jax.Array  # Since the last review.
    value_to_beat: jax.Array  # By the next review.
    best: Best


@dataclasses.dataclass(frozen=True)
class Apgd:
    """Gradient ascent with momentum, from a random point, that halves its step when it stalls."""

    num_steps: int

    def __call__(
        self,
        victim: Victim,
        threat: Threat,
        x: jax.Array,
        labels: jax.Array,
        targets: jax.Array,
        row_keys: jax.Array,
    ) -> jax.Array:
        intervals = jnp.asarray(review_intervals(self.num_steps))

        def visit(state: _State) -> _State:
            """Evaluates the current point, reviews the step size if that is due, and moves."""
            point, noise_keys = state.current.point, keys.fold(row_keys, state.step + 1)
            logits, value, gradient = victim.gradient(
                lambda z: loss(z, labels, targets), point, noise_keys
            )
            current = Iterate(point, value.astype(x.dtype), gradient)
            first = state.step == 0
            highest = choose((current.value > state.highest.value) | first, current, state.highest)
            rises = state.rises + ((current.value > state.current.value) & ~first)

            interval = jnp.where(first, 0, intervals[jnp.maximum(state.step - 1, 0)])
            stalled = (rises < _RISING_SHARE * interval) | (highest.value <= state.value_to_beat)
            halve = stalled & (interval > 0)
            current = choose(halve, highest, current)
            step_size = jnp.where(halve, state.step_size / 2, state.step_size)
            # A step size that was just halved is not halved again merely for want of a record.
            to_beat = jnp.where(halve, -jnp.inf, highest.value)

            direction = per_row(step_size, x) * threat.steepest(current.gradient, x)
            move = threat.project(current.point + direction, x) - current.point
            share = jnp.where(first, 1, _NEW_STEP_SHARE).astype(x.dtype)
            move = share * move + (1 - share) * (current.point - state.previous)
            return _State(
                step=state.step + 1,
                current=current._replace(point=threat.project(current.point + move, x)),
                previous=current.point,
                highest=highest,
                step_size=step_size,
                rises=jnp.where(interval > 0, 0, rises),
                value_to_beat=jnp.where(first | (interval > 0), to_beat, state.value_to_beat),
                best=state.best.offer(victim, point, logits, labels),
            )

        zeros = jnp.zeros(len(x), x.dtype)
        start = Iterate(threat.sample(keys.fold(row_keys, 0), x), zeros, jnp.zeros_like(x))
        state = _State(
            step=jnp.zeros((), jnp.int32),
            current=start,
            previous=start.point,
            highest=start,
            step_size=zeros + 2 * jnp.asarray(threat.radius, x.dtype),
            rises=jnp.zeros(len(x), jnp.int32),
            value_to_beat=zeros,
            best=Best.start(x),
        )
        state = lax.while_loop(
            lambda s: (s.step <= self.num_steps) & ~s.best.done.all(), visit, state
        )
        return state.best.point


def choose(condition: jax.Array, new: Iterate, old: Iterate) -> Iterate:
    return Iterate(*(where_rows(condition, a, b) for a, b in zip(new, old, strict=True)))
