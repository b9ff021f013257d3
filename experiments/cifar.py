"""The heat paper's Tables 1 and 2, on CIFAR-10 or CIFAR-100, with its figures beside ours.

    python -m experiments.cifar --data=cifar10 --rows=1,2 --workdir=runs/cifar

    row  model      λ     D      row  model      λ     D      row  ResNet-110, CIFAR-10 only
    1    ResNet-20  0.01  1      4    ResNet-56  0.01  1      7    natural
    2    ResNet-20  0.05  1      5    ResNet-56  0.05  1      8    noise injection of 0.5
    3    ResNet-20  0.05  2      6    ResNet-56  0.05  2      9    heat, λ = 0.5, D = 2

Rows of one model share a base network. The same command resumes. The default preset is the
paper's, 200 epochs for each stage, and is meant for an accelerator.
"""

import dataclasses
import sys
from pathlib import Path
from typing import Any

from experiments import records, rows
from experiments.columns import Columns
from pdejax.cli import flags, program, training_flags
from pdejax.ops import checks, options
from pdejax.ops.options import option
from pdejax.reporting import tables

ROWS = [
    *(
        f"heat:model={model}:weight={weight}:diffusion={diffusion}"
        for model in ("resnet20", "resnet56")
        for weight, diffusion in ((0.01, 1), (0.05, 1), (0.05, 2))
    ),
    "natural:model=resnet110",
    "noise_injection:model=resnet110:noise_std=0.5",
    "heat:model=resnet110:weight=0.5:diffusion=2",
]

# For each row, in percent: clean, then under PGD in each ball.
PUBLISHED = {
    "cifar10": [
        (86.72, 40.13, 7.8, 45.33),
        (84.78, 45.25, 13.03, 50.57),
        (82.49, 48.29, 17.79, 53.87),
        (87.76, 41.85, 8.1, 46.17),
        (86.01, 47.42, 14.73, 53.05),
        (83.03, 48.73, 18.02, 55.0),
        (93.58, 0.0, 0.0, 0.01),
        (89.9, 22.81, 12.38, 0.1),
        (84.35, 50.76, 19.4, 56.38),
    ],
    "cifar100": [
        (58.77, 19.56, 3.91, 23.98),
        (55.7, 21.79, 5.56, 26.55),
        (52.73, 23.33, 8.27, 28.42),
        (60.2, 19.75, 4.49, 24.93),
        (57.82, 23.26, 6.8, 27.82),
        (53.99, 25.19, 9.41, 29.55),
    ],
}


@dataclasses.dataclass(frozen=True)
class Options:
    workdir: str = option("runs/cifar", "For the runs and the table.")
    rows: tuple[str, ...] = option(("all",), "Numbers from 1 to 9, or 'all'.")
    seed: int = option(0, "Seeds the runs.", check=options.seed)


def work(given: dict[str, Any]) -> None:
    flags.require(given, "data")
    chosen: Options = flags.take(Options, given)
    columns: Columns = flags.take(Columns, given)
    record, dataset = given.pop("record", None), program.open_data(given)
    if dataset.name not in PUBLISHED:
        raise ValueError(f"The paper's tables are on CIFAR-10 and CIFAR-100, not {dataset.name}.")
    published = {str(i + 1): figures for i, figures in enumerate(PUBLISHED[dataset.name])}
    for number in chosen.rows:
        checks.choice(f"On {dataset.name}, rows", number, [*published, "all"])
    numbers = {ROWS[int(n) - 1]: n for n in published if {n, "all"} & set(chosen.rows)}
    configs = rows.configure(dataset, list(numbers), {"preset": "paper"} | given)
    folder, table, found = Path(chosen.workdir).expanduser() / dataset.name, [], []

    for row, config in configs.items():
        run = rows.train_row(row, config, chosen.seed, dataset, folder)
        measured, head = columns.measure(run, dataset), {"Row": numbers[row], "Method": row}
        found.append({"Method": row, "Seed": chosen.seed, **measured, **rows.cost(run)})
        ours = {title: round(100 * value, 2) for title, value in measured.items()}
        source = f"measured, {config.stage.epochs:g} epochs of the {config.preset} preset"
        titles = [title for title in measured if title.startswith(("Clean", "PGD"))]
        theirs = dict(zip(titles, published[numbers[row]], strict=False))
        table.append(head | {"Source": source} | ours)
        table.append(head | {"Source": "published"} | dict.fromkeys(measured, "") | theirs)

    caption = columns.caption(config, dataset)
    part = "" if "all" in chosen.rows else "_rows_" + "_".join(numbers.values())
    tables.save(folder / f"table{part}", text := f"{tables.markdown(table)}\n\n{caption}", table)
    records.save(record, "cifar", found, caption, columns.counts(config, dataset))
    print(text)


FLAGS = {
    "The experiment": [
        training_flags.DATA,
        *flags.flags_of(Options),
        training_flags.preset("paper"),
        *flags.flags_of(Columns),
        records.FLAG,
    ],
    **training_flags.groups(["heat"], without=("model", "weight", "diffusion", "seed", "base_run")),
}

if __name__ == "__main__":
    sys.exit(program.run(work, __doc__, FLAGS))
