"""Where a network may be random: at its input, and in the update of each residual block."""

from collections.abc import Sequence
from typing import ClassVar

import jax

from pdejax.ops import keys


class Noise:
    """No noise. A subclass overrides either method, and must be hashable.

    `row_keys` holds one key for each row of the batch. A subclass adds noise of mean zero, so
    that a network with its noise off takes the mean of each step.
    """

    num_branches: ClassVar[int] = 1

    def perturb(self, row_keys: jax.Array, x: jax.Array) -> jax.Array:
        """The input, in input units, as the network sees it."""
        return x

    def update(self, row_keys: jax.Array, branches: Sequence[jax.Array]) -> jax.Array:
        """What a block adds to its shortcut, given the output of each branch."""
        return branches[0]


def network_input(noise: Noise | None, row_keys: jax.Array | None, x: jax.Array) -> jax.Array:
    if noise is None or row_keys is None:
        return x
    return noise.perturb(keys.fold(row_keys, 0), x)


def block_update(
    noise: Noise | None, row_keys: jax.Array | None, block: int, branches: Sequence[jax.Array]
) -> jax.Array:
    if noise is None or row_keys is None:
        return sum(branches[1:], branches[0]) / len(branches)
    return noise.update(keys.fold(row_keys, 1 + block), branches)


def branch_names(noise: Noise | None, block_name: str) -> list[str]:
    count = 1 if noise is None else noise.num_branches
    return [block_name, *(f"{block_name}_branch{i}" for i in range(1, count))]
