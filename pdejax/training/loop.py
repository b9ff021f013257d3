"""The one training loop: it feeds the step, logs, saves and resumes."""

import dataclasses
import functools
import time
import warnings
from typing import Any

import jax
import numpy as np

from pdejax.data import Split
from pdejax.methods import Method
from pdejax.models import Network, Weights
from pdejax.ops import devices
from pdejax.ops.progress import progress_bar
from pdejax.training import optimizers, scoring
from pdejax.training.classifier import Classifier
from pdejax.training.config import Stage
from pdejax.training.run_folder import Run
from pdejax.training.step import Context, Plan, State, initial_state, run_steps, usable_devices

_LOGS_PER_STAGE = 100
_VALIDATION_LOGGED = 500  # Examples scored at each log.
_SECONDS_PER_SAVE = 60.0
_SECONDS_PER_DISPATCH = 1.0  # Keeps the progress bar and Ctrl-C alive.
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


def train_stage(run: Run, job: Job, start: Weights, train: Split, validation: Split) -> None:
    """Trains from the stage's last checkpoint, or else from `start`, and saves the end."""
    total, checkpoints = run.num_steps(job.stage), run.checkpoints(job.name)
    state, saved = initial_state(job.stage, start), checkpoints.latest_step()
    if saved is None:
        checkpoints.save(saved := 0, state.weights, state.optimizer)
    else:
        state = checkpoints.restore_state(saved, state)
    run.rewind_metrics(job.name, saved)

    runner = _Runner(run, job, train, state, saved)
    log_every, saved_at = -(-total // _LOGS_PER_STAGE), time.monotonic()
    unlogged: list[dict[str, np.ndarray]] = []
    with progress_bar(job.name, total, "step", initial=saved) as bar:
        while runner.step < total:
            log_at = min(total, (runner.step // log_every + 1) * log_every)
            unlogged.append(runner.dispatch(log_at))
            bar.update(len(unlogged[-1]["loss"]))
            save = runner.step == total or time.monotonic() - saved_at > _SECONDS_PER_SAVE
            if not _is_finite((unlogged[-1], runner.state if save else None)):
                mend = job.method.mend if job.name == "main" else "a smaller --base_learning_rate"
                raise FloatingPointError(
                    f"The loss turned NaN or infinite by step {runner.step} of the {job.name} "
                    f"stage, so the run stopped. Its last good checkpoint, of step {saved}, is "
                    f"kept. Try {mend}, in a new --workdir."
                )
            if runner.step == log_at:
                fn = Classifier(runner.state.weights, job.network, run.data.bounds)
                metrics = _summarise(unlogged, fn, validation)
                epoch = log_at / (len(train) // job.stage.batch_size)
                run.log({"stage": job.name, "step": log_at, "epoch": epoch, **metrics})
                bar.set_postfix(loss=metrics["loss"], accuracy=metrics["accuracy"], refresh=False)
                unlogged.clear()
            if save:  # After the log, so that a finished stage never lacks its last line.
                checkpoints.save(runner.step, runner.state.weights, runner.state.optimizer)
                saved, saved_at = runner.step, time.monotonic()


def _summarise(
    logs: list[dict[str, np.ndarray]], fn: Classifier, validation: Split
) -> dict[str, float]:
    steps = {name: np.concatenate([log[name] for log in logs]) for name in logs[0]}
    metrics = {name: values.mean() for name, values in steps.items()}
    metrics["seconds"] = steps["seconds"].sum()
    if len(validation):
        correct, loss = scoring.clean(fn, validation[:_VALIDATION_LOGGED])
        metrics |= {"validation_accuracy": correct.mean(), "validation_loss": loss.mean()}
    return {name: float(value) for name, value in metrics.items()}


class _Runner:
    """Holds the state on the devices and dispatches steps. How many at once changes no result."""

    def __init__(self, run: Run, job: Job, train: Split, state: State, step: int) -> None:
        self._num_devices = usable_devices(job.stage, jax.local_device_count())
        if self._num_devices < jax.local_device_count() and jax.default_backend() != "cpu":
            warnings.warn(
                f"Using {self._num_devices} of {jax.local_device_count()} devices, as no more can "
                "share this batch_size and group_size equally.",
                stacklevel=2,
            )
        # Lengths and rates reach the step as data, so runs that differ in them share its code.
        compiled = dataclasses.replace(
            job.stage, epochs=1.0, learning_rate=1.0, schedule="constant", warmup=0.0
        )
        base_network = None if job.base is None else run.base_network
        self._plan = Plan(job.network, base_network, compiled, run.data.bounds)
        self._rates = optimizers.learning_rates(job.stage, run.num_steps(job.stage))
        self._seed = (run.config.seed, job.stream)
        key = jax.random.fold_in(jax.random.key(run.config.seed), job.stream)
        context = Context(
            job.method, key, train.inputs, train.labels, job.base, job.method.prepare(train)
        )
        everywhere = devices.replicated(self._num_devices)
        self._context = jax.device_put(context, everywhere)
        self.state = jax.device_put(jax.device_get(state), everywhere)  # A copy, to be donated.
        self.step, self._steps_at_once = step, 1

    def dispatch(self, limit: int) -> dict[str, np.ndarray]:
        """Trains for about a second, never past step `limit`. Returns each step's metrics."""
        count = min(self._steps_at_once, limit - self.step)
        rows = np.zeros((_MAX_DISPATCH, self._plan.stage.batch_size), np.int32)
        rates = np.zeros(_MAX_DISPATCH, np.float32)
        rows[:count] = [self._rows(self.step + i) for i in range(count)]
        rates[:count] = self._rates[self.step : self.step + count]

        began = time.perf_counter()
        self.state, logs = run_steps(
            self._plan, self._num_devices, self.state, self._context, rows, rates, count
        )
        metrics = jax.device_get(logs) | {"learning_rate": rates}
        seconds = (time.perf_counter() - began) / count
        self._steps_at_once = int(np.clip(_SECONDS_PER_DISPATCH / seconds, 1, _MAX_DISPATCH))
        self.step += count
        metrics["seconds"] = np.full(count, seconds)
        return {name: values[:count] for name, values in metrics.items()}

    def _rows(self, step: int) -> np.ndarray:
        """Each epoch has its own order, and leaves out the rest of less than a batch."""
        size, num_examples = self._plan.stage.batch_size, len(self._context.labels)
        epoch, position = divmod(step, num_examples // size)
        return _order(num_examples, (*self._seed, epoch))[position * size :][:size]


@functools.lru_cache(maxsize=1)
def _order(num_examples: int, seed: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(seed).permutation(num_examples)


def _is_finite(tree: Any) -> bool:
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(jax.device_get(tree)))
