"""The learned diffusion of PDE+ (Yuan et al., 2024)."""

import dataclasses
import functools

import flax.linen as nn
import jax

from pdejax._util import checks, keys
from pdejax.models.layers import ConvNorm

BLOCKS = ("light", "paper")

_FIRST_SCALE = 0.1
_KNEE = 0.25  # The squareplus is `(z + √(z² + knee)) / 2`.


class DiffusionBlock(nn.Module):
    """Adds noise of a learned scale to features: `h + g(h) ⊙ ε`, with standard normal ε.

    Call it as `noisy, scale = block(h, key=key, train=train)`, on `[B, H, W, C]` images or on
    vectors with their features last. `key` is one key or one for each example; without one the
    noise is off. `scale` is `g(h)`, shaped like `h`. The method `pde_plus` finds the blocks of
    a model and gives them their keys. In a loop of your own, train them with `coverage_loss`.

    Attributes:
        kind: "light" is one linear map of each pixel's channels, and starts at g = 0.1. "paper"
            is two 3×3 convolutions, through twice the channels, each with batch normalisation
            in the collection `batch_stats`. On vectors it is two dense layers.
        smooth: Whether g ends in a squareplus, which is positive, or else in a ReLU.
        momentum: Of the running batch statistics.
        axis_name: The mapped axis over which to average them, if any.
        tuned: Whether a CPU takes the tuned convolution in the "paper" kind.

    Examples:
        >>> h, key = jax.numpy.ones((2, 8, 8, 16)), jax.random.key(0)
        >>> block = DiffusionBlock()
        >>> noisy, scale = block.apply(block.init(key, h), h, key=key)
        >>> print(f"{scale.mean():.2f} {(noisy - h).std():.2f}")
        0.10 0.10
    """

    kind: str = "light"
    smooth: bool = True
    momentum: float = 0.9
    axis_name: str | None = None
    tuned: bool = dataclasses.field(default=True, kw_only=True)

    @nn.compact
    def __call__(
        self, h: jax.Array, *, key: jax.Array | None = None, train: bool = False
    ) -> tuple[jax.Array, jax.Array]:
        checks.choice("kind", self.kind, BLOCKS)
        if h.ndim < 2:
            raise ValueError(f"h must be a batch with its features last, got shape {h.shape}.")
        channels, dense = h.shape[-1], functools.partial(nn.Dense, dtype=h.dtype)
        if self.kind == "light":
            start = _FIRST_SCALE - _KNEE / (4 * _FIRST_SCALE) if self.smooth else _FIRST_SCALE
            # Scaled, so that a step of Adam does not move a wide block further than a narrow one.
            linear = dense(channels, kernel_init=nn.initializers.zeros, name="out")
            pixels = h.reshape(-1, channels)  # As a matrix, its gradient needs no transposed copy.
            raw = start + linear(pixels).reshape(h.shape) * min(1, 16 / channels)
        elif h.ndim == 4:
            conv = functools.partial(
                ConvNorm, momentum=self.momentum, axis_name=self.axis_name, tuned=self.tuned
            )
            hidden = nn.relu(conv(2 * channels, name="hidden")(h, train))
            raw = conv(channels, name="out")(hidden, train)
        else:
            raw = dense(channels, name="out")(nn.relu(dense(2 * channels, name="hidden")(h)))
        scale = jax.nn.squareplus(raw, _KNEE) if self.smooth else nn.relu(raw)
        if key is None:
            return h, scale
        noise = keys.normal_like(keys.cheaper(keys.per_example(key, len(h))), h)
        return h + scale * noise, scale
