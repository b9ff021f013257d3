"""The options of one stage of training, and those of its label loss."""

import dataclasses
from typing import Any

import numpy as np
import optax

from pdejax._util import checks, options
from pdejax._util.options import option
from pdejax.methods import CUSTOM

# Each optimiser's usual settings, for a user who chooses it and gives no rate.
OPTIMIZERS = {
    "sgd": {"learning_rate": 0.1, "weight_decay": 5e-4},
    "adam": {"learning_rate": 2e-3, "weight_decay": 0.0},
    "muon": {"learning_rate": 0.01, "weight_decay": 0.02},
}
# The options that an Optax transformation of the user's replaces.
OPTIMIZER_OPTIONS = ("learning_rate", "schedule", "warmup", "momentum", "weight_decay")


def _optimizer(name: str, value: Any) -> None:
    if not isinstance(value, optax.GradientTransformation) and value != CUSTOM:
        checks.choice(f"{name}, unless it is an Optax transformation,", value, OPTIMIZERS)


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
    optimizer: Any = option(
        "sgd",
        "'sgd' has momentum, 'adam' is AdamW, and 'muon' leaves all but hidden kernels to AdamW.",
        check=_optimizer,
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
    crop_area: float | None = option(
        None,
        "Take random resized crops, of at least this share of the area, instead of those shifts.",
        check=options.rate,
    )
    freeze_statistics: bool = option(False, "Keep the batch statistics that the stage starts with.")
    ema_decay: float = option(
        0.0,
        "Above 0, classify by a moving average of the weights with this decay, such as 0.995.",
        check=options.fraction,
    )

    @property
    def examples_per_group(self) -> int:
        return min(self.group_size or self.batch_size, self.batch_size)

    @property
    def has_own_optimizer(self) -> bool:
        """Whether the user brought an Optax transformation, which has its own learning rate."""
        return not (isinstance(self.optimizer, str) and self.optimizer in OPTIMIZERS)

    def num_steps(self, num_examples: int) -> int:
        return max(1, round(self.epochs * (num_examples // self.batch_size)))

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


def class_weights(chosen: Any, labels: np.ndarray | None, num_classes: int | None) -> Any:
    """A weight for each class, or None. "balanced" gives all classes one total, at a mean of 1."""
    if chosen is None:
        return None
    if isinstance(chosen, str) and chosen == "balanced":
        if labels is None:
            raise ValueError("class_weights='balanced' counts the training labels; pass data=.")
        counts = np.bincount(labels, minlength=num_classes or 0)
        return (len(labels) / np.count_nonzero(counts) / counts.clip(1)).astype(np.float32)
    try:
        weights = np.array(chosen.split(",") if isinstance(chosen, str) else chosen, np.float32)
    except (ValueError, TypeError):
        weights = np.zeros(0, np.float32)
    if weights.ndim != 1 or not (
        weights.any() and np.isfinite(weights).all() and weights.min() >= 0
    ):
        raise ValueError(
            f"class_weights must be 'balanced' or a number for each class, none negative and not "
            f"all zero; got {chosen!r}."
        )
    if num_classes not in (None, len(weights)):
        raise ValueError(
            f"class_weights has {len(weights)} numbers, but there are {num_classes} classes."
        )
    return weights
