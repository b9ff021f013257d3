"""Layers that the networks share."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from pdejax.kernels import conv_kernels
from pdejax.kernels.convolution import conv3x3

# All but ReLU are smooth, so that their exact and stochastic Laplacians agree.
ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "gelu": jax.nn.gelu,
    "softplus": jax.nn.softplus,
    "tanh": jnp.tanh,
}

_VARIANCE_FLOOR = 1e-5


def normalise(x: jax.Array, mean: tuple[float, ...], std: tuple[float, ...]) -> jax.Array:
    """Standardises each feature or channel, on the last axis."""
    return (x - jnp.array(mean, x.dtype, ndmin=x.ndim)) / jnp.array(std, x.dtype, ndmin=x.ndim)


def append_time(x: jax.Array, t: jax.Array | None) -> jax.Array:
    """Appends `t`, of shape `[B]`, as the last feature or as a channel filled with it."""
    if t is None:
        return x
    times = jnp.expand_dims(t.astype(x.dtype), range(1, x.ndim))
    return jnp.concatenate([x, jnp.broadcast_to(times, (*x.shape[:-1], 1))], -1)


class ConvNorm(nn.Module):
    """A 3×3 or 1×1 convolution and its batch normalisation.

    With `train=True` it normalises by the moments of the batch and *replaces* `batch_stats`
    with them; the running average is the trainer's job. A second call with `train=False` and
    those `batch_stats` is therefore the very same function, which the heat loss relies on.

    Attributes:
        momentum: Above 0, the layer keeps the running average itself, for use in other networks.
        axis_name: The mapped axis over which the batch is spread, if any.
        tuned: Whether a CPU takes the tuned convolution. Other devices never do.
        bfloat16: Whether the convolution is in bfloat16. The normalisation never is.
    """

    features: int
    stride: int = 1
    kernel_size: int = 3
    momentum: float = 0.0
    axis_name: str | None = None
    tuned: bool = True
    bfloat16: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        shape = (self.kernel_size, self.kernel_size, x.shape[-1], self.features)
        kernel = self.param("kernel", nn.initializers.he_normal(), shape, jnp.float32)
        scale = self.param("scale", nn.initializers.ones, shape[-1:], jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, shape[-1:], jnp.float32)
        mean = self.variable("batch_stats", "mean", jnp.zeros, shape[-1:], jnp.float32)
        var = self.variable("batch_stats", "var", jnp.ones, shape[-1:], jnp.float32)

        moments = mean.value, var.value
        if train:
            x = self._convolve(x, kernel)
            rows = x.reshape(-1, self.features)
            first, second = rows.mean(0), jnp.square(rows).mean(0)
            if self.axis_name is not None:
                first, second = lax.pmean((first, second), self.axis_name)
            moments = first, jnp.maximum(second - first**2, 0)
            for kept, new in zip((mean, var), moments, strict=True):
                kept.value = new + self.momentum * (kept.value - new) if self.momentum else new
        gain = (scale * lax.rsqrt(moments[1] + _VARIANCE_FLOOR))[None, None, None]
        # Known statistics fold into the kernel, which saves a pass over the activations.
        x = x * gain if train else self._convolve(x, kernel * gain)
        return x + (bias[None, None, None] - moments[0][None, None, None] * gain)

    def _convolve(self, x: jax.Array, kernel: jax.Array) -> jax.Array:
        dtype = jnp.bfloat16 if self.bfloat16 else x.dtype
        image, kernel = x.astype(dtype), kernel.astype(dtype)
        if self.kernel_size == 1:
            return (image[:, :: self.stride, :: self.stride] @ kernel[0, 0]).astype(x.dtype)
        convolve = conv3x3 if self.tuned else conv_kernels.stock
        return convolve(image, kernel, stride=self.stride).astype(x.dtype)
