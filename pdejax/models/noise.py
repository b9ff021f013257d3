"""Where a network may be random: at its input, in the update of each block, and after it."""

from collections.abc import Sequence
from typing import Any, ClassVar

import flax.linen as nn
import jax

from pdejax._util import keys

# The collection that the features and scales of learned diffusion go to.
WATCHED = "watched"


class Noise:
    """No noise. A subclass overrides any method, and must be hashable.

    `row_keys` holds one key for each row of the batch. A subclass adds noise of mean zero, so
    that a network with its noise off takes the mean of each step.
    """

    num_branches: ClassVar[int] = 1
    needs_blocks: ClassVar[bool] = False  # Whether it works through `update`.
    has_layers: ClassVar[bool] = False  # Whether `block` gives any.

    def perturb(self, row_keys: jax.Array, x: jax.Array) -> jax.Array:
        """The input, in input units, as the network sees it."""
        return x

    def update(self, row_keys: jax.Array, branches: Sequence[jax.Array]) -> jax.Array:
        """What a block adds to its shortcut, given the output of each branch."""
        return branches[0]

    def block(self, ends_stage: bool, **attributes: Any) -> nn.Module | None:
        """The `DiffusionBlock` that follows a residual block, if any."""
        return None


def block_update(
    noise: Noise | None,
    row_keys: jax.Array | None,
    block: int | jax.Array,
    branches: Sequence[jax.Array],
) -> jax.Array:
    if noise is None or row_keys is None:
        return sum(branches[1:], branches[0]) / len(branches)
    return noise.update(keys.fold(row_keys, 1 + block), branches)


def diffuse(
    owner: nn.Module,
    row_keys: jax.Array | None,
    block: int,
    x: jax.Array,
    train: bool,
    ends_stage: bool = True,
) -> jax.Array:
    """The output `x` of a residual block of the network `owner`, after any learned diffusion."""
    shared = {name: getattr(owner, name) for name in ("axis_name", "tuned") if hasattr(owner, name)}
    layer = owner.noise and owner.noise.block(ends_stage, name=f"diffusion{block}", **shared)
    if layer is None:
        return x
    if owner.is_mutable_collection(WATCHED):
        # Each block answers for its own coverage. Otherwise the first would learn to add no noise,
        # as that is the easiest way to help the later ones.
        x = jax.lax.stop_gradient(x)
    key = None if row_keys is None else keys.fold(row_keys, 2**16 + block)
    noisy, scale = layer(x, key=key, train=train)
    owner.sow(WATCHED, "blocks", (x, scale))
    return noisy


def branch_names(noise: Noise | None, block_name: str) -> list[str]:
    count = 1 if noise is None else noise.num_branches
    return [block_name, *(f"{block_name}_branch{i}" for i in range(1, count))]
