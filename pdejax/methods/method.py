"""The interface between a training method and the one step that serves them all."""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax

from pdejax.data import Split
from pdejax.models import Network, Weights
from pdejax.ops.types import Bounds, PyTree


class Situation(NamedTuple):
    """What a method's defaults may depend on. `given` holds the user's own settings."""

    preset: str
    images: bool
    given: dict[str, Any]


class Batch(NamedTuple):
    """One normalisation group, or one device's share of it.

    Attributes:
        keys: One for each example. Draw from these alone, and the devices do not matter.
        base_logits: The base network's, if the method needs one.
        prepared: What the method's `prepare` returned.
    """

    x: jax.Array
    labels: jax.Array
    keys: jax.Array
    bounds: Bounds
    base_logits: jax.Array | None = None
    prepared: PyTree = None


class Outcome(NamedTuple):
    """The mean loss, the logits it saw, the batch's statistics, and further scalars to log."""

    loss: jax.Array
    logits: jax.Array
    stats: PyTree
    metrics: dict[str, jax.Array]


@dataclasses.dataclass(frozen=True)
class Method(abc.ABC):
    """A loss, and the options that go with it.

    A subclass is a frozen dataclass whose fields, made by `option`, become flags. Its floats
    reach `loss` traced, so a sweep over them compiles once.
    """

    # Whether a naturally trained network comes first, as a stage of its own.
    needs_base: ClassVar[bool] = False
    # What to try when a run ends at chance or at NaN.
    mend: ClassVar[str] = "a smaller --learning_rate"

    @classmethod
    def defaults(cls, situation: Situation) -> dict[str, Any]:
        """Where this method departs from a preset, by flag name."""
        return {}

    def adapt(self, network: Network) -> Network:
        """The architecture that this method trains, given the plain one."""
        return network

    def check(self, bounds: Bounds) -> None:
        """Refuses options that do not suit inputs within these bounds."""
        return

    def prepare(self, train: Split) -> PyTree:
        """Arrays that the loss needs from the whole training set."""
        return None

    def equation(self, prepared: PyTree) -> dict[str, Any] | None:
        """The coefficients, as `feynman_kac` takes them, if the network is to solve an equation."""
        return None

    def input_noise_std(self) -> float | None:
        """The Gaussian input noise that it trains under, which is the one to certify with."""
        return None

    @abc.abstractmethod
    def loss(self, network: Network, weights: Weights, batch: Batch) -> Outcome: ...
