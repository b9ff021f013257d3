"""The one training loop: it feeds the step, logs, saves and resumes."""

import dataclasses
import time
from typing import Any

import jax
import numpy as np

from pdejax._util import hosts
from pdejax._util.progress import progress_bar
from pdejax.data import Split
from pdejax.models import Weights
from pdejax.training import scoring, signals
from pdejax.training.classifier import Classifier
from pdejax.training.metrics import MetricsLog
from pdejax.training.run_folder import Run
from pdejax.training.runner import Job, Logs, Runner
from pdejax.training.step import State, initial_state

BASE_MEND = "a smaller --base_learning_rate"

_LOGS_PER_STAGE = 100
_VALIDATION_LOGGED = 500  # Examples scored at each log.
_TRAINED_PER_VALIDATED = 8  # At least, for each draw, so that scoring does not slow a short stage.
_SECONDS_PER_SAVE = 60.0


@dataclasses.dataclass(eq=False)
class Diverged(FloatingPointError):
    place: str
    saved: int
    mend: str

    def __str__(self) -> str:
        return (
            f"The loss turned NaN or infinite by {self.place}, so the run stopped. Its last good "
            f"checkpoint, of step {self.saved}, is kept. Try {self.mend}, in a new --workdir."
        )


def train_stage(
    run: Run, job: Job, start: Weights, train: Split, validation: Split, tensorboard: bool = False
) -> None:
    """Trains from the stage's last checkpoint, or else from `start`, and saves the end."""
    total, checkpoints = run.num_steps(job.stage), run.checkpoints(job.name)
    state, saved = _resume(run, job, start)
    runner, unlogged = Runner(run, job, train, state, saved), list[Logs]()
    passes = 1 if job.network.noise is None else max(1, job.method.num_draws)
    trained = _TRAINED_PER_VALIDATED * passes * min(len(validation), _VALIDATION_LOGGED)
    log_every = max(-(-total // _LOGS_PER_STAGE), trained // job.stage.batch_size)
    saved_at = time.monotonic()
    with (
        signals.deferred() as received,
        MetricsLog(run, job.name, saved, tensorboard) as log,
        progress_bar(job.name, total, "step", initial=saved, show=hosts.is_first()) as bar,
    ):
        while runner.step < total:
            # Every process must take the same steps, whatever its own clock and signals say.
            due = time.monotonic() - saved_at > _SECONDS_PER_SAVE
            count, due, signal = hosts.gather([runner.steps_at_once, due, [*received, 0][0]]).max(0)
            log_at = min(total, (runner.step // log_every + 1) * log_every)
            runner.dispatch(1 if signal else min(int(count), log_at - runner.step))
            save = due or signal or runner.step == total
            logs = save or runner.step == log_at
            ended = runner.collect(leave=0 if logs else 1)  # The devices work on meanwhile.
            bar.update(sum(len(steps["loss"]) for steps in ended))
            unlogged += ended
            if not _is_finite((ended, runner.state if save else None)):
                mend = job.method.mend if job.name == "main" else BASE_MEND
                raise Diverged(f"step {runner.step} of the {job.name} stage", saved, mend)
            if not logs:
                continue
            with hosts.together():
                if hosts.is_first():  # The log first, so that no saved step lacks its line.
                    line = _summarise(unlogged) | _validate(run, job, runner.state, validation)
                    log.write(runner.step, runner.step / (len(train) // job.stage.batch_size), line)
                    bar.set_postfix(loss=line["loss"], accuracy=line["accuracy"], refresh=False)
                    if save:
                        checkpoints.save(runner.step, runner.state)
            unlogged.clear()
            if save:
                saved, saved_at = runner.step, time.monotonic()
            if signal:
                break
        signal = hosts.gather([[*received, 0][0]]).max()
    if signal:
        raise signals.Stopped(int(signal), f"step {saved} of the {job.name} stage is saved")


def _resume(run: Run, job: Job, start: Weights) -> tuple[State, int]:
    checkpoints, state = run.checkpoints(job.name), initial_state(job.stage, job.method, start)
    with hosts.together():
        if hosts.is_first() and checkpoints.latest_step() is None:
            checkpoints.save(0, state)
    with hosts.together():
        step = checkpoints.latest_step()
        if step is None:
            raise ValueError(f"All processes must share one {run.folder}, on a common file system.")
        return checkpoints.restore_state(step, state), step


def _summarise(logs: list[Logs]) -> dict[str, float]:
    steps = {name: np.concatenate([log[name] for log in logs]) for name in logs[0]}
    means = {name: float(values.mean()) for name, values in steps.items()}
    return means | {"seconds": float(steps["seconds"].sum())}


def _validate(run: Run, job: Job, state: State, validation: Split) -> dict[str, float]:
    if not len(validation):
        return {}
    weights = jax.device_get(state.weights)
    fn = Classifier(weights, job.network, run.data.bounds, job.method.num_draws)
    correct, loss = scoring.clean(fn, validation[:_VALIDATION_LOGGED])
    return {"validation_accuracy": float(correct.mean()), "validation_loss": float(loss.mean())}


def _is_finite(tree: Any) -> bool:
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(jax.device_get(tree)))
