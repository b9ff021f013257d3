"""Takes the measurements that a request asks for."""

import dataclasses
import os
import warnings
from typing import Any

import numpy as np

from pdejax._util import options as _options
from pdejax.api import findings, report
from pdejax.api.report import Report
from pdejax.api.request import Request
from pdejax.evaluation import corruption
from pdejax.evaluation.attack_options import Attack, Certification
from pdejax.evaluation.certificates import record_certificates
from pdejax.evaluation.corruption import Benchmark
from pdejax.evaluation.equation import distances_to_solution
from pdejax.evaluation.evaluation import Evaluation
from pdejax.evaluation.measurements import Measurement
from pdejax.evaluation.times import accuracy_against_time
from pdejax.methods.evolution import Evolution
from pdejax.runs.evaluation import RunEvaluation
from pdejax.runs.folder import Run
from pdejax.runs.loading import restore


def measure(evaluation: Evaluation, request: Request, options: dict[str, Any]) -> Report:
    attack = Attack(**_options.pick(Attack, options)).on(evaluation.dataset)
    certification = Certification(**_options.pick(Certification, options))
    benchmark = Benchmark(**_options.pick(Benchmark, options))
    _options.validate(benchmark)
    if not np.any(attack.pgd(evaluation.dataset).threat.epsilon) and attack.epsilon:
        warnings.warn(
            "Every column is frozen, so no attack changes anything, and the robust accuracy is "
            "the clean one. --column_radii lets a column move.",
            stacklevel=3,
        )
    level = None if request.audit == "none" else request.audit
    extras: dict[str, Any] = {}
    if request.baseline is not None or _options.pick(Benchmark, options):
        extras["corruptions"] = _corruptions(evaluation, benchmark, request.baseline)
    if request.times is not None and np.size(request.times):
        times = np.ravel(request.times).tolist()
        extras["times"] = accuracy_against_time(evaluation, times, attack, level)
    if request.solution:
        extras["solution"] = _solution(evaluation)
    figures = {"clean": evaluation.clean(), "pgd": evaluation.pgd(attack)}
    audit = None if level is None else evaluation.audit(attack, level)
    if audit is not None:
        figures["audit"] = evaluation.found[-1]

    ball = evaluation.origin and evaluation.origin.ball
    units = evaluation.origin.units if evaluation.origin else None
    is_other = (ball, units) != ((attack.epsilon, attack.norm), attack.units)
    if ball and is_other and not {"epsilon", "norm", "units"} & options.keys():
        trained_for = dataclasses.replace(
            attack, epsilon=ball[0], norm=ball[1], step_size=None, units=units, fixed_units=None
        )
        evaluation.pgd(trained_for)
        if level is not None:
            evaluation.audit(trained_for, level)
    if request.curve:
        extras["curve"] = evaluation.curve(attack, level, audit)
    if request.certify:
        radii = record_certificates(evaluation, certification, options.get("units"))
        if radii is not None:
            extras["certified"] = radii, evaluation.found[-1]

    made = findings.assemble(
        evaluation, figures, evaluation.robust(attack, level), audit, extras, request
    )
    if request.output is not None:
        report.save(made, request.output)
    findings.draw(evaluation, made, audit, extras, request)
    return made


def _corruptions(evaluation: Evaluation, benchmark: Benchmark, baseline: Any) -> Measurement:
    evaluations = [evaluation]
    if baseline is not None:
        run = Run.open(baseline)
        split = evaluation.split_name.partition(" ")[0]
        other = RunEvaluation(run, evaluation.dataset, evaluation.seed, keep=False, split=split)
        is_own = evaluation.sample.trained_on is not None
        if not np.array_equal(other.sample.rows, evaluation.sample.rows) or (
            is_own and other.sample.trained_on is None
        ):
            raise ValueError(
                f"The baseline {run.folder} does not fit: it has other data, or another "
                "validation_size or data_seed."
            )
        evaluations.append(other)
    sets = benchmark.sets(evaluation.sample, evaluation.seed)
    record, *others = corruption.measure(evaluations, sets)
    record = {name: value for name, value in record.items() if name != "baseline"}
    for theirs in others:
        record["baseline"] = {"run": os.fspath(baseline), **corruption.against(record, theirs)}
    evaluation.store(record)
    return record


def _solution(evaluation: Evaluation) -> list[Measurement]:
    if not isinstance(evaluation, RunEvaluation):
        raise ValueError("--solution needs the base network of a run folder; train with a workdir.")
    config = evaluation.run.config
    if not isinstance(config.method, Evolution):
        raise ValueError(
            f"--method={config.flat()['method']} trains no equation; leave out --solution."
        )
    base = restore(evaluation.run, "base")
    return distances_to_solution(evaluation, config.method, base)
