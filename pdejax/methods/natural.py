"""Plain training on the cross-entropy."""

import dataclasses
from typing import Any

from pdejax._util.losses import cross_entropy
from pdejax.methods.method import Batch, Method, Outcome, Situation
from pdejax.models import Network, Weights


@dataclasses.dataclass(frozen=True)
class Natural(Method):
    @classmethod
    def defaults(cls, situation: Situation) -> dict[str, Any]:
        # The paper's half-moon baseline runs until it has overfitted.
        return {"epochs": 800, "schedule": "constant"} if situation.dataset.name == "moons" else {}

    def loss(self, network: Network, weights: Weights, batch: Batch) -> Outcome:
        logits, stats = network.apply_train(*weights, batch.x, key=batch.keys)
        return Outcome(cross_entropy(logits, batch.labels).mean(), logits, stats, {})
