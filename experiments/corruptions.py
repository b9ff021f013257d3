"""Question 1 of PDE+: accuracy under corruption, beside the other families of methods.

    python -m experiments.corruptions --data=cifar10 --methods=natural,control,pde_plus

`control` is PDE+ without diffusion: the same views, label smoothing and schedule. mCE is a ratio to
the first row. Every row is its last checkpoint, and AugMix leaves out the four ops that overlap the
corruptions, unless you give --all_ops. With --preset=paper every row has PDE+'s network and
schedule; add --image_size=32 for Tiny-ImageNet. It resumes, and writes corruptions.md and .csv.
"""

import dataclasses
import sys
from pathlib import Path
from typing import Any

from experiments import records, rows
from pdejax.cli import flags, program, training_flags
from pdejax.data import Dataset
from pdejax.ops import checks
from pdejax.ops.options import option
from pdejax.reporting import corruption as report
from pdejax.reporting import figures, tables
from pdejax.training import corruption
from pdejax.training.corruption import Benchmark
from pdejax.training.evaluation import Evaluation
from pdejax.training.presets import make_config

COLUMNS = ("Clean", "Corrupted", "mCE", "Severity 5", "Severity 5 mCE")
DATA_SETS = ("cifar10", "cifar100", "tiny-imagenet")

# For each row, at the settings that the paper's baselines likely had: its family, its name in the
# paper, and the published COLUMNS of ResNet-18 on each of DATA_SETS.
PUBLISHED = {
    "natural": (
        "Std",
        "ERM",
        "95.35/74.63/100/57.19/100",
        "77.71/49.27/100/33.18/100",
        "54.02/25.57/100/15.54/100",
    ),
    "gradient_penalty:weight=0.02": (
        "Lip",
        "GradReg",
        "93.64/77.62/96.29/62.33/91.52",
        "73.80/52.16/96.95/37.33/94.49",
        "52.01/29.20/95.13/19.91/94.86",
    ),
    "noise_injection:noise_std=0.1": (
        "NI",
        "RSE",
        "95.59/77.86/94.12/63.66/89.08",
        "77.98/53.73/94.10/38.03/92.88",
        "53.74/27.99/96.81/18.92/96.11",
    ),
    "noise_injection:noise_std=0.1:num_networks=2": (
        "NI",
        "EnResNet",
        "83.33/74.34/137.98/66.87/63.72",
        "67.11/49.28/103.61/40.24/83.56",
        "49.26/25.83/100.18/19.01/96.55",
    ),
    "gaussian:noise_std=0.05": (
        "DA",
        "Gaussian",
        "92.50/80.46/100.03/68.08/87.22",
        "71.87/54.24/98.34/41.77/89.81",
        "48.89/32.92/90.48/24.57/89.56",
    ),
    "mixup": ("DA", "Mixup", "95.80/80.40///", "79.70/54.20///", "////"),
    "autoaugment": (
        "DA",
        "AutoAug",
        "95.61/85.37/61.74/75.12/62.07",
        "76.34/58.72/83.12/45.38/82.84",
        "52.63/35.14/87.67/25.36/88.54",
    ),
    "augmix": (
        "DA",
        "AugMix",
        "95.26/86.24/60.44/76.06/59.96",
        "77.11/61.93/77.51/48.99/77.52",
        "52.82/37.74/84.06/28.66/84.69",
    ),
    "pgd:epsilon=1/255": (
        "AT",
        "PGD ℓ∞",
        "93.52/82.17/86.53/70.10/78.20",
        "71.78/55.03/93.49/42.04/88.17",
        "49.94/32.54/90.65/23.47/90.63",
    ),
    "pgd:norm=l2:epsilon=0.1": (
        "AT",
        "PGD ℓ2",
        "93.91/83.07/81.06/70.97/75.17",
        "72.50/56.09/91.65/42.82/87.33",
        "51.08/33.46/89.37/24.00/89.92",
    ),
    "pde_plus": (
        "",
        "PDE+",
        "95.59/89.11/48.07/82.81/44.97",
        "78.84/65.62/69.68/54.22/69.43",
        "53.72/39.41/81.80/30.32/82.68",
    ),
}


