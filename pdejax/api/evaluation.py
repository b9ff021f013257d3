"""`pdejax.evaluate`."""

import contextlib
import dataclasses
import os
import sys
import warnings
from typing import Any

import jax
import numpy as np

from pdejax._util import checks, files, scratch
from pdejax._util import options as _options
from pdejax._util.options import option
from pdejax._util.progress import bars
from pdejax.api import inputs, report
from pdejax.api.report import Report
from pdejax.api.training import Trained
from pdejax.data import sources
from pdejax.data.facts import DataFacts, Origin, class_names_of
from pdejax.data.readers.reading import Reading
from pdejax.evaluation import corruption
from pdejax.evaluation.attack_options import Attack, Certification
from pdejax.evaluation.corruption import Benchmark
from pdejax.evaluation.equation import distances_to_solution
from pdejax.evaluation.evaluation import Evaluation
from pdejax.evaluation.measurements import Measurement
from pdejax.evaluation.sample import SPLITS, select
from pdejax.evaluation.times import SHARES_OF_TIME, accuracy_against_time
from pdejax.methods.evolution import Evolution
from pdejax.models.classifier import Classifier
from pdejax.models.pretrained import is_pretrained
from pdejax.reporting import tables
from pdejax.robustness.audit import Audit
from pdejax.robustness.suite import LEVELS
from pdejax.runs.evaluation import RunEvaluation
from pdejax.runs.folder import Run, output_path
from pdejax.runs.loading import restore


@dataclasses.dataclass(frozen=True)
class Request:
    """What to measure, beyond the options of the attacks, the certificate and the corruptions."""

    split: str | None = option(
        None,
        "The examples to measure on. By default a run's validation set if it has one, and else "
        "the test set.",
        choices=SPLITS,
    )
    audit: str = option(
        "quick",
        "The audit's level: 'standard' has AutoAttack's budgets, 'adaptive' is as strong at a "
        "fraction of the cost, and 'quick' is for tuning.",
        choices=(*LEVELS, "none"),
    )
    seed: int = option(0, "Seeds the attacks, the votes and the corruptions.", check=_options.seed)
    num_draws: int | None = option(
        None,
        "Draws of a random network in each prediction and gradient; 0 turns its noise off. By "
        "default 0 for pde_plus, and else 20.",
        check=_options.natural_number,
    )
    time: float | None = option(
        None, "The t at which a network with a time input classifies. By default its final time."
    )
    times: tuple[float, ...] | None = option(
        None,
        "Also measure at each of these times, and draw the accuracy against t. By default, six "
        "times for feynman_kac without --time; 'none' turns that off.",
    )
    class_names: Any = option(
        None,
        "What the logits of a model from elsewhere stand for, in order: names with commas between "
        "them, or a file with one on each line. The data's classes are matched to these.",
    )
    per_class: bool = option(
        False, "Also print the accuracy of each class, as tables do by default."
    )
    curve: bool = option(False, "Also measure from no radius up to twice --epsilon.")
    certify: bool = option(False, "Certify the smoothed classifier. Each of its flags implies it.")
    solution: bool = option(False, "Also measure how far the network is from solving its equation.")
    baseline: str | None = option(None, "A run on the same data, whose errors mCE is a ratio to.")
    output: str | None = option(
        None, "A folder for the figures, the result of each example and the adversarial examples."
    )


_MOST_CLASSES_SHOWN = 30
_PARTS = (Request, Attack, Certification, Benchmark, Reading)
OPTIONS = [name for part in _PARTS for name in _options.names(part)]
_options.refuse_duplicates(OPTIONS)


def evaluate(
    classifier: Any,
    data: inputs.Data | None = None,
    *,
    model: Any = None,
    method: Any = None,
    progress: bool = True,
    **options: Any,
) -> Report:
    """Measures what a classifier withstands: clean, under PGD, and under the audit.

    Args:
        classifier: A function `fn(x) -> logits`, a module with its weights, the result of `train`,
            a run folder, a file that `pdejax export` wrote, or whatever `load_pretrained` takes or
            gives. A run folder keeps the figures in its `results.json`, and gets pictures.
        data: Whatever `load_dataset` takes, or its result; by default the classifier's own data.
            Its test set is measured. Arrays `(x, y)` are measured whole, unless `train` made this
            classifier from them. Pretrained weights are measured on all of a source that has no
            test set of its own.
        model, method: For a run folder, your own model or method, as for `load_model`.
        progress: Whether to show progress bars on stderr.
        **options: The flags of `pdejax evaluate`, by name, such as `epsilon=8 / 255`,
            `audit="standard"`, `split="test"` or `output="results"`.

    >>> x, y = np.array([[0.9, 0.1], [0.45, 0.55], [0.2, 0.8]]), np.array([0, 1, 1])
    >>> found = evaluate(lambda x: 5 * x, (x, y), epsilon=0.1)
    >>> found.clean_accuracy, found.robust.tolist()
    (1.0, [True, False, True])
    """
    _options.refuse_unknown(options, OPTIONS, "evaluate")
    implied: dict[str, Any] = {"certify": bool(_options.pick(Certification, options))}
    request = Request(**implied | _options.pick(Request, options))
    _options.validate(request)
    if request.output is not None:
        for name in report.FILES:
            output_path(files.local(request.output) / name)
    run = _run_of(classifier, data)
    with bars(progress), contextlib.ExitStack() as stack:
        if run is None:
            if model is not None or method is not None:
                raise ValueError("model= and method= go with a run folder; leave them out.")
            evaluation = _of_function(classifier, data, request, options)
        else:
            if request.class_names is not None:
                raise ValueError(f"{run.folder} knows its classes; leave out --class_names.")
            own = classifier.classifier.origin if isinstance(classifier, Trained) else None
            origin = own or run.config.origin(run.data)
            dataset = inputs.evaluation_data(data, inputs.reading_options(options), origin)
            split = request.split or ("all" if dataset.train is dataset.test else None)
            run, keep = run.with_code(model, method), _lock(run, stack)
            evaluation = RunEvaluation(run, dataset, request.seed, request.num_draws, keep, split)
        if progress and evaluation.dataset.is_streamed and not isinstance(classifier, Trained):
            print(sources.storage(evaluation.dataset), file=sys.stderr)
        dataset = evaluation.dataset
        if dataset.encoding and len(dataset.class_names) <= _MOST_CLASSES_SHOWN:
            request = dataclasses.replace(request, per_class=options.get("per_class", True))
        if request.time is not None:
            evaluation = evaluation.at_time(request.time)
        elif "times" not in options:
            request = dataclasses.replace(request, times=_usual_times(evaluation.fn))
        return _measure(evaluation, request, options)


