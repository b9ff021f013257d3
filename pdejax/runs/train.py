"""Trains a run into its folder, or goes on from what the folder holds."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

from pdejax._util import files, hosts
from pdejax.data import Dataset
from pdejax.methods.evolution import Evolution
from pdejax.models.classifier import Classifier
from pdejax.runs import items
from pdejax.runs.config import Config
from pdejax.runs.folder import Run
from pdejax.runs.journal import FolderJournal, tensorboard_writer
from pdejax.runs.loading import restore
from pdejax.runs.stages import Stages

# A base network from another run must fit this one, and must not have seen its validation set.
_SHARED_WITH_BASE = ("model", "activation", "validation_size", "data_seed")


def train(
    config: Config,
    dataset: Dataset,
    workdir: str | os.PathLike[str],
    tensorboard: bool = False,
    progress: bool = True,
    on_start: Callable[[], None] = lambda: None,
) -> Run:
    """Trains what the folder still lacks.

    It makes the folder, and calls `on_start`, only once the config holds.
    """
    if tensorboard:
        tensorboard_writer()
    folder, begun = files.local(workdir), Run.find(workdir)
    stages = Stages(config, dataset, begun.data if begun else None)
    run = Run(folder, config, stages.facts)
    with contextlib.ExitStack() as stack:
        with hosts.together():
            if hosts.is_first():
                _claim(run, stages, stack)
                on_start()
        with hosts.together():
            if run.stored() is None:
                raise ValueError(f"All processes must share {run.folder}, on one file system.")
            names = [] if run.is_finished() else stages.names
            waiting = {n: run.checkpoints(n).latest_step() for n in names if not run.is_finished(n)}
        for name, step in waiting.items():
            base = restore(run, "base") if name == "main" and config.has_base else None
            stages.fit(FolderJournal(run, name, tensorboard), base, progress, step is not None)
    return run


def borrowed_base(config: Config, stages: Stages) -> Classifier:
    """The network of `--base_run`: its base stage, or else its only one."""
    source = Run.open(config.base_run or "")
    stage_name, method = (
        "base" if source.config.has_base else "main",
        source.config.flat()["method"],
    )
    assert isinstance(config.method, Evolution)
    if method not in (lenders := config.method.lenders):
        raise ValueError(
            f"--base_run needs a natural network; {source.folder} holds {method}. It takes a run "
            f"of {', '.join(lenders)}."
        )
    differences = source.differences(config, stages.facts, only=_SHARED_WITH_BASE)
    if differences:
        raise ValueError(
            f"The base run {source.folder} does not fit this one: {'; '.join(differences)}."
        )
    if not source.is_finished(stage_name):
        raise ValueError(f"The base run {source.folder} is unfinished; resume it first.")
    return restore(source.with_code(config.model if config.has_own_model else None), stage_name)


def _claim(run: Run, stages: Stages, stack: contextlib.ExitStack) -> None:
    """Locks the folder until `stack` closes, and gives it its config and any borrowed base."""
    borrowed, base_run = None, run.config.base_run
    # Once its network is copied, the base run may be gone.
    if base_run and (Path(base_run).exists() or not run.is_finished("base")):
        borrowed = borrowed_base(run.config, stages)
    if run.stored() is None:  # A folder of something else is refused before the lock touches it.
        for name in stages.names:
            stages.check(name)
    stack.enter_context(run.locked())
    if run.stored() is None:
        run.create()
    if borrowed is not None:
        _keep_base(run, borrowed)


def _keep_base(run: Run, base: Classifier) -> None:
    """Copies the base network into the run, so that its folder stands alone."""
    if not run.is_finished("base"):
        items.save_classifier(run.checkpoints("base"), base, run.needs_code)
    elif not jax.tree.all(jax.tree.map(np.array_equal, base.weights, restore(run, "base").weights)):
        raise ValueError(
            f"{run.folder} began from another base network than that of {run.config.base_run}. "
            "Choose another --workdir."
        )
