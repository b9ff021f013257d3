"""PDE+: a diffusion that learns to cover the shifts of augmentation (Yuan et al., 2024)."""

import dataclasses
import warnings
from typing import Any

import jax
import jax.numpy as jnp

from pdejax._util import checks, keys, options
from pdejax._util.losses import cross_entropy
from pdejax._util.options import option
from pdejax._util.types import Bounds
from pdejax.data.augment import SHIFTS
from pdejax.data.dataset import as_float
from pdejax.methods.augmix import WithAugMix
from pdejax.methods.method import Batch, Examples, Outcome, SideObjective, Situation
from pdejax.models import Network, Weights
from pdejax.models.diffusion import BLOCKS, DiffusionBlock
from pdejax.models.noise import DIFFUSION, Noise
from pdejax.pde.coverage import coverage_loss

_PAPER = {
    "model": "resnet18",
    "schedule": "cosine",
    "weight_decay": 5e-4,
    "block": "paper",
    "reading": "paper",
    "coverage_every": 1,
    "both_views": True,
    "labelled": "both",
    "severity": 10,
    "mixture_width": 10,
    "all_ops": True,
}
# The authors' SGD rate, Adam rate and label smoothing. Other data takes CIFAR-10's.
_PAPER_RATES = {
    "cifar10": (0.06, 0.001, 0.12),
    "cifar100": (0.05, 0.017, 0.1),
    "tiny-imagenet": (0.02, 0.001, 0.1),
}


@dataclasses.dataclass(frozen=True)
class _Diffusion(Noise):
    kind: str
    smooth: bool
    every_block: bool

    has_layers = True

    def block(self, name: str, ends_stage: bool, axis_name: str | None) -> DiffusionBlock | None:
        if not (ends_stage or self.every_block):
            return None
        return DiffusionBlock(self.kind, self.smooth, 0.0, axis_name, name=name)


@dataclasses.dataclass(frozen=True)
class PdePlus(WithAugMix):
    """Adam on the coverage of the second view, then the stage's optimiser on the labels."""

    placement: str = option(
        "stage",
        "Diffuse after each stage or each block. 'none' is the control, with no diffusion.",
        choices=("stage", "block", "none"),
    )
    block: str = option("light", "What computes the noise scale g.", choices=BLOCKS)
    reading: str = option(
        "consistent",
        "'consistent' has a smooth g, the variance g², and covers noise-free features. 'paper' has "
        "a ReLU, the variance g, and noise in the first view.",
        choices=("consistent", "paper"),
    )
    view: str = option(
        "augmix", "What makes the second view.", choices=("augmix", *SHIFTS, "jitter")
    )
    jitter_std: float = option(0.2, "The noise of --view=jitter.", check=checks.positive, length=1)
    both_views: bool = option(False, "Crop and augment both views, independently.")
    labelled: str = option(
        "second", "The views that the label loss is on.", choices=("first", "second", "both")
    )
    label_smoothing: float = option(0.0, "The labels' uniform share.", check=options.fraction)
    coverage_learning_rate: float = option(1e-3, "Adam's constant rate.", check=checks.positive)
    coverage_every: int = option(8, "Steps between coverage updates.", check=checks.count)

    num_draws = 0

    @classmethod
    def defaults(cls, situation: Situation) -> dict[str, Any]:
        if situation.dataset.bounds != (0, 1):
            return {"view": "jitter", "coverage_every": 1}
        if situation.preset == "quick":
            # AugMix keeps a part of the clean image in its view, and a single transform does not.
            single = situation.given.get("view") in SHIFTS
            return {"epochs": 8, "severity": 8, "labelled": "both" if single else "second"}
        dataset = situation.dataset
        if dataset.name == "tiny-imagenet" and dataset.train.inputs.shape[1] != 32:
            warnings.warn("The authors' recipe has --image_size=32 on Tiny-ImageNet.", stacklevel=1)
        rates = _PAPER_RATES.get(dataset.name, _PAPER_RATES["cifar10"])
        names = ("learning_rate", "coverage_learning_rate", "label_smoothing")
        return _PAPER | dict(zip(names, rates, strict=True))

    def check(self, bounds: Bounds) -> None:
        if bounds != (0, 1) and self.view != "jitter":
            raise ValueError(f"--view={self.view} needs images in [0, 1]; use --view=jitter.")

    def adapt(self, network: Network) -> Network:
        if self.placement == "none":
            return network
        noise = _Diffusion(self.block, self.reading == "consistent", self.placement == "block")
        return dataclasses.replace(network, noise=noise)

    def views(self, examples: Examples) -> jax.Array:
        """`[B, 2, ...]`: the view that diffuses, and the view that it is to cover."""
        first = examples.inputs()
        second = examples.inputs(view=1) if self.both_views else first
        pair = (
            self.shift(examples.keys(0), first) if self.both_views else as_float(first),
            self.shift(examples.keys(1), second),
        )
        return jnp.stack(pair, 1)

    def shift(self, row_keys: jax.Array, inputs: jax.Array) -> jax.Array:
        """Stored inputs under the transform that `view` names, as floats."""
        if self.view == "jitter":
            x = as_float(inputs)
            return x + self.jitter_std * keys.normal_like(row_keys, x)
        return (self.augmix if self.view == "augmix" else SHIFTS[self.view])(row_keys, inputs)

    def side_objective(self) -> SideObjective | None:
        if self.placement == "none":
            return None
        rate, every = self.coverage_learning_rate, self.coverage_every
        return SideObjective("coverage", self._coverage, DIFFUSION, rate, every)

    def _coverage(self, network: Network, weights: Weights, batch: Batch) -> jax.Array:
        # With noise in one view, each block must also cover that of the blocks before it, and the
        # scales can grow without end.
        noise_keys = keys.fold(batch.keys, 2) if self.reading == "paper" else None
        features, scales = network.diffusion(
            *weights, batch.views[:, 0], key=noise_keys, train=True
        )
        augmented, _ = network.diffusion(*weights, batch.views[:, 1], train=True)
        power = 2 if self.reading == "consistent" else 1
        return coverage_loss(features, augmented, [scale**power for scale in scales])

    def loss(self, network: Network, weights: Weights, batch: Batch) -> Outcome:
        views = {"first": (0,), "second": (1,), "both": (0, 1)}[self.labelled]
        x = jnp.concatenate([batch.views[:, view] for view in views])
        noise_keys = jnp.concatenate([keys.fold(batch.keys, view) for view in views])
        logits, stats = network.apply_train(*weights, x, key=noise_keys)
        labels = jnp.tile(batch.labels, len(views))
        loss = cross_entropy(logits, labels, self.label_smoothing).mean()
        return Outcome(loss, logits[: len(batch.x)], stats, {})
