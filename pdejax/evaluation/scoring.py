"""Which examples of a split a classifier gets right, clean and attacked, on all local devices."""

import collections
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from pdejax._util import chunking, devices, scratch
from pdejax._util.losses import cross_entropy, is_correct
from pdejax._util.progress import progress_bar
from pdejax.data import Split
from pdejax.data.dataset import as_float, blocks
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
    size = _per_device(split.inputs, chunks=8)
    correct, loss = _in_blocks(_clean, fn, split.inputs, split.labels, per_device=size)
    return correct, loss


def logits(fn: Scorable, inputs: Any) -> np.ndarray:
    with progress_bar("predicting", len(inputs), "example", leave=False) as bar:
        size = _per_device(inputs, chunks=8)
        return np.asarray(_in_blocks(_logits, fn, inputs, per_device=size, on_batch=bar.update))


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
            robust[robust.copy()] = _in_blocks(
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
    """The audits of the split's blocks, as one."""
    options: dict[str, Any] = {"level": level, "restarts": restarts, "norm": threat.norm}
    options |= {"progress": True, **vars(threat), **_target(fn)}
    adversarial, start = scratch.empty(split.inputs.shape, np.float32), 0
    verdicts, counts, notes = [], collections.Counter[str](), dict[str, None]()
    for x, labels, key in keyed_blocks(split, seed):
        found = audit(x=x, labels=labels, key=key, **options)
        adversarial[start : (start := start + len(x))] = found.adversarial
        verdicts.append((found.robust, found.correct))
        counts.update(found.counts)
        notes |= dict.fromkeys(found.warnings)
    robust, correct = np.concatenate(verdicts, 1)
    return Audit(robust, correct, adversarial, dict(counts), tuple(notes))


def distances(fn: Scorable, split: Split, threat: Threat, scale: Any, seed: int) -> np.ndarray:
    options: dict[str, Any] = {"norm": threat.norm, "bounds": threat.bounds, "scale": scale}
    options["progress"] = True
    parts = keyed_blocks(split, seed)
    return np.concatenate([min_distance(fn, x, y, key=k, **options).distance for x, y, k in parts])


def keyed_blocks(split: Split, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray, jax.Array]]:
    """The floats, the labels and a key for each example, a bounded number of examples at a time."""
    row_keys, start = jax.random.split(jax.random.key(seed), len(split)), 0
    for block in split.blocks():
        yield as_float(block.inputs), block.labels, row_keys[start : (start := start + len(block))]


def _in_blocks(
    kernel: Callable[..., Any], shared: Any, inputs: Any, *more: Any, **options: Any
) -> Any:
    """`devices.run_in_batches`, for inputs that may be on disk."""
    results, start = [], 0
    for block in blocks(inputs):
        rows = slice(start, start := start + len(block))
        arrays = (array[rows] for array in more)
        results.append(devices.run_in_batches(kernel, shared, block, *arrays, **options))
    return jax.tree.map(lambda *parts: np.concatenate(parts), *results)


def _target(fn: Scorable) -> dict[str, Any]:
    """A random network is attacked through fresh noise, not through its fixed draws."""
    if isinstance(fn, Classifier) and fn.is_random:
        return {"fn": fn.random(), "noise_samples": fn.num_draws}
    return {"fn": fn}


def _per_device(inputs: Any, chunks: int) -> int:
    """On a CPU a call takes several chunks, which repay its cost. No device pads beyond need."""
    most, values = chunking.most_rows(), math.prod(inputs.shape[1:])
    if not devices.on_cpu():
        return chunking.choose_size(None, min(len(inputs), most), values)
    return min(most, chunks * chunking.choose_size(None, most, values))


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
