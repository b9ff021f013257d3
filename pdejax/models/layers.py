"""Layers that the networks share."""

import dataclasses
import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from pdejax.kernels import conv_kernels
from pdejax.kernels.convolution import conv3x3
from pdejax.kernels.stems import conv7x7
from pdejax.models.noise import Noise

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
    """Standardises each feature or channel. Three means make a grey image a colour one."""
    return (x - jnp.array(mean, x.dtype, ndmin=x.ndim)) / jnp.array(std, x.dtype, ndmin=x.ndim)


def append_time(x: jax.Array, t: jax.Array | None) -> jax.Array:
    """Appends `t`, of shape `[B]`, as the last feature or as a channel filled with it."""
    if t is None:
        return x
    times = jnp.expand_dims(t.astype(x.dtype), range(1, x.ndim))
    return jnp.concatenate([x, jnp.broadcast_to(times, (*x.shape[:-1], 1))], -1)


class _Normalising(nn.Module):
    """Batch normalisation.

    With `train=True` it normalises by the moments of the batch and *replaces* `batch_stats`
    with them; the running average is the trainer's job. A second call with `train=False` and
    those `batch_stats` is therefore the very same function, which the heat loss relies on.

    Attributes:
        momentum: Above 0, the layer keeps the running average itself, for use in other networks.
        axis_name: The mapped axis over which the batch is spread, if any.
    """

    _: dataclasses.KW_ONLY
    momentum: float = 0.0
    axis_name: str | None = None

    def _gain_and_shift(
        self, features: int, batch: jax.Array | None
    ) -> tuple[jax.Array, jax.Array]:
        """Each is `[1, 1, 1, C]`, from the moments of `batch` or else from the stored ones."""
        scale = self.param("scale", nn.initializers.ones, (features,), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (features,), jnp.float32)
        mean = self.variable("batch_stats", "mean", jnp.zeros, (features,), jnp.float32)
        var = self.variable("batch_stats", "var", jnp.ones, (features,), jnp.float32)

        moments = mean.value, var.value
        if batch is not None:
            rows = batch.reshape(-1, features)
            first, second = rows.mean(0), jnp.square(rows).mean(0)
            if self.axis_name is not None:
                first, second = lax.pmean((first, second), self.axis_name)
            moments = first, jnp.maximum(second - first**2, 0)
            for kept, new in zip((mean, var), moments, strict=True):
                kept.value = new + self.momentum * (kept.value - new) if self.momentum else new
        gain = (scale * lax.rsqrt(moments[1] + _VARIANCE_FLOOR))[None, None, None]
        return gain, bias[None, None, None] - moments[0][None, None, None] * gain


class Norm(_Normalising):
    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        gain, shift = self._gain_and_shift(x.shape[-1], x if train else None)
        return x * gain + shift


class ConvNorm(_Normalising):
    """A 1×1, 3×3 or (at stride 2) 7×7 convolution, and its batch normalisation.

    Attributes:
        tuned: Whether a CPU takes the tuned convolution. Other devices never do.
        bfloat16: Whether the convolution is in bfloat16. The normalisation never is.
        norm: False leaves the normalisation out.
    """

    features: int
    stride: int = 1
    kernel_size: int = 3
    tuned: bool = True
    bfloat16: bool = False
    norm: bool = True

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        shape = (self.kernel_size, self.kernel_size, x.shape[-1], self.features)
        kernel = self.param("kernel", nn.initializers.he_normal(), shape, jnp.float32)
        if not self.norm:
            return self._convolve(x, kernel)
        batch = self._convolve(x, kernel) if train else None
        gain, shift = self._gain_and_shift(self.features, batch)
        # Known statistics fold into the kernel, which saves a pass over the activations.
        return (self._convolve(x, kernel * gain) if batch is None else batch * gain) + shift

    def _convolve(self, x: jax.Array, kernel: jax.Array) -> jax.Array:
        dtype = jnp.bfloat16 if self.bfloat16 else x.dtype
        image, kernel = x.astype(dtype), kernel.astype(dtype)
        if self.kernel_size == 1:
            return (image[:, :: self.stride, :: self.stride] @ kernel[0, 0]).astype(x.dtype)
        if self.kernel_size == 7:
            return conv7x7(image, kernel, self.tuned).astype(x.dtype)
        convolve = conv3x3 if self.tuned else conv_kernels.stock
        return convolve(image, kernel, stride=self.stride).astype(x.dtype)


class ImageNetwork(nn.Module):
    """What our networks for images share. Each is called with `(x, t, train, row_keys)`.

    Attributes:
        mean, std: Of each input channel. The network normalises its own input.
        bfloat16: Whether the convolutions are in bfloat16. The first never is, so that it sees
            the stencil's points as they are.
    """

    num_classes: int
    activation: str = "relu"
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    noise: Noise | None = None
    axis_name: str | None = None
    tuned: bool = True
    bfloat16: bool = False

    @property
    def conv(self) -> Callable[..., ConvNorm]:
        return functools.partial(
            ConvNorm, axis_name=self.axis_name, tuned=self.tuned, bfloat16=self.bfloat16
        )

    @nn.nowrap
    def classify(self, features: jax.Array) -> jax.Array:
        return nn.Dense(self.num_classes, precision="highest", name="head")(features)
