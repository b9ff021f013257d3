"""Writes the classifier of a run through jax.export, for use without pdejax.

    pdejax export --workdir=run --output=model.jax

Load it with `jax.export.deserialize(bytearray(Path("model.jax").read_bytes())).call`. It takes
float32 batches of any size, in input units, on a CPU, a CUDA GPU or a TPU, and returns logits. The
class names, the input's shape and the encoding of a table's columns go to model.jax.json.
"""

from typing import Any

from pdejax.cli import flags, training_flags
from pdejax.cli.flags import Flag
from pdejax.runs import export
from pdejax.runs.folder import Run
from pdejax.runs.loading import restore

FLAGS = {
    "Flags": [
        Flag("workdir", str, "The run folder."),
        Flag("output", str, "The file to write.", default="model.jax in the run folder"),
        training_flags.MODEL,
        training_flags.NUM_DRAWS,
        training_flags.TIME,
    ]
}


def work(given: dict[str, Any]) -> None:
    flags.require(given, "workdir")
    run = Run.open(given["workdir"]).with_code(given.get("model"))
    fn = restore(run, num_draws=given.get("num_draws"))
    fn = fn.at_time(given["time"]) if "time" in given else fn
    print(export.write(fn, run.data, given.get("output") or run.folder / "model.jax"))
