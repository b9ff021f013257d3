"""A penalty on the input gradient of the loss (Drucker and LeCun, 1992)."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from pdejax._util import checks
from pdejax._util.losses import cross_entropy
from pdejax._util.options import option
from pdejax.methods.method import Batch, Method, Outcome, Situation
from pdejax.models import Network, Weights


@dataclasses.dataclass(frozen=True)
class GradientPenalty(Method):
    """`CE + λ ‖∇ₓ CE‖²`."""

    weight: float = option(
        0.1, "λ, the weight of the squared gradient.", check=checks.non_negative, length=2
    )

    mend = "a smaller --weight, or a smaller --learning_rate"

    @classmethod
    def defaults(cls, situation: Situation) -> dict[str, Any]:
        return {"clip_norm": 5.0} if situation.images else {}

    def loss(self, network: Network, weights: Weights, batch: Batch) -> Outcome:
        def total(x: jax.Array) -> tuple[jax.Array, Any]:
            logits, stats = network.apply_train(*weights, x)
            return cross_entropy(logits, batch.labels).sum(), (logits, stats)

        (summed, (logits, stats)), gradient = jax.value_and_grad(total, has_aux=True)(batch.x)
        penalty = jnp.square(gradient).sum() / len(batch.x)
        loss = summed / len(batch.x) + self.weight * penalty
        return Outcome(loss, logits, stats, {"penalty": penalty})
