"""Arithmetic on each row of a batch of any shape."""

import jax
import jax.numpy as jnp

from pdejax._util.types import PerFeature

_ORDERS = {"l1": 1, "l2": 2}


def per_row(values: jax.Array, x: jax.Array) -> jax.Array:
    """`[B]` values, shaped to broadcast against the batch `x`."""
    return values.reshape(-1, *(1,) * (x.ndim - 1))


def per_feature(values: PerFeature, x: jax.Array) -> jax.Array:
    """Values that broadcast against one example, shaped to broadcast against the batch `x`."""
    array = jnp.asarray(values, x.dtype)
    return array.reshape(*(1,) * (x.ndim - array.ndim), *array.shape) if array.ndim else array


def row_sum(x: jax.Array) -> jax.Array:
    return x.reshape(len(x), -1).sum(1)


def row_norm(x: jax.Array, norm: str) -> jax.Array:
    """The `[B]` lengths of the rows of `x`."""
    flat = x.reshape(len(x), -1)
    return jnp.abs(flat).max(1) if norm == "linf" else jnp.linalg.norm(flat, _ORDERS[norm], axis=1)


def unit_rows(x: jax.Array) -> jax.Array:
    """Rows scaled to ℓ2 length 1; zero rows stay zero."""
    for norm in ("linf", "l2"):  # By the largest entry first: the square of 1e-20 underflows.
        length = per_row(row_norm(x, norm), x)
        x = x / jnp.where(length > 0, length, 1)
    return x


def where_rows(condition: jax.Array, new: jax.Array, old: jax.Array) -> jax.Array:
    return jnp.where(per_row(condition, new), new, old)
