"""How near a network comes to the solution of its equation, and its accuracy at each time.

    python -m experiments.solution --data=moons --methods=feynman_kac,heat --num_seeds=10

On half-moon, each seed draws its own points. With --certify, the base network is certified under
the noise of the final time, since that smoothed classifier is what feynman_kac copies.
"""

import dataclasses
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from experiments import records, rows
from pdejax._util import checks, options
from pdejax._util.options import option
from pdejax.cli import flags, program, training_flags
from pdejax.evaluation.attack_options import Attack, Certification
from pdejax.evaluation.certificates import certified_accuracy
from pdejax.evaluation.equation import distances_to_solution
from pdejax.evaluation.evaluation import Evaluation
from pdejax.evaluation.times import SHARES_OF_TIME
from pdejax.methods.evolution import Evolution
from pdejax.reporting import tables
from pdejax.robustness.suite import LEVELS
from pdejax.robustness.threats import NORMS
from pdejax.runs.evaluation import RunEvaluation
from pdejax.runs.loading import restore

COLUMNS = ("Clean", "Audited", "Agreement", "Distance")


@dataclasses.dataclass(frozen=True)
class Options:
    workdir: str = option("runs/solution", "For the runs and the table.")
    methods: tuple[str, ...] = option(("feynman_kac",), "The rows, as name:flag=value.")
    num_seeds: int = option(1, "Seeds for each method.", check=checks.count)
    first_seed: int = option(0, "The seeds count up from this one.", check=options.seed)
    shares: tuple[float, ...] = option(SHARES_OF_TIME, "The times, as shares of the final time.")
    audit: str = option("adaptive", "The audit's level.", choices=tuple(LEVELS))
    num_examples: int = option(
        1000, "Examples to attack, to sample the solution at, and to certify.", check=checks.count
    )
    audit_norm: str = option("linf", "The norm of the audit's ball.", choices=NORMS)
    audit_epsilon: float | None = option(None, "Its radius; by default the data's usual one.")
    certify: bool = option(False, "Also certify the smoothed base network at that ℓ2 radius.")

    @property
    def attack(self) -> Attack:
        return Attack(self.audit_epsilon, self.audit_norm, num_examples=self.num_examples)


def measure(evaluation: RunEvaluation, chosen: Options) -> Iterator[tuple[str, dict[str, float]]]:
    """A name and the figures for each time, and then for the smoothed base network."""
    config, base = evaluation.run.config, restore(evaluation.run, "base")
    assert isinstance(config.method, Evolution)
    solutions = distances_to_solution(
        evaluation, config.method, base, chosen.shares, chosen.num_examples
    )
    for solution in solutions:
        then = evaluation.at_time(time := solution["settings"]["time"])
        figures = then.clean()["accuracy"], then.accuracy(chosen.attack, chosen.audit)
        cells = (*figures, solution["agreement"], solution["distance"])
        more = {"Solution": solution["accuracy"], "Base distance": solution["base_distance"]}
        yield f"t = {time:g}", dict(zip(COLUMNS, cells, strict=True)) | more
    if chosen.certify:
        noise_std = (2 * config.flat()["diffusion"] * config.flat()["final_time"]) ** 0.5
        smoothed = Evaluation(base, evaluation.sample, origin=base.origin)
        wanted = Certification(noise_std, chosen.audit_epsilon, num_certified=chosen.num_examples)
        found = certified_accuracy(smoothed, wanted, config.units)
        yield "smoothed base", {"Certified": found["accuracy"], "Votes": found["mean_samples"]}


def work(given: dict[str, Any]) -> None:
    flags.require(given, "data")
    chosen: Options = flags.take(Options, given)
    if chosen.certify and (chosen.audit_norm != "l2" or chosen.audit_epsilon is None):
        raise ValueError("--certify needs --audit_norm=l2 and an --audit_epsilon.")
    if not chosen.shares or not all(0 <= share <= 1 for share in chosen.shares):
        raise ValueError(f"--shares must be numbers from 0 to 1, got {chosen.shares}.")
    record, dataset = given.pop("record", None), program.open_data(given)
    folder = Path(chosen.workdir).expanduser() / dataset.name
    recorder, found = records.Recorder(record, folder), []
    for seed in range(chosen.first_seed, chosen.first_seed + chosen.num_seeds):
        settings = ({"data_seed": seed} if given["data"] == "moons" else {}) | given
        dataset = dataset if settings == given else program.open_data(settings)
        configs = rows.configure(dataset, list(chosen.methods), settings)
        if timeless := [row for row, config in configs.items() if not config.has_base]:
            raise ValueError(f"{timeless[0]} has no time input; drop it from --methods.")
        for row, config in configs.items():
            run = rows.train_row(row, config, seed, dataset, folder)
            evaluation, minutes = RunEvaluation(run, dataset), rows.cost(run)["Minutes"]
            for name, figures in measure(evaluation, chosen):
                head = {"Model": f"{row}, {name}", "Seed": seed}
                found.append(head | figures | {"Minutes": minutes})

    size = len(evaluation.split)
    counts = {"Clean": size, "Audited": min(size, chosen.num_examples)}
    caption = (
        f"Accuracy in percent on {size:,} {evaluation.split_name} examples; the {chosen.audit} "
        f"audit at {tables.ball_in(chosen.attack.describe(dataset))}, the agreement and the "
        f"distance (times 100) on {counts['Audited']:,}."
    )
    timed = [line for line in found if "Distance" in line]
    table = f"{tables.summary(timed, 'Model', {title: title for title in COLUMNS})}\n\n{caption}"
    for line in (line for line in found if "Certified" in line):
        table += f"\n{line['Model']}, seed {line['Seed']}: {line['Certified']:.1%} certified, "
        table += f"in {line['Votes']:,.0f} votes each."
    tables.save(folder / "results", table, timed)
    recorder.save("solution", found, caption, counts)
    print(table)


FLAGS = {
    "The experiment": [
        training_flags.DATA,
        *flags.flags_of(Options),
        training_flags.preset("quick"),
        records.FLAG,
    ],
    **rows.TRAINING_FLAGS,
}

if __name__ == "__main__":
    sys.exit(program.run(work, __doc__, FLAGS))
