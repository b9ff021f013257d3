"""ℓ∞: each feature may move by the radius."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np

from pdejax._util import checks, keys
from pdejax._util.rows import per_feature, per_row
from pdejax.robustness.threats.threat import Path, Threat


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Linf(Threat):
    norm, order, dual = "linf", math.inf, "l1"

    def validate(self) -> None:
        if self.bounds is None or not checks.all_concrete(self):
            return
        epsilon, low, high = map(np.asarray, (self.epsilon, *self.bounds))
        if (epsilon > high - low).all():
            raise ValueError(
                f"epsilon={epsilon.max():g} is wider than the whole input range [{low.min():g}, "
                f"{high.max():g}]. It is in input units: did you mean {epsilon.max():g}/255?"
            )

    def project(self, point: jax.Array, x: jax.Array) -> jax.Array:
        epsilon = per_feature(self.epsilon, x)
        return self.clip(jnp.clip(point, x - epsilon, x + epsilon))

    def _shrink(self, sizes: jax.Array, room: jax.Array, radius: jax.Array) -> jax.Array:
        return jnp.minimum(sizes, per_row(radius, sizes))

    def _steepest(self, gradient: jax.Array, x: jax.Array) -> jax.Array:
        return jnp.sign(gradient)

    def _cheapest(self, weights: jax.Array, room: jax.Array) -> Path:
        return lambda multiple: jnp.minimum(multiple, room) * (weights > 0)

    def _uniform(self, row_keys: jax.Array, x: jax.Array) -> jax.Array:
        return keys.uniform_like(row_keys, x) * 2 - 1
