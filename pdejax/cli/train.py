"""Trains a classifier, evaluates it, and keeps both in a run folder.

    pdejax train --data=moons --method=heat --workdir=run
    pdejax train --data=photos --init=timm/resnet18.a1_in1k --method=fgsm --workdir=tuned

On a used folder it resumes, and a flag that you leave out comes from the folder.
Numbers may be fractions, such as 8/255.
"""

from typing import Any

import jax

from pdejax._util import checks, devices, hosts
from pdejax.api.evaluation import evaluate
from pdejax.api.training import train
from pdejax.cli import flags, program, training_flags
from pdejax.cli.flags import Flag
from pdejax.data.readers.reading import is_photograph
from pdejax.methods import CUSTOM, METHODS
from pdejax.runs.folder import Run
from pdejax.runs.presets import is_fine_tuning

_LENDERS = ("init", "model", "base_run")
_PLACE = ("coordinator", "num_processes", "process_id")
_ATTACKED_PHOTOGRAPHS = 100  # Attacks on the usual number would take longer than the training.

FLAGS = {
    "Main flags": [
        training_flags.DATA,
        Flag("method", str, f"One of {', '.join(METHODS)}."),
        Flag("workdir", str, "The run folder."),
        training_flags.preset("quick"),
        training_flags.audit("quick"),
        Flag(
            "num_examples",
            int,
            "How many examples are attacked at the end.",
            default=f"1000, or {_ATTACKED_PHOTOGRAPHS} above 64 pixels",
        ),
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
    closing = {name: given.pop(name) for name in ("audit", "num_examples") if name in given}
    checks.count("num_examples", closing.get("num_examples", 1))
    place = [given.pop(name, None) for name in _PLACE]
    distributed = given.pop("distributed", False) or any(value is not None for value in place)
    if stored is None and any(is_fine_tuning(given.get(name)) for name in _LENDERS):
        devices.use_cores_as_devices()  # The weights say how to read the images, so `train` does.
    else:
        given["data"] = program.open_data(given)
    if distributed:
        hosts.start(*place)

    trained, first = train(**given), hosts.is_first()
    jax.distributed.shutdown()  # The first process evaluates alone.
    if first:
        if is_photograph(Run.open(given["workdir"]).data.input_shape):
            closing.setdefault("num_examples", _ATTACKED_PHOTOGRAPHS)
        print(evaluate(trained, times=None, **closing))
