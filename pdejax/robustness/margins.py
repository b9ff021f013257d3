"""How wrong a prediction is, and the most wrong point that a search has seen."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from pdejax._util.rows import where_rows
from pdejax.robustness.victim import Victim

# A search goes on until a wrong class leads by this share of the largest logit, so that its
# result stays wrong under the rounding of another batch size or device.
CLEAR_LEAD = 1e-4


def pick(logits: jax.Array, classes: jax.Array) -> jax.Array:
    return jnp.take_along_axis(logits, classes[:, None], axis=1)[:, 0]


def margin(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """The lead of the best wrong class over the true one."""
    others = jnp.where(jax.nn.one_hot(labels, logits.shape[1], dtype=bool), -jnp.inf, logits)
    return others.max(1) - pick(logits, labels)


def clearly_wrong(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """NaN counts as wrong."""
    scale = jnp.where(jnp.isfinite(logits), jnp.abs(logits), 0).max(1)
    return (margin(logits, labels) > CLEAR_LEAD * scale) | jnp.isnan(logits).any(1)


class Best(NamedTuple):
    """For each example: the point of highest margin so far, and whether that ends its search."""

    point: jax.Array
    margin: jax.Array
    done: jax.Array

    @classmethod
    def start(cls, x: jax.Array) -> "Best":
        return cls(x, jnp.full(len(x), -jnp.inf, x.dtype), jnp.zeros(len(x), bool))

    def offer(
        self, victim: Victim, point: jax.Array, logits: jax.Array, labels: jax.Array
    ) -> "Best":
        lead = jnp.where(jnp.isnan(logits).any(1), jnp.inf, margin(logits, labels))
        better = (lead > self.margin) & ~self.done
        # A random model's first error may be luck, so its search runs to the end.
        done = better & clearly_wrong(logits, labels) & (victim.noise_samples is None)
        return Best(
            where_rows(better, point, self.point),
            jnp.where(better, lead.astype(self.margin.dtype), self.margin),
            self.done | done,
        )
