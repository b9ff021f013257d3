"""The three contractions of a 3×3 convolution with padding 1, arranged for XLA on a CPU.

Images are NHWC and kernels HWIO throughout. Inside a loop body XLA keeps its fast kernels
only for convolutions written in that layout, which those emitted by autodiff are not.
"""

import jax
import jax.numpy as jnp
from jax import lax

LAYOUT = ("NHWC", "HWIO", "NHWC")

# The CPU's matrix kernels fill this many output channels at once, used or not.
_TILE = 32


def stock(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """The convolution as `lax` has it, which the others must equal."""
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), ((1, 1), (1, 1)), dimension_numbers=LAYOUT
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
    """The transpose in the kernel, as one matrix product over all pixels."""
    _, height, width, outputs = cotangent.shape
    if stride == 2:
        padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
        patches = [
            padded[:, i : i + 2 * height - 1 : 2, j : j + 2 * width - 1 : 2]
            for i in range(3)
            for j in range(3)
        ]
        return _pixel_product(patches, [cotangent]).reshape(3, 3, -1, outputs)
    # Three column shifts on one side and three row shifts on the other give all nine taps,
    # for two thirds of the copying of nine shifts on one side.
    wide = jnp.pad(x, ((0, 0), (0, 0), (1, 1), (0, 0)))
    tall = jnp.pad(cotangent, ((0, 0), (1, 1), (0, 0), (0, 0)))
    columns = [wide[:, :, j : j + width] for j in range(3)]
    rows = [tall[:, 2 - i : 2 - i + height] for i in range(3)]
    return _pixel_product(columns, rows).reshape(3, -1, 3, outputs).transpose(2, 0, 1, 3)


def _pixel_product(left: list[jax.Array], right: list[jax.Array]) -> jax.Array:
    a, b = jnp.concatenate(left, -1), jnp.concatenate(right, -1)
    return a.reshape(-1, a.shape[-1]).T @ b.reshape(-1, b.shape[-1])
