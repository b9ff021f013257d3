"""Exhaustive search, for inputs of one or two dimensions."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from pdejax._util.rows import per_feature
from pdejax.robustness.margins import Best
from pdejax.robustness.threats import Threat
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
        def visit(best: Best, offset: jax.Array) -> tuple[Best, None]:
            point = threat.project(x + per_feature(threat.epsilon, x) * offset, x)
            # One noise for all points, so that a random model's margins can be compared.
            return best.offer(victim, point, victim.logits(point, row_keys), labels), None

        return lax.scan(visit, Best.start(x), self.offsets(x))[0].point

    def offsets(self, x: jax.Array) -> jax.Array:
        """The points of the box from −1 to 1, each as a batch of one."""
        dimension = x[0].size
        axes = [np.linspace(-1, 1, self.side ** (MAX_DIMENSION // dimension))] * dimension
        return jnp.asarray(np.stack(np.meshgrid(*axes), -1).reshape(-1, 1, *x.shape[1:]), x.dtype)
