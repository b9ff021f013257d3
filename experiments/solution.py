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

import pdejax
from experiments import records, rows
from pdejax._util import checks, options
from pdejax._util.options import option
from pdejax.api.report import Report
from pdejax.cli import flags, program, training_flags
from pdejax.data import Dataset
from pdejax.evaluation.times import SHARES_OF_TIME
from pdejax.reporting import tables
from pdejax.robustness.suite import LEVELS
from pdejax.robustness.threats import NORMS
from pdejax.runs.folder import Run


@dataclasses.dataclass(frozen=True)
class Options:
    workdir: str = option("runs/solution", "For the runs and the table.")
    methods: tuple[str, ...] = option(("feynman_kac",), "The rows, as name:flag=value.")
    num_seeds: int = option(1, "Seeds for each method.", check=checks.count)
    first_seed: int = option(0, "The seeds count up from this one.", check=options.seed)
    audit: str = option("adaptive", "The audit's level.", choices=tuple(LEVELS))
    num_examples: int = option(1000, "Examples to attack and to certify.", check=checks.count)
    audit_norm: str = option("linf", "The norm of the audit's ball.", choices=NORMS)
    audit_epsilon: float | None = option(None, "Its radius; by default the data's usual one.")
    certify: bool = option(False, "Also certify the smoothed base network at that ℓ2 radius.")


def at_each_time(report: Report) -> Iterator[tuple[float, dict[str, float]]]:
    timed = {
        (m["kind"], m["settings"]["time"]): m
        for m in report.measurements
        if "time" in m["settings"]
    }
    for time in sorted({time for _, time in timed}):
        clean, audited, solution = (timed[kind, time] for kind in ("clean", "audit", "solution"))
        accuracies = {"Clean": clean["accuracy"], "Audited": audited["accuracy"]}
        yield (
            time,
            accuracies | {"Agreement": solution["agreement"], "Distance": solution["distance"]},
        )


def certified(run: Run, dataset: Dataset, chosen: Options) -> dict[str, float]:
    flat = run.config.flat()
    report = pdejax.evaluate(
        pdejax.load_model(run.folder, stage="base"),
        dataset,
        audit="none",
        num_examples=1,
        num_certified=chosen.num_examples,
        noise_std=(2 * flat["diffusion"] * flat["final_time"]) ** 0.5,
        radius=chosen.audit_epsilon,
        units=flat["units"],
    )
    (found,) = (m for m in report.measurements if m["kind"] == "certified")
    return {"Certified": found["accuracy"], "Votes": found["mean_samples"]}


def work(given: dict[str, Any]) -> None:
    flags.require(given, "data")
    chosen: Options = flags.take(Options, given)
    if chosen.certify and (chosen.audit_norm != "l2" or chosen.audit_epsilon is None):
        raise ValueError("--certify needs --audit_norm=l2 and an --audit_epsilon.")
    folder = Path(chosen.workdir).expanduser()
    recorder, found, certificates = records.Recorder(given.pop("record", None), folder), [], []
    attack = {"audit": chosen.audit, "num_examples": chosen.num_examples}
    ball = {"norm": chosen.audit_norm, "epsilon": chosen.audit_epsilon}
    for seed in range(chosen.first_seed, chosen.first_seed + chosen.num_seeds):
        settings = ({"data_seed": seed} if given["data"] == "moons" else {}) | given
        dataset = program.open_data(settings)
        configs = rows.configure(dataset, list(chosen.methods), settings)
        if timeless := [row for row, config in configs.items() if not config.has_base]:
            raise ValueError(
                f"{timeless[0]} trains no network with a time; drop it from --methods."
            )
        for row, config in configs.items():
            run = rows.train_row(row, config, seed, dataset, folder)
            times = [share * config.flat()["final_time"] for share in SHARES_OF_TIME]
            report = pdejax.evaluate(
                run.folder, dataset, times=times, solution=True, **attack, **ball
            )
            minutes = {"Minutes": rows.cost(run)["Minutes"]}
            for time, figures in at_each_time(report):
                found.append({"Model": f"{row}, t = {time:g}", "Seed": seed} | figures | minutes)
            if chosen.certify:
                name = {"Model": f"{row}, smoothed base", "Seed": seed}
                certificates.append(name | certified(run, dataset, chosen))

    counts = {"Clean": len(report.labels), "Audited": len(report.attacked)}
    caption = (
        f"Accuracy in percent on {counts['Clean']:,} {report.split} examples, and the "
        f"{chosen.audit} audit at {tables.ball(report.norm, report.epsilon, report.units)} on "
        f"{counts['Audited']:,}. Distance (times 100) and agreement are on the first 200."
    )
    titles = {title: title for title in ("Clean", "Audited", "Agreement", "Distance")}
    table = f"{tables.summary(found, 'Model', titles)}\n\n{caption}"
    for line in certificates:
        table += (
            "\n{Model}, seed {Seed}: {Certified:.1%} certified, in {Votes:,.0f} votes each.".format(
                **line
            )
        )
    tables.save(folder / "results", table, found)
    recorder.save("solution", found + certificates, caption, counts)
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
