"""The first two layers of an ImageNet ResNet, arranged to be fast on a CPU in every derivative."""

import jax
import jax.numpy as jnp
from jax import lax

from pdejax._util import devices
from pdejax.kernels.conv_kernels import LAYOUT
from pdejax.kernels.convolution import conv3x3


def conv7x7(x: jax.Array, kernel: jax.Array, tuned: bool = True) -> jax.Array:
    """The convolution of stride 2 and padding 3, for NHWC images and an HWIO kernel.

    With each 4×4 cell of pixels as channels, the 2×2 outputs of a cell depend on the 3×3 cells
    around it. A CPU therefore takes it as a 3×3 convolution of stride 1.
    """
    if not (tuned and devices.on_cpu()):
        return lax.conv_general_dilated(x, kernel, (2, 2), ((3, 3),) * 2, dimension_numbers=LAYOUT)
    (batch, height, width, inputs), outputs = x.shape, kernel.shape[-1]
    rows, columns = -(-height // 4), -(-width // 4)
    cells = jnp.pad(x, ((0, 0), (0, -height % 4), (0, -width % 4), (0, 0)))
    cells = cells.reshape(batch, rows, 4, columns, 4 * inputs).swapaxes(2, 3)
    shifts = ((1, 4), (3, 2))  # Where the kernel lies among 12 pixels, for each of two outputs.
    taps = [jnp.pad(kernel, (down, right, (0, 0), (0, 0))) for down in shifts for right in shifts]
    wide = jnp.concatenate(taps, -1).reshape(3, 4, 3, 4 * inputs, -1).swapaxes(1, 2)
    y = conv3x3(cells.reshape(batch, rows, columns, -1), wide.reshape(3, 3, 16 * inputs, -1))
    y = y.reshape(batch, rows, columns, 2, 2 * outputs).swapaxes(2, 3)
    return y.reshape(batch, 2 * rows, 2 * columns, outputs)[:, : -(-height // 2), : -(-width // 2)]


def max_pool(x: jax.Array) -> jax.Array:
    """The largest of each 3×3 window, at stride 2 and padding 1.

    It is made of plain maxima, whose derivatives exist to every order and need no scatter.
    """
    for axis in (1, 2):
        x = _padded(x, axis, (0, x.shape[axis] % 2))
        pairs = x.reshape(*x.shape[:axis], -1, 2, *x.shape[axis + 1 :])
        even, odd = jnp.unstack(pairs, axis=axis + 1)
        x = jnp.maximum(jnp.maximum(even, odd), _padded(odd, axis, (1, -1)))
    return x


def _padded(x: jax.Array, axis: int, sides: tuple[int, int]) -> jax.Array:
    lowest = jnp.array(jnp.finfo(x.dtype).min, x.dtype)
    return lax.pad(x, lowest, [(*sides, 0) if i == axis else (0, 0, 0) for i in range(x.ndim)])
