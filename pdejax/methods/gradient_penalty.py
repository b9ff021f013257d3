"""A penalty on the input gradient of the loss (Drucker and LeCun, 1992)."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from pdejax._util import checks
from pdejax._util.losses import cross_entropy
from pdejax._util.options import option
from pdejax.methods.batch import Batch
from pdejax.methods.method import Context, Method, Outcome
from pdejax.models import Network, Weights


@dataclasses.dataclass(frozen=True)
class GradientPenalty(Method):
    """`CE + λ ‖∇ₓ CE‖²`."""

    weight: float = option(
        0.1, "λ, the weight of the squared gradient.", check=checks.non_negative, length=2
    )

    hint = "a smaller --weight, or a smaller --learning_rate"

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        return {"clip_norm": 5.0} if context.images else {}

    def loss(self, model: Network, weights: Weights, batch: Batch) -> Outcome:
        def total(x: jax.Array) -> tuple[jax.Array, Any]:
            logits, state = model.apply(*weights, x, key=batch.keys, train=True)
            return cross_entropy(logits, batch.labels).sum(), (logits, state)

        (_, (logits, state)), gradient = jax.value_and_grad(total, has_aux=True)(batch.x)
        penalty = jnp.square(gradient).sum() / len(batch.x)
        loss = batch.cross_entropy(logits).mean() + self.weight * penalty
        return Outcome(loss, logits, state, {"penalty": penalty})
