"""The optimiser of a stage, and its learning rates."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax

from pdejax._util import trees
from pdejax._util.types import PyTree, Scalar
from pdejax.models import Network
from pdejax.models.network import DIFFUSION, KERNEL
from pdejax.training.stage import Stage


def direction(stage: Stage, network: Network) -> optax.GradientTransformationExtraArgs:
    """The update at a learning rate of 1. The step scales it, so no schedule is compiled in."""
    limit = stage.clip_norm
    clip = optax.identity() if limit is None else optax.clip_by_global_norm(limit)
    if stage.has_own_optimizer:
        return optax.chain(clip, stage.optimizer)
    if stage.optimizer == "adam":
        return optax.chain(clip, optax.adamw(1.0, stage.momentum, weight_decay=stage.weight_decay))
    if stage.optimizer == "muon":
        return optax.chain(clip, _muon(stage, network))
    decay = optax.add_decayed_weights(stage.weight_decay)
    return optax.chain(clip, decay, optax.sgd(1.0, stage.momentum))


def _muon(stage: Stage, network: Network) -> optax.GradientTransformation:
    """Muon for the hidden kernels, SGD for a learned diffusion, and AdamW for the rest.

    The diffusion takes SGD as in its paper. Steps of a fixed size would let the task loss outrun
    the coverage loss, and turn the noise off.
    """

    def as_matrix(path: trees.Path, leaf: jax.Array) -> Any:
        if network.role(path, leaf) != KERNEL:
            return None
        output = network.output_axis(leaf)
        inputs = tuple(axis for axis in range(leaf.ndim) if axis != output)
        return optax.contrib.MuonDimensionNumbers(inputs, output)

    def part(path: trees.Path, leaf: jax.Array) -> str:
        return DIFFUSION if network.role(path, leaf) == DIFFUSION else "network"

    muon = optax.contrib.muon(
        1.0,
        beta=stage.momentum,
        weight_decay=stage.weight_decay,
        adam_b1=stage.momentum,
        adam_weight_decay=stage.weight_decay,
        muon_weight_dimension_numbers=lambda params: trees.map_by_path(as_matrix, params),
        consistent_rms=0.2,  # Updates as large as Adam's, so that one rate serves both.
    )
    parts = {"network": muon, DIFFUSION: optax.sgd(1.0, stage.momentum)}
    return _on_dictionaries(optax.partition(parts, lambda params: trees.map_by_path(part, params)))


def _on_dictionaries(inner: optax.GradientTransformation) -> optax.GradientTransformation:
    """Optax calls a tree of labels that is callable, as one shaped like an Equinox module is."""

    def plain(tree: PyTree) -> PyTree:
        return trees.nested({("", *path): leaf for path, leaf in trees.by_path(tree).items()})[""]

    def update(gradient: PyTree, state: PyTree, params: PyTree = None) -> tuple[PyTree, PyTree]:
        updates, state = inner.update(plain(gradient), state, plain(params))
        return trees.updated(gradient, trees.by_path(updates)), state

    return optax.GradientTransformation(lambda params: inner.init(plain(params)), update)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Schedule:
    """The learning rate of each step. Its numbers are traced, so that a sweep compiles once."""

    kind: str = dataclasses.field(metadata={"static": True})
    peak: Scalar
    num_steps: Any
    warmup_steps: Any

    @classmethod
    def of(cls, stage: Stage, num_steps: int) -> "Schedule":
        if stage.has_own_optimizer:
            return cls("constant", 1.0, num_steps, 0)
        return cls(stage.schedule, stage.learning_rate, num_steps, int(stage.warmup * num_steps))

    def __call__(self, step: Any) -> jax.Array:
        rising = jnp.minimum((step + 1) / (self.warmup_steps + 1), 1)
        span = jnp.maximum(self.num_steps - self.warmup_steps, 1)
        done = jnp.clip((step - self.warmup_steps) / span, 0, 1)
        drops = 1 * (2 * step >= self.num_steps) + (4 * step >= 3 * self.num_steps)
        falling = {
            "constant": 1,
            "linear": 1 - done,
            "cosine": (1 + jnp.cos(jnp.pi * done)) / 2,
            "step": 0.1**drops,
        }[self.kind]
        return jnp.asarray(self.peak * rising * falling, jnp.float32)
