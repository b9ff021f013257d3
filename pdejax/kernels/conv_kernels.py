"""The three contractions of a 3×3 convolution with padding 1, arranged for XLA on a CPU.

Images are NHWC and kernels HWIO throughout. Inside a loop body XLA keeps its fast kernels
only for convolutions written in that layout, which those emitted by autodiff are not.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

LAYOUT = ("NHWC", "HWIO", "NHWC")

# The CPU's matrix kernels fill this many output channels at once, used or not.
_TILE = 32
# Values of the cotangent in one part of a kernel gradient.
_PRODUCT_VALUES, _CONVOLUTION_VALUES = 2**15, 2**17


def stock(x: jax.Array, kernel: jax.Array, stride: int, precision: Any = None) -> jax.Array:
    """The convolution as `lax` has it, which the others must equal."""
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), ((1, 1), (1, 1)), dimension_numbers=LAYOUT, precision=precision
    )


def forward(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """The convolution. With few channels, neighbouring output pixels share one tile."""
    channels, pixels = kernel.shape[-1], 1
    if x.shape[-1] == 3:  # Three channels take four times as long as four.
        x = jnp.pad(x, ((0, 0), (0, 0), (0, 0), (0, 1)))
        kernel = jnp.pad(kernel, ((0, 0), (0, 0), (0, 1), (0, 0)))
    while stride == 1 and 2 * pixels * channels <= _TILE and x.shape[2] % (2 * pixels) == 0:
        pixels *= 2
    if pixels == 1:
        return stock(x, kernel, stride)
    shifted = [
        jnp.pad(kernel, ((0, 0), (i, pixels - 1 - i), (0, 0), (0, 0))) for i in range(pixels)
    ]
    wide = lax.conv_general_dilated(
        x, jnp.concatenate(shifted, -1), (1, pixels), ((1, 1), (1, 1)), dimension_numbers=LAYOUT
    )
    return wide.reshape(*x.shape[:3], channels)


def image_gradient(
    kernel: jax.Array, cotangent: jax.Array, stride: int, size: tuple[int, int]
) -> jax.Array:
    """The transpose in the image, which has `size` rows and columns."""
    flipped = kernel[::-1, ::-1].swapaxes(2, 3)
    if stride == 1:
        return forward(cotangent, flipped, 1)
    # Each pixel of a 2×2 cell sees its own taps. Computing the four as channels of one 2×2
    # convolution avoids multiplying by the zeros of a dilated cotangent.
    batch, height, width, inner = cotangent.shape
    taps = jnp.pad(flipped, ((0, 1), (0, 1), (0, 0), (0, 0))).reshape(2, 2, 2, 2, inner, -1)
    taps = taps[:, ::-1, :, ::-1].transpose(0, 2, 4, 1, 3, 5).reshape(2, 2, inner, -1)
    cells = lax.conv_general_dilated(
        cotangent, taps, (1, 1), ((0, 1), (0, 1)), dimension_numbers=LAYOUT
    )
    image = cells.reshape(batch, height, width, 2, -1).swapaxes(2, 3)
    return image.reshape(batch, 2 * height, 2 * width, -1)[:, : size[0], : size[1]]


def kernel_gradient(x: jax.Array, cotangent: jax.Array, stride: int) -> jax.Array:
    """The transpose in the kernel, a few images at a time, so that their copies stay in cache."""
    narrow = stride == 1 and cotangent.shape[-1] < _TILE
    part = _by_product if narrow else functools.partial(_by_convolution, stride=stride)
    most = max(1, (_PRODUCT_VALUES if narrow else _CONVOLUTION_VALUES) // cotangent[0].size)
    size = max(n for n in range(1, most + 1) if len(x) % n == 0)
    if len(x) <= most or 2 * size < most:
        return part(x, cotangent)
    chunks = [array.reshape(-1, size, *array.shape[1:]) for array in (x, cotangent)]
    zeros = jnp.zeros((3, 3, x.shape[-1], cotangent.shape[-1]), x.dtype)
    return lax.scan(lambda total, chunk: (total + part(*chunk), None), zeros, chunks)[0]


def _by_convolution(x: jax.Array, cotangent: jax.Array, stride: int) -> jax.Array:
    """The images become channels, and the cotangent a kernel as large as they are."""
    sizes = zip(x.shape[1:3], cotangent.shape[1:3], strict=True)
    return lax.conv_general_dilated(
        x.transpose(3, 1, 2, 0),
        cotangent.transpose(1, 2, 0, 3),
        (1, 1),
        [(1, stride * (small - 1) + 2 - large) for large, small in sizes],
        rhs_dilation=(stride, stride),
        dimension_numbers=LAYOUT,
    ).transpose(1, 2, 0, 3)


def _by_product(x: jax.Array, cotangent: jax.Array) -> jax.Array:
    """One matrix product over all pixels, which few channels still fill a tile of.

    Three column shifts on one side and three row shifts on the other give all nine taps.
    """
    _, height, width, outputs = cotangent.shape
    wide = jnp.pad(x, ((0, 0), (0, 0), (1, 1), (0, 0)))
    tall = jnp.pad(cotangent, ((0, 0), (1, 1), (0, 0), (0, 0)))
    columns = jnp.concatenate([wide[:, :, j : j + width] for j in range(3)], -1)
    rows = jnp.concatenate([tall[:, 2 - i : 2 - i + height] for i in range(3)], -1)
    taps = columns.reshape(-1, columns.shape[-1]).T @ rows.reshape(-1, rows.shape[-1])
    return taps.reshape(3, -1, 3, outputs).transpose(2, 0, 1, 3)
