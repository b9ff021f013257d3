"""Losses and scores of one example at a time."""

import math

import jax
import jax.numpy as jnp

from pdejax._util.types import Scalar


def in_range(labels: jax.Array, num_classes: int) -> jax.Array:
    return (labels >= 0) & (labels < num_classes)


def cross_entropy(
    logits: jax.Array, labels: jax.Array, smoothing: Scalar | None = None
) -> jax.Array:
    """`[B]` losses. A label out of range gives NaN, in the gradient too, and never wraps.

    `smoothing` is the share of each label that is spread evenly over all classes.
    """
    chosen = jax.nn.one_hot(labels, logits.shape[-1], dtype=bool)
    loss = -jnp.where(chosen, jax.nn.log_softmax(logits), 0).sum(-1)
    if smoothing is not None:
        loss = (1 - smoothing) * loss - smoothing * jax.nn.log_softmax(logits).mean(-1)
    return loss * jnp.where(in_range(labels, logits.shape[-1]), 1, jnp.nan).astype(loss.dtype)


def is_correct(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """`[B]` booleans. A row with a NaN is never correct, although `argmax` would pick it."""
    return (logits.argmax(-1) == labels) & ~jnp.isnan(logits).any(-1)


def log_mean_probability(logits: jax.Array) -> jax.Array:
    """The prediction of an ensemble, from the logits `[members, B, C]` of its members."""
    return jax.nn.logsumexp(jax.nn.log_softmax(logits), axis=0) - math.log(len(logits))
