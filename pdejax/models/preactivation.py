"""Pre-activation ResNets (He et al., 2016) and WideResNets (Zagoruyko and Komodakis, 2016)."""

import functools

import flax.linen as nn
import jax

from pdejax.models.layers import ACTIVATIONS, ImageNetwork, Norm, append_time, normalise
from pdejax.models.noise import block_update, branch_names, diffuse


class PreActResNet(ImageNetwork):
    """For small images. A block normalises and activates before each of its two convolutions.

    Attributes:
        blocks: Blocks in each stage.
        widths: Channels of the stem, and then of each stage.
    """

    blocks: int = 2
    widths: tuple[int, ...] = (64, 64, 128, 256, 512)

    @nn.compact
    def __call__(
        self,
        x: jax.Array,
        t: jax.Array | None = None,
        train: bool = False,
        row_keys: jax.Array | None = None,
    ) -> jax.Array:
        activate, bare = ACTIVATIONS[self.activation], functools.partial(self.conv, norm=False)

        def activated(x: jax.Array, name: str) -> jax.Array:
            return activate(Norm(axis_name=self.axis_name, name=name)(x, train))

        def branch(x: jax.Array, width: int, stride: int, name: str) -> jax.Array:
            hidden = activate(self.conv(width, stride, name=f"{name}_a")(x, train))
            return bare(width, name=f"{name}_b")(hidden, train)

        x = append_time(normalise(x, self.mean, self.std), t)
        x = bare(self.widths[0], bfloat16=False, name="stem")(x, train)
        for stage, width in enumerate(self.widths[1:]):
            for block in range(self.blocks):
                name, number = f"stage{stage}_block{block}", stage * self.blocks + block
                stride, first = 2 if stage > 0 and block == 0 else 1, activated(x, f"{name}_norm")
                branches = [branch(first, width, stride, n) for n in branch_names(self.noise, name)]
                if stride == 2 or x.shape[-1] != width:
                    x = bare(width, stride, 1, name=f"{name}_shortcut")(first, train)
                x = x + block_update(self.noise, row_keys, number, branches)
                x = diffuse(self, row_keys, number, x, train, ends_stage=block == self.blocks - 1)
        return self.classify(activated(x, "norm").mean((1, 2)))
