"""Trains a classifier, evaluates it, and keeps both in a run folder.

    pdejax train --data=moons --method=heat --workdir=run

The same command on the same folder resumes. Numbers may be fractions, such as 8/255.
"""

import sys
from typing import Any

import jax

from pdejax._util import checks, hosts, options
from pdejax.cli import flags, program, training_flags
from pdejax.cli.flags import Flag
from pdejax.data import Dataset, scale
from pdejax.data.readers.reading import listed
from pdejax.methods import METHODS
from pdejax.reporting import tables
from pdejax.training.config import Config
from pdejax.training.presets import make_config

_PLACE = ("coordinator", "num_processes", "process_id")

FLAGS = {
    "Main flags": [
        training_flags.DATA,
        Flag("method", str, f"One of {', '.join(METHODS)}."),
        Flag("workdir", str, "The run folder."),
        training_flags.preset("quick"),
        training_flags.audit("quick"),
        Flag("tensorboard", bool, "Also log for TensorBoard. It needs tensorboardX."),
    ],
    **training_flags.groups(),
    "Several hosts, which run the same command on a folder that they share": [
        Flag("distributed", bool, "Ask Slurm, Open MPI or the TPU pod for the three flags below."),
        Flag("coordinator", str, "HOST:PORT of process 0."),
        Flag("num_processes", int, "How many there are."),
        Flag("process_id", int, "This one's number, from 0."),
    ],
}


def work(given: dict[str, Any]) -> None:
    flags.require(given, "data", "method", "workdir")
    checks.choice("method", given["method"], METHODS)
    workdir, level = given.pop("workdir"), given.pop("audit", "quick")
    tensorboard, place = given.pop("tensorboard", False), [given.pop(k, None) for k in _PLACE]
    distributed = given.pop("distributed", False) or any(value is not None for value in place)
    dataset = program.open_data(given)
    config = make_config(dataset, **given)
    if distributed:
        hosts.start(*place)

    # Orbax and matplotlib take seconds to import; help and mistakes should not wait for them.
    from pdejax.reporting import boundaries, curves, figures
    from pdejax.training.attack_options import Attack
    from pdejax.training.evaluation import Evaluation
    from pdejax.training.train import training

    with training(config, dataset, workdir, tensorboard, lambda: _describe(dataset, config)) as run:
        first = hosts.is_first()
        jax.distributed.shutdown()  # The first process evaluates alone.
        if not first:
            return
        if metrics := run.metrics():
            figures.save(curves.training_curves(metrics), run.folder / "training.png")
        evaluation = Evaluation(run, dataset)
        evaluation.clean()
        evaluation.pgd(Attack())
        if level != "none":
            evaluation.audit(Attack(), level)
        print(tables.measurements(evaluation.found))
        if boundaries.can_draw(dataset):
            figure = boundaries.decision_boundaries({given["method"]: evaluation.fn}, dataset.train)
            figures.save(figure, run.folder / "boundary.png")


def _describe(dataset: Dataset, config: Config) -> None:
    """Says what was read, and the lengths that follow from its scale."""
    scale.warn_if_uneven(dataset)
    shape = "×".join(map(str, dataset.train.inputs.shape[1:]))
    lengths = [f.name for f in options.fields(config.method) if f.metadata["length"]]
    epsilon = scale.scaled(scale.default_epsilon(dataset.is_images, "linf"), dataset)
    labels = f" from {dataset.label_name!r}" if dataset.label_name else ""
    settings = [
        "bounds " + ("none" if dataset.bounds is None else "[{:g}, {:g}]".format(*dataset.bounds)),
        f"attacks at {tables.ball('linf', epsilon)}",
        *(f"--{name}={tables.length(getattr(config.method, name))}" for name in lengths),
    ]
    print(
        f"{dataset.name}: {len(dataset.train):,} training and {len(dataset.test):,} test examples "
        f"of {shape} values.\n"
        f"{len(dataset.class_names):,} classes{labels}: {listed(dataset.class_names)}.\n"
        f"In input units: {', '.join(settings)}.",
        file=sys.stderr,
    )
