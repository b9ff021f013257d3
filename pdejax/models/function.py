"""A bare `apply_fn` as a `Network`, for `method_loss`."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax

from pdejax._util import checks
from pdejax._util.types import PyTree
from pdejax.models.model import Weights
from pdejax.models.network import Network
from pdejax.models.noise import Noise


@dataclasses.dataclass(frozen=True)
class Function(Network):
    """`apply_fn(params, [state,] x, [t,] [key=])`. It has one mode, which serves for all passes."""

    model: Callable[..., Any]
    has_state: bool = False
    has_key: bool = False

    def init(self, key: jax.Array) -> Weights:
        raise TypeError("An apply_fn has no init; its caller brings the parameters.")

    def _forward(
        self, weights: Weights, x: jax.Array, t: Any, row_keys: Any, train: bool
    ) -> tuple[jax.Array, PyTree]:
        arguments = [*(weights if self.has_state else weights[:1]), x, *([] if t is None else [t])]
        if self.has_key and row_keys is None:
            row_keys = jax.random.split(jax.random.key(0), len(x))
        output = self.model(*arguments, **({"key": row_keys} if self.has_key else {}))
        if self.has_state and not (isinstance(output, tuple) and len(output) == 2):
            raise TypeError("With has_state=True, apply_fn must return (logits, new_state).")
        logits, state = output if self.has_state else (output, None)
        checks.logits(logits, len(x), "apply_fn")
        return logits, state

    def with_noise(self, noise: Noise) -> Self:
        if noise.needs_blocks or noise.has_layers:
            raise ValueError(
                "This method changes the network's layers, so it is more than a loss. Use "
                "pdejax.trainer."
            )
        return super().with_noise(noise)
