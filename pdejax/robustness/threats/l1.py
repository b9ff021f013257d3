"""ℓ1: the sum of the changes is limited, so the strongest attacks change few features."""

import dataclasses

import jax
import jax.numpy as jnp

from pdejax._util import keys
from pdejax._util.rows import per_row, row_norm, row_sum
from pdejax.robustness.threats.threat import Path, Threat, finite, follow, relative

_DENSITY = 0.03  # The share of the features that one of many steps changes.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class L1(Threat):
    """Its projection is exact, bounds included, as Croce and Hein (2021) show that it must be."""

    norm, order, dual = "l1", 1, "linf"

    def uphill(self, gradient: jax.Array, point: jax.Array) -> jax.Array:
        """Shared by the steepest features that can still move, by their lead over the others.

        A network bends too much for steps that change only its very steepest features.
        """
        gradient = self.stretch(finite(gradient))
        weights = relative(gradient * (self._room(point, gradient) > 0))
        chosen = _largest(weights, jnp.ceil(jnp.full(len(point), _DENSITY * point[0].size)))
        floor = row_norm(jnp.where(chosen > 0, 0, weights), "linf")
        return self._along(gradient, chosen * (weights - per_row(floor, point)))

    def sparse(self, gradient: jax.Array, count: jax.Array) -> jax.Array:
        """A move of length 1 that is shared evenly by the `count` steepest features."""
        gradient = self.stretch(finite(gradient))
        return self._along(gradient, _largest(relative(gradient), count))

    def _along(self, gradient: jax.Array, sizes: jax.Array) -> jax.Array:
        return self.stretch(jnp.sign(gradient) * sizes / per_row(row_sum(sizes).clip(1e-30), sizes))

    def _shrink(self, sizes: jax.Array, room: jax.Array, radius: jax.Array) -> jax.Array:
        return follow(lambda multiple: (sizes - 1 / multiple).clip(0, room), row_sum, radius, sizes)

    def _steepest(self, gradient: jax.Array, x: jax.Array) -> jax.Array:
        """Toward the best corner: the steepest features go to their bounds, one after another."""
        path = self._cheapest(relative(gradient), self._room(x, gradient))
        radius = self._radii(None, x)
        sizes = follow(path, row_sum, radius, x)
        return jnp.sign(gradient) * sizes / per_row(radius.clip(1e-30), x)

    def _cheapest(self, weights: jax.Array, room: jax.Array) -> Path:
        return lambda multiple: jnp.where(multiple * weights >= 1, room, 0)

    def _uniform(self, row_keys: jax.Array, x: jax.Array) -> jax.Array:
        """Exponential sizes, as shares of their sum with one more, are uniform in a simplex."""
        sizes = -jnp.log1p(-keys.uniform_like(keys.fold(row_keys, 0), x))
        slack = -jnp.log1p(-keys.uniform_like(keys.fold(row_keys, 1), row_sum(x)))
        signs = keys.rademacher_like(keys.fold(row_keys, 2), x)
        return signs * sizes / per_row(row_sum(sizes) + slack, x)


def _largest(weights: jax.Array, count: jax.Array) -> jax.Array:
    """1 at the `count` largest weights of each row, and 0 elsewhere. Ties share their places."""
    return follow(
        lambda multiple: (multiple * weights >= 1).astype(weights.dtype),
        row_sum,
        count.astype(weights.dtype),
        weights,
    )
