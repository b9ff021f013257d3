"""`pdejax.evaluate`."""

import contextlib
import dataclasses
import os
import sys
import warnings
from typing import Any

import jax
import numpy as np

from pdejax._util import checks, files
from pdejax._util import options as _options
from pdejax._util.progress import bars
from pdejax.api import inputs, report
from pdejax.api.measuring import measure
from pdejax.api.report import Report
from pdejax.api.request import Request
from pdejax.api.training import Trained
from pdejax.data import sources
from pdejax.data.facts import DataFacts, Origin, class_names_of
from pdejax.data.readers.reading import Reading
from pdejax.evaluation.attack_options import Attack, Certification
from pdejax.evaluation.corruption import Benchmark
from pdejax.evaluation.evaluation import Evaluation
from pdejax.evaluation.sample import select
from pdejax.evaluation.times import SHARES_OF_TIME
from pdejax.models.classifier import Classifier
from pdejax.models.pretrained import is_pretrained
from pdejax.runs.evaluation import RunEvaluation
from pdejax.runs.folder import Run, output_path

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

    Examples:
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
        return measure(evaluation, request, options)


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
