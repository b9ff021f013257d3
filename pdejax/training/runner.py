"""Holds a stage's state and data on the devices, and keeps those devices busy."""

import dataclasses
import functools
import time
import warnings

import jax
import numpy as np

from pdejax._util import devices
from pdejax.data import Split
from pdejax.methods import Method
from pdejax.models import Network, Weights
from pdejax.training import optimizers
from pdejax.training.config import Stage
from pdejax.training.run_folder import Run
from pdejax.training.step import Context, Plan, State, run_steps, usable_devices

Logs = dict[str, np.ndarray]

_SECONDS_PER_DISPATCH = 0.5  # Keeps the progress bar and the signals alive.
_MAX_DISPATCH = 256


@dataclasses.dataclass(frozen=True)
class Job:
    """One stage of a run: "base" or "main". `stream` tells their random draws apart."""

    name: str
    stage: Stage
    method: Method
    network: Network
    stream: int
    base: Weights | None = None


class Runner:
    """Queues steps without waiting for them. How many go in one dispatch changes no result.

    Attributes:
        step: The steps that are done or queued. `state` is the state after them.
    """

    def __init__(self, run: Run, job: Job, train: Split, state: State, step: int) -> None:
        self._mesh = devices.mesh(_num_devices(job.stage), jax.devices())
        # Lengths and rates reach the step as data, so runs that differ in them share its code.
        compiled = dataclasses.replace(
            job.stage, epochs=1.0, learning_rate=1.0, schedule="constant", warmup=0.0
        )
        base_network = None if job.base is None else run.base_network
        network = dataclasses.replace(job.network, bfloat16=run.config.bfloat16)
        self._plan = Plan(network, base_network, compiled, run.data.bounds)
        self._rates = optimizers.learning_rates(job.stage, run.num_steps(job.stage))
        self._seed = (run.config.seed, job.stream)
        key = jax.random.fold_in(jax.random.key(run.config.seed), job.stream)
        context = Context(
            job.method, key, train.inputs, train.labels, job.base, job.method.prepare(train)
        )
        self._context = devices.replicate(context, self._mesh)
        self.state = devices.replicate(jax.device_get(state), self._mesh)  # A copy, to be donated.
        self.step = step
        self._queued: list[tuple[int, Logs]] = []
        self._clock, self._pace, self._last_count = 0.0, np.inf, 1

    @property
    def steps_at_once(self) -> int:
        most = min(2 * self._last_count + 2, _MAX_DISPATCH)  # One odd timing must not stall us.
        return int(np.clip(_SECONDS_PER_DISPATCH / self._pace, 1, most))

    def dispatch(self, count: int) -> None:
        rows = np.zeros((_MAX_DISPATCH, self._plan.stage.batch_size), np.int32)
        rates = np.zeros(_MAX_DISPATCH, np.float32)
        rows[:count] = [self._rows(self.step + i) for i in range(count)]
        rates[:count] = self._rates[self.step : self.step + count]
        if not self._queued:
            self._clock = time.perf_counter()
        self.state, logs = run_steps(
            self._plan, self._mesh, self.state, self._context, rows, rates, count
        )
        self._queued.append((count, logs | {"learning_rate": rates}))
        self.step, self._last_count = self.step + count, max(count, self._last_count)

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
        size, num_examples = self._plan.stage.batch_size, len(self._context.labels)
        epoch, position = divmod(step, num_examples // size)
        return _order(num_examples, (*self._seed, epoch))[position * size :][:size]


def _num_devices(stage: Stage) -> int:
    usable, available = usable_devices(stage, jax.device_count()), jax.device_count()
    cause = f"{available} devices cannot share this batch_size and group_size equally"
    if usable < available and jax.process_count() > 1:
        raise ValueError(f"The processes' {cause}; change either.")
    if usable < available and jax.default_backend() != "cpu":
        warnings.warn(f"Using {usable} devices, as {cause}.", stacklevel=2)
    return usable


@functools.lru_cache(maxsize=1)
def _order(num_examples: int, seed: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(seed).permutation(num_examples)
