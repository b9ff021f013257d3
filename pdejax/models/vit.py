"""The vision transformer (Dosovitskiy et al., 2021)."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp

from pdejax.models.layers import ImageNetwork, append_time, normalise
from pdejax.models.noise import block_update, branch_names, diffuse

PATCH, HEAD_WIDTH = 16, 64

_GRID = 14  # Patches along a side of 224 pixels. Other sizes interpolate these positions.
_LAYERS_PER_STAGE = 3  # For PDE+, which diffuses after each stage.


class VisionTransformer(ImageNetwork):
    """Layers of attention and of an MLP on 16×16 patches, and a class token. It always has GELU.

    Attention and the MLP are one residual block each, for the methods that add noise to blocks.
    """

    width: int = 768
    layers: int = 12

    @nn.compact
    def __call__(
        self,
        x: jax.Array,
        t: jax.Array | None = None,
        train: bool = False,
        row_keys: jax.Array | None = None,
    ) -> jax.Array:
        dense = functools.partial(nn.Dense, dtype=jnp.bfloat16 if self.bfloat16 else None)
        norm = functools.partial(nn.LayerNorm, 1e-6, use_fast_variance=False)

        def attention(x: jax.Array, name: str) -> jax.Array:
            stacked = dense(3 * self.width, name=f"{name}_in")(norm(name=f"{name}_norm")(x))
            heads = stacked.reshape(*x.shape[:2], 3, -1, HEAD_WIDTH).transpose(2, 0, 3, 1, 4)
            queries, keys, values = heads
            scores = (queries @ keys.swapaxes(2, 3)).astype(x.dtype) / HEAD_WIDTH**0.5
            mixed = (jax.nn.softmax(scores).astype(values.dtype) @ values).swapaxes(1, 2)
            return dense(self.width, name=f"{name}_out")(mixed.reshape(x.shape))

        def mlp(x: jax.Array, name: str) -> jax.Array:
            hidden = dense(4 * self.width, name=f"{name}_in")(norm(name=f"{name}_norm")(x))
            return dense(self.width, name=f"{name}_out")(jax.nn.gelu(hidden, approximate=False))

        def residual(x: jax.Array, branch: Callable[..., jax.Array], number: int) -> jax.Array:
            names = branch_names(self.noise, f"layer{number // 2}_{branch.__name__}")
            branches = [branch(x, name).astype(x.dtype) for name in names]
            return x + block_update(self.noise, row_keys, number, branches)

        x = self._tokens(append_time(normalise(x, self.mean, self.std), t))
        for layer in range(self.layers):
            x = residual(residual(x, attention, 2 * layer), mlp, 2 * layer + 1)
            x = diffuse(self, row_keys, layer, x, train, (layer + 1) % _LAYERS_PER_STAGE == 0)
        return self.classify(norm(name="norm")(x[:, 0]))

    def _tokens(self, x: jax.Array) -> jax.Array:
        (batch, height, width, channels), small = x.shape, nn.initializers.normal(0.02)
        check_size(height, width)
        rows, columns = height // PATCH, width // PATCH
        shape = (PATCH, PATCH, channels, self.width)
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (self.width,), jnp.float32)
        token = self.param("token", small, (1, 1, self.width), jnp.float32)
        places = self.param("positions", small, (1, 1 + _GRID**2, self.width), jnp.float32)

        grid = places[:, 1:].reshape(1, _GRID, _GRID, -1)
        grid = jax.image.resize(grid, (1, rows, columns, self.width), "bicubic")
        patches = x.reshape(batch, rows, PATCH, columns, -1).swapaxes(2, 3)
        patches = patches.reshape(batch, rows * columns, -1) @ kernel.reshape(-1, self.width)
        patches += bias[None, None] + grid.reshape(1, -1, self.width)
        return jnp.concatenate([jnp.tile(token + places[:, :1], (batch, 1, 1)), patches], 1)


def check_size(height: int, width: int) -> None:
    if height % PATCH or width % PATCH:
        raise ValueError(
            f"A vision transformer needs sides that are multiples of {PATCH} pixels, and these "
            f"images are {width}×{height}. Give such an --image_size."
        )
