"""Residual networks for photographs (He et al., 2016), as torchvision and timm have them."""

import flax.linen as nn
import jax

from pdejax.kernels.stems import max_pool
from pdejax.models.layers import ACTIVATIONS, ImageNetwork, append_time, normalise
from pdejax.models.noise import block_update, branch_names, diffuse

_WIDTHS = (64, 128, 256, 512)


class ImageNetResNet(ImageNetwork):
    """A 7×7 stem and a max-pool, which leave a quarter of each side, and then four stages.

    Attributes:
        blocks: Blocks in each stage.
        bottleneck: Whether a block is a 3×3 convolution between two 1×1 ones, and four times as
            wide outside. Otherwise it is two 3×3 convolutions.
    """

    blocks: tuple[int, ...] = (2, 2, 2, 2)
    bottleneck: bool = False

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
            if not self.bottleneck:
                hidden = activate(conv(width, stride, name=f"{name}_a")(x, train))
                return conv(width, name=f"{name}_b")(hidden, train)
            hidden = activate(conv(width, kernel_size=1, name=f"{name}_a")(x, train))
            hidden = activate(conv(width, stride, name=f"{name}_b")(hidden, train))
            return conv(4 * width, kernel_size=1, name=f"{name}_c")(hidden, train)

        x = append_time(normalise(x, self.mean, self.std), t)
        stem = conv(_WIDTHS[0], 2, kernel_size=7, bfloat16=False, name="stem")
        x = max_pool(activate(stem(x, train)))
        for stage, (width, count) in enumerate(zip(_WIDTHS, self.blocks, strict=True)):
            for block in range(count):
                name, number = f"stage{stage}_block{block}", sum(self.blocks[:stage]) + block
                stride = 2 if stage > 0 and block == 0 else 1
                branches = [branch(x, width, stride, n) for n in branch_names(self.noise, name)]
                update = block_update(self.noise, row_keys, number, branches)
                if x.shape != update.shape:
                    x = conv(update.shape[-1], stride, 1, name=f"{name}_shortcut")(x, train)
                x = activate(x + update)
                x = diffuse(self, row_keys, number, x, train, ends_stage=block == count - 1)
        return self.classify(x.mean((1, 2)))
