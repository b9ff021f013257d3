"""PDE+: a diffusion that learns to cover the shifts of augmentation (Yuan et al., 2024)."""

import dataclasses
import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from pdejax._util import checks, keys, trees
from pdejax._util.options import option
from pdejax._util.types import PyTree
from pdejax.data.augment import SHIFTS
from pdejax.data.dataset import as_float
from pdejax.methods.augmix import WithAugMix
from pdejax.methods.batch import Batch, Examples, Groups
from pdejax.methods.method import Context, Gradient, Outcome
from pdejax.models import Network, Weights
from pdejax.models.diffusion import BLOCKS, DiffusionBlock
from pdejax.models.network import DIFFUSION
from pdejax.models.noise import Noise
from pdejax.pde.coverage import coverage_loss

_ADAM = optax.adam(1.0)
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
# Of the authors' three passes in a step, which all update the running statistics, one has no noise.
_NOISE_FREE_SHARE = 1 / 3
# The authors' SGD rate, Adam rate and label smoothing. Other data takes CIFAR-10's. Those for
# CIFAR-100 come only from the name of an old checkpoint of theirs.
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

    def block(self, ends_stage: bool, **attributes: Any) -> DiffusionBlock | None:
        if not (ends_stage or self.every_block):
            return None
        return DiffusionBlock(self.kind, self.smooth, momentum=0.0, **attributes)


class Coverage(NamedTuple):
    """The Adam state of the diffusion blocks, and the coverage loss at its last update."""

    optimizer: PyTree
    loss: jax.Array


@dataclasses.dataclass(frozen=True)
class PdePlus(WithAugMix):
    """Adam on the coverage of the second view, then the stage's optimiser on the labels."""

    placement: str = option(
        "stage",
        "Diffuse after each stage or each block. 'none' is the control, with no diffusion.",
        choices=("stage", "block", "none"),
    )
    block: str = option("light", "What computes the noise scale g.", choices=BLOCKS, builtin=True)
    reading: str = option(
        "consistent",
        "'consistent' has a smooth g, the variance g², and covers noise-free features. 'paper' has "
        "a ReLU, the variance g, noise in the first view, and running statistics that also see the "
        "noise-free second view.",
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
    coverage_learning_rate: float = option(1e-3, "Adam's constant rate.", check=checks.positive)
    coverage_every: int = option(8, "Steps between coverage updates.", check=checks.count)

    num_draws = 0

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        if context.dataset.bounds != (0, 1):
            return {"view": "jitter", "coverage_every": 1}
        if context.preset == "quick":
            # AugMix keeps a part of the clean image in its view, and a single transform does not.
            single = context.given.get("view") in SHIFTS
            views = {"severity": 8, "labelled": "both" if single else "second"}
            return views | ({} if context.fine_tunes else {"epochs": 8})
        dataset = context.dataset
        if dataset.benchmark == "tiny-imagenet" and dataset.train.inputs.shape[1] != 32:
            warnings.warn("The authors' recipe has --image_size=32 on Tiny-ImageNet.", stacklevel=1)
        rates = _PAPER_RATES.get(dataset.benchmark or "", _PAPER_RATES["cifar10"])
        names = ("learning_rate", "coverage_learning_rate", "label_smoothing")
        return _PAPER | dict(zip(names, rates, strict=True))

    def adapt(self, model: Network) -> Network:
        if model.bounds != (0, 1) and self.view != "jitter":
            raise ValueError(f"--view={self.view} needs images in [0, 1]; use --view=jitter.")
        if self.placement == "none":
            return model
        smooth, every_block = self.reading == "consistent", self.placement == "block"
        return model.with_noise(_Diffusion(self.block, smooth, every_block))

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

    def init_state(self, model: Network, weights: Weights) -> Coverage | None:
        if self.placement == "none":
            return None
        return Coverage(_ADAM.init(_blocks(model, weights.params)), jnp.zeros((), jnp.float32))

    def gradient(
        self, model: Network, weights: Weights, groups: Groups, method_state: Coverage | None
    ) -> Gradient:
        """First an Adam step on the diffusion blocks alone, once every `coverage_every` steps."""
        if method_state is None:
            return super().gradient(model, weights, groups, None)
        blocks, mixes = _blocks(model, weights.params), self.reading == "paper"

        def with_blocks(blocks: PyTree) -> Weights:
            return Weights(trees.updated(weights.params, trees.by_path(blocks)), weights.state)

        def coverage(blocks: PyTree, batch: Batch) -> tuple[jax.Array, PyTree]:
            loss, noise_free = self._coverage(model, with_blocks(blocks), batch)
            return loss, (loss, noise_free if mixes else None)

        def update() -> tuple[PyTree, Coverage, PyTree]:
            gradient, (loss, noise_free) = groups.gradient(coverage, blocks)
            updates, adam = _ADAM.update(gradient, method_state.optimizer)
            moved = optax.apply_updates(
                blocks, optax.tree.scale(self.coverage_learning_rate, updates)
            )
            return moved, Coverage(adam, loss.astype(jnp.float32)), noise_free

        def skip() -> tuple[PyTree, Coverage, PyTree]:
            return blocks, method_state, optax.tree.scale(0.0, weights.state) if mixes else None

        due = groups.step % self.coverage_every == 0
        moved, after, noise_free = (
            update() if self.coverage_every == 1 else lax.cond(due, update, skip)
        )
        found = super().gradient(model, with_blocks(moved), groups, after)
        params, state = found.weights
        if mixes:
            share = due * _NOISE_FREE_SHARE
            state = jax.tree.map(lambda a, b: a + share * (b - a), state, noise_free)
        metrics = found.metrics | {"coverage": after.loss}
        return found._replace(weights=Weights(params, state), metrics=metrics)

    def _coverage(self, model: Network, weights: Weights, batch: Batch) -> tuple[jax.Array, PyTree]:
        """The loss, and the model's state after the noise-free pass over the second view."""
        # With noise in one view, each block must also cover that of the blocks before it, and the
        # scales can grow without end.
        noise_keys = keys.fold(batch.keys, 2) if self.reading == "paper" else None
        first = model.diffusion(weights, batch.views[:, 0], key=noise_keys, train=True)
        second = model.diffusion(weights, batch.views[:, 1], train=True)
        power = 2 if self.reading == "consistent" else 1
        variances = [scale**power for scale in first.scales]
        return coverage_loss(first.features, second.features, variances), second.state

    def loss(self, model: Network, weights: Weights, batch: Batch) -> Outcome:
        views = {"first": (0,), "second": (1,), "both": (0, 1)}[self.labelled]
        x = jnp.concatenate([batch.views[:, view] for view in views])
        noise_keys = jnp.concatenate([keys.fold(batch.keys, view) for view in views])
        logits, state = model.apply(*weights, x, key=noise_keys, train=True)
        return Outcome(batch.cross_entropy(logits).mean(), logits[: len(batch.x)], state)


def _blocks(model: Network, params: PyTree) -> PyTree:
    """The parameters of the diffusion blocks, at their paths."""
    leaves = trees.by_path(params).items()
    return trees.nested(
        {path: leaf for path, leaf in leaves if model.role(path, leaf) == DIFFUSION}
    )
