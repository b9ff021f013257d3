"""The residual multilayer perceptron, for feature vectors."""

import functools

import flax.linen as nn
import jax

from pdejax.models.layers import ACTIVATIONS, append_time, normalise
from pdejax.models.noise import Noise, block_update, branch_names, diffuse


class ResidualMLP(nn.Module):
    """Blocks `x + W₂ σ(W₁ x)` with no batch statistics. Images are flattened.

    Each block counts as a stage.

    Attributes:
        mean, std: Of each input feature. The network normalises its own input.
    """

    num_classes: int
    blocks: int = 4
    width: int = 64
    activation: str = "relu"
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    noise: Noise | None = None

    @nn.compact
    def __call__(
        self,
        x: jax.Array,
        t: jax.Array | None = None,
        train: bool = False,
        row_keys: jax.Array | None = None,
    ) -> jax.Array:
        activate = ACTIVATIONS[self.activation]
        # Full precision: the stencil divides a GPU's TF32 rounding by h².
        dense = functools.partial(nn.Dense, precision="highest")

        def branch(x: jax.Array, name: str) -> jax.Array:
            hidden = activate(dense(self.width, name=f"{name}_a")(x))
            return dense(self.width, name=f"{name}_b")(hidden)

        x = normalise(x, self.mean, self.std).reshape(len(x), -1)
        x = dense(self.width, name="stem")(append_time(x, t))
        for block in range(self.blocks):
            branches = [branch(x, name) for name in branch_names(self.noise, f"block{block}")]
            x = x + block_update(self.noise, row_keys, block, branches)
            x = diffuse(self, row_keys, block, x, train)
        return dense(self.num_classes, name="head")(x)
