"""Whole blocks skipped at random (Huang et al., 2016), for each example on its own."""

import dataclasses
from collections.abc import Sequence

import jax

from pdejax._util import options
from pdejax._util.rows import per_row
from pdejax.methods.random_network import RandomNetwork


@dataclasses.dataclass(frozen=True)
class StochasticDepth(RandomNetwork):
    """`x + b F(x) / p`: diffusion of rank one, `D = (1 − p) F Fᵀ / (2 p Δt)`."""

    keep_rate: float = options.option(
        0.8, "p, the share of blocks kept.", check=options.rate, static=True
    )

    def update(self, row_keys: jax.Array, branches: Sequence[jax.Array]) -> jax.Array:
        kept = jax.vmap(jax.random.uniform)(row_keys) < self.keep_rate
        return branches[0] * per_row(kept, branches[0]) / self.keep_rate
