"""Two branches in a random mix (Gastaldi, 2017). The backward pass keeps the forward mix."""

import dataclasses
from collections.abc import Sequence

import jax

from pdejax._util.rows import per_row
from pdejax.methods.random_network import RandomNetwork


@dataclasses.dataclass(frozen=True)
class ShakeShake(RandomNetwork):
    """`x + α F₁ + (1 − α) F₂`: diffusion of rank one, `D = (F₁ − F₂)(F₁ − F₂)ᵀ / (24 Δt)`."""

    num_branches = 2

    def update(self, row_keys: jax.Array, branches: Sequence[jax.Array]) -> jax.Array:
        first, second = branches
        share = per_row(jax.vmap(jax.random.uniform)(row_keys), first).astype(first.dtype)
        return share * first + (1 - share) * second
