"""Predictions at full float32 precision, which no device's faster arithmetic may decide."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from pdejax._util import devices
from pdejax._util.losses import is_correct
from pdejax._util.rows import where_rows
from pdejax.robustness.margins import CLEAR_LEAD, margin
from pdejax.robustness.victim import Victim


def precise_logits(fn: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    """`fn(x)` without TF32, bfloat16 passes or Winograd's algorithm, unless `fn` asks for them."""
    with jax.default_matmul_precision("highest"):
        return fn(x)


def predict(
    victim: Victim, x: jax.Array, labels: jax.Array, row_keys: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """A kernel that gives the precise logits, and whether they are correct."""
    logits = precise_logits(lambda x: victim.logits(x, row_keys), x)
    return logits, is_correct(logits, labels)


def decisive_logits(fn: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    """Logits that predict the classes of `precise_logits`, in half the time for images on a CPU.

    A CPU's fast convolution also works in float32, and rounds the logits by far less than a clear
    lead. So only a batch with a closer call is computed again.
    """
    if x.ndim < 4 or not devices.on_cpu():
        return precise_logits(fn, x)
    logits = fn(x)
    close = ~(-margin(logits, logits.argmax(1)) > CLEAR_LEAD * jnp.abs(logits).max(1))
    return lax.cond(
        close.any(), lambda: where_rows(close, precise_logits(fn, x), logits), lambda: logits
    )
