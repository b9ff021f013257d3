"""Question 1 of PDE+: accuracy under corruption, beside the other families of methods.

    python -m experiments.corruptions --data=cifar10 --methods=natural,control,pde_plus

`control` is PDE+ without diffusion: the same views, label smoothing and schedule. mCE is a ratio to
the first row, and the last row's lead over the row before it gets a paired interval.

Every row is its last checkpoint, and AugMix leaves out the four ops that overlap the
corruptions, unless you give --all_ops. With --preset=paper every row has PDE+'s network and
schedule; add --image_size=32 for Tiny-ImageNet. It resumes, and writes corruptions.md and .csv; the
latter also has the training times, and the mean without the noise corruptions.
"""

import dataclasses
import sys
from pathlib import Path
from typing import Any

import numpy as np

from experiments import paired, published, records, rows
from experiments.columns import without_noises
from experiments.published import PDE_PLUS_COLUMNS as COLUMNS
from pdejax._util import checks, options
from pdejax._util.options import option
from pdejax.cli import flags, program, training_flags
from pdejax.data import Dataset
from pdejax.data.facts import DataFacts
from pdejax.evaluation import corruption, scoring
from pdejax.evaluation.corruption import Benchmark
from pdejax.evaluation.sample import select
from pdejax.reporting import corruption as report
from pdejax.reporting import figures, tables
from pdejax.runs.evaluation import RunEvaluation
from pdejax.runs.presets import make_config


@dataclasses.dataclass(frozen=True)
class Options:
    workdir: str = option("runs/pde_plus", "For the runs and the table.")
    methods: tuple[str, ...] = option(
        ("natural", "control", "pde_plus"), "The rows, as name:flag=value, or 'all' families."
    )
    num_seeds: int = option(1, "Seeds for each method.", check=checks.count)
    first_seed: int = option(0, "The seeds count up from this one.", check=options.seed)


def shared_defaults(dataset: Dataset, given: dict[str, Any]) -> dict[str, Any]:
    if given.get("preset") != "paper":
        return {}
    recipe = make_config(dataset, data=given["data"], method="pde_plus", preset="paper").flat()
    shared = ["model", "schedule"]
    if given.get("optimizer", recipe["optimizer"]) == recipe["optimizer"]:
        shared += ["learning_rate", "weight_decay"]  # Another optimiser brings its own.
    return {"all_ops": False} | {name: recipe[name] for name in shared}


def beside_published(measured: tables.Rows, data_set: str) -> str:
    """Each method's means, and under them the paper's figures for it, where it has any."""
    table = []
    for ours in tables.means(measured, "Method", dict(zip(COLUMNS, COLUMNS, strict=True))):
        head = {"Method": ours["Method"]}
        table.append({**head, "Source": "measured", **ours})
        if theirs := published.pde_plus(ours["Method"], data_set):
            table.append(head | {"Source": f"published: {theirs['Name']}"} | theirs)
    return tables.markdown(table)


def work(given: dict[str, Any]) -> None:
    flags.require(given, "data")
    chosen: Options = flags.take(Options, given)
    benchmark: Benchmark = flags.take(Benchmark, given)
    num_draws, path = given.pop("num_draws", None), given.pop("record", None)
    names = (
        [*published.PDE_PLUS, "control"]
        if chosen.methods == ("all",)
        else [*dict.fromkeys(chosen.methods)]
    )
    dataset = program.open_data(given)
    configs = rows.configure(dataset, names, given, shared_defaults(dataset, given))
    origin = configs[names[0]].origin(DataFacts.of(dataset, dataset.train))
    sets = benchmark.sets(select(dataset, origin, len(dataset.class_names)), seed=0)
    folder, measured = Path(chosen.workdir).expanduser() / dataset.name, []
    recorder = records.Recorder(path, folder)
    scores: dict[str, dict[str, list[np.ndarray]]] = {
        name: {"Clean": [], "Corrupted": []} for name in names
    }

    for seed in range(chosen.first_seed, chosen.first_seed + chosen.num_seeds):
        runs = [rows.train_row(name, configs[name], seed, dataset, folder) for name in names]
        evaluations = [RunEvaluation(run, dataset, num_draws=num_draws) for run in runs]
        found, corrupted = [], paired.corruption_scores(evaluations, sets)
        for name, evaluation, correct in zip(names, evaluations, corrupted, strict=True):
            found.append(record := corruption.record_of(evaluation, sets, correct))
            evaluation.store(record)
            scores[name]["Clean"].append(scoring.clean(evaluation.fn, evaluation.split)[0])
            scores[name]["Corrupted"].append(
                correct[np.isin(sets.names, record["averaged"])].mean((0, 1))
            )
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
            measured.append(row | without_noises(record) | rows.cost(evaluation.run))

    caption = f"{report.origin(found[0])} mCE has the errors of {names[0]} as 100."
    table = beside_published(measured, dataset.benchmark or "")
    about = f"Measured: percent, mean ± deviation of {chosen.num_seeds} seed(s). {caption}"
    if any(published.pde_plus(name, dataset.benchmark or "") for name in names):
        about += " Published: ResNet-18 after 200 epochs, on the official files."
    table += f"\n\n{about}"
    leads = []
    if len(names) > 1:
        lead, title = (
            paired.lead(scores[names[-1]], scores[names[-2]]),
            f"{names[-1]} − {names[-2]}",
        )
        leads.append({"Method": title, "Seed": chosen.first_seed} | lead)
        gaps = [
            f"{100 * lead[c]:+.1f} ± {100 * lead[f'Reach of {c}']:.1f} {c.lower()}"
            for c in scores[names[0]]
        ]
        table += (
            f"\n\n{title}: {', '.join(gaps)}. These are paired 95% intervals over the examples."
        )
    tables.save(folder / "corruptions", table, measured)
    counts = {"Clean": len(evaluations[0].split), "Corrupted": sets.size}
    recorder.save("corruptions", measured + leads, caption, counts)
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
