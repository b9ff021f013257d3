"""Plain training on the cross-entropy."""

import dataclasses

from pdejax.methods.method import Batch, Method, Outcome
from pdejax.models import Network, Weights
from pdejax.ops.losses import cross_entropy


@dataclasses.dataclass(frozen=True)
class Natural(Method):
    def loss(self, network: Network, weights: Weights, batch: Batch) -> Outcome:
        logits, stats = network.apply_train(*weights, batch.x)
        return Outcome(cross_entropy(logits, batch.labels).mean(), logits, stats, {})
