"""Targeted FAB (Croce and Hein, 2020, "Minimally distorted adversarial examples ...")."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import lax

from pdejax._util.rows import per_row, row_norm, where_rows
from pdejax.robustness.margins import clearly_wrong, pick
from pdejax.robustness.threat import Threat
from pdejax.robustness.victim import Victim

_MAX_BIAS = 0.1  # α: how far a step may lean toward the clean point.
_OVERSHOOT = 1.05  # η
_RETREAT = 0.9  # β: after a success, the share of the distance that is kept.
_NEWTON_STEPS = 8

_State = tuple[jax.Array, jax.Array, jax.Array, jax.Array]


def to_hyperplane(
    threat: Threat, point: jax.Array, normal: jax.Array, gain: jax.Array
) -> jax.Array:
    """The shortest move within the bounds for which `⟨normal, move⟩ = gain`, or nearest to it.

    In both norms the move is a multiple of the steepest direction, clipped to the bounds. The
    gain is concave and piecewise linear in that multiple, so Newton's method from zero finds it
    in a few steps, with no sorting.
    """
    normal = normal * per_row(jnp.sign(gain), point)
    direction = threat.steepest(normal)
    room = jnp.full_like(point, jnp.inf)
    if threat.bounds is not None:
        room = jnp.where(direction > 0, threat.bounds[1] - point, point - threat.bounds[0])
    speed, weight, rows = jnp.abs(direction), jnp.abs(normal), tuple(range(1, point.ndim))

    def refine(_: int, multiple: jax.Array) -> jax.Array:
        length = per_row(multiple, point) * speed
        lacking = jnp.abs(gain) - (weight * jnp.minimum(length, room)).sum(rows)
        slope = jnp.where(length < room, weight * speed, 0).sum(rows)
        return multiple + jnp.where(slope > 0, lacking / slope, 0)

    multiple = lax.fori_loop(0, _NEWTON_STEPS, refine, jnp.zeros_like(gain))
    return jnp.nan_to_num(jnp.sign(direction) * jnp.minimum(per_row(multiple, point) * speed, room))


@dataclasses.dataclass(frozen=True)
class Fab:
    """Walks along the linearised boundary with a target class, toward the clean point.

    It returns the nearest error that it found, which may lie outside the ball.
    """

    num_steps: int
    random_start: bool = False

    def __call__(
        self,
        victim: Victim,
        threat: Threat,
        x: jax.Array,
        labels: jax.Array,
        targets: jax.Array,
        row_keys: jax.Array,
    ) -> jax.Array:
        rows = tuple(range(1, x.ndim))

        def walk(state: _State) -> _State:
            step, point, nearest, distance = state
            _, lead, normal = victim.gradient(
                lambda z: pick(z, targets) - pick(z, labels), point, None
            )
            lead = lead.astype(x.dtype)
            here = to_hyperplane(threat, point, normal, -lead)
            home = to_hyperplane(threat, x, normal, -lead - (normal * (x - point)).sum(rows))
            near, far = row_norm(here, threat.norm), row_norm(home, threat.norm)
            bias = per_row(jnp.minimum(jnp.nan_to_num(near / (near + far)), _MAX_BIAS), x)
            point = (1 - bias) * (point + _OVERSHOOT * here) + bias * (x + _OVERSHOOT * home)
            point = threat.clip(point)

            wrong = clearly_wrong(victim.logits(point, None), labels)
            length = row_norm(point - x, threat.norm)
            closer = wrong & (length < distance) & (distance > threat.epsilon)
            return (
                step + 1,
                where_rows(wrong, x + _RETREAT * (point - x), point),
                where_rows(closer, point, nearest),
                jnp.where(closer, length, distance),
            )

        start = (x + threat.sample(row_keys, x)) / 2 if self.random_start else x
        state = (jnp.zeros((), jnp.int32), start, x, jnp.full(len(x), jnp.inf, x.dtype))
        return lax.while_loop(
            lambda s: (s[0] < self.num_steps) & (s[3] > threat.epsilon).any(), walk, state
        )[2]
