"""Residual networks for small images (He et al., 2016)."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp

from pdejax.models.layers import ACTIVATIONS, ConvNorm, append_time, normalise
from pdejax.models.noise import Noise, block_update, branch_names, diffuse, network_input


class ResNet(nn.Module):
    """Stages of two-convolution blocks; each stage after the first halves the image.

    Attributes:
        blocks: Blocks in each stage.
        widths: Channels of each stage.
        projection: Whether a shortcut that changes shape is a 1×1 convolution. Otherwise it
            takes every second pixel and pads the channels with zeros, as the original does.
        mean, std: Of each input channel. The network normalises its own input.
        bfloat16: Whether the convolutions are in bfloat16. The first never is, so that it sees
            the stencil's points as they are.
    """

    num_classes: int
    blocks: int
    widths: tuple[int, ...] = (16, 32, 64)
    projection: bool = False
    activation: str = "relu"
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    noise: Noise | None = None
    axis_name: str | None = None
    tuned: bool = True
    bfloat16: bool = False

    @nn.compact
    def __call__(
        self,
        x: jax.Array,
        t: jax.Array | None = None,
        train: bool = False,
        row_keys: jax.Array | None = None,
    ) -> jax.Array:
        activate = ACTIVATIONS[self.activation]
        conv = functools.partial(
            ConvNorm, axis_name=self.axis_name, tuned=self.tuned, bfloat16=self.bfloat16
        )

        def branch(x: jax.Array, width: int, stride: int, name: str) -> jax.Array:
            hidden = activate(conv(width, stride, name=f"{name}_a")(x, train))
            return conv(width, name=f"{name}_b")(hidden, train)

        x = append_time(normalise(network_input(self.noise, row_keys, x), self.mean, self.std), t)
        x = activate(conv(self.widths[0], bfloat16=False, name="stem")(x, train))
        for stage, width in enumerate(self.widths):
            for block in range(self.blocks):
                name, number = f"stage{stage}_block{block}", stage * self.blocks + block
                stride = 2 if stage > 0 and block == 0 else 1
                branches = [branch(x, width, stride, n) for n in branch_names(self.noise, name)]
                update = block_update(self.noise, row_keys, number, branches)
                if stride == 2 and self.projection:
                    x = conv(width, stride, kernel_size=1, name=f"{name}_shortcut")(x, train)
                elif stride == 2:
                    extra = (width - x.shape[-1]) // 2
                    x = jnp.pad(x[:, ::2, ::2], ((0, 0), (0, 0), (0, 0), (extra, extra)))
                x = activate(x + update)
                x = diffuse(self, row_keys, number, x, train, ends_stage=block == self.blocks - 1)
        return nn.Dense(self.num_classes, precision="highest", name="head")(x.mean((1, 2)))
