"""Labels new files with the classifier of a run, as CSV.

    pdejax predict --workdir=run photos/ one.png

It takes image files and folders of them, tables, and .npy or .npz files. Images are resized to the
model's size, and a table's columns are matched by name.
"""

import sys
from typing import Any

import numpy as np
from scipy.special import softmax

from pdejax._util import files
from pdejax.cli import flags, training_flags
from pdejax.cli.flags import Flag
from pdejax.evaluation import scoring
from pdejax.reporting import tables
from pdejax.runs.folder import Run, output_path
from pdejax.runs.loading import restore
from pdejax.runs.unlabelled import read_unlabelled

FLAGS = {
    "Flags": [
        Flag("workdir", str, "The run folder."),
        Flag("inputs", list, "A file or folder to label. These may also follow the flags, bare."),
        Flag("output", str, "The CSV file to write, instead of stdout."),
        Flag("probabilities", bool, "Add a column for each class."),
        training_flags.MODEL,
        training_flags.NUM_DRAWS,
    ]
}


def work(given: dict[str, Any]) -> None:
    flags.require(given, "workdir", "inputs")
    run, rows = Run.open(given["workdir"]).with_code(given.get("model")), []
    paths = [files.local(text) for text in given["inputs"]]
    output = given.get("output") and output_path(given["output"])
    if output and output.resolve() in [path.resolve() for path in paths]:
        raise ValueError(f"--output={output} is one of the inputs; choose another file.")
    fn, classes = restore(run, num_draws=given.get("num_draws")), run.data.class_names
    for path in paths:
        names, inputs = read_unlabelled(path, run.data, run.config)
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
