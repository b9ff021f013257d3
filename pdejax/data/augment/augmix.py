"""AugMix (Hendrycks et al., 2020)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from pdejax._util.types import Scalar
from pdejax.data.augment import ops

_MAX_DEPTH = 3


class Recipe(NamedTuple):
    """The draws for one image. `ops` and `values` are `[width, 3]`, and a chain uses `depths`.

    Attributes:
        weights: Of each chain in the result. The original has the rest.
    """

    ops: jax.Array
    values: jax.Array
    depths: jax.Array
    weights: jax.Array


def augmix(
    keys: jax.Array,
    images: jax.Array,
    *,
    severity: Scalar = 3.0,
    width: int = 3,
    all_ops: bool = False,
) -> jax.Array:
    """Each image blended with `width` random chains of 1 to 3 ops, as floats in [0, 1].

    `all_ops` adds colour, contrast, brightness and sharpness, which overlap the corruptions.
    """
    recipes = jax.vmap(lambda key: draw(key, images.shape[1:3], severity, width, all_ops))(keys)
    return ops.each_image(mix, ops.as_levels(images), recipes)


def draw(
    key: jax.Array, size: tuple[int, ...], severity: Scalar, width: int, all_ops: bool
) -> Recipe:
    uniform = jax.random.uniform(key, (3 * _MAX_DEPTH + 3, width), jnp.float32)
    choice, strength, side = uniform[:-3].reshape(3, width, _MAX_DEPTH)
    depth, share, blend = uniform[-3:]
    level, sign = 0.1 + (severity - 0.1) * strength, jnp.where(side < 0.5, -1, 1)
    values = {
        "autocontrast": level,
        "equalize": level,
        "posterize": 4 - jnp.floor(0.4 * level),
        "solarize": 256 - jnp.floor(25.6 * level),
        "rotate": sign * jnp.floor(3 * level),
        "shear_x": sign * 0.03 * level,
        "shear_y": sign * 0.03 * level,
        "translate_x": sign * jnp.floor(level * size[1] / 30),
        "translate_y": sign * jnp.floor(level * size[0] / 30),
    }
    if all_ops:
        values |= dict.fromkeys(
            ("color", "contrast", "brightness", "sharpness"), 0.18 * level + 0.1
        )
    chosen = (choice * len(values)).astype(jnp.int32)
    exponential = 1e-12 - jnp.log1p(-share)  # Normalised, these are Dirichlet(1).
    return Recipe(
        jnp.array([ops.OPS.index(name) for name in values])[chosen],
        jnp.choose(chosen, list(values.values()), mode="clip"),
        1 + (depth * _MAX_DEPTH).astype(jnp.int32),
        blend[0] * exponential / exponential.sum(),
    )


def mix(image: jax.Array, recipe: Recipe) -> jax.Array:
    def add(total: jax.Array, chain: Recipe) -> tuple[jax.Array, None]:
        return total + chain.weights * ops.chain(image, chain.ops, chain.values, chain.depths), None

    total, _ = lax.scan(add, (1 - recipe.weights.sum()) * image, recipe)
    return jnp.minimum(total / 255, 1)
