"""Natural training under AutoAugment's CIFAR policy (Cubuk et al., 2019)."""

import dataclasses

import jax

from pdejax.data.augment import autoaugment
from pdejax.methods.batch import Batch, Examples
from pdejax.methods.method import Method, Outcome
from pdejax.methods.natural import Natural
from pdejax.models import Network, Weights


@dataclasses.dataclass(frozen=True)
class AutoAugment(Method):
    needs_images = True

    def views(self, examples: Examples) -> jax.Array:
        return autoaugment(examples.keys(0), examples.inputs())

    def loss(self, model: Network, weights: Weights, batch: Batch) -> Outcome:
        return Natural().loss(model, weights, batch._replace(x=batch.views))
