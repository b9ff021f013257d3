"""Signs that a model defeats gradient attacks without being robust."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

from pdejax._util import checks
from pdejax._util.rows import row_norm
from pdejax._util.types import AnyArray
from pdejax.robustness.margins import margin
from pdejax.robustness.victim import Victim

# `run(kernel, victim, *arrays)`: the kernel over all rows, on the host.
Runner = Callable[..., Any]

NO_GRADIENTS = (
    "JAX cannot differentiate the model, so only the attacks that use no gradient ran, and the "
    "result may be far too high. Give the model a jax.custom_vjp if you can."
)


def examine_batches(
    victim: Victim, x: AnyArray, size: int, earlier: np.ndarray | None = None
) -> list[str]:
    """Whether the first input's outputs are its own, in batches of `size` rows.

    Every attack and certificate starts with this. It can tell nothing under `jit`.
    `earlier` has that input's outputs from another program, if there are any.
    """
    if victim.noise_samples is not None or not checks.all_concrete(x):
        return []
    copies = np.repeat(np.asarray(x)[:1], max(size, 2), axis=0)
    others = np.resize(np.asarray(x)[1:] if len(x) > 1 else np.flip(copies) / 2, copies.shape)
    batches = np.stack([copies, np.concatenate([copies[:1], others[1:]])])
    outputs = checks.concrete(_outputs(Victim.of(victim.fn, None), batches))
    if outputs is None:
        return []
    own = np.concatenate([outputs[0], outputs[1, :1]])
    scale, drift = np.abs(own).max(), 0 if earlier is None else np.abs(own[0] - earlier).max()
    # Another program may round otherwise, in half precision by much, so it gets more room.
    if not (np.ptp(own, axis=0).max() > 1e-3 * scale or drift > 3e-2 * scale):
        return []
    return [
        "The model gives one input different outputs, so it is random or depends on its batch, "
        "and the result may be far off. Use evaluation mode, or write it as fn(x, *, key) and "
        "pass noise_samples=20."
    ]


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
    slopes = run(_slopes, victim, x, labels, row_keys)
    flat = ~((slopes > 0) & np.isfinite(slopes))
    notes = []
    if flat.any():
        victim = dataclasses.replace(victim, straight_through=True)
        notes.append(
            f"The model has zero or undefined gradients at {flat.sum()} of {len(x)} correct "
            "examples, so PGD overstates its robustness. The audit took gradients straight through "
            "any rounding; if the cause is another, its result may be too high as well."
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


@jax.jit
def _outputs(victim: Victim, batches: jax.Array) -> jax.Array:
    return lax.map(lambda x: victim.logits(x, None), batches)


def _one_draw(victim: Victim, x: jax.Array, row_keys: jax.Array) -> jax.Array:
    return victim.fn(x, key=row_keys[0]).astype(x.dtype)


def _slopes(victim: Victim, x: jax.Array, labels: jax.Array, row_keys: jax.Array) -> jax.Array:
    return row_norm(victim.gradient(lambda z: margin(z, labels), x, row_keys)[2], "linf")
