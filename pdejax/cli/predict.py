"""Labels new files with the classifier of a run, or with pretrained weights, as CSV.

    pdejax predict --workdir=run photos/ one.png
    pdejax predict --model=timm/resnet18.a1_in1k photos/

It takes image files and folders of them, tables, and .npy or .npz files. Images are resized to the
model's size, and a table's columns are matched by name.
"""

import dataclasses
import sys
from typing import Any

import numpy as np
from scipy.special import softmax

from pdejax._util import files, options
from pdejax.cli import flags, training_flags
from pdejax.cli.flags import Flag
from pdejax.data.readers.reading import Reading
from pdejax.evaluation import scoring
from pdejax.models.pretrained import is_pretrained, load_pretrained
from pdejax.reporting import tables
from pdejax.runs.folder import Run, output_path
from pdejax.runs.loading import restore
from pdejax.runs.unlabelled import read_unlabelled

_READING = ("max_gigabytes", "workers", "skip_broken")

FLAGS = {
    "Flags": [
        Flag("workdir", str, "The run folder."),
        Flag("inputs", list, "A file or folder to label. These may also follow the flags, bare."),
        Flag("output", str, "The CSV file to write, instead of stdout."),
        Flag("probabilities", bool, "Add a column for each class."),
        Flag("model", str, f"{training_flags.MODEL.help} Without --workdir, pretrained weights."),
        training_flags.NUM_DRAWS,
        training_flags.TIME,
        *(flag for flag in flags.flags_of(Reading) if flag.name in _READING),
    ]
}


def work(given: dict[str, Any]) -> None:
    is_run = "workdir" in given or not is_pretrained(given.get("model"))
    flags.require(given, *["workdir"] * is_run, "inputs")
    run = Run.open(given["workdir"]).with_code(given.get("model")) if is_run else None
    paths = [files.local(text) for text in given["inputs"]]
    output = given.get("output") and output_path(given["output"])
    if output and output.resolve() in [path.resolve() for path in paths]:
        raise ValueError(f"--output={output} is one of the inputs; choose another file.")
    if run is None:
        fn = load_pretrained(given["model"]).classifier
    else:
        fn = restore(run, num_draws=given.get("num_draws"))
    fn = fn.at_time(given["time"]) if "time" in given else fn
    assert fn.origin is not None
    chosen: dict[str, Any] = {"skip_broken": False, "streaming": "auto"}
    reading = dataclasses.replace(fn.origin.reading, **chosen | options.pick(Reading, given))
    options.validate(reading)
    classes, rows = fn.origin.facts.class_names, []
    for path in paths:
        names, inputs = read_unlabelled(path, fn.origin.facts, reading)
        for name, shares in zip(names, softmax(scoring.logits(fn, inputs), axis=1), strict=True):
            if not np.isfinite(shares).all():
                raise ValueError(f"The model's output for {name} is NaN; is it scaled as its data?")
            row = {"input": name, "label": classes[shares.argmax()], "probability": shares.max()}
            if given.get("probabilities"):
                row |= {f"p({c})": share for c, share in zip(classes, shares, strict=True)}
            rows.append(row)
    if output:
        files.write(output, tables.csv_text(rows))
    else:
        sys.stdout.write(tables.csv_text(rows))
