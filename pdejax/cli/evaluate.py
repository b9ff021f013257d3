"""Measures the final classifier of a run, and adds the figures to its results.json.

    pdejax evaluate --workdir=run --epsilon=8/255 --audit=standard --curve --certify

The audited accuracy is the one to report; PGD's is there to compare with the paper. Pictures go
to the run folder: adversarial.png, curve.png and certified.png.
"""

from pathlib import Path
from typing import Any

from pdejax.cli import flags, program, training_flags
from pdejax.cli.flags import Flag
from pdejax.ops import checks, options
from pdejax.reporting import figures, robustness, tables
from pdejax.training.classifier import NUM_DRAWS
from pdejax.training.equation import distances_to_solution
from pdejax.training.evaluation import Attack, Certification, Evaluation
from pdejax.training.run_folder import Run

FLAGS = {
    "Main flags": [
        Flag("workdir", str, "The run folder."),
        Flag("data", str, "Where the run's data is now, if it has moved."),
        Flag("seed", int, "Seeds the attacks and the votes.", default=0),
        Flag(
            "num_draws",
            int,
            "Draws of a random network in each prediction and gradient.",
            default=NUM_DRAWS,
        ),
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
}


def work(given: dict[str, Any]) -> None:
    flags.require(given, "workdir")
    implied = any(field.name in given for field in options.fields(Certification))
    attack, certification = flags.take(Attack, given), flags.take(Certification, given)
    level, seed = given.get("audit", "quick"), given.get("seed", 0)
    num_draws = given.get("num_draws", NUM_DRAWS)
    options.seed("seed", seed)
    checks.count("num_draws", num_draws)
    run = Run.open(given["workdir"])
    source = given.get("data", run.config.data)
    if "data" not in given and Path(source).is_absolute() and not Path(source).exists():
        raise ValueError(f"The run's data is no longer at {source}; give its place with --data.")
    dataset = program.open_data(source, run.config.data_seed)
    threat = attack.pgd(dataset).threat

    evaluation, pictures = Evaluation(run, dataset, seed, num_draws), {}
    distances = distances_to_solution(evaluation, seed) if given.get("solution") else None
    evaluation.clean()
    evaluation.pgd(attack)
    if level != "none":
        found = evaluation.audit(attack, level)
        title = f"Errors within {tables.ball(threat.norm, float(threat.epsilon))}"
        examples = evaluation.split[: attack.num_examples]
        pictures["adversarial"] = robustness.errors(evaluation.fn, dataset, examples, found, title)
    if given.get("curve"):
        points = evaluation.curve(attack, None if level == "none" else level)
        pictures["curve"] = robustness.accuracy_against_radius(points)
    if given.get("certify", implied):
        radii = evaluation.certify(certification)
        pictures["certified"] = robustness.certified_accuracy(radii, evaluation.found[-1])

    print(tables.measurements(evaluation.found))
    if distances:
        print("\n" + tables.solution_distances(distances))
    for name, figure in pictures.items():
        if figure is not None:
            figures.save(figure, run.folder / f"{name}.png")
