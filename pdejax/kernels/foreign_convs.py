"""Makes the stock convolutions of someone else's model fast on a CPU.

Dense 3×3 convolutions go to our primitive. The others are written channels-last, because XLA moves
a convolution to that fast layout only outside loop bodies, and an attack is a loop.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from pdejax._util import devices
from pdejax._util.types import PyTree
from pdejax.kernels.convolution import conv3x3
from pdejax.kernels.rewriting import rewrite


def with_fast_convolutions(fn: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """`fn` with its convolutions rewritten. Off the CPU it is `fn` itself.

    Apply it to a model, so that its derivatives take the primitive too. Apply it again to a
    gradient that runs in a loop, for the convolutions that autodiff makes of the other layers.
    """
    return rewrite(fn, _rule) if devices.on_cpu() else fn


def _rule(name: str, params: dict[str, Any]) -> Callable[..., jax.Array] | None:
    return _replacement(**params) if name == "conv_general_dilated" else None


@functools.cache  # One function for equal convolutions, so that JAX traces it once.
def _replacement(**params: Any) -> Callable[..., jax.Array]:
    return functools.partial(_channels_last, **params)


def _channels_last(x: jax.Array, kernel: jax.Array, **params: Any) -> jax.Array:
    image_axes, kernel_axes, output_axes = params["dimension_numbers"]
    x = x.transpose(image_axes[0], *image_axes[2:], image_axes[1])
    kernel = kernel.transpose(*kernel_axes[2:], kernel_axes[1], kernel_axes[0])
    last = x.ndim - 1
    channels_last = (0, last, *range(1, last))
    if _is_dense_3x3(x, kernel, params):
        stride = params["window_strides"][0]
        y = _by_primitive(x, kernel, stride, params["padding"], params["precision"])
    else:
        layout = lax.ConvDimensionNumbers(
            channels_last, (last, last - 1, *range(last - 1)), channels_last
        )
        y = lax.conv_general_dilated_p.bind(x, kernel, **{**params, "dimension_numbers": layout})
    return y.transpose([channels_last[output_axes.index(axis)] for axis in range(y.ndim)])


def _is_dense_3x3(x: jax.Array, kernel: jax.Array, params: dict[str, Any]) -> bool:
    return (
        kernel.shape[:-2] == (3, 3)
        and min(x.shape[1:3]) >= 2
        and params["window_strides"] in ((1, 1), (2, 2))
        and params["lhs_dilation"] == params["rhs_dilation"] == (1, 1)
        and all(side in (0, 1) for sides in params["padding"] for side in sides)
        and params["feature_group_count"] == params["batch_group_count"] == 1
        and params["preferred_element_type"] in (None, x.dtype)
        and jnp.issubdtype(x.dtype, jnp.floating)
    )


def _by_primitive(
    x: jax.Array, kernel: jax.Array, stride: int, padding: Any, precision: Any
) -> jax.Array:
    """The primitive pads every side, so a convolution that pads fewer is a part of its result."""
    convolve = functools.partial(conv3x3, stride=stride, precision=precision)
    sizes = [
        (n + sum(sides) - 3) // stride + 1 for n, sides in zip(x.shape[1:3], padding, strict=True)
    ]
    if stride == 1:
        y = convolve(x, kernel)[:, 1 - padding[0][0] :, 1 - padding[1][0] :]
    else:
        # Without padding before them, the windows are centred on the odd pixels. In the mirror
        # image of an even number of pixels, those are the even ones.
        axes = [axis for axis in (1, 2) if padding[axis - 1][0] == 0]
        even = jnp.pad(x, [(0, n % 2 if axis in axes else 0) for axis, n in enumerate(x.shape)])
        mirrored = jnp.flip(even, axes), jnp.flip(kernel, [axis - 1 for axis in axes])
        y = jnp.flip(convolve(*mirrored), axes)
    return y[:, : sizes[0], : sizes[1]]
