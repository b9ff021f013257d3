"""From a preset and the user's settings to a whole config."""

import math
from typing import Any

import numpy as np

from pdejax._util import checks, files, options
from pdejax.data import Dataset, scale
from pdejax.data.readers.reading import is_photograph
from pdejax.data.sources import locate
from pdejax.methods import Method, kind_of, name_of
from pdejax.methods.evolution import Evolution
from pdejax.methods.method import Context, with_options
from pdejax.methods.natural import Natural
from pdejax.models import Builtin
from pdejax.models.inspection import from_factory
from pdejax.models.pretrained import Pretrained, is_pretrained, located
from pdejax.runs import strong
from pdejax.runs.config import ARRAYS, OPTIONS, PRESETS, Config, describe
from pdejax.runs.folder import Run
from pdejax.training.stage import OPTIMIZERS, Stage, class_weights

# By flag name. A method's own `defaults` go on top.
_VECTORS = {
    "model": "mlp",
    "epochs": 400,
    "batch_size": 100,
    "optimizer": "adam",
    "learning_rate": 1e-3,
    "schedule": "cosine",
    "weight_decay": 0.0,
    "augment": False,
}
_IMAGES: dict[str, dict[str, Any]] = {
    "quick": {
        "model": "compact8",
        "epochs": 4,
        "group_size": 16,
        "optimizer": "muon",
        "learning_rate": 0.03,
        "schedule": "linear",
        "warmup": 0.05,
        "weight_decay": 0.02,
        "crop_padding": 2,
    },
    "paper": {},  # The defaults of `Stage` and `Config`.
}
_FINE_TUNING = {
    "epochs": 3,
    "batch_size": 32,
    "group_size": 16,
    "optimizer": "adam",
    "learning_rate": 1e-4,
    "schedule": "linear",
    "warmup": 0.1,
    "weight_decay": 0.0,
    "freeze_statistics": True,
}
_CROP_AREA = {"quick": 0.5, "paper": 0.08}  # Of photographs. The second is ImageNet's usual one.
# At least this long, on other data than the presets' own.
_VECTOR_STEPS, _VECTOR_EPOCHS, _IMAGE_STEPS, _FINE_TUNING_STEPS = 2000, 10, 300, 50


def make_config(
    dataset: Dataset,
    *,
    method: str | Method,
    data: str | None = None,
    preset: str = "quick",
    pretrained: Pretrained | None = None,
    **given: Any,
) -> Config:
    """The preset for this kind of data and this method, with the options `given` on top."""
    kind = kind_of(method)
    checks.choice("preset", preset, PRESETS)
    options.refuse_unknown(given, OPTIONS, "Training")
    if kind.needs_images and dataset.bounds != (0, 1):
        named = method if isinstance(method, str) else kind.__name__
        raise ValueError(f"--method={named} needs images in [0, 1], and {dataset.name} has none.")
    lender = given.get("init") or given.get("base_run")
    context = Context(preset, dataset, given, is_fine_tuning(lender))
    shared, needs_base = _shared(context), issubclass(kind, Evolution)
    values = {"warm_start": needs_base and preset == "quick", **shared, **kind.defaults(context)}
    if preset == "strong":
        values |= strong.recipe(method if isinstance(method, str) else name_of(method), context)
    lengths = [field for field in options.fields(kind) if field.metadata["length"]]
    is_raw = isinstance(method, Method) or any(field.name in given for field in lengths)
    values["units"] = units = given.get("units", scale.RAW if is_raw else dataset.units)
    for field in lengths:
        if (usual := values.get(field.name, field.default)) is not None:
            values[field.name] = scale.scaled(usual, dataset, field.metadata["length"], units)
    values = _resolved(_stage_values(values, given, context), dataset)
    # The folder keeps the choice that was made, so that a resumed run makes the same.
    values["streaming"] = "always" if dataset.is_streamed else "needed"
    base_preset = shared | Natural.defaults(context) | _of_base(kind.defaults(context))
    base = _stage_values(base_preset, _of_base(given), context)
    trains_base = needs_base and values.get("base_run") is None
    if isinstance(method, Method):  # An instance has its own values, which no preset changes.
        made = with_options(method, **options.pick(kind, given))
    else:
        made = kind(**options.pick(kind, values))

    source = data or dataset.source
    config = Config(
        data=locate(source) if source else ARRAYS,
        method=made,
        custom_method=describe(made),
        preset=preset,
        pretrained=pretrained,
        stage=Stage(**options.pick(Stage, values)),
        base_stage=Stage(**options.pick(Stage, base)) if trains_base else None,
        **options.pick(Config, values),
    )
    _check(config, dataset, given)
    return config


