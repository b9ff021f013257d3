"""Signs that a model defeats gradient attacks without being robust."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pdejax._util.rows import row_norm
from pdejax.robustness.margins import margin
from pdejax.robustness.victim import Victim

# `run(kernel, victim, *arrays)`: the kernel over all rows, on the host.
Runner = Callable[..., Any]


def examine_outputs(
    run: Runner, victim: Victim, x: np.ndarray, row_keys: jax.Array, logits: np.ndarray
) -> tuple[Victim, list[str]]:
    """The victim as it is best attacked, given its clean outputs, and what to tell the user."""
    notes = []
    invalid = np.isnan(logits).any(1)
    if invalid.any():
        notes.append(
            f"The model returns NaN for {invalid.sum()} of {len(x)} clean examples. "
            "They count as wrong."
        )
    outputs = logits
    if victim.noise_samples is not None:
        outputs = run(_one_draw, victim, x[:8], row_keys[:8])
        notes.append(
            f"The model is random, so the result is an estimate: attacks and predictions average "
            f"{victim.noise_samples} draws, and FAB and Square are left out. Check that more "
            "draws do not lower it."
        )
    elif _varies(run(_two_calls, victim, x[:1])[0], logits[0]):
        notes.append(
            "The model gives one input different outputs, so it is random or depends on its batch, "
            "and the result may be far too high. Use evaluation mode, or write it as "
            "fn(x, *, key) and pass noise_samples=20."
        )
    outputs = outputs[~np.isnan(outputs).any(1)]
    if len(outputs) and outputs.min() >= 0 and np.allclose(outputs.sum(1), 1, atol=1e-2):
        victim = dataclasses.replace(victim, returns_probabilities=True)
        notes.append(
            "The outputs are probabilities, which weaken attacks that expect logits. The audit "
            "attacked their logarithm; return logits if you can."
        )
    return victim, notes


def examine_gradients(
    run: Runner, victim: Victim, x: np.ndarray, labels: np.ndarray, row_keys: jax.Array
) -> tuple[Victim, list[str]]:
    """As `examine_outputs`, from the gradients at correctly classified examples."""
    margins, slopes = run(_margins_and_slopes, victim, x, labels, row_keys)
    flat = ~((slopes > 0) & np.isfinite(slopes))
    saturated = ~flat & (margins < np.log(np.finfo(margins.dtype).tiny))  # Its exp is 0.
    notes = []
    if flat.any():
        victim = dataclasses.replace(victim, straight_through=True)
        notes.append(
            f"The model has zero or undefined gradients at {flat.sum()} of {len(x)} correct "
            "examples, so PGD overstates its robustness. The audit took gradients straight through "
            "any rounding; if the cause is another, its result may be too high as well."
        )
    if saturated.any():
        notes.append(
            f"The cross-entropy has zero gradients at {saturated.sum()} of {len(x)} correct "
            "examples, because the logits are so far apart. PGD overstates this model's "
            "robustness; the audit's other losses are not affected."
        )
    return victim, notes


def examine_counts(counts: dict[str, int], total: int, epsilon: float) -> list[str]:
    """What it means if the search without gradients found what those with them missed."""
    if counts.get("square", 0) <= 0.002 * total or next(iter(counts)) == "square":
        return []
    doubt = "" if "grid" in counts else ", and an attack made for it may break more"
    return [
        f"Square, which uses no gradient, broke {counts['square']} of {total} examples that the "
        f"gradient attacks missed at epsilon={epsilon:.3g}. The model's gradients mislead{doubt}."
    ]


def _varies(copies: np.ndarray, among_others: np.ndarray) -> bool:
    """Another batch size may round otherwise, in half precision by much, so it gets more room."""
    scale, spread = np.abs(among_others).max(), np.ptp(copies, axis=0).max()
    return bool(spread > 1e-3 * scale or np.abs(copies[0] - among_others).max() > 3e-2 * scale)


def _two_calls(victim: Victim, x: jax.Array) -> jax.Array:
    """`[B, 4, C]`: each input in two rows of a batch, in two calls."""
    twice = jnp.concatenate([x, x])
    outputs = [victim.fn(twice).reshape(2, len(x), -1) for _ in range(2)]
    return jnp.concatenate(outputs).swapaxes(0, 1).astype(x.dtype)


def _one_draw(victim: Victim, x: jax.Array, row_keys: jax.Array) -> jax.Array:
    return victim.fn(x, key=row_keys[0]).astype(x.dtype)


def _margins_and_slopes(
    victim: Victim, x: jax.Array, labels: jax.Array, row_keys: jax.Array
) -> tuple[jax.Array, jax.Array]:
    _, margins, gradient = victim.gradient(lambda z: margin(z, labels), x, row_keys[0])
    return margins, row_norm(gradient, "linf")
