"""Measures the final classifier of a run, and adds the figures to its results.json.

    pdejax evaluate --workdir=run --epsilon=8/255 --audit=standard --curve --certify
    pdejax evaluate --workdir=run --corruptions=generated --baseline=natural_run

The audited accuracy is the one to report; PGD's is there to compare with the paper. Pictures go
to the run folder: adversarial.png, curve.png, certified.png and corruptions.png.
"""

import contextlib
import warnings
from pathlib import Path
from typing import Any

from pdejax._util import options
from pdejax.cli import flags, program, training_flags
from pdejax.cli.flags import Flag
from pdejax.data import Dataset
from pdejax.reporting import corruption as corruption_report
from pdejax.reporting import figures, robustness, tables
from pdejax.training import corruption
from pdejax.training.attack_options import Attack, Certification
from pdejax.training.corruption import Benchmark
from pdejax.training.equation import distances_to_solution
from pdejax.training.evaluation import Evaluation
from pdejax.training.run_folder import Run

FLAGS = {
    "Main flags": [
        Flag("workdir", str, "The run folder."),
        Flag("data", str, "Where the run's data is now, if it has moved."),
        Flag("seed", int, "Seeds the attacks, the votes and the corruptions.", default=0),
        training_flags.NUM_DRAWS,
        Flag("solution", bool, "Also measure how far the network is from solving its equation."),
    ],
    "Attacks": [
        *flags.flags_of(Attack),
        training_flags.audit("quick"),
        Flag("curve", bool, "Also measure from no radius up to twice --epsilon."),
    ],
    "Certification": [
        Flag("certify", bool, "Certify the smoothed classifier. Each flag below implies it."),
        *flags.flags_of(Certification),
    ],
    "The corruption benchmark, which each of these flags turns on": [
        *flags.flags_of(Benchmark),
        Flag("baseline", str, "A run on the same data, whose errors mCE is a ratio to."),
    ],
}


def work(given: dict[str, Any]) -> None:
    flags.require(given, "workdir")
    options.seed("seed", given.get("seed", 0))
    run = Run.open(given["workdir"])
    with contextlib.ExitStack() as stack:
        keep = run.is_finished()  # An unfinished run may be training; its figures are only shown.
        if keep and not run.is_writable():
            keep = False
            warnings.warn(f"{run.folder} is read-only, so nothing is stored in it.", stacklevel=1)
        if keep:
            stack.enter_context(run.locked())
        _evaluate(run, keep, given)


def _evaluate(run: Run, keep: bool, given: dict[str, Any]) -> None:
    certify = given.get("certify", flags.any_of(Certification, given))
    corrupt = "baseline" in given or flags.any_of(Benchmark, given)
    attack, certification, benchmark = (
        flags.take(kind, given) for kind in (Attack, Certification, Benchmark)
    )
    level, dataset = given.get("audit", "quick"), _open_data(run, given)
    threat, pictures, reports = attack.pgd(dataset).threat, {}, []
    evaluation = Evaluation(run, dataset, given.get("seed", 0), given.get("num_draws"), keep)

    if corrupt:
        record = _corruptions(evaluation, benchmark, given.get("baseline"))
        reports.append(corruption_report.table(record))
        pictures["corruptions"] = corruption_report.heat_map(record)
    if given.get("solution"):
        reports.append(tables.solution_distances(distances_to_solution(evaluation)))
    evaluation.clean()
    evaluation.pgd(attack)
    if level != "none":
        found = evaluation.audit(attack, level)
        title = f"Errors within {tables.ball(threat.norm, float(threat.epsilon))}"
        examples = evaluation.split[: attack.num_examples]
        if figure := robustness.errors(evaluation.fn, dataset, examples, found, title):
            pictures["adversarial"] = figure
    if given.get("curve"):
        points = evaluation.curve(attack, None if level == "none" else level)
        pictures["curve"] = robustness.accuracy_against_radius(points)
    if certify:
        radii = evaluation.certify(certification)
        pictures["certified"] = robustness.certified_accuracy(radii, evaluation.found[-1])

    print(tables.measurements(evaluation.found), *reports, sep="\n\n")
    if run.is_writable():
        for name, figure in pictures.items():
            figures.save(figure, run.folder / f"{name}.png")


def _open_data(run: Run, given: dict[str, Any]) -> Dataset:
    source = given.get("data", run.config.data)
    if "data" not in given and Path(source).is_absolute() and not Path(source).exists():
        raise ValueError(f"The run's data is no longer at {source}; give its place with --data.")
    return program.open_data(run.config.flat() | {"data": source})


def _corruptions(
    evaluation: Evaluation, benchmark: Benchmark, baseline: str | None
) -> dict[str, Any]:
    evaluations = [evaluation]
    if baseline is not None:
        other = Run.open(baseline)
        if differences := other.differences(evaluation.run, ("validation_size", "data_seed")):
            raise ValueError(f"The baseline {other.folder} does not fit: {'; '.join(differences)}.")
        evaluations.append(Evaluation(other, evaluation.dataset, evaluation.seed, keep=False))
    sets = benchmark.sets(evaluation.dataset, evaluation.run.config, evaluation.seed)
    record, *others = corruption.measure(evaluations, sets)
    record = {name: value for name, value in record.items() if name != "baseline"}
    for theirs in others:
        record = record | {"baseline": {"run": baseline, **corruption.against(record, theirs)}}
    evaluation.store(record)
    return record
