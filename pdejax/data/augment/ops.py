"""Pillow's image operations in JAX, each on one uint8 `[H, W, C]` image and one value.

They agree with Pillow's to a grey level. Colour, contrast, brightness and sharpness round down,
as Pillow did before version 13.1, and so when AugMix and AutoAugment were published.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from pdejax._util.types import PyTree


def _autocontrast(image: jax.Array, _: jax.Array) -> jax.Array:
    levels = image.astype(jnp.float32)
    low, high = levels.min((0, 1), keepdims=True), levels.max((0, 1), keepdims=True)
    # The half keeps a whole quotient from being rounded down to the level below.
    stretched = ((levels - low) * 255 + 0.5) / jnp.maximum(high - low, 1)
    return jnp.where(high > low, _truncate(stretched), image)


def _equalize(image: jax.Array, _: jax.Array) -> jax.Array:
    height, width, channels = image.shape
    bins = image.astype(jnp.int32) + 256 * jnp.arange(channels, dtype=jnp.int32)[None, None]
    counts = jnp.zeros(256 * channels, jnp.int32).at[bins.ravel()].add(1, mode="promise_in_bounds")
    counts = counts.reshape(channels, 256)
    below = counts.cumsum(1) - counts
    step = jnp.where(below < height * width, below, 0).max(1, keepdims=True) // 255
    table = jnp.minimum((below + step // 2) // jnp.maximum(step, 1), 255)
    table = jnp.where(step > 0, table, jnp.arange(256)[None]).astype(jnp.uint8)
    return table.ravel().at[bins].get(mode="promise_in_bounds")


def _posterize(image: jax.Array, bits: jax.Array) -> jax.Array:
    dropped = (8 - bits).astype(jnp.uint8)
    return image >> dropped << dropped


def _solarize(image: jax.Array, threshold: jax.Array) -> jax.Array:
    return jnp.where(image < threshold, image, 255 - image)


def _grey(image: jax.Array) -> jax.Array:
    if image.shape[-1] != 3:
        return image.astype(jnp.int32)
    red, green, blue = jnp.split(image.astype(jnp.int32), 3, -1)
    return (19595 * red + 38470 * green + 7471 * blue + 2**15) >> 16


def _smooth(image: jax.Array) -> jax.Array:
    """The 3×3 mean with five times the weight on the centre. The border stays."""
    (height, width, _), levels = image.shape, image.astype(jnp.float32)
    padded = jnp.pad(levels, ((1, 1), (1, 1), (0, 0)))
    total = sum((padded[i : i + height, j : j + width] for i, j in np.ndindex(3, 3)), 4 * levels)
    inner = np.zeros((height, width, 1), bool)
    inner[1:-1, 1:-1] = True
    return jnp.where(inner, jnp.round(total / 13), levels)


def _enhance(dull: Callable[[jax.Array], Any]) -> Callable[..., jax.Array]:
    """An op that gives `dull(image)` at a factor of 0, and the image at 1."""

    def op(image: jax.Array, factor: jax.Array) -> jax.Array:
        start = jnp.asarray(dull(image), jnp.float32)
        return _truncate(start + factor * (image - start))

    return op


def _truncate(levels: jax.Array) -> jax.Array:
    return levels.clip(0, 255).astype(jnp.uint8)


def sample(image: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
    """Bilinear values at `[H, W]` places, as floats. Past the edge, the edge repeats."""
    height, width, channels = image.shape
    top, left, pixels = jnp.floor(rows), jnp.floor(columns), image.reshape(-1, channels)

    def corner(down: int, right: int) -> jax.Array:
        row = (top.astype(jnp.int32) + down).clip(0, height - 1)
        column = (left.astype(jnp.int32) + right).clip(0, width - 1)
        return pixels.at[row * width + column].get(mode="promise_in_bounds").astype(jnp.float32)

    def between(first: jax.Array, second: jax.Array, share: jax.Array) -> jax.Array:
        return first + (second - first) * share[..., None]

    upper, lower = (between(corner(i, 0), corner(i, 1), columns - left) for i in (0, 1))
    return between(upper, lower, rows - top)


def _warp(image: jax.Array, which: jax.Array, value: jax.Array) -> jax.Array:
    """The op of `_WARPS` numbered `which`. What comes from outside the image is black."""
    height, width, _ = image.shape
    degrees, shear_x, shear_y, right, down = (jnp.where(which == i, value, 0) for i in range(5))
    cos, sin = jnp.cos(jnp.radians(degrees)), jnp.sin(jnp.radians(degrees))
    y, x = jnp.indices((height, width), jnp.float32) + 0.5
    from_x, from_y = x - width / 2, y - height / 2
    column = cos * from_x - sin * from_y + width / 2 + shear_x * y + right
    row = sin * from_x + cos * from_y + height / 2 + shear_y * x + down
    inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    return jnp.where(inside[..., None], _truncate(sample(image, row - 0.5, column - 0.5)), 0)


_POINT_OPS: dict[str, Callable[..., jax.Array]] = {
    "identity": lambda image, _: image,
    "invert": lambda image, _: 255 - image,
    "autocontrast": _autocontrast,
    "equalize": _equalize,
    "posterize": _posterize,
    "solarize": _solarize,
    "color": _enhance(_grey),
    "contrast": _enhance(lambda image: jnp.floor(_grey(image).mean() + 0.5)),
    "brightness": _enhance(lambda image: 0),
    "sharpness": _enhance(_smooth),
}
_WARPS = ("rotate", "shear_x", "shear_y", "translate_x", "translate_y")
OPS = (*_POINT_OPS, *_WARPS)


def apply(image: jax.Array, op: jax.Array, value: jax.Array) -> jax.Array:
    """The op `OPS[op]`. Its value is in bits, grey levels, degrees or pixels, or is a factor."""
    first_warp = len(_POINT_OPS)
    branches = [*_POINT_OPS.values(), lambda image, value: _warp(image, op - first_warp, value)]
    return lax.switch(jnp.minimum(op, first_warp), branches, image, value.astype(jnp.float32))


def chain(image: jax.Array, ops: jax.Array, values: jax.Array, length: Any) -> jax.Array:
    """The first `length` ops, in turn."""
    return lax.fori_loop(0, length, lambda i, image: apply(image, ops[i], values[i]), image)


def each_image(fn: Callable[..., jax.Array], *arrays: PyTree) -> jax.Array:
    """`fn` on each row. A CPU loops, and so runs only the ops that were drawn; an accelerator
    runs every op on the whole batch, and selects."""
    return lax.platform_dependent(
        *arrays, cpu=lambda *rows: lax.map(lambda row: fn(*row), rows), default=jax.vmap(fn)
    )


def as_levels(images: jax.Array) -> jax.Array:
    """uint8 images, from those or from floats in [0, 1]."""
    return images if images.dtype == jnp.uint8 else _truncate(images * 255 + 0.5)
