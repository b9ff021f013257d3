"""A whole run: the base stage if the method needs one, then the main stage."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np

from pdejax._util import hosts
from pdejax.data import Dataset, Split
from pdejax.data.dataset import hold_out
from pdejax.methods import name_of
from pdejax.methods.natural import Natural
from pdejax.models.network import Weights, warm_start
from pdejax.training.classifier import restore
from pdejax.training.config import Config
from pdejax.training.loop import train_stage
from pdejax.training.metrics import tensorboard_writer
from pdejax.training.run_folder import DataFacts, Run
from pdejax.training.runner import Job

# A base network from another run must fit this one, and must not have seen its validation set.
_SHARED_WITH_BASE = ("model", "activation", "validation_size", "data_seed")


def train(config: Config, dataset: Dataset, workdir: str | os.PathLike[str]) -> Run:
    with training(config, dataset, workdir) as run:
        return run


@contextlib.contextmanager
def training(
    config: Config,
    dataset: Dataset,
    workdir: str | os.PathLike[str],
    tensorboard: bool = False,
    on_start: Callable[[], None] = lambda: None,
) -> Iterator[Run]:
    """Trains what the folder still lacks, and keeps it locked for the body.

    It makes the folder, and calls `on_start`, only once the config holds.
    """
    train_split, validation = hold_out(dataset.train, config.validation_size, config.data_seed)
    for prefix, stage in (("", config.stage), ("base_", config.base_stage)):
        if stage is not None and stage.batch_size > len(train_split):
            raise ValueError(
                f"--{prefix}batch_size={stage.batch_size} is more than the {len(train_split)} "
                "training examples; lower it."
            )
    if tensorboard:
        tensorboard_writer()
    run = Run(Path(workdir).expanduser(), config, DataFacts.of(dataset, train_split))
    with contextlib.ExitStack() as stack:
        with hosts.together():
            if hosts.is_first():
                _claim(run, stack)
                on_start()
        with hosts.together():
            stored = run.stored()
            if stored is None:
                raise ValueError(f"All processes must share {run.folder}, on one file system.")
            finished = stored.is_finished()
        run = dataclasses.replace(stored, config=config)  # Its folders may have moved.
        if not finished:
            _train_stages(run, train_split, validation, tensorboard)
        yield run


def _claim(run: Run, stack: contextlib.ExitStack) -> None:
    """Locks the folder until `stack` closes, and gives it its config and any borrowed base."""
    borrowed, base_run = None, run.config.base_run
    # Once its network is copied, the base run may be gone.
    if base_run and (Path(base_run).exists() or not run.is_finished("base")):
        borrowed = _borrow_base(run, Run.open(base_run))
    run.stored()  # A folder of something else is refused before the lock touches it.
    stack.enter_context(run.locked())
    if run.stored() is None:
        run.create()
    if borrowed is not None:
        _keep_base(run, borrowed)


def _train_stages(run: Run, train_split: Split, validation: Split, tensorboard: bool) -> None:
    config = run.config

    def fresh(job: Job) -> Weights:
        return job.network.init(jax.random.fold_in(jax.random.key(config.seed), 2 + job.stream))

    if config.base_stage is not None and not run.is_finished("base"):
        job = Job("base", config.base_stage, Natural(), run.base_network, stream=0)
        train_stage(run, job, fresh(job), train_split, validation, tensorboard)

    base = restore(run, "base").weights if config.method.needs_base else None
    stream = int(base is not None)
    job = Job("main", config.stage, config.method, run.network, stream, base)
    start = warm_start(fresh(job), base) if base is not None and config.warm_start else fresh(job)
    train_stage(run, job, start, train_split, validation, tensorboard)


def _keep_base(run: Run, weights: Weights) -> None:
    """Copies the base network into the run, so that its folder stands alone."""
    if not run.is_finished("base"):
        run.checkpoints("base").save(0, weights)
    elif not jax.tree.all(jax.tree.map(np.array_equal, weights, restore(run, "base").weights)):
        raise ValueError(
            f"{run.folder} began from another base network than that of {run.config.base_run}. "
            "Choose another --workdir."
        )


def _borrow_base(run: Run, source: Run) -> Weights:
    """The natural network of `source`: its base stage, or else its only one."""
    stage_name = "base" if source.config.method.needs_base else "main"
    if stage_name == "main" and not isinstance(source.config.method, Natural):
        method = name_of(source.config.method)
        raise ValueError(f"--base_run needs a natural network; {source.folder} holds {method}.")
    differences = source.differences(run, only=_SHARED_WITH_BASE)
    if differences:
        raise ValueError(
            f"The base run {source.folder} does not fit this one: {'; '.join(differences)}."
        )
    if not source.is_finished(stage_name):
        raise ValueError(f"The base run {source.folder} is unfinished; resume it first.")
    return restore(source, stage_name).weights
