"""Trains a classifier, evaluates it, and keeps both in a run folder.

    pdejax train --data=moons --method=heat --workdir=run

The same command on the same folder resumes. Numbers may be fractions, such as 8/255.
"""

from typing import Any

from pdejax.cli import flags, program, training_flags
from pdejax.cli.flags import Flag
from pdejax.methods import METHODS
from pdejax.ops import options
from pdejax.reporting import tables
from pdejax.training.presets import make_config

FLAGS = {
    "Main flags": [
        training_flags.DATA,
        Flag("method", str, f"One of {', '.join(METHODS)}."),
        Flag("workdir", str, "The run folder."),
        training_flags.preset("quick"),
        training_flags.audit("quick"),
    ],
    **training_flags.groups(),
}


def work(given: dict[str, Any]) -> None:
    flags.require(given, "data", "method", "workdir")
    workdir, data_seed = given.pop("workdir"), given.get("data_seed", 0)
    level = given.pop("audit", "quick")
    options.seed("data_seed", data_seed)
    dataset = program.open_data(given["data"], data_seed)
    config = make_config(dataset, **given)

    # Orbax and matplotlib take seconds to import; help and mistakes should not wait for them.
    from pdejax.reporting import boundaries, figures
    from pdejax.training.evaluation import Attack, Evaluation
    from pdejax.training.train import train

    run = train(config, dataset, workdir)
    evaluation = Evaluation(run, dataset)
    evaluation.clean()
    evaluation.pgd(Attack())
    if level != "none":
        evaluation.audit(Attack(), level)
    print(tables.measurements(evaluation.found))
    if boundaries.can_draw(dataset):
        figure = boundaries.decision_boundaries({given["method"]: evaluation.fn}, dataset.train)
        figures.save(figure, run.folder / "boundary.png")
