"""The optimiser of a stage, and its learning rates."""

from typing import Any

import jax
import numpy as np
import optax

from pdejax._util.types import PyTree
from pdejax.models.noise import DIFFUSION
from pdejax.training.config import Stage


def direction(stage: Stage) -> optax.GradientTransformation:
    """The update at a learning rate of 1. The step scales it, so no schedule is compiled in."""
    limit = stage.clip_norm
    clip = optax.identity() if limit is None else optax.clip_by_global_norm(limit)
    if stage.optimizer == "adam":
        return optax.chain(clip, optax.adamw(1.0, stage.momentum, weight_decay=stage.weight_decay))
    if stage.optimizer == "muon":
        muon = optax.contrib.muon(
            1.0,
            beta=stage.momentum,
            weight_decay=stage.weight_decay,
            adam_b1=stage.momentum,
            adam_weight_decay=stage.weight_decay,
            muon_weight_dimension_numbers=_hidden_kernels,
            consistent_rms=0.2,  # Updates as large as Adam's, so that one rate serves both.
        )
        parts = {"network": muon, DIFFUSION: optax.sgd(1.0, stage.momentum)}
        return optax.chain(clip, optax.partition(parts, _parts))
    decay = optax.add_decayed_weights(stage.weight_decay)
    return optax.chain(clip, decay, optax.sgd(1.0, stage.momentum))


def _parts(params: PyTree) -> PyTree:
    """A learned diffusion takes SGD, as in its paper.

    Steps of a fixed size would let the task loss outrun the coverage loss, and turn the noise off.
    """
    return jax.tree.map_with_path(
        lambda path, _: DIFFUSION if _within(path, DIFFUSION) else "network", params
    )


def _hidden_kernels(params: PyTree) -> PyTree:
    """How Muon sees each kernel as a matrix. It leaves the head to Adam."""

    def as_matrix(path: Any, leaf: jax.Array) -> optax.contrib.MuonDimensionNumbers | None:
        if leaf.ndim < 2 or _within(path, "head"):
            return None
        return optax.contrib.MuonDimensionNumbers(tuple(range(leaf.ndim - 1)), leaf.ndim - 1)

    return jax.tree.map_with_path(as_matrix, params)


def _within(path: Any, prefix: str) -> bool:
    return any(part.key.startswith(prefix) for part in path)


def learning_rates(stage: Stage, num_steps: int) -> np.ndarray:
    """The rate of each step."""
    warmup = int(stage.warmup * num_steps)
    peak = stage.learning_rate
    if stage.schedule == "cosine":
        schedule = optax.cosine_decay_schedule(peak, num_steps - warmup)
    elif stage.schedule == "linear":
        schedule = optax.linear_schedule(peak, 0, num_steps - warmup)
    elif stage.schedule == "step":
        drops = {int(np.ceil(share * num_steps)) - warmup: 0.1 for share in (0.5, 0.75)}
        schedule = optax.piecewise_constant_schedule(peak, drops)
    else:
        schedule = optax.constant_schedule(peak)
    steps = np.arange(num_steps)
    rising = np.minimum((steps + 1) / (warmup + 1), 1)
    return (rising * np.asarray(schedule(np.maximum(steps - warmup, 0)))).astype(np.float32)
