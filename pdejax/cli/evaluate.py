"""Measures the final classifier of a run, and adds the figures to its results.json.

pdejax evaluate --workdir=run --epsilon=8/255
"""

from pathlib import Path
from typing import Any

from pdejax.cli import flags, program
from pdejax.cli.flags import Flag
from pdejax.reporting import tables
from pdejax.training import classifier, evaluation
from pdejax.training.run_folder import Run

FLAGS = {
    "Main flags": [
        Flag("workdir", str, "The run folder."),
        Flag("data", str, "Where the run's data is now, if it has moved."),
    ],
    "The attack": flags.flags_of(evaluation.Attack),
}


def work(given: dict[str, Any]) -> None:
    flags.require(given, "workdir")
    attack = flags.take(evaluation.Attack, given)
    run = Run.open(given["workdir"])
    source = given.get("data", run.config.data)
    if "data" not in given and Path(source).is_absolute() and not Path(source).exists():
        raise ValueError(f"The run's data is no longer at {source}; give its place with --data.")
    dataset = program.open_data(source, run.config.data_seed)
    print(tables.measurements(evaluation.evaluate(run, classifier.restore(run), dataset, attack)))
