"""ℓ2: the Euclidean length of the change is limited."""

import dataclasses
import functools

import jax
import jax.numpy as jnp

from pdejax._util import keys
from pdejax._util.rows import per_feature, per_row, row_norm, row_sum, unit_rows
from pdejax.robustness.threats.threat import Path, Threat, follow


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class L2(Threat):
    norm, order, dual = "l2", 2, "l2"

    def project(self, point: jax.Array, x: jax.Array) -> jax.Array:
        """Onto the ball and then into the bounds, which can leave some of the radius unused."""
        shift, epsilon = self.unstretch(point - x), per_feature(self.epsilon, x)
        outside = per_row(row_norm(shift, "l2") >= self._radii(None, x), x) | (epsilon == 0)
        return self.clip(jnp.where(outside, x + epsilon * unit_rows(shift), point))

    def _shrink(self, sizes: jax.Array, room: jax.Array, radius: jax.Array) -> jax.Array:
        path = self._cheapest(sizes, jnp.minimum(sizes, room))
        return follow(path, functools.partial(row_norm, norm="l2"), radius, sizes)

    def _steepest(self, gradient: jax.Array, x: jax.Array) -> jax.Array:
        return unit_rows(gradient)

    def _cheapest(self, weights: jax.Array, room: jax.Array) -> Path:
        return lambda multiple: jnp.minimum(multiple * weights, room)

    def _uniform(self, row_keys: jax.Array, x: jax.Array) -> jax.Array:
        radius = keys.uniform_like(keys.fold(row_keys, 1), row_sum(x)) ** (1 / x[0].size)
        return per_row(radius, x) * unit_rows(keys.normal_like(keys.fold(row_keys, 0), x))
