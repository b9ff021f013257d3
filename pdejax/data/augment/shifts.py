"""Five single transforms, to train on one and test on the others. Each returns floats in [0, 1]."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from pdejax.data.augment import ops
from pdejax.data.dataset import as_float


def _one_op(name: str, low: float, high: float) -> Callable[..., jax.Array]:
    def shift(key: jax.Array, image: jax.Array) -> jax.Array:
        value = jax.random.uniform(key, minval=low, maxval=high)
        return as_float(ops.apply(ops.as_levels(image), jnp.int32(ops.OPS.index(name)), value))

    return shift


def _smoothed(planes: jax.Array, sigma: jax.Array | float) -> jax.Array:
    """`[H, W, C]` under a Gaussian, normalised over the pixels that exist."""

    def weights(size: int) -> jax.Array:
        places = jnp.arange(size, dtype=jnp.float32)
        return jax.nn.softmax(-0.5 * jnp.square((places[:, None] - places[None]) / sigma))

    return jnp.einsum("yi,xj,ijc->yxc", *map(weights, planes.shape[:2]), planes)


def _blur(key: jax.Array, image: jax.Array) -> jax.Array:
    """A Gaussian of 0.5 to 1.5 pixels."""
    sigma = jax.random.uniform(key, (), jnp.float32, 0.5, 1.5)
    return _smoothed(as_float(image), sigma).clip(0, 1)


def _elastic(key: jax.Array, image: jax.Array) -> jax.Array:
    """A displacement that is smooth over a tenth of the image, and a twentieth of it in RMS."""
    size = image.shape[:2]
    field = _smoothed(jax.random.normal(key, (*size, 2), jnp.float32), min(size) / 10)
    field *= min(size) / 20 / jnp.sqrt(jnp.square(field).mean())
    rows, columns = jnp.indices(size) + jnp.moveaxis(field, -1, 0)
    return ops.sample(as_float(image), rows, columns)


SHIFTS = {
    "rotation": jax.vmap(_one_op("rotate", -20, 20)),
    "blur": jax.vmap(_blur),
    "elastic": jax.vmap(_elastic),
    "invert": jax.vmap(_one_op("invert", 0, 0)),
    "brightness": jax.vmap(_one_op("brightness", 0.4, 1.6)),
}
