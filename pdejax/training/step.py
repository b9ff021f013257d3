"""The one training step, for every method and any number of devices."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.sharding import PartitionSpec

from pdejax.data.augment import crop_and_flip
from pdejax.data.dataset import as_float
from pdejax.methods import Batch, Method
from pdejax.models import Network, Weights
from pdejax.ops import devices, keys
from pdejax.ops.losses import is_correct
from pdejax.ops.types import Bounds, PyTree
from pdejax.training import optimizers
from pdejax.training.config import Stage

_STATS_MOMENTUM = 0.9

Metrics = dict[str, jax.Array]


@dataclasses.dataclass(frozen=True)
class Plan:
    """What the step is compiled for."""

    network: Network
    base_network: Network | None
    stage: Stage
    bounds: Bounds


class State(NamedTuple):
    """What a step changes."""

    step: jax.Array
    weights: Weights
    optimizer: PyTree


class Context(NamedTuple):
    """What a step only reads. Every device holds all of it, the training set included."""

    method: Method
    key: jax.Array
    inputs: Any
    labels: Any
    base: Weights | None
    prepared: PyTree = None


Step = Callable[[State, Context, jax.Array, jax.Array], tuple[State, Metrics]]


def initial_state(stage: Stage, weights: Weights) -> State:
    return State(
        jnp.zeros((), jnp.int32), weights, optimizers.direction(stage).init(weights.params)
    )


def usable_devices(stage: Stage, available: int) -> int:
    """The most devices that can share either the groups, or each group, equally."""
    size = stage.examples_per_group
    counts = (stage.batch_size // size, size)
    return max(n for n in range(1, available + 1) if any(count % n == 0 for count in counts))


def make_step(plan: Plan, axis_name: str | None = None) -> Step:
    """Returns `step(state, context, rows, learning_rate) -> (state, metrics)`.

    `rows` are the examples of the whole batch. Under `pmap` or `shard_map` every argument is the
    same on each device, and each takes its own share of `rows`. An example's key and its
    normalisation group follow from its place in `rows`, so the device count changes neither.
    """
    stage, optimizer = plan.stage, optimizers.direction(plan.stage)

    def step(
        state: State, context: Context, rows: jax.Array, learning_rate: jax.Array
    ) -> tuple[State, Metrics]:
        chex.assert_shape(rows, (stage.batch_size,))
        places, group_axis = _own_places(stage, axis_name)
        network = dataclasses.replace(
            plan.network, freeze_statistics=stage.freeze_statistics, axis_name=group_axis
        )
        step_keys = jax.random.split(jax.random.fold_in(context.key, state.step), len(rows))
        own_rows, own_keys = rows[places.ravel()], step_keys[places.ravel()]
        x = context.inputs[own_rows]
        if stage.augment and x.ndim == 4:
            x = crop_and_flip(keys.fold(own_keys, 0), x)
        examples = (as_float(x), context.labels[own_rows], keys.fold(own_keys, 1))
        groups = jax.tree.map(lambda a: a.reshape(*places.shape, *a.shape[1:]), examples)

        def on_group(group: tuple[jax.Array, jax.Array, jax.Array]) -> PyTree:
            base_logits = None
            if plan.base_network is not None and context.base is not None:
                base_logits = plan.base_network.apply(*context.base, group[0])
            batch = Batch(*group, plan.bounds, base_logits, context.prepared)
            return _gradient(context.method, network, state.weights, batch)

        means = _mean_over(on_group, groups)
        gradient, stats, metrics = means if axis_name is None else lax.pmean(means, axis_name)

        updates, optimizer_state = optimizer.update(gradient, state.optimizer, state.weights.params)
        params = optax.apply_updates(state.weights.params, optax.tree.scale(learning_rate, updates))
        if stage.freeze_statistics:
            stats = state.weights.stats
        else:
            stats = optax.incremental_update(stats, state.weights.stats, 1 - _STATS_MOMENTUM)
        return State(state.step + 1, Weights(params, stats), optimizer_state), metrics

    return step


@functools.partial(jax.jit, static_argnums=(0, 1), donate_argnums=2)
def run_steps(
    plan: Plan,
    num_devices: int,
    state: State,
    context: Context,
    rows: jax.Array,
    learning_rates: jax.Array,
    count: jax.Array,
) -> tuple[State, Metrics]:
    """The first `count` steps of `rows`, which is `[steps, B]`, in one dispatch.

    `count` is traced, so that this compiles once. The metrics have one entry for each step.
    """
    step = make_step(plan, devices.AXIS if num_devices > 1 else None)

    def loop(
        state: State, context: Context, rows: jax.Array, rates: jax.Array, count: jax.Array
    ) -> tuple[State, Metrics]:
        traced = jax.jit(step)  # So that `eval_shape` and the loop share one trace.

        def body(i: jax.Array, carry: tuple[State, Metrics]) -> tuple[State, Metrics]:
            state, metrics = traced(carry[0], context, rows[i], rates[i])
            return state, jax.tree.map(lambda log, new: log.at[i].set(new), carry[1], metrics)

        shapes = jax.eval_shape(traced, state, context, rows[0], rates[0])[1]
        logs = jax.tree.map(lambda shape: jnp.zeros(len(rows), shape.dtype), shapes)
        return lax.fori_loop(0, count, body, (state, logs))

    if num_devices > 1:
        everywhere = PartitionSpec()
        loop = jax.shard_map(
            loop,
            mesh=devices.mesh(num_devices),
            in_specs=everywhere,
            out_specs=everywhere,
            check_vma=False,  # As under `pmap`: gradients stay local until the step averages them.
        )
    return loop(state, context, rows, learning_rates, count)


def _own_places(stage: Stage, axis_name: str | None) -> tuple[jax.Array, str | None]:
    """This device's places in the batch, `[groups, examples]`, and the axis its groups span."""
    places = jnp.arange(stage.batch_size).reshape(-1, stage.examples_per_group)
    if axis_name is None:
        return places, None
    count, index = lax.axis_size(axis_name), lax.axis_index(axis_name)
    if len(places) % count == 0:
        return places.reshape(count, -1, places.shape[1])[index], None
    if places.shape[1] % count == 0:
        return places.reshape(len(places), count, -1)[:, index], axis_name
    raise ValueError(
        f"{count} devices can share neither {len(places)} groups nor the {places.shape[1]} "
        "examples of a group equally. Change batch_size or group_size."
    )


