"""How wrong a prediction is, and the most wrong point that a search has seen."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pdejax._util.rows import where_rows
from pdejax.robustness.victim import Victim

# A search goes on until a wrong class leads by this share of the largest logit, so that its
# result stays wrong under the rounding of another batch size or device.
CLEAR_LEAD = 1e-4


def pick(logits: jax.Array, classes: jax.Array) -> jax.Array:
    return jnp.take_along_axis(logits, classes[:, None], axis=1)[:, 0]


def margin(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """The lead of the best wrong class over the true one."""
    return _others(logits, labels).max(1) - pick(logits, labels)


def log_odds(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """`log((1 − p) / p)` of the true class, which rises and points as the cross-entropy does.

    The cross-entropy's own gradient is rounded away once the true class leads by about 17.
    """
    return jax.nn.logsumexp(_others(logits, labels), axis=1) - pick(logits, labels)


def _others(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return jnp.where(jax.nn.one_hot(labels, logits.shape[1], dtype=bool), -jnp.inf, logits)


def wrong_classes(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`[B, C − 1]`: the other classes, from the highest logit down."""
    by_logit = np.argsort(-logits, axis=1, kind="stable")
    return by_logit[by_logit != labels[:, None]].reshape(len(logits), -1)


def clearly_wrong(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """NaN counts as wrong."""
    scale = jnp.where(jnp.isfinite(logits), jnp.abs(logits), 0).max(1)
    return (margin(logits, labels) > CLEAR_LEAD * scale) | jnp.isnan(logits).any(1)


class Best(NamedTuple):
    """For each example: the point of highest score so far, and whether that ends its search."""

    point: jax.Array
    score: jax.Array
    done: jax.Array

    @classmethod
    def start(cls, x: jax.Array) -> "Best":
        return cls(x, jnp.full(len(x), -jnp.inf, x.dtype), jnp.zeros(len(x), bool))

    def offer(
        self,
        victim: Victim,
        point: jax.Array,
        logits: jax.Array,
        labels: jax.Array,
        scores: jax.Array | None = None,
    ) -> "Best":
        """Keeps the better points. By default the score is the margin."""
        scores = margin(logits, labels) if scores is None else scores
        scores = jnp.where(jnp.isnan(logits).any(1), jnp.inf, scores)
        # A random model's first error may be luck, so its search runs to the end.
        done = clearly_wrong(logits, labels) & (victim.noise_samples is None)
        better = ((scores > self.score) | done) & ~self.done
        return Best(
            where_rows(better, point, self.point),
            jnp.where(better, scores.astype(self.score.dtype), self.score),
            self.done | done,
        )
