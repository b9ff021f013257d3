"""Targeted FAB (Croce and Hein, 2020, "Minimally distorted adversarial examples ...")."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import lax

from pdejax._util.losses import is_correct
from pdejax._util.rows import per_row, row_sum, where_rows
from pdejax.robustness.margins import clearly_wrong, pick
from pdejax.robustness.threats import Threat
from pdejax.robustness.victim import Victim

_MAX_BIAS = 0.1  # α: how far a step may lean toward the clean point.
_OVERSHOOT = 1.05  # η
_RETREAT = 0.9  # β: after a success, the share of the distance that is kept.

_State = tuple[jax.Array, jax.Array, jax.Array, jax.Array]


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
        def walk(state: _State) -> _State:
            step, point, nearest, distance = state
            _, lead, normal = victim.gradient(
                lambda z: pick(z, targets) - pick(z, labels), point, None
            )
            lead = lead.astype(x.dtype)
            here = threat.to_plane(point, normal, -lead)
            home = threat.to_plane(x, normal, -lead - row_sum(normal * (x - point)))
            near, far = threat.distance(point + here, point), threat.distance(x + home, x)
            bias = per_row(jnp.minimum(jnp.nan_to_num(near / (near + far)), _MAX_BIAS), x)
            point = (1 - bias) * (point + _OVERSHOOT * here) + bias * (x + _OVERSHOOT * home)
            point = threat.clip(point)

            logits, length = victim.logits(point, None), threat.distance(point, x)
            wrong = ~is_correct(logits, labels)
            # An error outside the ball is kept only for want of one inside, which must be clear.
            counts = jnp.where(length > threat.radius, wrong, clearly_wrong(logits, labels))
            closer = counts & (length < distance) & (distance > threat.radius)
            return (
                step + 1,
                where_rows(wrong, x + _RETREAT * (point - x), point),
                where_rows(closer, point, nearest),
                jnp.where(closer, length, distance),
            )

        start = (x + threat.sample(row_keys, x)) / 2 if self.random_start else x
        state = (jnp.zeros((), jnp.int32), start, x, jnp.full(len(x), jnp.inf, x.dtype))
        return lax.while_loop(
            lambda s: (s[0] < self.num_steps) & (s[3] > threat.radius).any(), walk, state
        )[2]
