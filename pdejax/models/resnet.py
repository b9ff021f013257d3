"""Residual networks for small images (He et al., 2016)."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from pdejax.models.layers import ACTIVATIONS, ConvNorm, ImageNetwork, append_time, normalise
from pdejax.models.noise import block_update, branch_names, diffuse

_LOOPED_FROM = 7  # Blocks in a stage: ResNet-44 and deeper.
_MOST_KEPT = 2**22  # Past so many values in a stage, a gradient computes its blocks again.


class ResNet(ImageNetwork):
    """Stages of two-convolution blocks; each stage after the first halves the image.

    Attributes:
        blocks: Blocks in each stage.
        widths: Channels of each stage.
        projection: Whether a shortcut that changes shape is a 1×1 convolution. Otherwise it
            takes every second pixel and pads the channels with zeros, as the original does.
        stem_stride: 2 halves the image in the first convolution already.
        averages: Whether the padded shortcut takes the mean of each 2×2 pixels, and so drops none.
        head_grid: The head sees the features on a grid of so many cells a side. At 1, it cannot
            tell where in the image they are.
    """

    blocks: int = 3
    widths: tuple[int, ...] = (16, 32, 64)
    projection: bool = False
    stem_stride: int = 1
    averages: bool = False
    head_grid: int = 1

    @nn.compact
    def __call__(
        self,
        x: jax.Array,
        t: jax.Array | None = None,
        train: bool = False,
        row_keys: jax.Array | None = None,
    ) -> jax.Array:
        activate, conv = ACTIVATIONS[self.activation], self.conv

        def branch(x: jax.Array, width: int, stride: int, name: str) -> jax.Array:
            hidden = activate(conv(width, stride, name=f"{name}_a")(x, train))
            return conv(width, name=f"{name}_b")(hidden, train)

        x = append_time(normalise(x, self.mean, self.std), t)
        x = activate(conv(self.widths[0], self.stem_stride, bfloat16=False, name="stem")(x, train))
        # Stock convolutions are slow inside a loop on a CPU, and a loop has room for one branch.
        plain = self.noise is None or (self.noise.num_branches == 1 and not self.noise.has_layers)
        loops = self.blocks >= _LOOPED_FROM and self.tuned and plain
        for stage, width in enumerate(self.widths):
            names = [f"stage{stage}_block{block}" for block in range(self.blocks)]
            unrolled = 1 if loops and not self.is_initializing() else self.blocks
            for block, name in enumerate(names[:unrolled]):
                number, stride = stage * self.blocks + block, 2 if stage > 0 and block == 0 else 1
                branches = [branch(x, width, stride, n) for n in branch_names(self.noise, name)]
                update = block_update(self.noise, row_keys, number, branches)
                if stride == 2 and self.projection:
                    x = conv(width, stride, kernel_size=1, name=f"{name}_shortcut")(x, train)
                elif stride == 2:
                    extra = (width - x.shape[-1]) // 2
                    x = _halved(x) if self.averages else x[:, ::2, ::2]
                    x = jnp.pad(x, ((0, 0), (0, 0), (0, 0), (extra, extra)))
                x = activate(x + update)
                x = diffuse(self, row_keys, number, x, train, ends_stage=block == self.blocks - 1)
            if names[unrolled:]:
                numbers = stage * self.blocks + jnp.arange(unrolled, self.blocks)
                layer = conv(width, parent=None)
                x = self._loop(layer, names[unrolled:], numbers, x, train, row_keys)
        return self.classify(_pooled(x, self.head_grid))

    def _loop(
        self,
        layer: ConvNorm,
        names: list[str],
        numbers: jax.Array,
        x: jax.Array,
        train: bool,
        row_keys: jax.Array | None,
    ) -> jax.Array:
        """Blocks of one shape as a `scan`, so that compiling does not grow with the depth."""
        activate = ACTIVATIONS[self.activation]

        def block(x: jax.Array, own: tuple[jax.Array, list[Any]]) -> tuple[jax.Array, list[Any]]:
            number, pair = own
            hidden, first = layer.apply(pair[0], x, train, mutable="batch_stats")
            branch, second = layer.apply(pair[1], activate(hidden), train, mutable="batch_stats")
            update = block_update(self.noise, row_keys, number, [branch])
            return activate(x + update), [first["batch_stats"], second["batch_stats"]]

        def variables(name: str) -> dict[str, Any]:
            return {kind: self.get_variable(kind, name) for kind in ("params", "batch_stats")}

        pairs = [[variables(f"{name}_{half}") for half in "ab"] for name in names]
        if x.size * len(names) > _MOST_KEPT:
            block = jax.checkpoint(block, prevent_cse=False)
        layers = jax.tree.map(lambda *rows: jnp.stack(rows), *pairs)
        x, moments = lax.scan(block, x, (numbers, layers))
        for index, name in enumerate(names if train else ()):
            for half, stacked in zip("ab", moments, strict=True):
                own = {key: rows[index] for key, rows in stacked.items()}
                self.put_variable("batch_stats", f"{name}_{half}", own)
        return x


def _halved(x: jax.Array) -> jax.Array:
    """The mean of each 2×2 pixels. On an odd side, the last pixel has no neighbour."""
    size, height, width, channels = x.shape
    x = jnp.pad(x, ((0, 0), (0, height % 2), (0, width % 2), (0, 0)), mode="edge")
    return x.reshape(size, (height + 1) // 2, 2, (width + 1) // 2, 2, channels).mean((2, 4))


def _pooled(x: jax.Array, grid: int) -> jax.Array:
    """Each cell's share of the mean, so that one learning rate suits the head at any grid."""
    if grid == 1:
        return x.mean((1, 2))
    size, channels = x.shape[0], x.shape[-1]
    cells = jax.image.resize(x, (size, grid, grid, channels), "linear")
    return cells.reshape(size, grid**2 * channels) / grid**2
