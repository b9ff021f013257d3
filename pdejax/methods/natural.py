"""Plain training on the cross-entropy."""

import dataclasses
from typing import Any

from pdejax.methods.batch import Batch
from pdejax.methods.method import Context, Method, Outcome
from pdejax.models import Network, Weights


@dataclasses.dataclass(frozen=True)
class Natural(Method):
    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        # The paper's half-moon baseline runs until it has overfitted.
        return (
            {"epochs": 800, "schedule": "constant"} if context.dataset.benchmark == "moons" else {}
        )

    def loss(self, model: Network, weights: Weights, batch: Batch) -> Outcome:
        logits, state = model.apply(*weights, batch.x, key=batch.keys, train=True)
        return Outcome(batch.cross_entropy(logits).mean(), logits, state)
