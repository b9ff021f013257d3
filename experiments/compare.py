"""Table 2 of the paper, for any list of methods.

    python -m experiments.compare --data=moons --methods=natural,heat,fgsm,gaussian:consistency=10

A method may carry settings of its own, as `name:flag=value:flag=value`. Any other flag goes to
each method that has it. Random networks are attacked through their noise. Finished runs and
attacks are not repeated. It writes table2.md, table2.csv and table2.png.
"""

import dataclasses
import sys
from pathlib import Path
from typing import Any

from experiments import rows
from experiments.columns import Columns
from pdejax.cli import flags, program, training_flags
from pdejax.methods import METHODS
from pdejax.ops import checks
from pdejax.ops.options import option
from pdejax.reporting import figures, sweeps, tables


@dataclasses.dataclass(frozen=True)
class Options:
    workdir: str = option("runs/compare", "For the runs, the table and the plot.")
    methods: tuple[str, ...] = option(("natural", "noise_injection", "heat"), "The rows, or 'all'.")
    num_seeds: int = option(1, "Seeds for each method.", check=checks.count)


def work(given: dict[str, Any]) -> None:
    flags.require(given, "data")
    chosen: Options = flags.take(Options, given)
    columns: Columns = flags.take(Columns, given)
    dataset = program.open_data(given)
    usable = [name for name, kind in METHODS.items() if dataset.is_images or not kind.needs_images]
    names = usable if chosen.methods == ("all",) else list(dict.fromkeys(chosen.methods))
    folder, records = Path(chosen.workdir).expanduser() / dataset.name, []

    for row, config in rows.configure(dataset, names, given).items():
        for seed in range(chosen.num_seeds):
            run = rows.train_row(row, config, seed, dataset, folder)
            records.append({"Method": row, "Seed": seed, **columns.measure(run, dataset)})

    _, _, *titles = records[0]
    table = tables.summary(records, "Method", dict(zip(titles, titles, strict=True)))
    table += (
        f"\n\n{columns.caption(config, dataset)} Mean ± deviation of {chosen.num_seeds} seed(s)."
    )
    tables.save(folder / "table2", table, records)
    figures.save(sweeps.clean_against_robust(records, "Method", *titles[:2]), folder / "table2.png")
    print(f"{table}\n\nThe files are in {folder}.")


FLAGS = {
    "The experiment": [
        training_flags.DATA,
        *flags.flags_of(Options),
        training_flags.preset("quick"),
        *flags.flags_of(Columns),
    ],
    **rows.TRAINING_FLAGS,
}

if __name__ == "__main__":
    sys.exit(program.run(work, __doc__, FLAGS))
