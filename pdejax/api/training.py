"""`pdejax.train`."""

import dataclasses
import os
import sys
from typing import Any

import numpy as np

from pdejax._util import hosts
from pdejax._util import options as _options
from pdejax._util.progress import bars
from pdejax._util.text import listed
from pdejax._util.types import PyTree
from pdejax.api.inputs import Data, open_dataset, reading_options
from pdejax.data import Dataset, scale, sources
from pdejax.data.readers.reading import Reading
from pdejax.evaluation.attack_options import Attack
from pdejax.kernels import native
from pdejax.methods import CUSTOM, Method, kind_of, name_of
from pdejax.models.classifier import Classifier
from pdejax.models.pretrained import Pretrained, is_pretrained, load_pretrained
from pdejax.reporting import tables
from pdejax.runs import train as folders
from pdejax.runs.config import OPTIONS, Config
from pdejax.runs.folder import Run
from pdejax.runs.loading import restore
from pdejax.runs.presets import is_fine_tuning, make_config
from pdejax.runs.stages import Stages
from pdejax.training.journal import Journal, Line


@dataclasses.dataclass(frozen=True, eq=False)
class Trained:
    """What `train` gives. `evaluate` takes it whole, or its classifier.

    Attributes:
        classifier: `fn(x) -> logits`, as `load_model` gives it.
        history: The lines of the log, each a dictionary with "stage", "step", "loss" and more.
    """

    classifier: Classifier
    history: list[Line] = dataclasses.field(repr=False)
    _run: Run | None = dataclasses.field(default=None, repr=False)

    @property
    def params(self) -> PyTree:
        """The classifier's parameters, in the model's own structure."""
        return self.classifier.weights.params

    @property
    def state(self) -> PyTree:
        """The model's other arrays, such as its batch statistics."""
        return self.classifier.weights.state


def train(
    data: Data,
    *,
    method: str | Method,
    model: Any = None,
    workdir: str | os.PathLike[str] | None = None,
    optimizer: Any = None,
    progress: bool = True,
    tensorboard: bool = False,
    **options: Any,
) -> Trained:
    """Trains a classifier by any method.

    Args:
        data: Whatever `load_dataset` takes, or its result. Of arrays `(x, y)`, a fifth is kept
            aside as the test set.
        method: A method's name, or an instance of a `Method` subclass.
        model: A Linen, NNX or Equinox module, a `Model`, the name of one of our networks, or
            the result of `load_pretrained`, which is then fine-tuned. By default it is the
            preset's network.
        workdir: A folder for checkpoints and the log. The same call then resumes, and an option
            that it leaves out comes from the folder. Without a folder nothing is written.
        optimizer: "sgd", "adam", "muon", or any Optax transformation. By default the preset's.
        progress: Whether to say on stderr what was read, and to show a progress bar.
        tensorboard: Whether to log for TensorBoard too, in the `workdir`.
        **options: The flags of `pdejax train`, by name, such as `epochs=10` or `epsilon=8 / 255`.

    Examples:
        >>> trained = train("moons", method="drift", epochs=20, progress=False)
        >>> trained.classifier([[0.0, 1.0], [1.0, -0.5]]).argmax(1).tolist()
        [0, 1]
    """
    _options.refuse_unknown(options, OPTIONS, "train")
    kind_of(method)
    if tensorboard and workdir is None:
        raise ValueError("tensorboard=True logs into the run folder; give workdir=.")
    chosen = {"model": model, "optimizer": optimizer}
    given = options | {name: value for name, value in chosen.items() if value is not None}
    stored = Run.find(workdir)
    pretrained, given = _pretrained(given, stored)
    usual = stored.config.reading if stored else _framing(pretrained, given)
    dataset = open_dataset(data, reading_options(given), usual)
    given |= dataclasses.asdict(dataset.reading)
    inherited = _inherited(stored, method, given)
    config = make_config(dataset, method=method, pretrained=pretrained, **inherited | given)

    def describe() -> None:
        if config.units == scale.RAW and _lengths(config):
            scale.warn_if_uneven(dataset)
        if progress:
            print(
                _description(dataset, config, stored),
                native.description(),
                sep="\n",
                file=sys.stderr,
            )

    if workdir is None:
        with bars(progress):
            fn, history, run = *_in_memory(config, dataset, progress, describe), None
    else:
        with bars(progress):
            run = folders.train(config, dataset, workdir, tensorboard, progress, describe)
        fn, history = restore(run), run.metrics()
        if hosts.is_first():
            _draw(run, fn, dataset)
    origin = fn.origin and dataclasses.replace(fn.origin, source=dataset)
    return Trained(dataclasses.replace(fn, origin=origin), history, run)


def _pretrained(
    given: dict[str, Any], stored: Run | None
) -> tuple[Pretrained | None, dict[str, Any]]:
    """The pretrained weights among the options, and those options with them as `init`."""
    for name in ("model", "init"):
        value: Any = given.get(name)
        if isinstance(value, Pretrained) or is_pretrained(value):
            if name == "model" and given.get("init"):
                raise ValueError("model and init both give weights to start from; drop one.")
            rest = {k: v for k, v in given.items() if k != name}
            if stored is not None and not isinstance(value, Pretrained):  # It may need none now.
                return None, rest | {"init": value}
            loaded = value if isinstance(value, Pretrained) else load_pretrained(value)
            return loaded, {"model": loaded.model} | rest | {"init": loaded.source}
    return None, given


