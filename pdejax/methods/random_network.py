"""What the network families share: natural training of a network with noise in it."""

import dataclasses

from pdejax.methods.method import Batch, Method, Outcome
from pdejax.methods.natural import Natural
from pdejax.models import Network, Weights
from pdejax.models.noise import Noise


@dataclasses.dataclass(frozen=True)
class RandomNetwork(Method, Noise):
    """A subclass says what its noise is. It predicts by its mean probability over that noise.

    The noise is part of the architecture, so its options are `static`.
    """

    def adapt(self, network: Network) -> Network:
        return dataclasses.replace(network, noise=self)

    def loss(self, network: Network, weights: Weights, batch: Batch) -> Outcome:
        return Natural().loss(network, weights, batch)