@dataclasses.dataclass(frozen=True)
class Options:
    workdir: str = option("runs/pde_plus", "For the runs and the table.")
    methods: tuple[str, ...] = option(
        ("natural", "control", "pde_plus"), "The rows, as name:flag=value, or 'all' families."
    )
    num_seeds: int = option(1, "Seeds for each method.", check=checks.count)


def shared_defaults(dataset: Dataset, given: dict[str, Any]) -> dict[str, Any]:
    if given.get("preset") != "paper":
        return {}
    recipe = make_config(dataset, data=given["data"], method="pde_plus", preset="paper").flat()
    shared = ("model", "schedule", "learning_rate", "weight_decay")
    return {"all_ops": False} | {name: recipe[name] for name in shared}


def published(names: list[str], dataset: Dataset) -> str:
    found = [PUBLISHED[name] for name in names if name in PUBLISHED]
    if not found or dataset.name not in DATA_SETS:
        return ""
    table = [
        {"Family": family, "Method": name}
        | dict(zip(COLUMNS, cells[DATA_SETS.index(dataset.name)].split("/"), strict=True))
        for family, name, *cells in found
    ]
    about = (
        "Published, for ResNet-18 after 200 epochs on the whole data set and the official files:"
    )
    return f"\n\n{about}\n\n{tables.markdown(table)}"


def work(given: dict[str, Any]) -> None:
    flags.require(given, "data")
    chosen: Options = flags.take(Options, given)
    benchmark: Benchmark = flags.take(Benchmark, given)
    num_draws, path = given.pop("num_draws", None), given.pop("record", None)
    names = (
        [*PUBLISHED, "control"] if chosen.methods == ("all",) else [*dict.fromkeys(chosen.methods)]
    )
    dataset = program.open_data(given)
    configs = rows.configure(dataset, names, given, shared_defaults(dataset, given))
    sets = benchmark.sets(dataset, configs[names[0]], seed=0)
    folder, measured = Path(chosen.workdir).expanduser() / dataset.name, []

    for seed in range(chosen.num_seeds):
        runs = [rows.train_row(name, configs[name], seed, dataset, folder) for name in names]
        evaluations = [Evaluation(run, dataset, num_draws=num_draws) for run in runs]
        found = corruption.measure(evaluations, sets)
        for name, evaluation, record in zip(names, evaluations, found, strict=True):
            evaluation.store(record)
            figures.save(report.heat_map(record), evaluation.run.folder / "corruptions.png")
            ratios = corruption.against(record, found[0])
            cells = (
                evaluation.clean()["accuracy"],
                record["accuracy"],
                ratios["mce"],
                record["severity5_accuracy"],
                ratios["severity5_mce"],
            )
            row = {"Method": name, "Seed": seed, **dict(zip(COLUMNS, cells, strict=True))}
            measured.append(row | rows.cost(evaluation.run))

    caption = f"{report.origin(found[0])} mCE has the errors of {names[0]} as 100."
    table = tables.summary(measured, "Method", dict(zip(COLUMNS, COLUMNS, strict=True)))
    table += f"\n\nMeasured, in percent; mean ± deviation of {chosen.num_seeds} seed(s). {caption}"
    table += published(names, dataset)
    tables.save(folder / "corruptions", table, measured)
    counts = {"Clean": len(evaluations[0].split), "Corrupted": sets.size}
    records.save(path, "corruptions", measured, caption, counts)
    print(f"{table}\n\nThe files are in {folder}.")


FLAGS = {
    "The experiment": [
        training_flags.DATA,
        *flags.flags_of(Options),
        training_flags.preset("quick"),
        training_flags.NUM_DRAWS,
        *flags.flags_of(Benchmark),
        records.FLAG,
    ],
    **rows.TRAINING_FLAGS,
}

if __name__ == "__main__":
    sys.exit(program.run(work, __doc__, FLAGS))
