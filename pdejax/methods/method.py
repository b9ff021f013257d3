"""The interface between a training method and the one step that serves them all."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from pdejax._util import options
from pdejax._util.losses import is_correct
from pdejax._util.types import PyTree
from pdejax.data import Dataset, Split
from pdejax.methods.batch import Batch, Examples, Groups
from pdejax.models import Network, Weights

Metrics = dict[str, jax.Array]


class Context(NamedTuple):
    """What a method's defaults may depend on. `given` holds the user's own options."""

    preset: str
    dataset: Dataset
    given: Mapping[str, Any]
    pretrained: bool = False

    @property
    def fine_tunes(self) -> bool:
        """Whether the quick preset starts from pretrained weights, and so from a low rate."""
        return self.pretrained and self.preset == "quick"

    @property
    def hardening(self) -> dict[str, Any]:
        """For a method that attacks: a pretrained ResNet must move far to become robust."""
        if not self.fine_tunes or str(self.given.get("model")).startswith("vit"):
            return {}
        return {"epochs": 6, "learning_rate": 4e-3, "freeze_statistics": False}

    @property
    def images(self) -> bool:
        return self.dataset.is_images


class Outcome(NamedTuple):
    """The mean loss, the logits it saw, the model's new state, and further scalars to log."""

    loss: jax.Array
    logits: jax.Array
    state: PyTree
    metrics: Mapping[str, jax.Array] = {}


class Gradient(NamedTuple):
    """What the optimiser gets: the gradient, and the parameters and new state that go with it."""

    gradient: PyTree
    weights: Weights
    metrics: Metrics
    method_state: PyTree = None


class Method(abc.ABC):
    """A way to train. Subclass it, write `loss`, and pass an instance as `method=`.

    A subclass may be a dataclass or a plain class. It is a pytree: its arrays are traced, and its
    other attributes are constants of the compiled step.

    Examples:
        >>> class Noisier(Method):
        ...     def loss(self, model, weights, batch):
        ...         shape = batch.x.shape[1:]
        ...         noise = jax.vmap(lambda key: jax.random.normal(key, shape))(batch.keys)
        ...         x = batch.x + 0.1 * batch.progress * noise
        ...         logits, state = model.apply(*weights, x, key=batch.keys, train=True)
        ...         return batch.cross_entropy(logits).mean(), logits, state
    """

    # Whether it needs images in [0, 1].
    needs_images: ClassVar[bool] = False
    # The draws that a random network predicts by, unless the user says. With 0 its noise is off.
    num_draws: ClassVar[int] = 20
    # What to try when a run ends at chance or at NaN.
    hint: ClassVar[str] = "a smaller --learning_rate"

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        jax.tree_util.register_pytree_node(cls, _flatten, lambda *parts: _unflatten(cls, *parts))

    def __post_init__(self) -> None:
        options.validate(self)

    @abc.abstractmethod
    def loss(self, model: Network, weights: Weights, batch: Batch) -> tuple[Any, ...]:
        """`(loss, logits, state)` for one group, and optionally a dictionary of scalars to log.

        `model.apply(params, state, x, key=, train=)` gives the logits and the new state.
        """

    def gradient(
        self, model: Network, weights: Weights, groups: Groups, method_state: PyTree
    ) -> Gradient:
        """The gradient of `loss`, as a mean over all groups and devices."""

        def loss(params: PyTree, batch: Batch) -> tuple[jax.Array, PyTree]:
            found = outcome(self, model, Weights(params, weights.state), batch)
            accuracy = is_correct(found.logits, batch.labels).mean(dtype=jnp.float32)
            metrics = {"loss": found.loss, "accuracy": accuracy, **found.metrics}
            return found.loss, (found.state, metrics)

        gradient, (state, metrics) = groups.gradient(loss, weights.params)
        return Gradient(gradient, Weights(weights.params, state), metrics, method_state)

    def init_state(self, model: Network, weights: Weights) -> PyTree:
        """Arrays that `gradient` carries from step to step. Checkpoints hold them."""
        return None

    def views(self, examples: Examples) -> PyTree:
        """Further arrays for the loss, with a row for each example. A step makes them once."""
        return None

    def adapt(self, model: Network) -> Network:
        """The architecture that this method trains. It refuses a model that does not suit it."""
        return model

    def prepare(self, train: Split | None) -> Self:
        """This method, with the arrays that it needs from the whole training set."""
        return self

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        """Where this method departs from a preset, by the name of the option."""
        return {}

    @property
    def ball(self) -> tuple[float, str] | None:
        """The radius and the norm of the attack that it trains against, if any."""
        return None

    @property
    def input_noise_std(self) -> float | None:
        """The Gaussian input noise that it trains under, which is the one to certify with."""
        return None


def outcome(method: Method, model: Network, weights: Weights, batch: Batch) -> Outcome:
    """What the method's `loss` returns, checked."""
    found = method.loss(model, weights, batch)
    if not isinstance(found, tuple) or len(found) not in (3, 4) or jnp.shape(found[0]) != ():
        raise TypeError(
            f"{type(method).__name__}.loss must return (loss, logits, state), where the loss is "
            "one number, and may add a dictionary of scalars to log."
        )
    return Outcome(*found)


def with_options(method: Method, **changes: Any) -> Method:
    """A copy of `method` with other values of its options."""
    return dataclasses.replace(method, **changes) if changes else method  # type: ignore[type-var]


def with_jax_arrays(method: Method) -> Method:
    """A method's NumPy arrays are JAX's in its loss, even if `jit` only closed over it."""
    converted: Method = jax.tree.map(
        lambda leaf: jnp.asarray(leaf) if isinstance(leaf, np.ndarray) else leaf, method
    )
    return converted


def _flatten(method: Method) -> tuple[list[Any], Any]:
    """A field may say whether it is traced. Any other attribute is, if it holds only arrays."""
    values = dict(vars(method))
    traced = values.pop("_traced", None)
    if traced is None:
        fields = getattr(method, "__dataclass_fields__", {}).values()
        static = {f.name: f.metadata["static"] for f in fields if "static" in f.metadata}
        traced = tuple(name for name in values if not static.get(name, _is_static(values[name])))
    children = [values.pop(name) for name in traced]
    return children, (traced, tuple(values.items()))


def _unflatten(kind: type[Method], structure: Any, children: Any) -> Method:
    traced, static = structure
    method = object.__new__(kind)  # JAX may pass anything as a leaf, so nothing is checked here.
    vars(method).update(static, **dict(zip(traced, children, strict=True)), _traced=traced)
    return method


def _is_static(value: Any) -> bool:
    leaves = jax.tree.leaves(value)
    return not leaves or not all(isinstance(leaf, jax.Array | np.ndarray) for leaf in leaves)