def _usual_times(fn: Any) -> tuple[float, ...] | None:
    """For a network that has learned the solution at all times, and not only at the two ends."""
    if not isinstance(fn, Classifier) or not fn.network.root_time or fn.time is not None:
        return None
    return tuple(share * (fn.network.final_time or 0) for share in SHARES_OF_TIME)


def _run_of(classifier: Any, data: inputs.Data | None) -> Run | None:
    if isinstance(classifier, Trained):
        return classifier._run
    if not isinstance(classifier, str | os.PathLike) or inputs.is_factory(classifier):
        return None
    if data is not None and is_pretrained(classifier):  # A mistyped run is not sought on the hub.
        return None
    return None if files.local(classifier).is_file() else Run.open(classifier)


def _lock(run: Run, stack: contextlib.ExitStack) -> bool:
    """Whether figures can be stored. An unfinished run may be training, so its own are not."""
    if not run.is_finished():
        return False
    if not run.is_writable():
        warnings.warn(f"{run.folder} is read-only, so nothing is stored in it.", stacklevel=3)
        return False
    stack.enter_context(run.locked())
    return True


def _of_function(
    classifier: Any, data: inputs.Data | None, request: Request, options: dict[str, Any]
) -> Evaluation:
    source = classifier.classifier if isinstance(classifier, Trained) else classifier
    opened, origin = inputs.open_classifier(source)
    dataset = inputs.evaluation_data(data, inputs.reading_options(options), origin)
    fn = inputs.as_function(opened, dataset)
    if request.num_draws is not None:
        if not isinstance(fn, Classifier):
            raise ValueError("num_draws is for the random networks that pdejax trains; drop it.")
        fn = dataclasses.replace(fn, num_draws=request.num_draws)
    if origin is None:
        x = jax.ShapeDtypeStruct((2, *dataset.test.inputs.shape[1:]), np.float32)
        num_classes = checks.logits(jax.eval_shape(fn, x), 2, "The classifier")
    else:
        num_classes = len(origin.facts.class_names)
    shape, is_whole = dataset.test.inputs.shape[1:], dataset.train is dataset.test
    if origin and isinstance(fn, Classifier) and fn.network.any_size and dataset.is_images:
        origin = _with_facts(origin, input_shape=(*shape[:2], 1 if shape[2] == 1 else 3))
        is_whole |= dataset.test_rows is not None
    if request.class_names is not None:
        names = class_names_of(request.class_names, num_classes)
        unknown = DataFacts(dataset.name, "", shape, names, dataset.bounds, 0, (0.0,), (1.0,))
        unknown = dataclasses.replace(unknown, encoding=dataset.encoding)
        origin = _with_facts(origin or Origin(unknown), class_names=names)
    split = request.split or ("all" if is_whole else None)
    return Evaluation(fn, select(dataset, origin, num_classes, split), request.seed, origin)


def _with_facts(origin: Origin, **changes: Any) -> Origin:
    return dataclasses.replace(origin, facts=dataclasses.replace(origin.facts, **changes))


def _measure(evaluation: Evaluation, request: Request, options: dict[str, Any]) -> Report:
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
    if (
        request.certify
        and (radii := evaluation.certify(certification, options.get("units"))) is not None
    ):
        extras["certified"] = radii, evaluation.found[-1]

    made = _report(evaluation, figures, evaluation.robust(attack, level), audit, extras, request)
    if request.output is not None:
        report.save(made, request.output)
    _draw(evaluation, made, audit, extras, request)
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
    return distances_to_solution(evaluation, config.method, evaluation.fn, base)


def _report(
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


def _draw(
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
