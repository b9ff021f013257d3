"""From a preset and the user's settings to a whole config."""

from pathlib import Path
from typing import Any

from pdejax._util import checks, options
from pdejax.data import Dataset, scale
from pdejax.data.sources import locate
from pdejax.methods import METHODS
from pdejax.methods.method import Situation
from pdejax.training.config import PRESETS, Config, Stage

# By flag name. A method's own `defaults` go on top, for its own stage.
# docs/results.md gives the running time and the accuracy of each.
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
# For a user who chooses another optimiser than the preset's, whose rate would not suit it.
_OPTIMIZERS = {
    "sgd": {"learning_rate": 0.1, "weight_decay": 5e-4},
    "adam": {"learning_rate": 2e-3, "weight_decay": 0.0},
    "muon": {"learning_rate": 0.01, "weight_decay": 0.02},
}
# At least this long, on other data than the presets' own.
_VECTOR_STEPS, _VECTOR_EPOCHS, _IMAGE_STEPS = 2000, 10, 300


def make_config(
    dataset: Dataset, *, data: str, method: str, preset: str = "quick", **settings: Any
) -> Config:
    """The preset for this kind of data and this method, with `settings` (by flag name) on top."""
    checks.choice("method", method, METHODS)
    checks.choice("preset", preset, PRESETS)
    kind = METHODS[method]
    if kind.needs_images and dataset.bounds != (0, 1):
        raise ValueError(f"--method={method} needs images in [0, 1], and {dataset.name} has none.")
    shared = _IMAGES[preset] if dataset.is_images else _VECTORS
    situation = Situation(preset, dataset, settings)
    natural = shared | METHODS["natural"].defaults(situation)
    values = {"warm_start": kind.needs_base and preset == "quick", **shared}
    values |= kind.defaults(situation)
    for field in options.fields(kind):
        if power := field.metadata["length"]:
            values[field.name] = scale.scaled(values.get(field.name, field.default), dataset, power)
    values = _overridden(_fitted(values, settings, situation), settings)
    if values.get("base_run") is not None:
        values["base_run"] = str(Path(values["base_run"]).expanduser().absolute())
    trains_base = kind.needs_base and values.get("base_run") is None
    base_settings = {k.removeprefix("base_"): v for k, v in values.items() if k[:5] == "base_"}
    base = _overridden(_fitted(natural, base_settings, situation), base_settings)

    config = Config(
        data=locate(data),
        method=kind(**_pick(kind, values)),
        preset=preset,
        stage=Stage(**_pick(Stage, values)),
        base_stage=Stage(**_pick(Stage, base)) if trains_base else None,
        **_pick(Config, values),
    )
    used = set(config.flat()) - (set() if kind.needs_base else {"base_run", "warm_start"})
    unused = sorted(set(settings) - used)
    if unused:
        context = " with --base_run" if kind.needs_base and not trains_base else ""
        raise ValueError(f"--{unused[0]} has no effect on --method={method}{context}; drop it.")
    if config.model != "mlp" and not dataset.is_images:
        raise ValueError(
            f"--model={config.model} needs images; use --model=mlp for {dataset.name}."
        )
    if config.model == "mlp" and config.bfloat16:
        raise ValueError("--bfloat16 is for convolutions, and --model=mlp has none; drop it.")
    config.method.check(dataset.bounds)
    return config


def _overridden(values: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    usual = values.get("optimizer", Stage.optimizer)
    chosen = settings.get("optimizer", usual)
    return values | (_OPTIMIZERS.get(chosen, {}) if chosen != usual else {}) | settings


def _fitted(values: dict[str, Any], given: dict[str, Any], situation: Situation) -> dict[str, Any]:
    """A preset's batch and length, for a training set of another size than it was made for."""
    if situation.dataset.name == "moons":
        return values
    size = max(1, len(situation.dataset.train) - situation.given.get("validation_size", 0))
    batch_size, epochs = (
        values.get("batch_size", Stage.batch_size),
        values.get("epochs", Stage.epochs),
    )
    if size < batch_size:
        batch_size = 2 ** (size.bit_length() - 1)  # So that groups and devices divide it.
    checks.count("batch_size", batch_size := given.get("batch_size", batch_size))
    steps_per_epoch = max(1, size // batch_size)
    if not situation.images:
        epochs = max(_VECTOR_EPOCHS, round(_VECTOR_STEPS / steps_per_epoch))
    elif situation.preset == "quick":
        epochs = max(epochs, round(_IMAGE_STEPS / steps_per_epoch))
    return values | {"batch_size": batch_size, "epochs": epochs}


def _pick(kind: type, values: dict[str, Any]) -> dict[str, Any]:
    """The values that are options of `kind`, as floats where floats are due."""
    return {
        field.name: float(value) if field.type is float and type(value) is int else value
        for field in options.fields(kind)
        if field.name in values
        for value in [values[field.name]]
    }
