"""Table 2 of the paper, for any list of methods.

    python -m experiments.compare --data=moons --methods=natural,heat,fgsm,gaussian:consistency=10

A method may carry settings of its own, as `name:flag=value:flag=value`. Any other flag goes to
each method that has it. Random networks are attacked through their noise. Finished runs and
measurements are not repeated. --certified_radius and --num_corrupted add a column each. It writes
table2.md, table2.csv and table2.png.
"""

import dataclasses
import sys
from pathlib import Path
from typing import Any

from experiments import records, rows
from experiments.columns import Columns
from pdejax._util import checks, options
from pdejax._util.options import option
from pdejax.cli import flags, program, training_flags
from pdejax.methods import METHODS
from pdejax.reporting import figures, sweeps, tables


@dataclasses.dataclass(frozen=True)
class Options:
    workdir: str = option("runs/compare", "For the runs, the table and the plot.")
    methods: tuple[str, ...] = option(("natural", "noise_injection", "heat"), "The rows, or 'all'.")
    num_seeds: int = option(1, "Seeds for each method.", check=checks.count)
    first_seed: int = option(0, "The seeds count up from this one.", check=options.seed)


def work(given: dict[str, Any]) -> None:
    flags.require(given, "data")
    chosen: Options = flags.take(Options, given)
    columns: Columns = flags.take(Columns, given)
    record, dataset = given.pop("record", None), program.open_data(given)
    usable = [name for name, kind in METHODS.items() if dataset.is_images or not kind.needs_images]
    names = usable if chosen.methods == ("all",) else list(dict.fromkeys(chosen.methods))
    folder, found = Path(chosen.workdir).expanduser() / dataset.name, []
    configs, recorder = rows.configure(dataset, names, given), records.Recorder(record, folder)

    for row, config in configs.items():
        for seed in range(chosen.first_seed, chosen.first_seed + chosen.num_seeds):
            run = rows.train_row(row, config, seed, dataset, folder)
            measured = columns.measure(run, dataset)
            found.append({"Method": row, "Seed": seed, **measured, **rows.cost(run)})

    titles, caption = list(measured), columns.caption(config, dataset)
    table = tables.summary(found, "Method", dict(zip(titles, titles, strict=True)))
    table += f"\n\n{caption} Mean ± deviation of {chosen.num_seeds} seed(s)."
    tables.save(folder / "table2", table, found)
    recorder.save("compare", found, caption, columns.counts(config, dataset))
    if len(titles) > 1:
        figure = sweeps.clean_against_robust(found, "Method", *titles[:2])
        figures.save(figure, folder / "table2.png")
    print(f"{table}\n\nThe files are in {folder}.")


FLAGS = {
    "The experiment": [
        training_flags.DATA,
        *flags.flags_of(Options),
        training_flags.preset("quick"),
        *flags.flags_of(Columns),
        records.FLAG,
    ],
    **rows.TRAINING_FLAGS,
}

if __name__ == "__main__":
    sys.exit(program.run(work, __doc__, FLAGS))
