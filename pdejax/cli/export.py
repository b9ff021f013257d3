"""Writes the classifier of a run through jax.export, for use without pdejax.

    pdejax export --workdir=run --output=model.jax

Load it with `jax.export.deserialize(bytearray(Path("model.jax").read_bytes())).call`. It takes
float32 batches of any size, in input units, on a CPU, a CUDA GPU or a TPU, and returns logits. The
class names and the input's shape go to model.jax.json.
"""

from pathlib import Path
from typing import Any

from pdejax._util import files
from pdejax.cli import flags, training_flags
from pdejax.cli.flags import Flag
from pdejax.training.classifier import restore
from pdejax.training.export import serialise
from pdejax.training.run_folder import Run, write_json

FLAGS = {
    "Flags": [
        Flag("workdir", str, "The run folder."),
        Flag("output", str, "The file to write.", default="model.jax in the run folder"),
        training_flags.NUM_DRAWS,
    ]
}


def work(given: dict[str, Any]) -> None:
    flags.require(given, "workdir")
    run = Run.open(given["workdir"])
    path = Path(given.get("output") or run.folder / "model.jax").expanduser()
    files.write(path, serialise(restore(run, num_draws=given.get("num_draws"))))
    about = ("input_shape", "bounds", "class_names", "feature_names")
    write_json(path.with_name(f"{path.name}.json"), {k: getattr(run.data, k) for k in about})
    print(path)
