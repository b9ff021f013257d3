"""The objective that PDE+ learns its diffusion by (Yuan et al., 2024)."""

from typing import Any

import jax
import jax.numpy as jnp

from pdejax._util import checks
from pdejax._util.types import PyTree, Scalar


def coverage_loss(
    features: PyTree, augmented: PyTree, variance: PyTree, *, min_variance: Scalar = 1e-6
) -> jax.Array:
    """How unlikely the features of an augmented view are under a Gaussian about `features`.

    It is the mean of `½ (log v + (hᵃ − h)² / v)` over the elements of each stage, and then over
    the stages. Its minimum is at `v = E (hᵃ − h)²`. Its gradient reaches v alone, since a network
    could otherwise lower it by making all features equal. Update only the diffusion blocks by it.

    Args:
        features: h, an array, or a list or other pytree with one for each stage.
        augmented: hᵃ, shaped like h.
        variance: v, shaped like h or one number for each stage. It is the square of the scale
            that a `DiffusionBlock` returns.
        min_variance: The floor of v, so that a variance of zero gives no NaN.

    Examples:
        >>> float(coverage_loss(jnp.zeros(3), jnp.full(3, 2.0), 1.0))
        2.0
    """
    checks.positive("min_variance", min_variance)
    structure: Any = jax.tree.structure(features)
    for name, tree in (("augmented", augmented), ("variance", variance)):
        if not structure.num_leaves or structure != jax.tree.structure(tree):
            raise ValueError(
                f"features and {name} must hold the same stages, at least one; "
                f"got {structure} and {jax.tree.structure(tree)}."
            )

    def stage_loss(h: jax.Array, other: jax.Array, v: jax.Array) -> jax.Array:
        if jnp.shape(other) != jnp.shape(h) or jnp.shape(v) not in ((), jnp.shape(h)):
            raise ValueError(
                f"augmented and variance must be shaped like the features, {jnp.shape(h)}; "
                f"got {jnp.shape(other)} and {jnp.shape(v)}."
            )
        known = checks.concrete(v)
        if known is not None and (known < 0).any():
            raise ValueError(f"variance must not be negative, got {known.min():g}.")
        wide = jnp.result_type(h, jnp.float32)  # Half precision overflows on 1 / min_variance.
        v = jnp.maximum(jnp.asarray(v, wide), min_variance)
        gap = jax.lax.stop_gradient(jnp.asarray(other, wide) - jnp.asarray(h, wide))
        return 0.5 * (jnp.log(v) + jnp.square(gap) / v).mean()

    losses = jax.tree.leaves(jax.tree.map(stage_loss, features, augmented, variance))
    return jnp.stack(losses).mean()
