"""The paper's Theorems 2 and 3 beside measured values, on half-moon, as D grows.

    python -m experiments.theory --workdir=runs/theory

The theorems speak of the exact heat solution, which this computes on a grid from a natural
network. The network trained towards it stands beside it. Radii are ℓ2, and are medians over the
test points. The paper's formulas are not certificates; the sound radius is.
"""

import dataclasses
import sys
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import ndimage

import pdejax
from experiments.shared_base import train_on_shared_base
from pdejax._util import checks
from pdejax._util.options import option
from pdejax._util.progress import progress_bar
from pdejax._util.types import BatchedFn
from pdejax.cli import flags, program, training_flags
from pdejax.data import Dataset
from pdejax.reporting import figures, sweeps, tables
from pdejax.runs.evaluation import RunEvaluation
from pdejax.runs.loading import restore
from pdejax.runs.presets import make_config

# The grid covers the square of this half-width around the moons. The base classifier counts as
# undecided outside it, which gives it the compact support that the theorems ask for.
REACH, CENTRE = 6.0, np.array([0.5, 0.25])

COLUMNS = {
    "paper_radius": "Theorem 2's radius",
    "distance": "True distance",
    "violated": "Share of radii too long",
    "sound_radius": "Sound radius",
    "vote_distance": "True distance, vote",
    "network_distance": "True distance, network",
    "gradient": "Largest gradient",
    "network_gradient": "Largest gradient, network",
    "paper_bound": "Theorem 3's bound, C = 1",
    "gap": "Gap",
    "network_gap": "Gap, network",
}
PANELS = {
    "ℓ2 radius": ("paper_radius", "distance", "vote_distance", "sound_radius", "network_distance"),
    "Gradient norm": ("gradient", "network_gradient"),
    "Train–test gap": ("paper_bound", "gap", "network_gap"),
}


@dataclasses.dataclass(frozen=True)
class Options:
    workdir: str = option("runs/theory", "For the runs, the table and the figure.")
    diffusions: tuple[float, ...] = option((0.01, 0.1, 1.0, 3.0, 9.0), "The values of D.")
    num_seeds: int = option(3, "Seeds for each value.", check=checks.count)
    grid_size: int = option(1001, "Grid points along each side.", check=checks.count)
    num_certified: int = option(100, "Test points that get a radius.", check=checks.count)
    num_samples: int = option(10_000, "Votes for each certificate.", check=checks.count)


@dataclasses.dataclass(frozen=True)
class Field:
    """The probability of class 1 on the grid."""

    values: np.ndarray

    @classmethod
    def of(cls, fn: BatchedFn, size: int) -> "Field":
        axis = np.linspace(-REACH, REACH, size)
        points = np.stack(np.meshgrid(axis, axis, indexing="ij"), -1).reshape(-1, 2) + CENTRE
        share = jax.nn.softmax(fn(jnp.asarray(points)))[:, 1]
        return cls(np.asarray(share, float).reshape(size, size))

    @property
    def spacing(self) -> float:
        return 2 * REACH / (len(self.values) - 1)

    def smoothed(self, std: float) -> "Field":
        return Field(
            ndimage.gaussian_filter(self.values, std / self.spacing, mode="constant", cval=0.5)
        )

    def at(self, x: np.ndarray) -> np.ndarray:
        return ndimage.map_coordinates(
            self.values, ((x - CENTRE + REACH) / self.spacing).T, order=1
        )

    def distance(self, x: np.ndarray) -> np.ndarray:
        """To the nearest grid point of the other class: never short, and long by about a cell."""
        ones = self.values > 0.5
        if ones.all() or not ones.any():
            return np.full(len(x), np.inf)
        to_zero, to_one = (Field(ndimage.distance_transform_edt(side)) for side in (ones, ~ones))
        return self.spacing * np.where(self.at(x) > 0.5, to_zero.at(x), to_one.at(x))

    def largest_gradient(self) -> float:
        return float(np.hypot(*np.gradient(self.values, self.spacing)).max())

    def gap(self, dataset: Dataset) -> float:
        train, test = (
            ((self.at(s.inputs) > 0.5) == s.labels).mean() for s in (dataset.train, dataset.test)
        )
        return float(train - test)


def on_the_grid(fn: BatchedFn, x: jax.Array) -> jax.Array:
    """`fn` where the grid reaches. Beyond it the logits are NaN, which vote for no class."""
    inside = (jnp.abs(x - CENTRE[None]) <= REACH).all(1, keepdims=True)
    return jnp.where(inside, fn(x), jnp.nan)


