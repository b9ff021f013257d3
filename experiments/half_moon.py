"""Figures 1 to 3 of the paper: decision boundaries, and the λ × D sweep, on half-moon.

    python -m experiments.half_moon --workdir=runs/half_moon

Beside heat training it shows natural training, run to the end and stopped early, and the Bayes
classifier. Each seed draws its own points. Finished runs are not trained again.
"""

import dataclasses
import functools
import itertools
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from experiments import published, records, rows
from experiments.shared_base import natural_folder, natural_twin, train_on_shared_base
from pdejax._util import checks, options
from pdejax._util.options import option
from pdejax._util.progress import progress_bar
from pdejax.cli import flags, program, training_flags
from pdejax.data import Dataset, moons
from pdejax.data.sources import load_dataset
from pdejax.evaluation import scoring
from pdejax.evaluation.attack_options import Attack
from pdejax.reporting import boundaries, figures, sweeps, tables
from pdejax.robustness.suite import LEVELS
from pdejax.runs.config import Config
from pdejax.runs.evaluation import RunEvaluation
from pdejax.runs.folder import Run
from pdejax.runs.presets import make_config
from pdejax.runs.train import train

MEASURES = {"clean": "Clean", "audited": "Audited", "pgd": "PGD-20", "gap": "Train–test gap"}
FIGURE_1 = ((0.01, 0.01), (0.1, 0.01), (0.1, 0.1))  # The paper's (λ, D).


@dataclasses.dataclass(frozen=True)
class Options:
    workdir: str = option("runs/half_moon", "For the runs, the tables and the figures.")
    num_seeds: int = option(5, "Seeds for each model.", check=checks.count)
    first_seed: int = option(0, "The seeds count up from this one.", check=options.seed)
    audit: str = option("standard", "The audit's level.", choices=tuple(LEVELS))
    methods: tuple[str, ...] = option((), "Further rows at their defaults, as name:flag=value.")
    sweep: bool = option(True, "Run the λ × D sweep after the comparison.")
    weights: tuple[float, ...] = option((0.01, 0.1, 1.0), "The sweep's values of λ.")
    diffusions: tuple[float, ...] = option((0.01, 0.1, 1.0), "The sweep's values of D.")


def heat_name(weight: float, diffusion: float) -> str:
    return f"λ = {weight:g}, D = {diffusion:g}"


def checked(run: Run, dataset: Dataset) -> scoring.Scorable:
    """The run's classifier, with its clean accuracy on record, and a warning if it collapsed."""
    measured = RunEvaluation(run, dataset)
    measured.clean()
    return measured.fn


