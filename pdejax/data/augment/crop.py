"""The standard augmentation of small images."""

import jax
import jax.numpy as jnp
from jax import lax


def crop_and_flip(keys: jax.Array, images: jax.Array, padding: int = 4) -> jax.Array:
    """Shifts each NHWC image by up to `padding` pixels, filling with black, and mirrors half."""

    def one(key: jax.Array, image: jax.Array) -> jax.Array:
        crop_key, flip_key = jax.random.split(key)
        top, left = jax.random.randint(crop_key, (2,), 0, 2 * padding + 1)
        padded = jnp.pad(image, ((padding, padding), (padding, padding), (0, 0)))
        image = lax.dynamic_slice(padded, (top, left, jnp.zeros_like(top)), image.shape)
        return jnp.where(jax.random.bernoulli(flip_key), image[:, ::-1], image)

    return jax.vmap(one)(keys, images)
