"""From the measurements of one evaluation to its report and its pictures."""

from typing import Any

import numpy as np

from pdejax._util import files, scratch
from pdejax.api.report import Report
from pdejax.api.request import Request
from pdejax.evaluation.evaluation import Evaluation
from pdejax.evaluation.measurements import Measurement
from pdejax.reporting import tables
from pdejax.robustness.audit import Audit
from pdejax.runs.evaluation import RunEvaluation


def assemble(
    evaluation: Evaluation,
    figures: dict[str, Measurement],
    robust: np.ndarray,
    audit: Audit | None,
    extras: dict[str, Any],
    request: Request,
) -> Report:
    texts, measurements = [tables.measurements(evaluation.found)], list(evaluation.found)
    if columns := figures["pgd"]["settings"].get("columns"):
        texts.append(f"Single columns, in their own units: {columns}.")
    if request.per_class:
        texts.append(tables.classes(evaluation.found))
    if "corruptions" in extras:
        from pdejax.reporting.corruption import table

        texts.append(table(extras["corruptions"]))
        measurements.append(extras["corruptions"])
    if "times" in extras:
        texts.append(tables.times(extras["times"]))
        measurements += [found for pair in extras["times"] for found in pair]
    if "solution" in extras:
        texts.append(tables.solution_distances(extras["solution"]))
        measurements += extras["solution"]

    order = np.argsort(evaluation.sample.rows)
    attacked = np.flatnonzero(order < len(robust))
    audited = figures.get("audit", {})
    return Report(
        split=evaluation.split_name,
        epsilon=figures["pgd"]["settings"]["epsilon"],
        norm=figures["pgd"]["settings"]["norm"],
        units=figures["pgd"]["settings"].get("units", "raw"),
        clean_accuracy=figures["clean"]["accuracy"],
        audited_accuracy=audited.get("accuracy"),
        pgd_accuracy=figures["pgd"]["accuracy"],
        balanced_accuracy=figures["clean"]["balanced_accuracy"],
        class_accuracies=figures["clean"]["class_accuracies"],
        class_audited_accuracies=audited.get("class_accuracies"),
        class_names=evaluation.dataset.class_names,
        rows=evaluation.sample.rows[order],
        labels=evaluation.split.labels[order],
        predictions=evaluation.predictions[order],
        attacked=attacked,
        robust=robust[order[attacked]],
        adversarial=None if audit is None else scratch.take(audit.adversarial, order[attacked]),
        measurements=measurements,
        _text="\n\n".join(texts),
    )


def draw(
    evaluation: Evaluation,
    made: Report,
    audit: Audit | None,
    extras: dict[str, Any],
    request: Request,
) -> None:
    """Pictures go to `output`, and those of a run on its own data go to its folder."""
    folders = [] if request.output is None else [files.local(request.output)]
    if isinstance(evaluation, RunEvaluation) and evaluation.sample.trained_on is not None:
        folders += [evaluation.run.folder] if evaluation.run.is_writable() else []
    if not folders:
        return
    from pdejax.reporting import corruption, figures, robustness  # Matplotlib is slow to import.

    pictures = {}
    if audit is not None:
        title = f"Errors within {tables.ball(made.norm, made.epsilon, made.units)}"
        examples = evaluation.split[: len(audit.robust)]
        pictures["adversarial"] = robustness.errors(
            evaluation.fn, evaluation.dataset, examples, audit, title
        )
    if "corruptions" in extras:
        pictures["corruptions"] = corruption.heat_map(extras["corruptions"])
    if "curve" in extras:
        pictures["curve"] = robustness.accuracy_against_radius(*extras["curve"])
    if "times" in extras:
        pictures["times"] = robustness.accuracy_against_time(extras["times"])
    if "certified" in extras:
        pictures["certified"] = robustness.certified_accuracy(*extras["certified"])
    for name, figure in pictures.items():
        for folder in folders:
            if figure is not None:
                figures.save(figure, folder / f"{name}.png")
