"""The one training loop: it feeds the step, logs, saves and resumes."""

import dataclasses
import functools
import time
import warnings
from collections.abc import Callable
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
    with progress_bar(job.name, total, "step", initial=saved) as bar:
        while runner.step < total:
            until = min(total, (runner.step // log_every + 1) * log_every)
            metrics = runner.advance(until, bar.update)
            state = runner.state
            if not _is_finite((metrics, state.weights)):
                raise FloatingPointError(
                    f"The loss turned NaN or infinite by step {until} of the {job.name} stage, so "
                    f"the run stopped. Its last good checkpoint, of step {saved}, is kept. Try "
                    + (job.method.mend if job.name == "main" else "a smaller --base_learning_rate")
                    + ", in a new --workdir."
                )
            if len(validation):
                fn = Classifier(state.weights, job.network, run.data.bounds)
                correct, loss = scoring.clean(fn, validation[:_VALIDATION_LOGGED])
                metrics["validation_accuracy"] = float(correct.mean())
                metrics["validation_loss"] = float(loss.mean())
            epoch = until / (len(train) // job.stage.batch_size)
            run.log({"stage": job.name, "step": until, "epoch": epoch, **metrics})
            bar.set_postfix(loss=metrics["loss"], accuracy=metrics["accuracy"], refresh=False)
            if until == total or time.monotonic() - saved_at > _SECONDS_PER_SAVE:
                checkpoints.save(saved := until, state.weights, state.optimizer)
                saved_at = time.monotonic()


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

    def advance(self, until: int, on_steps: Callable[[int], object]) -> dict[str, float]:
        """Trains up to step `until`, and returns the means of the metrics on the way."""
        logs, began = [], time.monotonic()
        while self.step < until:
            count = min(self._steps_at_once, until - self.step)
            rows = np.zeros((_MAX_DISPATCH, self._plan.stage.batch_size), np.int32)
            rates = np.zeros(_MAX_DISPATCH, np.float32)
            rows[:count] = [self._rows(self.step + i) for i in range(count)]
            rates[:count] = self._rates[self.step : self.step + count]

            dispatched = time.monotonic()
            self.state, metrics = run_steps(
                self._plan, self._num_devices, self.state, self._context, rows, rates, count
            )
            logs.append({name: log[:count] for name, log in jax.device_get(metrics).items()})
            rate = count / max(time.monotonic() - dispatched, 1e-6)
            self._steps_at_once = int(np.clip(rate * _SECONDS_PER_DISPATCH, 1, _MAX_DISPATCH))
            self.step += count
            on_steps(count)
            if not _is_finite(logs[-1]):
                break
        means = {name: np.concatenate([log[name] for log in logs]).mean() for name in logs[0]}
        means |= {"learning_rate": self._rates[self.step - 1], "seconds": time.monotonic() - began}
        return {name: float(value) for name, value in means.items()}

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
