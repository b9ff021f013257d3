"""The velocity v and the diffusion D of `∂u/∂t = v·∇u + tr(D ∇²u)`."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from pdejax._util import checks, keys
from pdejax._util.rows import per_row
from pdejax._util.types import AnyArray, Scalar

# A constant for one example, or a function of `(x, t)` that returns one for each example.
Coefficient: TypeAlias = Scalar | AnyArray | Callable[[jax.Array, jax.Array], jax.Array]

# `sample(keys, like)`: independent entries of mean 0 and variance 1, each row from its own key.
Sampler: TypeAlias = Callable[[jax.Array, jax.Array], jax.Array]


class Local(NamedTuple):
    """The coefficients at a batch `[B, *S]`. The first axis of each has length B, or 1.

    Attributes:
        velocity: Broadcasts against the batch, or is None.
        diagonal: Broadcasts against the batch. `D = diag(diagonal) + factor factorᵀ`.
        factor: `[B or 1, *S, rank]`, or None.
    """

    velocity: jax.Array | None
    diagonal: jax.Array
    factor: jax.Array | None

    @property
    def is_isotropic(self) -> bool:
        return self.factor is None and self.diagonal.size == len(self.diagonal)

    def mean_diffusion(self) -> jax.Array:
        """`tr(D) / d`, of shape `[B or 1]`."""
        mean = self.diagonal.reshape(len(self.diagonal), -1).mean(1)
        if self.factor is None:
            return mean
        return mean + jnp.square(self.factor).sum(-1).reshape(len(self.factor), -1).mean(1)

    def noise(self, sample: Sampler, row_keys: jax.Array, x: jax.Array) -> jax.Array:
        """A draw of covariance D for each row of `x`."""
        draw = root(self.diagonal) * sample(row_keys, x)
        if self.factor is None:
            return draw
        weights = sample(
            keys.fold(row_keys, 1), jnp.zeros((len(x), self.factor.shape[-1]), x.dtype)
        )
        if len(self.factor) == 1:
            return draw + jnp.einsum("...r,br->b...", self.factor[0], weights)
        return draw + jnp.einsum("b...r,br->b...", self.factor, weights)

    def direction(self, sample: Sampler, row_keys: jax.Array, x: jax.Array) -> jax.Array:
        """A draw of covariance `D / mean_diffusion`.

        It is as long as an isotropic probe, so a stencil's step stays in input units.
        """
        if self.is_isotropic:
            return sample(row_keys, x)
        scale = per_row(self.mean_diffusion(), x)
        return self.noise(sample, row_keys, x) / jnp.sqrt(jnp.where(scale > 0, scale, 1))


@dataclasses.dataclass(frozen=True)
class Coefficients:
    """The coefficients as the user gave them. docs/equation.md lists the forms."""

    diffusion: Coefficient = 0.0
    diffusion_factor: Coefficient | None = None
    velocity: Coefficient | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not callable(value):
                _check_values(name, value)

    @property
    def are_constant(self) -> bool:
        return not any(callable(value) for value in vars(self).values())

    def at(self, x: jax.Array, t: jax.Array) -> Local:
        """Evaluates and checks them at the points `x` and the times `t`, which is `[B]`."""
        shape = x.shape[1:]
        diagonal = self._evaluate("diffusion", x, t)
        if diagonal.shape[1:] not in ((), shape):
            self._refuse("diffusion", diagonal, f"a number or a diagonal of shape {shape}", x)
        if diagonal.ndim == 1:
            diagonal = per_row(diagonal, x)
        factor = velocity = None
        if self.diffusion_factor is not None:
            factor = self._evaluate("diffusion_factor", x, t)
            if factor.shape[1:-1] != shape or factor.size == 0:
                wanted = f"of shape ({', '.join(map(str, shape))}, rank)"
                self._refuse("diffusion_factor", factor, wanted, x)
        if self.velocity is not None:
            velocity = self._evaluate("velocity", x, t)
            if velocity.shape[1:] != shape:
                self._refuse("velocity", velocity, f"of shape {shape}", x)
        return Local(velocity, diagonal, factor)

    def _evaluate(self, name: str, x: jax.Array, t: jax.Array) -> jax.Array:
        given = getattr(self, name)
        if not callable(given):
            return jnp.asarray(given, x.dtype)[None]
        value = given(x, t)
        _check_values(name, value)
        if np.shape(value)[:1] != (len(x),):
            raise ValueError(
                f"{name}(x, t) must return one value for each of the {len(x)} rows of x, "
                f"got shape {np.shape(value)}."
            )
        return jnp.asarray(value, x.dtype)

    def _refuse(self, name: str, value: jax.Array, wanted: str, x: jax.Array) -> None:
        each = "Each row of " if callable(getattr(self, name)) else ""
        hint = " Give a matrix D = L Lᵀ as diffusion_factor=L." if name == "diffusion" else ""
        raise ValueError(
            f"{each}{name} must be {wanted} for inputs of shape {x.shape}, "
            f"got shape {value.shape[1:]}.{hint}"
        )


def root(value: jax.Array) -> jax.Array:
    """The square root, with a finite gradient at zero. A traced negative value gives NaN."""
    return jnp.where(value == 0, 0, jnp.sqrt(jnp.where(value == 0, 1, value)))


def _check_values(name: str, value: Scalar | AnyArray) -> None:
    known = checks.concrete(value)
    if known is None:
        return
    if not jnp.issubdtype(known.dtype, jnp.number):
        raise TypeError(f"{name} must be numbers or a function of (x, t), got {value!r}.")
    if not np.isfinite(known).all():
        raise ValueError(f"{name} must be finite, but holds NaN or infinity.")
    if name == "diffusion" and (known < 0).any():
        raise ValueError(f"diffusion must not be negative, got {float(known.min()):g}.")
