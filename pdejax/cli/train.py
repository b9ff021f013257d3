"""Trains a classifier, evaluates it, and keeps both in a run folder.

    pdejax train --data=moons --method=heat --workdir=run

On a used folder it resumes, and a flag that you leave out comes from the folder.
Numbers may be fractions, such as 8/255.
"""

from typing import Any

import jax

from pdejax._util import checks, hosts
from pdejax.api.evaluation import evaluate
from pdejax.api.training import train
from pdejax.cli import flags, program, training_flags
from pdejax.cli.flags import Flag
from pdejax.methods import CUSTOM, METHODS
from pdejax.runs.folder import Run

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
    flags.require(given, "workdir")
    stored = Run.find(given["workdir"])
    if stored is not None:
        flat = stored.config.flat()
        if flat["method"] == CUSTOM:
            raise ValueError(f"{stored.folder} has a method of your own; resume it from Python.")
        given = {name: flat[name] for name in ("data", "method", *training_flags.READING)} | given
    flags.require(given, "data", "method")
    checks.choice("method", given["method"], METHODS)
    level, place = given.pop("audit", "quick"), [given.pop(name, None) for name in _PLACE]
    distributed = given.pop("distributed", False) or any(value is not None for value in place)
    given["data"] = program.open_data(given)
    if distributed:
        hosts.start(*place)

    trained, first = train(**given), hosts.is_first()
    jax.distributed.shutdown()  # The first process evaluates alone.
    if first:
        print(evaluate(trained, audit=level))
