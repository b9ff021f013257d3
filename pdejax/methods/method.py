"""The interface between a training method and the one step that serves them all."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax

from pdejax._util import keys
from pdejax._util.types import Bounds, PyTree, Scalar
from pdejax.data import Dataset, Split
from pdejax.data.augment import crop_and_flip
from pdejax.models import Network, Weights


class Situation(NamedTuple):
    """What a method's defaults may depend on. `given` holds the user's own settings."""

    preset: str
    dataset: Dataset
    given: dict[str, Any]

    @property
    def images(self) -> bool:
        return self.dataset.is_images


class Examples(NamedTuple):
    """One device's share of a batch, before it is cut into groups.

    Attributes:
        rows, row_keys: The whole batch's rows of `all_inputs`, and a key for each.
        places: Which of those are this device's.
        crop_padding: None if the stage neither crops nor flips.
    """

    all_inputs: jax.Array
    all_labels: jax.Array
    rows: jax.Array
    row_keys: jax.Array
    places: jax.Array
    crop_padding: int | None

    def inputs(self, view: int = 0) -> jax.Array:
        """As stored. If the stage augments, each view has its own crop and flip."""
        inputs = self.all_inputs[self.rows[self.places]]
        if self.crop_padding is None or inputs.ndim != 4:
            return inputs
        return crop_and_flip(self._stream(3 * view), inputs, self.crop_padding)

    def labels(self) -> jax.Array:
        return self.all_labels[self.rows[self.places]]

    def keys(self, view: int) -> jax.Array:
        """One for each example, for a method's own augmentation of that view."""
        return self._stream(3 * view + 2)

    def loss_keys(self) -> jax.Array:
        return self._stream(1)

    def neighbours(self) -> "Examples":
        """The next example of the batch for each, whichever device it is on."""
        return self._replace(places=(self.places + 1) % len(self.rows))

    def _stream(self, number: int) -> jax.Array:
        return keys.fold(self.row_keys[self.places], number)


class Batch(NamedTuple):
    """One normalisation group, or one device's share of it.

    Attributes:
        keys: One for each example. Draw from these alone, and the devices do not matter.
        base_logits: The base network's, if the method needs one.
        prepared: What the method's `prepare` returned.
        views: These examples' rows of what the method's `views` returned.
    """

    x: jax.Array
    labels: jax.Array
    keys: jax.Array
    bounds: Bounds
    base_logits: jax.Array | None = None
    prepared: PyTree = None
    views: PyTree = None


class Outcome(NamedTuple):
    """The mean loss, the logits it saw, the batch's statistics, and further scalars to log."""

    loss: jax.Array
    logits: jax.Array
    stats: PyTree
    metrics: dict[str, jax.Array]


class SideObjective(NamedTuple):
    """A loss that Adam minimises over some parameters alone, before the main update.

    Attributes:
        name: Its name in the log.
        prefix: How the names of those layers begin.
        every: It runs at each so-manyth step.
    """

    name: str
    loss: Callable[[Network, Weights, Batch], jax.Array]
    prefix: str
    learning_rate: Scalar
    every: int

    def own(self, params: PyTree) -> PyTree:
        return {name: layer for name, layer in params.items() if name.startswith(self.prefix)}


@dataclasses.dataclass(frozen=True)
class Method(abc.ABC):
    """A loss, and the options that go with it.

    A subclass is a frozen dataclass whose fields, made by `option`, become flags. Its floats
    reach `loss` traced, so a sweep over them compiles once.
    """

    # Whether a naturally trained network comes first, as a stage of its own.
    needs_base: ClassVar[bool] = False
    needs_images: ClassVar[bool] = False
    # The draws that a random network predicts by, unless the user says. With 0 its noise is off.
    num_draws: ClassVar[int] = 20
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

    def views(self, examples: Examples) -> PyTree:
        """Further arrays for the loss, with a row for each example. A step makes them once."""
        return None

    def side_objective(self) -> SideObjective | None:
        return None

    def equation(self, prepared: PyTree) -> dict[str, Any] | None:
        """The coefficients, as `feynman_kac` takes them, if the network is to solve an equation."""
        return None

    def input_noise_std(self) -> float | None:
        """The Gaussian input noise that it trains under, which is the one to certify with."""
        return None

    @abc.abstractmethod
    def loss(self, network: Network, weights: Weights, batch: Batch) -> Outcome: ...
