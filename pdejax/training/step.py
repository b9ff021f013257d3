"""The one training step, for every model, every method and any number of devices."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from pdejax._util import trees
from pdejax._util.types import PyTree, Scalar
from pdejax.data.dataset import as_float
from pdejax.kernels.foreign_convs import with_fast_convolutions
from pdejax.kernels.fusion import fused
from pdejax.methods.batch import Batch, Examples, Groups
from pdejax.methods.method import Method, Metrics, with_jax_arrays
from pdejax.models import Builtin, Network, Weights
from pdejax.models.classifier import Classifier
from pdejax.training import optimizers, sharding
from pdejax.training.optimizers import Schedule
from pdejax.training.stage import Stage

_MOMENTS_DECAY = 0.9


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class State:
    """What a step changes.

    Attributes:
        step: The number of steps taken.
        method: The method's own state, if it has any.
        average: The moving average of the weights, if one is kept.
    """

    step: jax.Array
    weights: Weights
    optimizer: PyTree
    method: PyTree
    average: Weights | None
    network: Network = dataclasses.field(metadata={"static": True})
    num_draws: int = dataclasses.field(metadata={"static": True})

    @property
    def params(self) -> PyTree:
        return self.weights.params

    @property
    def classifier(self) -> Classifier:
        """`fn(x) -> logits`, with the moving average of the weights if one is kept."""
        weights = self.weights if self.average is None else self.average
        return Classifier(weights, self.network, self.num_draws)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Trainer:
    """A pure `init` and `step`. Trainers that differ only in their floats share compiled code.

    Attributes:
        network: The architecture that the method trains, as its `adapt` gave it.
        schedule: The learning rates, and the length of the stage; 0 steps if that is unknown.
    """

    method: Method
    schedule: Schedule
    label_smoothing: Scalar | None
    class_weights: Any
    network: Network = dataclasses.field(metadata={"static": True})
    stage: Stage = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(
        cls,
        network: Network,
        method: Method,
        stage: Stage,
        num_steps: int = 0,
        label_smoothing: Scalar | None = None,
        class_weights: Any = None,
    ) -> "Trainer":
        # What the schedule holds must not tell two compiled steps apart.
        shared = dataclasses.replace(stage, epochs=1.0, learning_rate=1.0, warmup=0.0)
        schedule = Schedule.of(stage, num_steps)
        return cls(method, schedule, label_smoothing, class_weights, network, shared)

    def start(self, weights: Weights) -> State:
        """The state before the first step."""
        return State(
            jnp.zeros((), jnp.int32),
            weights,
            optimizers.direction(self.stage, self.network).init(weights.params),
            self.method.init_state(self.network, weights),
            jax.tree.map(jnp.copy, weights) if self.stage.ema_decay else None,
            self.network,
            self.method.num_draws,
        )

    def step(
        self,
        state: State,
        x: jax.Array,
        labels: jax.Array,
        key: jax.Array,
        axis_name: str | None = None,
    ) -> tuple[State, Metrics]:
        """One update on a batch, or with `axis_name` on this device's share of a batch.

        An example's key and its group follow from its place in the whole batch, so the number of
        devices changes neither.
        """
        count = 1 if axis_name is None else lax.axis_size(axis_name)
        layout = sharding.layout(count * len(x), self.stage.group_size, count, self.network)
        network = dataclasses.replace(
            self.network,
            frozen=self.stage.freeze_statistics,
            axis_name=axis_name if layout.splits_groups else None,
        )
        method = with_jax_arrays(self.method)
        groups = self._groups(method, state, x, labels, key, layout, axis_name)
        found = method.gradient(network, state.weights, groups, state.method)

        params, rate = found.weights.params, self.schedule(state.step)
        updates, optimizer = optimizers.direction(self.stage, self.network).update(
            found.gradient, state.optimizer, params, value=found.metrics["loss"]
        )
        params = optax.apply_updates(params, optax.tree.scale(rate, updates))
        weights = Weights(
            params, _next_model_state(network, state.weights.state, found.weights.state)
        )
        after = dataclasses.replace(
            state,
            step=state.step + 1,
            weights=weights,
            optimizer=optimizer,
            method=found.method_state,
            average=state.average and self._averaged(state.average, weights, state.step + 1),
        )
        rates = {} if self.stage.has_own_optimizer else {"learning_rate": rate}
        return after, found.metrics | rates

    def _groups(
        self,
        method: Method,
        state: State,
        x: jax.Array,
        labels: jax.Array,
        key: jax.Array,
        layout: sharding.Layout,
        axis_name: str | None,
    ) -> Groups:
        places = layout.own_places(axis_name)
        row_keys = jax.random.split(jax.random.fold_in(key, state.step), layout.places.size)
        examples = Examples(
            self.network.to_units(x),
            labels,
            row_keys[places.ravel()],
            self.stage.crop_padding if self.stage.augment else None,
            functools.partial(layout.following, axis_name=axis_name),
            self.stage.crop_area,
        )
        x, labels, loss_keys, views = jax.tree.map(
            lambda array: array.reshape(*places.shape, *array.shape[1:]),
            (
                as_float(examples.inputs()),
                labels,
                examples.loss_keys(),
                method.views(examples),
            ),
        )
        total = self.schedule.num_steps
        progress = jnp.where(state.step < total, state.step / jnp.maximum(total, 1), 1)
        batch = Batch(
            x,
            labels,
            loss_keys,
            self.network.bounds,
            views,
            progress.astype(np.float32),
            self.label_smoothing,
            self.class_weights,
        )
        if isinstance(self.network, Builtin):  # It chooses its own convolutions.
            return Groups(batch, state.step, axis_name, fused)
        return Groups(batch, state.step, axis_name, lambda fn: fused(with_fast_convolutions(fn)))

    def _averaged(self, average: Weights, weights: Weights, count: jax.Array) -> Weights:
        """Normalised as Adam's moments are, so that the untrained start has no part in it."""
        decay = self.stage.ema_decay
        share = (1 - decay) / -jnp.expm1(count * np.log(decay))
        moved = jax.tree.map(lambda old, new: (1 - share) * old + share * new, average, weights)
        averaged: Weights = trees.cast_like(moved, weights)
        return averaged


def _next_model_state(network: Network, old: PyTree, returned: PyTree) -> PyTree:
    if network.frozen:
        return old
    if network.returns_moments:
        return optax.incremental_update(returned, old, 1 - _MOMENTS_DECAY)
    return trees.cast_like(returned, old)
