"""Dropout of each entry of a block's update (Srivastava et al., 2014)."""

import dataclasses
from collections.abc import Sequence

import jax

from pdejax._util import keys, options
from pdejax.methods.random_network import RandomNetwork


@dataclasses.dataclass(frozen=True)
class Dropout(RandomNetwork):
    """`x + F(x) ⊙ z / p`: diagonal diffusion, `Dᵢᵢ = (1 − p) Fᵢ² / (2 p Δt)`."""

    keep_rate: float = options.option(
        0.8, "p, the share of entries kept.", check=options.rate, static=True
    )

    def update(self, row_keys: jax.Array, branches: Sequence[jax.Array]) -> jax.Array:
        kept = keys.uniform_like(row_keys, branches[0]) < self.keep_rate
        return branches[0] * kept / self.keep_rate
