"""Which examples of a split a classifier gets right, clean and attacked, on all local devices."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from pdejax._util import chunking, devices
from pdejax._util.losses import cross_entropy, is_correct
from pdejax._util.progress import progress_bar
from pdejax.data import Split
from pdejax.data.dataset import as_float
from pdejax.models.classifier import Classifier
from pdejax.robustness.audit import Audit, audit
from pdejax.robustness.distance import min_distance
from pdejax.robustness.pgd import pgd
from pdejax.robustness.threats import Threat
from pdejax.robustness.verdicts import decisive_logits, precise_logits

# A classifier that is a pytree: a `Classifier`, or a function in a `jax.tree_util.Partial`.
Scorable = Callable[[jax.Array], jax.Array]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PgdSettings:
    threat: Threat
    step_size: float
    num_steps: int = dataclasses.field(metadata={"static": True})


def scorable(fn: Callable[..., Any]) -> Scorable:
    """Any classifier as a pytree that `jit` takes."""
    return fn if isinstance(fn, Classifier) else jax.tree_util.Partial(lambda x: fn(x))


def clean(fn: Scorable, split: Split) -> tuple[np.ndarray, np.ndarray]:
    """Whether each example is classified correctly, and its cross-entropy."""
    correct, loss = devices.run_in_batches(
        _clean, fn, split.inputs, split.labels, per_device=_per_device(split.inputs, chunks=8)
    )
    return correct, loss


def logits(fn: Scorable, inputs: np.ndarray) -> np.ndarray:
    return devices.run_in_batches(_logits, fn, inputs, per_device=_per_device(inputs, chunks=8))


def under_pgd(
    fn: Scorable, split: Split, settings: PgdSettings, seed: int = 0, progress: bool = True
) -> np.ndarray:
    """Whether each example is correct both as it is and at PGD's last iterate."""
    robust = clean(fn, split)[0].copy()
    standing = split[robust]
    if len(standing):
        with progress_bar(
            f"PGD-{settings.num_steps}", len(standing), "example", show=progress
        ) as bar:
            robust[robust.copy()] = devices.run_in_batches(
                _attacked,
                (fn, settings),
                standing.inputs,
                standing.labels,
                jax.random.split(jax.random.key(seed), len(standing)),
                per_device=_per_device(split.inputs, chunks=1),
                on_batch=bar.update,
            )
    return robust


def audited(
    fn: Scorable, split: Split, threat: Threat, level: str, seed: int, restarts: int = 1
) -> Audit:
    x, key = as_float(split.inputs), jax.random.key(seed)
    return audit(
        x=x,
        labels=split.labels,
        key=key,
        level=level,
        restarts=restarts,
        progress=True,
        norm=threat.norm,
        **vars(threat),
        **_target(fn),
    )


def distances(fn: Scorable, split: Split, threat: Threat, seed: int) -> np.ndarray:
    x, key = as_float(split.inputs), jax.random.key(seed)
    options: dict[str, Any] = {"norm": threat.norm, "bounds": threat.bounds, "progress": True}
    return min_distance(fn, x, split.labels, key=key, **options).distance


def _target(fn: Scorable) -> dict[str, Any]:
    """A random network is attacked through fresh noise, not through its fixed draws."""
    if isinstance(fn, Classifier) and fn.is_random:
        return {"fn": fn.random(), "noise_samples": fn.num_draws}
    return {"fn": fn}


def _per_device(inputs: np.ndarray, chunks: int) -> int:
    """On a CPU a call takes several chunks, which repay its cost. No device pads beyond need."""
    most = chunking.most_rows()
    if not devices.on_cpu():
        return chunking.choose_size(None, min(len(inputs), most), inputs[0].size)
    return min(most, chunks * chunking.choose_size(None, most, inputs[0].size))


def _logits(fn: Scorable, inputs: jax.Array) -> jax.Array:
    return decisive_logits(fn, as_float(inputs))


def _clean(fn: Scorable, inputs: jax.Array, labels: jax.Array) -> tuple[jax.Array, jax.Array]:
    scores = _logits(fn, inputs)
    return is_correct(scores, labels), cross_entropy(scores, labels)


def _attacked(
    shared: tuple[Scorable, PgdSettings], inputs: jax.Array, labels: jax.Array, row_keys: jax.Array
) -> jax.Array:
    fn, settings = shared
    adversarial = pgd(
        x=as_float(inputs),
        labels=labels,
        key=row_keys,
        step_size=settings.step_size,
        num_steps=settings.num_steps,
        norm=settings.threat.norm,
        **vars(settings.threat),
        **_target(fn),
    )
    return is_correct(precise_logits(fn, adversarial), labels)
