"""Everything that decides the result of a run."""

import dataclasses
from typing import Any

from pdejax._util import checks, options
from pdejax._util.options import option
from pdejax.data.readers.reading import Reading
from pdejax.methods import METHODS, Method, name_of
from pdejax.models import MODELS
from pdejax.models.layers import ACTIVATIONS

PRESETS = ("quick", "paper")


@dataclasses.dataclass(frozen=True)
class Stage:
    """How one network is optimised. The defaults are the paper's recipe for CIFAR."""

    epochs: float = option(200.0, "Passes over the data; may be a fraction.", check=checks.positive)
    batch_size: int = option(128, "Examples in a step, over all devices.", check=checks.count)
    group_size: int | None = option(
        None,
        "Examples that are normalised and computed together; none is the whole batch.",
        check=checks.count,
    )
    optimizer: str = option(
        "sgd",
        "SGD with momentum, AdamW, or Muon for the hidden kernels and AdamW for the rest.",
        choices=("sgd", "adam", "muon"),
    )
    learning_rate: float = option(0.1, "The highest rate of the schedule.", check=checks.positive)
    schedule: str = option(
        "step",
        "'step' divides the rate by 10 at a half and at three quarters.",
        choices=("step", "cosine", "linear", "constant"),
    )
    warmup: float = option(0.0, "The share of steps with a rising rate.", check=options.fraction)
    momentum: float = option(0.9, "That of SGD or Muon, and Adam's β₁.", check=options.fraction)
    weight_decay: float = option(
        1e-4, "On all parameters; Muon spares PDE+'s diffusion.", check=checks.non_negative
    )
    clip_norm: float | None = option(
        None, "Shorten longer gradients to this length.", check=checks.positive
    )
    augment: bool = option(True, "Crop and flip images at random.")
    crop_padding: int = option(
        4, "The most pixels that a crop moves.", check=options.natural_number
    )
    freeze_statistics: bool = option(False, "Keep the batch statistics that the stage starts with.")

    @property
    def examples_per_group(self) -> int:
        return min(self.group_size or self.batch_size, self.batch_size)

    def validate(self, prefix: str = "") -> None:
        options.validate(self, prefix)
        if self.batch_size % self.examples_per_group:
            raise ValueError(
                f"{prefix}batch_size={self.batch_size} must be a multiple of "
                f"{prefix}group_size={self.group_size}; change either."
            )
        if self.schedule == "step" and self.warmup >= 0.5:
            raise ValueError(
                f"{prefix}schedule=step drops the rate half-way, so with {prefix}warmup="
                f"{self.warmup:g} it never reaches its peak; choose a warmup below 0.5."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(Reading):
    """A run. `presets.make_config` builds one from flag names.

    Attributes:
        stage: The stage that trains the final network.
        base_stage: The natural stage before it, if the method needs one and `base_run` is None.
    """

    data: str
    method: Method
    preset: str
    stage: Stage
    base_stage: Stage | None
    seed: int = option(0, "Seeds the weights, the order and the noise.", check=options.seed)
    validation_size: int = option(
        0,
        "Training examples held out for tuning. If any are, results are on them, not the test set.",
        check=options.natural_number,
    )
    model: str = option("resnet20", "The architecture.", choices=MODELS)
    activation: str = option("relu", "All but ReLU are smooth.", choices=tuple(ACTIVATIONS))
    base_run: str | None = option(None, "A finished run to take the base network from.")
    warm_start: bool = option(False, "Start the second stage from the base network's weights.")
    bfloat16: bool = option(False, "Train with bfloat16 convolutions; all else stays float32.")
    tuned_convolution: bool = option(
        True, "On a CPU, use the tuned convolution, not the stock one."
    )

    def __post_init__(self) -> None:
        options.validate(self)
        options.validate(self.method)
        self.stage.validate()
        if self.base_stage is not None:
            self.base_stage.validate("base_")

    def to_json(self) -> dict[str, Any]:
        record = dataclasses.asdict(self)
        record["method"] = {"name": name_of(self.method), **record["method"]}
        return record

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Config":
        method = dict(record["method"])
        parts = {
            "method": METHODS[method.pop("name")](**method),
            "stage": Stage(**record["stage"]),
            "base_stage": record["base_stage"] and Stage(**record["base_stage"]),
        }
        return cls(**{**record, **parts})

    def flat(self) -> dict[str, Any]:
        """Every setting under the name of its flag."""
        record = self.to_json()
        method, stage, base = record.pop("method"), record.pop("stage"), record.pop("base_stage")
        base = {f"base_{name}": value for name, value in (base or {}).items()}
        return {"method": method.pop("name"), **record, **method, **stage, **base}
