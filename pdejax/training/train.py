"""A whole run: the base stage if the method needs one, then the main stage."""

import os
from pathlib import Path

import jax
import numpy as np

from pdejax.data import Dataset
from pdejax.data.dataset import hold_out
from pdejax.methods import name_of
from pdejax.methods.natural import Natural
from pdejax.models.network import Weights, warm_start
from pdejax.training.classifier import restore
from pdejax.training.config import Config
from pdejax.training.loop import Job, train_stage
from pdejax.training.run_folder import DataFacts, Run

# A base network from another run must fit this one, and must not have seen its validation set.
_SHARED_WITH_BASE = ("model", "activation", "validation_size", "data_seed")


def train(config: Config, dataset: Dataset, workdir: str | os.PathLike[str]) -> Run:
    """Trains what the folder still lacks. It makes the folder only once the config holds."""
    train_split, validation = hold_out(dataset.train, config.validation_size, config.data_seed)
    for prefix, stage in (("", config.stage), ("base_", config.base_stage)):
        if stage is not None and stage.batch_size > len(train_split):
            raise ValueError(
                f"--{prefix}batch_size={stage.batch_size} is more than the {len(train_split)} "
                "training examples; lower it."
            )
    run = Run(Path(workdir).expanduser(), config, DataFacts.of(dataset, train_split))
    borrowed = None
    # Once its network is copied, the base run may be gone.
    if config.base_run and (Path(config.base_run).exists() or not run.is_finished("base")):
        borrowed = _borrow_base(run, Run.open(config.base_run))
    run = run.stored() or run.create()
    if borrowed is not None:
        _keep_base(run, borrowed)
    if run.is_finished():
        return run

    def fresh(job: Job) -> Weights:
        return job.network.init(jax.random.fold_in(jax.random.key(config.seed), 2 + job.stream))

    if config.base_stage is not None and not run.is_finished("base"):
        job = Job("base", config.base_stage, Natural(), run.base_network, stream=0)
        train_stage(run, job, fresh(job), train_split, validation)

    base = restore(run, "base").weights if config.method.needs_base else None
    job = Job("main", config.stage, config.method, run.network, int(base is not None), base)
    start = warm_start(fresh(job), base) if base is not None and config.warm_start else fresh(job)
    train_stage(run, job, start, train_split, validation)
    return run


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