def _framing(pretrained: Pretrained | None, given: dict[str, Any]) -> Reading | None:
    """Pretrained weights say how to read images for them, and so do their fine-tuned runs."""
    lender = given.get("init") or given.get("base_run")
    if pretrained is None and not is_fine_tuning(lender):
        return None
    source = pretrained or Run.open(lender or "").config
    names = ("image_size", "crop_share", "interpolation")
    return Reading(**{name: getattr(source, name) for name in names})


def _inherited(stored: Run | None, method: str | Method, given: dict[str, Any]) -> dict[str, Any]:
    """The options that come from the folder's own run, or else from the run of `init`."""
    if stored is None:
        init = given.get("init")
        source = Run.open(init).config if init and not is_pretrained(init) else None
        if source is None or ("model" in given and not isinstance(given["model"], str)):
            return {}
        names = {"model", "activation"} - source.idle_options().keys()
        return {name: getattr(source, name) for name in names}

    config, flat = stored.config, stored.config.flat()
    name = method if isinstance(method, str) else name_of(method)
    brings = {k for k in ("model", "optimizer", "base_optimizer", "base_run") if k in given}
    if name != flat["method"] or given.get("preset", config.preset) != config.preset:
        return {}  # That is another run, unless all its values turn out the same.
    for option in ("optimizer", "base_optimizer"):
        if flat.get(option) == CUSTOM and option not in brings and not stored.is_finished():
            raise ValueError(
                f"{stored.folder} began with an Optax optimiser; pass it as {option}=."
            )
    if any(_is_custom(given[k]) != (flat.get(k) == CUSTOM) for k in brings - {"base_run"}):
        return {}
    if "base_run" in brings and config.base_run is None:
        return {}
    idle = {*config.idle_options(), *(_options.names(method) if isinstance(method, Method) else ())}
    return {name: value for name, value in flat.items() if name in OPTIONS and name not in idle}


def _is_custom(value: Any) -> bool:
    return not isinstance(value, str) or ":" in value


def _in_memory(
    config: Config, dataset: Dataset, progress: bool, on_start: Any
) -> tuple[Classifier, list[Line]]:
    stages = Stages(config, dataset)
    fn, history = folders.borrowed_base(config, stages) if config.base_run else None, []
    for name in stages.names:
        stages.check(name)
    on_start()
    for journal in map(Journal, stages.names):
        fn = stages.fit(journal, fn, progress)
        history += journal.lines
    assert fn is not None
    return fn, history


def _draw(run: Run, fn: Classifier, dataset: Dataset) -> None:
    from pdejax.reporting import boundaries, curves, figures  # Matplotlib is slow to import.

    if metrics := run.metrics():
        figures.save(curves.training_curves(metrics), run.folder / "training.png")
    if boundaries.can_draw(dataset):
        figure = boundaries.decision_boundaries({run.config.flat()["method"]: fn}, dataset.train)
        figures.save(figure, run.folder / "boundary.png")


def _lengths(config: Config) -> list[str]:
    """The method's flags that are in input units and in use, with their values."""
    names = [field.name for field in _options.fields(config.method) if field.metadata["length"]]
    values = {name: getattr(config.method, name) for name in names}
    return [
        f"--{name}={','.join(map(tables.length, np.ravel(value).tolist()))}"
        for name, value in values.items()
        if np.any(value)
    ]


def _description(dataset: Dataset, config: Config, stored: Run | None) -> str:
    """What was read, and the lengths that follow from its scale."""
    dataset = stored.data.measured_as(dataset) if stored else dataset
    shape = "×".join(map(str, dataset.train.inputs.shape[1:]))
    labels = f" from {dataset.label_name!r}" if dataset.label_name else ""
    lines = [
        f"{dataset.name}: {len(dataset.train):,} training and {len(dataset.test):,} test examples "
        f"of {shape} values.",
        *([sources.storage(dataset)] if dataset.is_images else []),
        *([str(dataset.encoding)] if dataset.label_name and dataset.encoding else []),
        f"{len(dataset.class_names):,} classes{labels}: {listed(dataset.class_names)}.",
    ]
    attack = Attack().describe(dataset)
    lengths = _lengths(config)
    if dataset.units == scale.RAW:
        bounds = "none" if dataset.bounds is None else "[{:g}, {:g}]".format(*dataset.bounds)
        settings = [f"bounds {bounds}", f"attacks at {tables.ball_in(attack)}", *lengths]
        return "\n".join([*lines, f"In input units: {', '.join(settings)}."])
    lines.append(
        f"Attacks move each column of numbers by up to {attack['epsilon']:g} of its standard "
        "deviation, and no other column."
        + (f" Besides: {attack['columns']}." if "columns" in attack else "")
    )
    if lengths:
        lines.append(f"Training, with --units={config.units}: {', '.join(lengths)}.")
    return "\n".join(lines)
