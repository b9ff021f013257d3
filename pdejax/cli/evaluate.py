"""Measures a classifier. The figures of a run are added to its results.json.

    pdejax evaluate --workdir=run --epsilon=8/255 --audit=standard --curve --certify
    pdejax evaluate --workdir=run --corruptions=generated --baseline=natural_run
    pdejax evaluate --workdir=run --data=other.npz --per_class --output=results
    pdejax evaluate --model=model.jax --data=cifar10
    pdejax evaluate --model=timm/resnet18.a1_in1k --data=imagenet/val

The audited accuracy is the one to report; PGD's is there to compare with the paper. Pictures go
to the run folder and to --output: adversarial.png, curve.png, times.png, certified.png and
corruptions.png.
"""

import sys
from typing import Any

from pdejax._util import devices, files
from pdejax.api.evaluation import evaluate
from pdejax.api.request import Request
from pdejax.cli import flags, program
from pdejax.cli.flags import Flag
from pdejax.data.readers.reading import Reading
from pdejax.data.tables.sheet import is_table
from pdejax.evaluation.attack_options import Attack, Certification
from pdejax.evaluation.corruption import Benchmark
from pdejax.kernels import native
from pdejax.models.pretrained import is_pretrained
from pdejax.runs.folder import Run

FLAGS = {
    "Main flags": [
        Flag("workdir", str, "The run folder."),
        Flag(
            "model",
            str,
            "With --workdir, the package.module:factory of the run's own model. Without, an "
            "exported model, pretrained weights as `train --init` takes them, or a factory that "
            "gives a classifier with its weights.",
        ),
        Flag("data", str, "Other data to measure on, or where the run's own data is now."),
        *flags.flags_of(Request),
    ],
    "Attacks": flags.flags_of(Attack),
    "Certification": flags.flags_of(Certification),
    "The corruption benchmark, which --baseline and each of these turn on": flags.flags_of(
        Benchmark
    ),
    "Reading --data, by default as the run's data was read": flags.flags_of(Reading),
}


def work(given: dict[str, Any]) -> None:
    if "workdir" not in given and is_pretrained(given.get("model")):
        flags.require(given, "data")
        devices.use_cores_as_devices()
        classifier, data = given.pop("model"), given.pop("data")
    elif "workdir" not in given and "model" in given:
        flags.require(given, "data")
        # An exported model says how to encode a table, so `evaluate` reads that.
        data = given["data"] if is_table(given["data"]) else program.open_data(given)
        classifier = given.pop("model")
        del given["data"]
    else:
        flags.require(given, "workdir")
        classifier, data = files.local(given.pop("workdir")), given.pop("data", None)
        if is_pretrained(classifier):
            raise ValueError(
                f"{classifier} is a {'file' if classifier.is_file() else 'folder'} of weights, not "
                "a run. Give pretrained weights as --model, with --data. To evaluate weights of "
                "your own, load them in a function, and give --model=package.module:factory."
            )
        if not classifier.is_file() and len(Run.open(classifier).data.input_shape) == 3:
            devices.use_cores_as_devices()
    report = evaluate(classifier, data, **given)
    print(native.description(), file=sys.stderr)
    print(report)
