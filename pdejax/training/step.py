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
from jax.sharding import Mesh, PartitionSpec

from pdejax._util import devices
from pdejax._util.losses import is_correct
from pdejax._util.types import Bounds, PyTree
from pdejax.data.dataset import as_float
from pdejax.methods import Batch, Method
from pdejax.methods.method import Examples, SideObjective
from pdejax.models import Network, Weights
from pdejax.training import optimizers
from pdejax.training.config import Stage

_STATS_MOMENTUM = 0.9
_ADAM = optax.adam(1.0)

Metrics = dict[str, jax.Array]


@dataclasses.dataclass(frozen=True)
class Plan:
    """What the step is compiled for."""

    network: Network
    base_network: Network | None
    stage: Stage
    bounds: Bounds


class SideState(NamedTuple):
    """The Adam state of a side objective, and the loss at its last update."""

    optimizer: PyTree
    loss: jax.Array


class State(NamedTuple):
    """What a step changes."""

    step: jax.Array
    weights: Weights
    optimizer: PyTree
    side: Any = None


class Context(NamedTuple):
    """What a step only reads. Every device holds all of it, the training set included."""

    method: Method
    key: jax.Array
    inputs: Any
    labels: Any
    base: Weights | None
    prepared: PyTree = None


Step = Callable[[State, Context, jax.Array, jax.Array], tuple[State, Metrics]]


def initial_state(stage: Stage, method: Method, weights: Weights) -> State:
    side = method.side_objective()
    return State(
        jnp.zeros((), jnp.int32),
        weights,
        optimizers.direction(stage).init(weights.params),
        side and SideState(_ADAM.init(side.own(weights.params)), jnp.zeros((), jnp.float32)),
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
        padding = stage.crop_padding if stage.augment else None
        examples = Examples(
            context.inputs, context.labels, rows, step_keys, places.ravel(), padding
        )
        own = (as_float(examples.inputs()), examples.labels(), examples.loss_keys())
        groups = jax.tree.map(
            lambda array: array.reshape(*places.shape, *array.shape[1:]),
            (*own, context.method.views(examples)),
        )

        def mean_over_batch(fn: Callable[[Batch], PyTree]) -> PyTree:
            def on_group(group: PyTree) -> PyTree:
                x, labels, row_keys, views = group
                base_logits = None
                if plan.base_network is not None and context.base is not None:
                    base_logits = plan.base_network.apply(*context.base, x)
                return fn(
                    Batch(x, labels, row_keys, plan.bounds, base_logits, context.prepared, views)
                )

            means = _mean_over(on_group, groups)
            return means if axis_name is None else lax.pmean(means, axis_name)

        side, side_state = context.method.side_objective(), state.side
        weights, side_metrics = state.weights, {}
        if side is not None:
            weights, side_state = _side_update(side, network, state, mean_over_batch)
            side_metrics = {side.name: side_state.loss}
        gradient, stats, metrics = mean_over_batch(
            functools.partial(_gradient, context.method, network, weights)
        )

        updates, optimizer_state = optimizer.update(gradient, state.optimizer, weights.params)
        params = optax.apply_updates(weights.params, optax.tree.scale(learning_rate, updates))
        if stage.freeze_statistics:
            stats = state.weights.stats
        else:
            stats = optax.incremental_update(stats, state.weights.stats, 1 - _STATS_MOMENTUM)
        after = State(state.step + 1, Weights(params, stats), optimizer_state, side_state)
        return after, metrics | side_metrics

    return step


@functools.partial(jax.jit, static_argnums=(0, 1), donate_argnums=2)
def run_steps(
    plan: Plan,
    mesh: Mesh,
    state: State,
    context: Context,
    rows: jax.Array,
    learning_rates: jax.Array,
    count: jax.Array,
) -> tuple[State, Metrics]:
    """The first `count` steps of `rows`, which is `[steps, B]`, in one dispatch.

    `count` is traced, so that this compiles once. The metrics have one entry for each step.
    """
    step = make_step(plan, devices.AXIS if mesh.size > 1 else None)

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

    if mesh.size > 1:
        everywhere = PartitionSpec()
        loop = jax.shard_map(
            loop,
            mesh=mesh,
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


def _side_update(
    side: SideObjective, network: Network, state: State, mean_over_batch: Callable[..., PyTree]
) -> tuple[Weights, SideState]:
    """The weights after an Adam step on the side objective's own layers, if one is due."""
    params, stats = state.weights
    own = side.own(params)

    def loss(own: PyTree, batch: Batch) -> jax.Array:
        return side.loss(network, Weights(params | own, stats), batch)

    def update() -> tuple[PyTree, SideState]:
        value, gradient = mean_over_batch(functools.partial(jax.value_and_grad(loss), own))
        updates, adam = _ADAM.update(gradient, state.side.optimizer)
        moved = optax.apply_updates(own, optax.tree.scale(side.learning_rate, updates))
        return moved, SideState(adam, value.astype(jnp.float32))

    due = state.step % side.every == 0
    moved, after = update() if side.every == 1 else lax.cond(due, update, lambda: (own, state.side))
    return Weights(params | moved, stats), after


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