def stopped_early(natural: Config, dataset: Dataset, folder: Path) -> scoring.Scorable:
    """Trains on all points, for the epochs at which a pilot run had its least validation loss."""
    short = dataclasses.replace(natural.stage, epochs=natural.stage.epochs / 4)
    pilot = dataclasses.replace(natural, stage=short, validation_size=len(dataset.train) // 5)
    logs = train(pilot, dataset, folder / "pilot").metrics()
    best = min(logs, key=lambda log: log["validation_loss"])
    config = dataclasses.replace(natural, stage=dataclasses.replace(short, epochs=best["epoch"]))
    return checked(train(config, dataset, folder / "stopped_early"), dataset)


def models(
    dataset: Dataset,
    folder: Path,
    grid: list[tuple[float, float]],
    methods: tuple[str, ...],
    settings: dict[str, Any],
) -> Iterator[tuple[dict[str, Any], scoring.Scorable]]:
    """Each model of one seed, with the fields that name it."""
    configure = functools.partial(make_config, dataset, data="moons", method="heat", **settings)
    default, swept = configure(), [configure(weight=w, diffusion=d) for w, d in grid]
    seed = settings["seed"]
    points = {"data": "moons", "data_seed": seed}
    further = rows.configure(dataset, list(methods), points) if methods else {}

    def heat(config: Config) -> tuple[dict[str, Any], scoring.Scorable]:
        fields = {name: config.flat()[name] for name in ("weight", "diffusion")}
        workdir = folder / "heat_{weight:g}_{diffusion:g}".format(**fields)
        return fields, checked(train_on_shared_base(config, dataset, workdir), dataset)

    natural, blank = natural_twin(default), {"weight": None, "diffusion": None}
    yield (
        {"model": "natural", **blank},
        checked(train(natural, dataset, natural_folder(natural, folder)), dataset),
    )
    yield {"model": "natural, stopped early", **blank}, stopped_early(natural, dataset, folder)
    fields, fn = heat(default)
    yield {"model": "heat", **fields}, fn
    yield {"model": "Bayes classifier", **blank}, jax.tree_util.Partial(moons.bayes_logits)
    for row, config in further.items():
        run = rows.train_row(row, config, seed, dataset, folder.parent)
        yield {"model": row, **blank}, checked(run, dataset)
    for fields, fn in map(heat, swept):
        yield {"model": heat_name(**fields), **fields}, fn


def measure(fn: scoring.Scorable, dataset: Dataset, level: str) -> dict[str, float]:
    fitted, clean = (scoring.clean(fn, split)[0].mean() for split in (dataset.train, dataset.test))
    attack = Attack().pgd(dataset)
    return {
        "clean": float(clean),
        "audited": float(scoring.audited(fn, dataset.test, attack.threat, level, 0).robust.mean()),
        "pgd": float(scoring.under_pgd(fn, dataset.test, attack).mean()),
        "gap": float(fitted - clean),
    }


def draw(
    folder: Path,
    shown: dict[str, scoring.Scorable],
    dataset: Dataset,
    found: list[dict[str, Any]],
    grid: list[tuple[float, float]],
) -> None:
    def save_boundaries(file: str, names: list[str], columns: int = 4) -> None:
        chosen = {name: shown[name] for name in names if name in shown}
        figures.save(boundaries.decision_boundaries(chosen, dataset.train, columns), folder / file)

    save_boundaries("comparison.png", list(shown)[:4])
    if grid:
        names = list(itertools.starmap(heat_name, grid))
        swept, natural = ([r for r in found if r["model"] in of] for of in (names, ["natural"]))
        save_boundaries("figure1.png", ["natural", *itertools.starmap(heat_name, FIGURE_1)])
        figures.save(
            sweeps.weight_diffusion_sweep(swept, natural, MEASURES), folder / "figure2.png"
        )
        save_boundaries("figure3.png", names, columns=len({diffusion for _, diffusion in grid}))


def work(given: dict[str, Any]) -> None:
    chosen: Options = flags.take(Options, given)
    if twice := sorted({"natural", "heat"} & set(chosen.methods)):
        raise ValueError(f"{twice[0]} has a row already; drop it from --methods.")
    # Overfitted boundaries often mislead gradients, and here the grid has the last word.
    warnings.filterwarnings("ignore", "Square, which uses no gradient")
    folder = Path(chosen.workdir).expanduser()
    grid = sorted(set(itertools.product(chosen.weights, chosen.diffusions))) if chosen.sweep else []
    found: list[dict[str, Any]] = []
    shown: dict[str, scoring.Scorable] = {}  # The first seed's models.
    recorder = records.Recorder(given.pop("record", None), folder)
    count = 4 + len(chosen.methods) + len(grid)
    with progress_bar("half-moon", chosen.num_seeds * count, "model") as bar:
        for seed in range(chosen.first_seed, chosen.first_seed + chosen.num_seeds):
            dataset = load_dataset("moons", seed=seed)
            settings = given | {"seed": seed, "data_seed": seed}
            for fields, fn in models(
                dataset, folder / f"seed{seed}", grid, chosen.methods, settings
            ):
                found.append({**fields, "seed": seed, **measure(fn, dataset, chosen.audit)})
                shown.setdefault(fields["model"], fn)
                bar.update()

    table = tables.summary(found, "model", MEASURES)
    tables.save(folder / "results", table, found)
    titled = [
        {"Model": row["model"], "Seed": row["seed"]} | {MEASURES[k]: row[k] for k in MEASURES}
        for row in found
    ]
    caption = f"Accuracy in percent on 1,000 test points; the {chosen.audit} audit at ℓ∞ 0.2."
    recorder.save("half_moon", titled, caption, dict.fromkeys(MEASURES.values(), 1000))
    draw(folder, shown, load_dataset("moons", seed=chosen.first_seed), found, grid)
    print(f"Percent; mean ± standard deviation of {chosen.num_seeds} seeds. Attacks: ℓ∞ 0.2.\n")
    theirs = ", ".join(f"{title} {value}" for title, value in published.HALF_MOON_NATURAL.items())
    print(f"{table}\n\nPublished, for natural training: {theirs}.")
    print(f"Tables and figures are in {folder}.")


FLAGS = {
    "The experiment": [*flags.flags_of(Options), training_flags.preset("quick"), records.FLAG],
    **training_flags.groups(
        ["heat"],
        without=("seed", "validation_size", *training_flags.LENDERS, *training_flags.READING),
    ),
}

if __name__ == "__main__":
    sys.exit(program.run(work, __doc__, FLAGS))