def is_fine_tuning(init: Any) -> bool:
    """Whether `init` names pretrained weights, or a run that goes back to such weights."""
    run = None if not init or is_pretrained(init) else Run.find(init)
    return is_fine_tuning(run.config.init or run.config.base_run) if run else is_pretrained(init)


def _of_base(values: dict[str, Any]) -> dict[str, Any]:
    return {k.removeprefix("base_"): v for k, v in values.items() if k.startswith("base_")}


def _shared(context: Context) -> dict[str, Any]:
    """The preset's values for every method."""
    if not context.images:
        return _VECTORS
    preset = "quick" if context.preset == "strong" else context.preset
    values = _IMAGES[preset] | (_FINE_TUNING if context.fine_tunes else {})
    if is_photograph(context.dataset.train.inputs.shape[1:]):
        values["crop_area"] = _CROP_AREA[preset]
    if context.dataset.benchmark == "mnist":  # A mirrored digit is no digit.
        values["augment"] = False
    return values


def _check(config: Config, dataset: Dataset, given: dict[str, Any]) -> None:
    method = f"--method={name_of(config.method)}" + (" with --base_run" if config.base_run else "")
    idle = dict.fromkeys(given.keys() - config.flat().keys(), method) | config.idle_options()
    if unused := sorted(given.keys() & idle.keys()):
        raise ValueError(f"--{unused[0]} has no effect on {idle[unused[0]]}; drop it.")
    if config.has_own_model:
        return
    if config.model != "mlp" and not dataset.is_images:
        raise ValueError(
            f"--model={config.model} needs images; use --model=mlp for {dataset.name}."
        )
    if config.model == "mlp" and config.bfloat16:
        raise ValueError("--bfloat16 is for convolutions, and --model=mlp has none; drop it.")
    shape, count = dataset.train.inputs.shape[1:], len(dataset.class_names)
    config.method.adapt(Builtin(config.model, shape, count, bounds=dataset.bounds))


def _resolved(values: dict[str, Any], dataset: Dataset) -> dict[str, Any]:
    """With absolute paths, the model that a factory makes, and class weights as text."""
    values, count = dict(values), len(dataset.class_names)
    if values.get("base_run") is not None:
        values["base_run"] = str(files.local(values["base_run"]).absolute())
    if values.get("init") is not None:
        values["init"] = located(values["init"])
    if isinstance(values.get("model"), str) and ":" in values["model"]:
        values["model"] = from_factory(values["model"], count)
    chosen = values.get("class_weights")
    if chosen is not None and not (isinstance(chosen, str) and chosen == "balanced"):
        weights = class_weights(chosen, None, count)
        values["class_weights"] = ",".join(np.format_float_positional(w, trim="-") for w in weights)
    return values


def _stage_values(
    preset: dict[str, Any], given: dict[str, Any], context: Context
) -> dict[str, Any]:
    """A preset's values give way to the user's, and to what follows from those."""
    values, chosen = _fitted(preset, given, context), given.get("optimizer")
    if isinstance(chosen, str) and chosen != values.get("optimizer", Stage.optimizer):
        values |= OPTIMIZERS.get(chosen, {})  # The preset's rate would not suit it.
    if "crop_padding" in given:
        values["crop_area"] = None
    return values | given


def _fitted(preset: dict[str, Any], given: dict[str, Any], context: Context) -> dict[str, Any]:
    """A preset's batch, group and length, for the user's sizes and for this training set."""
    size = max(1, len(context.dataset.train) - context.given.get("validation_size", 0))
    batch_size, group_size = preset.get("batch_size", Stage.batch_size), preset.get("group_size")
    epochs, is_moons = preset.get("epochs", Stage.epochs), context.dataset.benchmark == "moons"
    if size < batch_size and not is_moons:
        batch_size = 2 ** (size.bit_length() - 1)  # So that groups and devices divide it.
    if given.get("group_size") is not None:
        checks.count("group_size", group_size := given["group_size"])
        batch_size -= batch_size % min(group_size, batch_size)
    checks.count("batch_size", batch_size := given.get("batch_size", batch_size))
    if group_size is not None and batch_size % min(group_size, batch_size):
        divisors = [n for n in range(2, batch_size + 1) if batch_size % n == 0]
        group_size = min(divisors, key=lambda n, usual=group_size: abs(math.log(n / usual)))  # type: ignore[misc]

    steps_per_epoch = max(1, size // batch_size)
    if context.images and context.preset != "paper":
        steps = _FINE_TUNING_STEPS if context.fine_tunes else _IMAGE_STEPS
        epochs = max(epochs, round(steps / steps_per_epoch))
    elif not context.images and not is_moons:
        epochs = max(_VECTOR_EPOCHS, round(_VECTOR_STEPS / steps_per_epoch))
    return preset | {"batch_size": batch_size, "group_size": group_size, "epochs": epochs}
