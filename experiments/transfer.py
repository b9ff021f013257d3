"""Question 3 of PDE+: train with one transform, and test on the others.

    python -m experiments.transfer --data=cifar10

For each transform it trains PDE+ with that transform as its second view, and the control, which has
the same view and no diffusion. It resumes, and writes transfer.md, .csv and .png.
"""

import dataclasses
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np

from experiments import records, rows
from pdejax._util import checks, keys, options
from pdejax._util.options import option
from pdejax.cli import flags, program, training_flags
from pdejax.data import Split
from pdejax.data.augment import SHIFTS
from pdejax.evaluation import scoring
from pdejax.reporting import figures, tables
from pdejax.runs.evaluation import RunEvaluation

METHODS = ("pde_plus", "control")


@dataclasses.dataclass(frozen=True)
class Options:
    workdir: str = option("runs/pde_plus", "For the runs, the table and the picture.")
    transforms: tuple[str, ...] = option(tuple(SHIFTS), "Those to train with.")
    seed: int = option(0, "Seeds the runs.", check=options.seed)


def accuracies(evaluation: RunEvaluation) -> dict[str, float]:
    """Every run meets the same draws of each transform."""
    split, found = evaluation.split, {"clean": evaluation.clean()["accuracy"]}
    row_keys = keys.per_example(jax.random.key(0), len(split))
    for name, shift in SHIFTS.items():
        shifted = Split(np.asarray(jax.jit(shift)(row_keys, split.inputs)), split.labels)
        found[name] = float(scoring.clean(evaluation.fn, shifted)[0].mean())
    return found


def work(given: dict[str, Any]) -> None:
    flags.require(given, "data")
    chosen: Options = flags.take(Options, given)
    for view in chosen.transforms:
        checks.choice("transforms", view, SHIFTS)
    path, dataset = given.pop("record", None), program.open_data(given)
    pairs = {f"{name}:view={view}": (name, view) for view in chosen.transforms for name in METHODS}
    folder, measured = Path(chosen.workdir).expanduser() / dataset.name, []
    configs, recorder = rows.configure(dataset, list(pairs), given), records.Recorder(path, folder)

    for row, config in configs.items():
        evaluation = RunEvaluation(
            rows.train_row(row, config, chosen.seed, dataset, folder), dataset
        )
        (name, view), found = pairs[row], accuracies(evaluation)
        found["unseen"] = float(np.mean([found[other] for other in SHIFTS if other != view]))
        measured.append({"Trained": f"{view}: {name}", "Seed": chosen.seed} | found)

    caption = (
        f"Accuracy in percent on {len(evaluation.split):,} {evaluation.split_name} examples. "
        "'unseen' is the mean over the transforms not trained with."
    )
    table = tables.summary(measured, "Trained", dict(zip(found, found, strict=True)))
    tables.save(folder / "transfer", table := f"{table}\n\n{caption}", measured)
    recorder.save("transfer", measured, caption, dict.fromkeys(found, len(evaluation.split)))
    values = 100 * np.array([[row[name] for name in found] for row in measured])
    figure = figures.heat_map(values, [str(row["Trained"]) for row in measured], list(found))
    figure.axes[0].set(title="Accuracy, %", xlabel="Tested on", ylabel="Trained with")
    figures.save(figure, folder / "transfer.png")
    print(f"{table}\n\nThe files are in {folder}.")


FLAGS = {
    "The experiment": [
        training_flags.DATA,
        *flags.flags_of(Options),
        training_flags.preset("quick"),
        records.FLAG,
    ],
    **training_flags.groups(
        ["pde_plus"], without=("seed", *training_flags.LENDERS, "view", "jitter_std")
    ),
}

if __name__ == "__main__":
    sys.exit(program.run(work, __doc__, FLAGS))
