"""Table 1 of the paper, on CIFAR-10 or CIFAR-100, with the published figures beside ours.

    python -m experiments.cifar --data=$CIFAR10_DIR --rows=1,2 --workdir=runs/cifar

    row  model      λ     D        row  model      λ     D
    1    ResNet-20  0.01  1        4    ResNet-56  0.01  1
    2    ResNet-20  0.05  1        5    ResNet-56  0.05  1
    3    ResNet-20  0.05  2        6    ResNet-56  0.05  2

Rows of one model share a base network. The same command resumes. The default preset is the
paper's, 200 epochs for each stage, and is meant for an accelerator.
"""

import dataclasses
import sys
from pathlib import Path
from typing import Any

from experiments.columns import Columns
from experiments.shared_base import train_on_shared_base
from pdejax.cli import flags, program, training_flags
from pdejax.ops import checks
from pdejax.ops.options import option
from pdejax.reporting import tables
from pdejax.training.presets import make_config

ROWS = [
    {"model": model, "weight": weight, "diffusion": diffusion}
    for model in ("resnet20", "resnet56")
    for weight, diffusion in ((0.01, 1.0), (0.05, 1.0), (0.05, 2.0))
]

# The paper's Table 1, in percent: clean, then under PGD in each ball.
PUBLISHED = {
    "cifar10": [
        (86.72, 40.13, 7.8, 45.33),
        (84.78, 45.25, 13.03, 50.57),
        (82.49, 48.29, 17.79, 53.87),
        (87.76, 41.85, 8.1, 46.17),
        (86.01, 47.42, 14.73, 53.05),
        (83.03, 48.73, 18.02, 55.0),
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
    rows: tuple[str, ...] = option(("all",), "Numbers from 1 to 6, or 'all'.")


def work(given: dict[str, Any]) -> None:
    flags.require(given, "data")
    chosen: Options = flags.take(Options, given)
    columns: Columns = flags.take(Columns, given)
    names = [str(number + 1) for number in range(len(ROWS))]
    for name in chosen.rows:
        checks.choice("rows", name, [*names, "all"])
    dataset = program.open_data(given)
    if dataset.name not in PUBLISHED:
        raise ValueError(f"Table 1 is on CIFAR-10 and CIFAR-100, not {dataset.name}.")

    folder, table = Path(chosen.workdir).expanduser() / dataset.name, []
    for name, row, published in zip(names, ROWS, PUBLISHED[dataset.name], strict=True):
        if name not in chosen.rows and "all" not in chosen.rows:
            continue
        config = make_config(dataset, method="heat", **{"preset": "paper", **given, **row})
        run = train_on_shared_base(config, dataset, folder / f"row{name}")
        found = columns.measure(run, dataset)
        head = {"Row": name, "Model": config.model, "λ": row["weight"], "D": row["diffusion"]}
        ours = {title: round(100 * float(value), 2) for title, value in found.items()}
        table.append(head | {"Source": f"measured, {config.preset} preset"} | ours)
        theirs = dict(zip([t for t in found if "Audited" not in t], published, strict=True))
        table.append(head | {"Source": "published"} | dict.fromkeys(found, "") | theirs)

    text = f"{tables.markdown(table)}\n\n{columns.caption(config, dataset)}"
    part = "" if "all" in chosen.rows else "_rows_" + "_".join(sorted(set(chosen.rows)))
    tables.save(folder / f"table1{part}", text, table)
    print(text)


FLAGS = {
    "The experiment": [
        training_flags.DATA,
        *flags.flags_of(Options),
        training_flags.preset("paper"),
        *flags.flags_of(Columns),
    ],
    **training_flags.groups(["heat"], without=(*ROWS[0], "base_run")),
}

if __name__ == "__main__":
    sys.exit(program.run(work, __doc__, FLAGS))
