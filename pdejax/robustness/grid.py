"""Exhaustive search, for inputs of one or two dimensions."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from pdejax.robustness.margins import Best
from pdejax.robustness.threat import Threat
from pdejax.robustness.victim import Victim

MAX_DIMENSION = 2


@dataclasses.dataclass(frozen=True)
class Grid:
    """Tries `side²` points of the box around each input. Those outside the ball move to its rim."""

    side: int

    def __call__(
        self,
        victim: Victim,
        threat: Threat,
        x: jax.Array,
        labels: jax.Array,
        targets: jax.Array,
        row_keys: jax.Array,
    ) -> jax.Array:
        dimension = x[0].size
        axes = [np.linspace(-1, 1, self.side ** (MAX_DIMENSION // dimension))] * dimension
        offsets = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 1, *x.shape[1:])

        def visit(best: Best, offset: jax.Array) -> tuple[Best, None]:
            point = threat.project(x + jnp.asarray(threat.epsilon, x.dtype) * offset, x)
            # One noise for all points, so that a random model's margins can be compared.
            return best.offer(victim, point, victim.logits(point, row_keys[0]), labels), None

        return lax.scan(visit, Best.start(x), jnp.asarray(offsets, x.dtype))[0].point
