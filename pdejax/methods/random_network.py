"""What the network families share: natural training of a network with noise in it."""

import dataclasses
from typing import ClassVar

from pdejax.methods.batch import Batch
from pdejax.methods.method import Method, Outcome
from pdejax.methods.natural import Natural
from pdejax.models import Network, Weights
from pdejax.models.noise import Noise


@dataclasses.dataclass(frozen=True)
class RandomNetwork(Method, Noise):
    """A subclass says what its noise is. It predicts by its mean probability over that noise.

    The noise is part of the architecture, so its options are `static`.
    """

    needs_blocks: ClassVar[bool] = True

    def adapt(self, model: Network) -> Network:
        return model.with_noise(self)

    def loss(self, model: Network, weights: Weights, batch: Batch) -> Outcome:
        return Natural().loss(model, weights, batch)