def _gradient(method: Method, network: Network, weights: Weights, batch: Batch) -> PyTree:
    """The gradient, the statistics and the metrics of one group."""

    def loss(params: PyTree) -> tuple[jax.Array, PyTree]:
        outcome = method.loss(network, Weights(params, weights.stats), batch)
        accuracy = is_correct(outcome.logits, batch.labels).mean(dtype=jnp.float32)
        metrics = {"loss": outcome.loss, "accuracy": accuracy, **outcome.metrics}
        return outcome.loss, (outcome.stats, metrics)

    gradient, (stats, metrics) = jax.grad(loss, has_aux=True)(weights.params)
    return gradient, stats, metrics


def _mean_over(fn: Callable[[PyTree], PyTree], groups: PyTree) -> PyTree:
    """The mean of `fn` over the leading axis, one group at a time."""
    count, first = len(groups[0]), jax.tree.map(lambda array: array[0], groups)
    if count == 1:
        return fn(first)
    fn = jax.jit(fn)  # So that `eval_shape` and the scan share one trace.
    zeros = optax.tree.zeros_like(jax.eval_shape(fn, first))
    total, _ = lax.scan(
        lambda total, group: (optax.tree.add(total, fn(group)), None), zeros, groups
    )
    return optax.tree.scale(1 / count, total)
