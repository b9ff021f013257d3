"""Random crops: shifts for small images, and parts of any size for photographs."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

_MOST_STRETCH = 4 / 3


def crop_and_flip(keys: jax.Array, images: jax.Array, padding: int = 4) -> jax.Array:
    """Shifts each NHWC image by up to `padding` pixels, filling with black, and mirrors half."""

    def one(key: jax.Array, image: jax.Array) -> jax.Array:
        crop_key, flip_key = jax.random.split(key)
        top, left = jax.random.randint(crop_key, (2,), 0, 2 * padding + 1)
        padded = jnp.pad(image, ((padding, padding), (padding, padding), (0, 0)))
        image = lax.dynamic_slice(padded, (top, left, jnp.zeros_like(top)), image.shape)
        return jnp.where(jax.random.bernoulli(flip_key), image[:, ::-1], image)

    return jax.vmap(one)(keys, images)


def crop_box(
    draws: Any, least_area: float, aspect: float, height: int, width: int
) -> tuple[Any, Any, Any, Any]:
    """The left, top, right and bottom of a random resized crop (Szegedy et al., 2015).

    Its share of the area is uniform from `least_area` to 1, and its width over its height is
    log-uniform within 4/3 of `aspect`. A box that does not fit is shrunk until it does.

    Args:
        draws: Four uniform numbers, in a NumPy or a JAX array.
    """
    minimum = draws.__array_namespace__().minimum
    area = (least_area + (1 - least_area) * draws[0]) * height * width
    ratio = aspect * _MOST_STRETCH ** (2 * draws[1] - 1)
    wide = minimum(minimum((area * ratio) ** 0.5, height * ratio), width)
    tall = minimum(wide / ratio, height)
    left, top = draws[2] * (width - wide), draws[3] * (height - tall)
    return left, top, minimum(left + wide, width), minimum(top + tall, height)


def resized_crop_and_flip(keys: jax.Array, images: jax.Array, least_area: float) -> jax.Array:
    """Enlarges a random part of each NHWC image to its full size, and mirrors half."""
    size = images.shape[1:3]

    def one(key: jax.Array, image: jax.Array) -> jax.Array:
        draws = jax.random.uniform(key, (5,), jnp.float32)
        left, top, right, bottom = crop_box(draws, least_area, size[1] / size[0], *size)
        zoom = jnp.array(size, jnp.float32) / jnp.stack([bottom - top, right - left])
        shift = -zoom * jnp.stack([top, left])
        part = jax.image.scale_and_translate(
            image.astype(jnp.float32), image.shape, (0, 1), zoom, shift, "linear"
        )
        part = part.round() if image.dtype == jnp.uint8 else part
        part = part.clip(image.min(), image.max()).astype(
            image.dtype
        )  # Rounding must not leave it.
        return jnp.where(draws[4] < 0.5, part[:, ::-1], part)

    return jax.vmap(one)(keys, images)
