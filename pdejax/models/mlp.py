"""The residual multilayer perceptron, for feature vectors."""

import functools

import flax.linen as nn
import jax

from pdejax.models.layers import ACTIVATIONS, append_time, normalise


class ResidualMLP(nn.Module):
    """Blocks `x + W₂ σ(W₁ x)` with no batch statistics. Images are flattened.

    Attributes:
        mean, std: Of each input feature. The network normalises its own input.
    """

    num_classes: int
    blocks: int = 4
    width: int = 64
    activation: str = "relu"
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    @nn.compact
    def __call__(self, x: jax.Array, t: jax.Array | None = None, train: bool = False) -> jax.Array:
        activate = ACTIVATIONS[self.activation]
        # Full precision: the stencil divides a GPU's TF32 rounding by h².
        dense = functools.partial(nn.Dense, precision="highest")

        x = normalise(x, self.mean, self.std).reshape(len(x), -1)
        x = dense(self.width, name="stem")(append_time(x, t))
        for block in range(self.blocks):
            branch = activate(dense(self.width, name=f"block{block}_a")(x))
            x = x + dense(self.width, name=f"block{block}_b")(branch)
        return dense(self.num_classes, name="head")(x)
