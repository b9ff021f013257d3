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

from experiments import published, records, rows
from experiments.columns import Columns
from pdejax._util import checks, options
from pdejax._util.options import option
from pdejax.cli import flags, program, training_flags
from pdejax.reporting import tables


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
    if dataset.benchmark not in published.HEAT:
        raise ValueError(f"The paper's tables are on CIFAR-10 and CIFAR-100, not {dataset.name}.")
    claimed = {str(i + 1): figures for i, figures in enumerate(published.HEAT[dataset.name])}
    for number in chosen.rows:
        checks.choice(f"On {dataset.name}, rows", number, [*claimed, "all"])
    numbers = {published.HEAT_ROWS[int(n) - 1]: n for n in claimed if {n, "all"} & set(chosen.rows)}
    configs = rows.configure(dataset, list(numbers), {"preset": "paper"} | given)
    folder, table, found = Path(chosen.workdir).expanduser() / dataset.name, [], []
    recorder = records.Recorder(record, folder)

    for row, config in configs.items():
        run = rows.train_row(row, config, chosen.seed, dataset, folder)
        measured, head = columns.measure(run, dataset), {"Row": numbers[row], "Method": row}
        found.append({"Method": row, "Seed": chosen.seed, **measured, **rows.cost(run)})
        ours = {title: round(100 * value, 2) for title, value in measured.items()}
        source = f"measured, {config.stage.epochs:g} epochs of the {config.preset} preset"
        titles = [title for title in measured if title.startswith(("Clean", "PGD"))]
        theirs = dict(zip(titles, claimed[numbers[row]], strict=False))
        table.append(head | {"Source": source} | ours)
        table.append(head | {"Source": "published"} | dict.fromkeys(measured, "") | theirs)

    caption = columns.caption(config, dataset)
    part = "" if "all" in chosen.rows else "_rows_" + "_".join(numbers.values())
    tables.save(folder / f"table{part}", text := f"{tables.markdown(table)}\n\n{caption}", table)
    recorder.save("cifar", found, caption, columns.counts(config, dataset))
    print(text)


FLAGS = {
    "The experiment": [
        training_flags.DATA,
        *flags.flags_of(Options),
        training_flags.preset("paper"),
        # The published figures are for the paper's three balls, so no other ball can be chosen.
        *(f for f in flags.flags_of(Columns) if f.name not in ("audit_epsilon", "audit_norm")),
        records.FLAG,
    ],
    **training_flags.groups(
        ["heat"], without=("model", "weight", "diffusion", "seed", *training_flags.LENDERS)
    ),
}

if __name__ == "__main__":
    sys.exit(program.run(work, __doc__, FLAGS))
