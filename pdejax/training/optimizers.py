"""The optimiser of a stage, and its learning rates."""

import numpy as np
import optax

from pdejax.training.config import Stage


def direction(stage: Stage) -> optax.GradientTransformation:
    """The update at a learning rate of 1. The step scales it, so no schedule is compiled in."""
    limit = stage.clip_norm
    clip = optax.identity() if limit is None else optax.clip_by_global_norm(limit)
    if stage.optimizer == "adam":
        return optax.chain(clip, optax.adamw(1.0, stage.momentum, weight_decay=stage.weight_decay))
    decay = optax.add_decayed_weights(stage.weight_decay)
    return optax.chain(clip, decay, optax.sgd(1.0, stage.momentum))


def learning_rates(stage: Stage, num_steps: int) -> np.ndarray:
    """The rate of each step."""
    warmup = int(stage.warmup * num_steps)
    peak = stage.learning_rate
    if stage.schedule == "cosine":
        schedule = optax.cosine_decay_schedule(peak, num_steps - warmup)
    elif stage.schedule == "step":
        drops = {int(np.ceil(share * num_steps)) - warmup: 0.1 for share in (0.5, 0.75)}
        schedule = optax.piecewise_constant_schedule(peak, drops)
    else:
        schedule = optax.constant_schedule(peak)
    steps = np.arange(num_steps)
    rising = np.minimum((steps + 1) / (warmup + 1), 1)
    return (rising * np.asarray(schedule(np.maximum(steps - warmup, 0)))).astype(np.float32)