def measure(
    workdir: Path, dataset: Dataset, settings: dict[str, Any], chosen: Options
) -> dict[str, float]:
    config = make_config(dataset, data="moons", method="heat", **settings)
    diffusion, final_time = (config.flat()[name] for name in ("diffusion", "final_time"))
    run = train_on_shared_base(config, dataset, workdir / f"heat_{diffusion:g}")
    RunEvaluation(run, dataset).clean()  # Warns of a collapse.
    base_fn, std = restore(run, "base"), (2 * diffusion * final_time) ** 0.5
    base, network = (Field.of(fn, chosen.grid_size) for fn in (base_fn, restore(run)))
    exact, vote = base.smoothed(std), Field((base.values > 0.5).astype(float)).smoothed(std)

    x, c1_norm = dataset.test.inputs[: chosen.num_certified], 1 + base.largest_gradient()
    paper = {"diffusion": diffusion, "c1_norm": c1_norm}
    shares = np.stack([1 - exact.at(x), exact.at(x)], axis=1).clip(0, 1)
    claimed = pdejax.theorem2_radius(shares, dimension=2, final_time=final_time, **paper)
    key, distance = jax.random.key(config.seed), exact.distance(x)
    sound = pdejax.certify(
        jax.tree_util.Partial(on_the_grid, base_fn),
        x,
        key=key,
        noise_std=std,
        num_samples=chosen.num_samples,
    )
    found = {
        "paper_radius": np.median(claimed),
        "distance": np.median(distance),
        "violated": np.mean(claimed > distance),
        "sound_radius": np.median(sound.radius),
        "vote_distance": np.median(vote.distance(x)),
        "network_distance": np.median(network.distance(x)),
        "gradient": exact.largest_gradient(),
        "network_gradient": network.largest_gradient(),
        "paper_bound": pdejax.theorem3_bound(num_examples=len(dataset.train), **paper),
        "gap": exact.gap(dataset),
        "network_gap": network.gap(dataset),
    }
    return {name: float(value) for name, value in found.items()}


def work(given: dict[str, Any]) -> None:
    chosen: Options = flags.take(Options, given)
    for diffusion in chosen.diffusions:
        checks.positive("Each of --diffusions", diffusion)
    folder, records = Path(chosen.workdir).expanduser(), []
    with progress_bar("theory", chosen.num_seeds * len(chosen.diffusions), "model") as bar:
        for seed in range(chosen.num_seeds):
            dataset = pdejax.load_dataset("moons", seed=seed)
            for diffusion in chosen.diffusions:
                settings = given | {"seed": seed, "data_seed": seed, "diffusion": diffusion}
                found = measure(folder / f"seed{seed}", dataset, settings, chosen)
                records.append({"diffusion": diffusion, "seed": seed, **found})
                bar.update()

    def mean(name: str, diffusion: float) -> str:
        return f"{np.mean([r[name] for r in records if r['diffusion'] == diffusion]):.3g}"

    table = tables.markdown(
        [
            {"Measure": title} | {f"D = {d:g}": mean(name, d) for d in chosen.diffusions}
            for name, title in COLUMNS.items()
        ]
    )
    tables.save(folder / "theory", table, records)
    figure, axes = figures.panels(1, len(PANELS), size=(4.0, 3.8))
    for axis, (title, names) in zip(axes.flat, PANELS.items(), strict=True):
        for name in names:
            sweeps.plot_mean(axis, records, "diffusion", name, label=COLUMNS[name])
        axis.set(xscale="log", xlabel="D", title=title)
        axis.set_yscale("symlog", linthresh=0.01)  # A gap, or a radius that abstains, may be 0.
        axis.set_ylim(bottom=None if "gap" in names else 0, top=3 * axis.get_ylim()[1])
        axis.legend(fontsize=8, ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.2))
    figures.save(figure, folder / "theory.png")
    print(f"Means of {chosen.num_seeds} seeds.\n\n{table}\n\nThe figure is in {folder}.")


FLAGS = {
    "The experiment": flags.flags_of(Options),
    **training_flags.groups(
        ["heat"],
        without=(
            "seed",
            "validation_size",
            *training_flags.LENDERS,
            "diffusion",
            *training_flags.READING,
        ),
    ),
}

if __name__ == "__main__":
    sys.exit(program.run(work, __doc__, FLAGS))
