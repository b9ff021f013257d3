"""What an attacker may do: a ball around each input, cut by the bounds of the data."""

import dataclasses

import jax
import jax.numpy as jnp

from pdejax._util import checks, keys
from pdejax._util.rows import per_row, row_norm, unit_rows
from pdejax._util.types import Bounds, Scalar

NORMS = ("linf", "l2")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Threat:
    """The points within `epsilon` of an input, in `norm`, that are also within `bounds`."""

    epsilon: Scalar
    norm: str = dataclasses.field(metadata={"static": True})
    bounds: Bounds

    def validate(self) -> None:
        checks.non_negative("epsilon", self.epsilon)
        checks.choice("norm", self.norm, NORMS)
        if self.norm != "linf" or self.bounds is None:
            return
        epsilon, low, high = map(checks.concrete, (self.epsilon, *self.bounds))
        if epsilon is not None and low is not None and high is not None and epsilon > high - low:
            raise ValueError(
                f"epsilon={epsilon:g} is wider than the whole input range [{low:g}, {high:g}]. "
                f"It is in input units: did you mean {epsilon:g}/255?"
            )

    def clip(self, x: jax.Array) -> jax.Array:
        if self.bounds is None:
            return x
        return jnp.clip(x, *(jnp.asarray(bound, x.dtype) for bound in self.bounds))

    def project(self, point: jax.Array, x: jax.Array) -> jax.Array:
        """Moves `point` into the ball around `x`, then into the bounds."""
        epsilon = jnp.asarray(self.epsilon, x.dtype)
        if self.norm == "linf":
            return self.clip(jnp.clip(point, x - epsilon, x + epsilon))
        outside = per_row(row_norm(point - x, "l2") >= epsilon, x)
        return self.clip(jnp.where(outside, x + epsilon * unit_rows(point - x), point))

    def steepest(self, gradient: jax.Array) -> jax.Array:
        """The step of length 1 that gains most along `gradient`. NaN entries count as zero."""
        gradient = jnp.nan_to_num(gradient, posinf=1e30, neginf=-1e30)
        return jnp.sign(gradient) if self.norm == "linf" else unit_rows(gradient)

    def sample(self, row_keys: jax.Array, x: jax.Array) -> jax.Array:
        """A uniform point of the ball around each row of `x`, clipped to the bounds."""
        if self.norm == "linf":
            offset = keys.uniform_like(row_keys, x) * 2 - 1
        else:
            radius = keys.uniform_like(keys.fold(row_keys, 1), row_norm(x, "l2")) ** (1 / x[0].size)
            offset = per_row(radius, x) * unit_rows(keys.normal_like(keys.fold(row_keys, 0), x))
        return self.project(x + jnp.asarray(self.epsilon, x.dtype) * offset, x)
