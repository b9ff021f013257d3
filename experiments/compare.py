"""Table 2 of the paper, for any list of methods.

    python -m experiments.compare --data=moons --methods=natural,heat,fgsm,gaussian:consistency=10

A method may carry settings of its own, as `name:flag=value:flag=value`. Any other flag goes to
each method that has it. Random networks are attacked through their noise. Finished runs and
attacks are not repeated. It writes table2.md, table2.csv and table2.png.
"""

import dataclasses
import re
import sys
from pathlib import Path
from typing import Any

from experiments.columns import Columns
from experiments.shared_base import natural_folder, train_on_shared_base
from pdejax.cli import flags, program, training_flags
from pdejax.data import Dataset
from pdejax.methods import METHODS
from pdejax.ops import checks
from pdejax.ops.options import option
from pdejax.reporting import figures, sweeps, tables
from pdejax.training.config import Config
from pdejax.training.presets import make_config

TRAINING_FLAGS = training_flags.groups(without=("seed", "base_run"))
ROW_FLAGS = training_flags.groups(without=("seed", "base_run", "data_seed", "validation_size"))


@dataclasses.dataclass(frozen=True)
class Options:
    workdir: str = option("runs/compare", "For the runs, the table and the plot.")
    methods: tuple[str, ...] = option(("natural", "noise_injection", "heat"), "The rows, or 'all'.")
    num_seeds: int = option(1, "Seeds for each method.", check=checks.count)


def configure(dataset: Dataset, rows: list[str], given: dict[str, Any]) -> dict[str, Config]:
    """Every row's config, so that a mistake in the last shows before the first is trained."""
    configs, unused = {}, set(given)
    for row in rows:
        method, *own = row.split(":")
        plain = make_config(dataset, data=given["data"], method=method)
        usable = set(plain.flat()) - (set() if plain.method.needs_base else {"warm_start"})
        shared = {name: value for name, value in given.items() if name in usable}
        unused -= set(shared)
        settings = shared | flags.parse([f"--{flag}" for flag in own], ROW_FLAGS)
        configs[row] = make_config(dataset, method=method, **settings)
    if unused:
        raise ValueError(f"--{min(unused)} has no effect on any of {', '.join(rows)}; drop it.")
    return configs


def work(given: dict[str, Any]) -> None:
    flags.require(given, "data")
    chosen: Options = flags.take(Options, given)
    columns: Columns = flags.take(Columns, given)
    rows = list(METHODS if chosen.methods == ("all",) else dict.fromkeys(chosen.methods))
    dataset = program.open_data(given["data"], given.get("data_seed", 0))
    folder, records = Path(chosen.workdir).expanduser() / dataset.name, []

    for row, config in configure(dataset, rows, given).items():
        for seed in range(chosen.num_seeds):
            print(f"{row}, seed {seed}", file=sys.stderr)
            seeded, parent = dataclasses.replace(config, seed=seed), folder / f"seed{seed}"
            workdir = parent / re.sub(r"[^\w.=-]", "_", row)
            if row == "natural":  # It is also the base stage of other rows.
                workdir = natural_folder(seeded, parent)
            run = train_on_shared_base(seeded, dataset, workdir)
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
    **TRAINING_FLAGS,
}

if __name__ == "__main__":
    sys.exit(program.run(work, __doc__, FLAGS))
