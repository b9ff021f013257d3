"""Makes the stock convolutions of someone else's model fast inside a loop on a CPU.

XLA moves a convolution to its fast layout only outside loop bodies. Inside one, those that
autodiff emits run about five times slower, and an attack is a loop around a gradient.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import lax

from pdejax._util.types import PyTree
from pdejax.kernels import conv_kernels
from pdejax.kernels.rewriting import rewrite


def fast_in_loops(fn: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """`fn` with each convolution written channels-last. Off the CPU it is `fn` itself."""
    return rewrite(fn, _rule) if jax.default_backend() == "cpu" else fn


def _rule(name: str, params: dict[str, Any]) -> Callable[..., jax.Array] | None:
    return functools.partial(_channels_last, **params) if name == "conv_general_dilated" else None


def _channels_last(x: jax.Array, kernel: jax.Array, **params: Any) -> jax.Array:
    image_axes, kernel_axes, output_axes = params["dimension_numbers"]
    x = x.transpose(image_axes[0], *image_axes[2:], image_axes[1])
    kernel = kernel.transpose(*kernel_axes[2:], kernel_axes[1], kernel_axes[0])
    last = x.ndim - 1
    channels_last = (0, last, *range(1, last))
    if _is_plain_3x3(x, kernel, params):
        y = conv_kernels.forward(x, kernel, 1)
    else:
        layout = lax.ConvDimensionNumbers(
            channels_last, (last, last - 1, *range(last - 1)), channels_last
        )
        y = lax.conv_general_dilated_p.bind(x, kernel, **{**params, "dimension_numbers": layout})
    return y.transpose([channels_last[output_axes.index(axis)] for axis in range(y.ndim)])


def _is_plain_3x3(x: jax.Array, kernel: jax.Array, params: dict[str, Any]) -> bool:
    unit = ("window_strides", "lhs_dilation", "rhs_dilation")
    return (
        kernel.shape[:-2] == (3, 3)
        and all(tuple(params[name]) == (1, 1) for name in unit)
        and tuple(map(tuple, params["padding"])) == ((1, 1), (1, 1))
        and params["feature_group_count"] == params["batch_group_count"] == 1
        and params["preferred_element_type"] in (None, x.dtype)
    )
