"""The one training loop: it feeds the step, validates, logs and saves."""

import contextlib
import dataclasses
import time
from typing import Protocol

import jax
import numpy as np

from pdejax._util import hosts
from pdejax._util.progress import progress_bar
from pdejax.data import Split
from pdejax.models.classifier import Classifier
from pdejax.training import signals
from pdejax.training.journal import Best, Journal, Line
from pdejax.training.runner import Logs, Runner
from pdejax.training.step import State, Trainer

BASE_HINT = "a smaller --base_learning_rate"

_SECONDS_PER_SAVE = 60.0


class Validator(Protocol):
    """Scores a classifier while it trains."""

    @property
    def every(self) -> int:
        """The steps between two regular lines of the log."""

    @property
    def best_by(self) -> str | None:
        """The figure by which the best weights are kept, if they are."""

    def __call__(self, fn: Classifier, step: int, earlier: list[Line]) -> dict[str, float]: ...


@dataclasses.dataclass(eq=False)
class Diverged(FloatingPointError):
    place: str
    saved: int | None
    hint: str

    def __str__(self) -> str:
        stopped = f"The loss turned NaN or infinite by {self.place}, so the run stopped."
        if self.saved is None:
            return f"{stopped} Try {self.hint}."
        return (
            f"{stopped} Its last good checkpoint, of step {self.saved}, is kept. Try {self.hint}, "
            "in a new --workdir."
        )


def fit(
    trainer: Trainer,
    start: State,
    train: Split,
    seed: tuple[int, int],
    validator: Validator,
    journal: Journal,
    progress: bool = True,
) -> Classifier:
    """Trains to the end of the stage, from the journal's last checkpoint or else from `start`.

    The classifier has the best weights if they are kept, and otherwise the last or their average.
    """
    state, best = journal.resume(start)
    total, name, saves = trainer.schedule.num_steps, journal.name, journal.saved is not None
    runner, unlogged = Runner(trainer, state, train, seed), list[Logs]()
    saved_at, show = time.monotonic(), progress and hosts.is_first()
    with (
        contextlib.closing(journal),
        contextlib.closing(runner),
        signals.deferred(saves) as received,
        progress_bar(name, total, "step", initial=runner.step, show=show) as bar,
    ):
        while runner.step < total:
            # Every process must take the same steps, whatever its own clock and signals say.
            due = saves and time.monotonic() - saved_at > _SECONDS_PER_SAVE
            count, due, signal = hosts.gather([runner.steps_at_once, due, [*received, 0][0]]).max(0)
            log_at = min(total, (runner.step // validator.every + 1) * validator.every)
            count = 1 if signal else min(int(count), log_at - runner.step)
            # One batch more, so that the last step before a broken image is logged and saved.
            wanted = min(count + 1, total - runner.step)
            ready = int(hosts.gather([runner.prepare(wanted)]).min())
            if not ready:
                break
            runner.dispatch(min(count, ready))
            save = due or signal or ready < wanted or runner.step == total
            logs = save or runner.step == log_at
            ended = runner.collect(leave=0 if logs else 1)  # The devices work on meanwhile.
            bar.update(sum(len(steps["loss"]) for steps in ended))
            unlogged += ended
            if not _is_finite(ended, runner.state if save else None):
                hint = trainer.method.hint if name == "main" else BASE_HINT
                raise Diverged(f"step {runner.step} of the {name} stage", journal.saved, hint)
            if not logs:
                continue
            with hosts.together():
                if hosts.is_first():  # The log first, so that no saved step lacks its line.
                    fn = jax.device_get(runner.state.classifier)
                    epoch = runner.step / (len(train) // trainer.stage.batch_size)
                    line: Line = {
                        "stage": name,
                        "step": runner.step,
                        "epoch": epoch,
                        **_means(unlogged),
                    }
                    line |= validator(fn, runner.step, journal.lines)
                    journal.log(line)
                    bar.set_postfix(loss=line["loss"], accuracy=line["accuracy"], refresh=False)
                    # Only the regular lines compete, so that the clock decides nothing.
                    score = line.get(validator.best_by or "") if runner.step == log_at else None
                    if score is not None and (best is None or score >= best.score):
                        best = Best(jax.tree.map(np.array, fn.weights), score, runner.step)
                    if save:
                        journal.save(jax.device_get(runner.state), best)
            unlogged.clear()
            if save and saves:
                journal.saved, saved_at = runner.step, time.monotonic()
            if signal or ready < wanted:
                break
        with hosts.together():
            runner.check()
        signal = hosts.gather([[*received, 0][0]]).max()
    if signal:
        raise signals.Stopped(int(signal), f"step {journal.saved} of the {name} stage is saved")
    fn = runner.state.classifier
    weights = jax.device_get(fn.weights) if best is None else best.weights
    return dataclasses.replace(fn, weights=jax.tree.map(jax.numpy.asarray, weights))


def _means(logs: list[Logs]) -> dict[str, float]:
    steps = {name: np.concatenate([log[name] for log in logs]) for name in logs[0]}
    means = {name: float(values.mean()) for name, values in steps.items()}
    return means | {"seconds": float(steps["seconds"].sum())}


def _is_finite(logs: list[Logs], state: State | None) -> bool:
    """The optimiser's state is left out, as one may hold a best loss that starts at infinity."""
    leaves = jax.tree.leaves(jax.device_get((logs, state and (state.weights, state.method))))
    return all(np.isfinite(leaf).all() for leaf in leaves)
