"""Holds a stage's state on the devices, with its data if that fits, and keeps them busy."""

import dataclasses
import functools
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, PartitionSpec

from pdejax._util import devices
from pdejax.data import Split
from pdejax.data.lazy import Lazy
from pdejax.methods.method import Metrics
from pdejax.training import sharding
from pdejax.training.step import State, Trainer
from pdejax.training.streaming import Stream

Logs = dict[str, np.ndarray]

_SECONDS_PER_DISPATCH = 0.5  # Keeps the progress bar and the signals alive.
_MAX_DISPATCH = 256


@functools.partial(jax.jit, static_argnums=0, donate_argnums=2)
def run_steps(
    mesh: Mesh,
    trainer: Trainer,
    state: State,
    data: tuple[Any, Any],
    key: jax.Array,
    rows: jax.Array,
    count: jax.Array,
) -> tuple[State, Metrics]:
    """The first `count` steps, on the `rows` `[steps, B]` of inputs and labels, in one dispatch.

    `count` is traced, so that this compiles once. The metrics have one entry for each step.
    """
    axis_name = devices.AXIS if mesh.size > 1 else None
    layout = sharding.layout(rows.shape[1], trainer.stage.group_size, mesh.size, trainer.network)

    def loop(
        trainer: Trainer, state: State, data: Any, key: jax.Array, rows: jax.Array, count: jax.Array
    ) -> tuple[State, Metrics]:
        @jax.jit  # So that `eval_shape` and the loop share one trace.
        def step(state: State, rows: jax.Array) -> tuple[State, Metrics]:
            own = rows[layout.own_places(axis_name).ravel()]
            return trainer.step(state, data[0][own], data[1][own], key, axis_name)

        def body(i: jax.Array, carry: tuple[State, Metrics]) -> tuple[State, Metrics]:
            state, metrics = step(carry[0], rows[i])
            return state, jax.tree.map(lambda log, new: log.at[i].set(new), carry[1], metrics)

        shapes = jax.eval_shape(step, state, rows[0])[1]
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
    return loop(trainer, state, data, key, rows, count)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=2)
def run_step(
    mesh: Mesh, trainer: Trainer, state: State, batch: tuple[Any, Any], key: jax.Array
) -> tuple[State, Metrics]:
    """One step on inputs and labels that are cut among the devices already."""

    def step(trainer: Trainer, state: State, batch: Any, key: jax.Array) -> tuple[State, Metrics]:
        (x, labels), axis_name = batch, devices.AXIS if mesh.size > 1 else None
        state, metrics = trainer.step(state, x, labels, key, axis_name)
        return state, jax.tree.map(lambda value: value[None], metrics)

    if mesh.size > 1:
        everywhere, by_row = PartitionSpec(), PartitionSpec(devices.AXIS)
        specs = everywhere, everywhere, by_row, everywhere
        step = jax.shard_map(step, mesh=mesh, in_specs=specs, out_specs=everywhere, check_vma=False)
    return step(trainer, state, batch, key)


class Runner:
    """Queues steps without waiting for them. How many go in one dispatch changes no result.

    Attributes:
        step: The steps that are done or queued. `state` is the state after them.
    """

    def __init__(self, trainer: Trainer, state: State, train: Split, seed: tuple[int, int]) -> None:
        """`seed` is the run's seed, and a number that tells the draws of its stages apart."""
        count = sharding.num_devices(trainer.stage, trainer.network)
        self._mesh, self._seed = devices.mesh(count, jax.devices()), seed
        self._batch_size, self._num_examples = trainer.stage.batch_size, len(train)
        key = jax.random.fold_in(jax.random.key(seed[0]), seed[1])
        self.step, self._stream, data = int(state.step), None, None
        if isinstance(train.inputs, Lazy):
            stage, area = trainer.stage, None
            if stage.augment and stage.crop_area and train.inputs.source.crops:
                # The workers crop each image at its full size, and leave the step to flip it.
                area, stage = stage.crop_area, dataclasses.replace(stage, crop_area=None)
                trainer = dataclasses.replace(
                    trainer, stage=dataclasses.replace(stage, crop_padding=0)
                )
            layout = sharding.layout(stage.batch_size, stage.group_size, count, trainer.network)
            steps = range(self.step, trainer.schedule.num_steps)
            self._stream = Stream(train, self._rows, steps, seed, area, layout, self._mesh)
        else:
            data = train.inputs, train.labels
        self._trainer, self._data, self._key = devices.replicate((trainer, data, key), self._mesh)
        self.state = devices.replicate(jax.device_get(state), self._mesh)  # A copy, to be donated.
        self._queued: list[tuple[int, Logs]] = []
        self._clock, self._pace, self._last_count = 0.0, np.inf, 1

    @property
    def steps_at_once(self) -> int:
        most = min(2 * self._last_count + 2, _MAX_DISPATCH)  # One odd timing must not stall us.
        return int(np.clip(_SECONDS_PER_DISPATCH / self._pace, 1, most))

    def prepare(self, count: int) -> int:
        """How many of the next `count` steps have their data. Call it before `dispatch`."""
        if not self._queued:
            self._clock = time.perf_counter()
        return count if self._stream is None else self._stream.wait_for(count)

    def dispatch(self, count: int) -> None:
        if self._stream is None:
            rows = np.zeros((_MAX_DISPATCH, self._batch_size), np.int32)
            rows[:count] = [self._rows(self.step + i) for i in range(count)]
            self.state, logs = run_steps(
                self._mesh, self._trainer, self.state, self._data, self._key, rows, count
            )
            self._queued.append((count, logs))
        else:
            for _ in range(count):
                self.state, logs = run_step(
                    self._mesh, self._trainer, self.state, self._stream.take(), self._key
                )
                self._queued.append((1, logs))
        self.step, self._last_count = self.step + count, max(count, self._last_count)

    def check(self) -> None:
        """Raises what kept this process from reading a batch, if anything did."""
        if self._stream is not None and self._stream.failure is not None:
            raise self._stream.failure

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()

    def collect(self, leave: int) -> list[Logs]:
        """The metrics of each step, once all but the last `leave` dispatches have ended."""
        ended = jax.device_get(self._queued[: len(self._queued) - leave])
        if not ended:
            return []
        del self._queued[: len(ended)]
        began, self._clock = self._clock, time.perf_counter()
        self._pace = (self._clock - began) / sum(count for count, _ in ended)
        return [
            {name: values[:count] for name, values in logs.items()}
            | {"seconds": np.full(count, self._pace)}
            for count, logs in ended
        ]

    def _rows(self, step: int) -> np.ndarray:
        """Each epoch has its own order, and leaves out the rest of less than a batch."""
        epoch, position = divmod(step, self._num_examples // self._batch_size)
        order = _order(self._num_examples, (*self._seed, epoch))
        return order[position * self._batch_size :][: self._batch_size]


@functools.lru_cache(maxsize=2)  # Workers read ahead, into the next epoch.
def _order(num_examples: int, seed: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(seed).permutation(num_examples)
