"""The worst case of each example over a suite of attacks."""

import dataclasses
import warnings
from collections.abc import Callable, Collection
from typing import Any

import jax
import numpy as np

from pdejax._util import checks, chunking, devices, keys
from pdejax._util.losses import is_correct
from pdejax._util.progress import progress_bar
from pdejax._util.types import AnyArray, Bounds
from pdejax.robustness import diagnosis, suite
from pdejax.robustness.threat import Threat
from pdejax.robustness.verdicts import precise_logits
from pdejax.robustness.victim import Victim


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Audit:
    """What an audit found. Its arrays are on the host.

    Attributes:
        robust: `[B]`: correct, and no attack found an error. Its mean is the robust accuracy.
        correct: `[B]`: correct without an attack.
        adversarial: The error that was found; the input itself where none was, or was needed.
        counts: How many examples each attack broke, of those that the ones before it left.
        warnings: In plain words, any reason to doubt the model's gradients or the result.
    """

    robust: np.ndarray
    correct: np.ndarray
    adversarial: np.ndarray
    counts: dict[str, int]
    warnings: tuple[str, ...] = dataclasses.field(metadata={"static": True})


def audit(
    fn: Callable[..., jax.Array],
    x: AnyArray,
    labels: AnyArray,
    *,
    key: jax.Array,
    epsilon: float,
    norm: str = "linf",
    bounds: Bounds = (0.0, 1.0),
    level: str = "standard",
    attacks: Collection[str] | None = None,
    restarts: int = 1,
    noise_samples: int | None = None,
    chunk_size: int | None = None,
    progress: bool = False,
) -> Audit:
    """Attacks each example until one attack succeeds, as AutoAttack does (Croce and Hein, 2020).

    The result is an upper bound on robust accuracy; `certify` gives a lower one. Each attack is
    compiled once and runs on all local devices. The audit chooses on the host which examples go
    on, so it cannot itself be put under `jit`. Its warnings also go through `warnings.warn`.

    Args:
        fn: Maps `[B, ...]` inputs to `[B, C]` logits, each row on its own.
        x: The clean inputs, as floats of any shape.
        labels: Their `[B]` class numbers.
        key: One key, or one for each example.
        epsilon: The radius of the ball, in input units: 8/255, not 8.
        norm: "linf" or "l2".
        bounds: The lowest and highest valid input value, or None.
        level: "standard" has AutoAttack's budgets; "quick" costs about a twentieth.
        attacks: Some of "apgd_ce", "apgd_dlr", "fab", "square", "grid"; by default all that apply.
        restarts: Runs of each attack, from different random points.
        noise_samples: For a random model `fn(x, *, key)`, the draws averaged at each step.
        chunk_size: Examples attacked at once on each device. The default suits the device.
        progress: Whether to show a progress bar on stderr.

    >>> x, labels = np.array([[0.9, 0.1], [0.55, 0.45]]), np.array([0, 0])
    >>> audit(lambda x: 5 * x, x, labels, key=jax.random.key(0), epsilon=0.1).robust.tolist()
    [True, False]
    """
    x = checks.inputs(x, bounds)
    threat, victim = Threat(epsilon, norm, bounds), Victim.of(fn, noise_samples)
    threat.validate()
    num_classes = victim.num_classes(x)
    labels = checks.labels(labels, len(x), num_classes)
    row_keys = keys.fold(keys.per_example(key, len(x)), 0)
    if not checks.all_concrete((x, labels, row_keys, threat, victim)):
        raise TypeError("audit compiles its attacks itself; call it outside jit, grad and vmap.")
    planned = suite.rounds(
        level,
        attacks,
        restarts,
        num_classes=num_classes,
        dimension=x[0].size,
        is_random=noise_samples is not None,
    )
    share = -(-len(x) // jax.local_device_count())
    # Half the usual chunk, since a chunk runs for as long as its strongest example.
    most = chunk_size or chunking.most_rows() // 2
    per_device = chunking.choose_size(
        chunk_size, min(share, most), 2 * x[0].size, by_cores=noise_samples is None
    )

    result = _audit(
        victim, threat, np.asarray(x), np.asarray(labels), row_keys, planned, per_device, progress
    )
    for note in result.warnings:
        warnings.warn(note, stacklevel=2)
    return result


def _audit(
    victim: Victim,
    threat: Threat,
    x: np.ndarray,
    labels: np.ndarray,
    row_keys: jax.Array,
    planned: list[suite.Round],
    per_device: int,
    progress: bool,
) -> Audit:
    def run(kernel: Any, shared: Any, *arrays: Any, **options: Any) -> Any:
        return devices.run_in_batches(kernel, shared, *arrays, per_device=per_device, **options)

    logits, correct = run(_predict, victim, x, labels, row_keys)
    attacked, notes = diagnosis.examine_outputs(run, victim, x, row_keys, logits)
    if attacked.returns_probabilities and victim.noise_samples is not None:
        victim = attacked  # The mean over the noise is of these probabilities themselves.
        logits, correct = run(_predict, victim, x, labels, row_keys)
    if correct.any():
        right = (x[correct], labels[correct], row_keys[correct])
        attacked, more_notes = diagnosis.examine_gradients(run, attacked, *right)
        notes += more_notes
    by_logit = np.argsort(-logits, axis=1, kind="stable")
    wrong_classes = by_logit[by_logit != labels[:, None]].reshape(len(x), -1)

    robust, adversarial, counts = correct.copy(), x.copy(), {name: 0 for name, *_ in planned}
    for index, (name, search, target) in enumerate(planned):
        rows = np.flatnonzero(robust)
        if len(rows) == 0 or threat.epsilon == 0:
            break
        targets = wrong_classes[rows, target] if target >= 0 else np.full(len(rows), target)
        search_keys, check_keys = (keys.fold(row_keys, 2 * index + i) for i in (1, 2))
        examples = (x[rows], labels[rows], targets.astype(np.int32), search_keys[rows])
        title = f"audit {index + 1}/{len(planned)}: {name}"
        with progress_bar(title, len(rows), "example", show=progress, leave=False) as bar:
            found = run(_Search(search), (attacked, threat), *examples, on_batch=bar.update)

        # No attack is trusted: its point is put in the ball, and the model itself judges it.
        found = _confine(found, x[rows], threat)
        broken = ~run(_predict, victim, found, labels[rows], check_keys[rows])[1]
        robust[rows[broken]], adversarial[rows[broken]] = False, found[broken]
        counts[name] += int(broken.sum())
    notes += diagnosis.examine_counts(counts, len(x), float(threat.epsilon))
    return Audit(robust, correct, adversarial, counts, tuple(notes))


@dataclasses.dataclass(frozen=True)
class _Search:
    """An attack as a kernel. Equal attacks share their compiled code."""

    search: Callable[..., jax.Array]

    def __call__(self, shared: tuple[Victim, Threat], *examples: jax.Array) -> jax.Array:
        return self.search(*shared, *examples)


def _predict(
    victim: Victim, x: jax.Array, labels: jax.Array, row_keys: jax.Array
) -> tuple[jax.Array, jax.Array]:
    logits = precise_logits(lambda x: victim.logits(x, row_keys[0]), x)
    return logits, is_correct(logits, labels)


def _confine(points: np.ndarray, x: np.ndarray, threat: Threat) -> np.ndarray:
    """`points` moved into the ball and the bounds, in float64 and then rounded toward `x`."""
    centre, epsilon = x.astype(np.float64), float(threat.epsilon)
    points = np.where(np.isfinite(points), points, x)
    if threat.bounds is not None:
        points = points.clip(*np.asarray(threat.bounds, x.dtype))
    shift = points - centre
    if threat.norm == "linf":
        shift = shift.clip(-epsilon, epsilon)
    else:
        length = np.sqrt(np.square(shift).sum(tuple(range(1, x.ndim)), keepdims=True))
        shift *= epsilon / np.maximum(length, epsilon)
    rounded = (centre + shift).astype(x.dtype)
    return np.where(np.abs(rounded - centre) > np.abs(shift), np.nextafter(rounded, x), rounded)
