"""The worst case of each example over a suite of attacks."""

import dataclasses
import warnings
from collections.abc import Callable, Collection

import jax
import numpy as np

from pdejax._util import checks, chunking, keys
from pdejax._util.types import AnyArray, FeatureBounds, PerFeature
from pdejax.robustness import adaptive, diagnosis, suite
from pdejax.robustness.contest import Contest
from pdejax.robustness.threats import make_threat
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
    epsilon: PerFeature,
    norm: str = "linf",
    bounds: FeatureBounds = (0.0, 1.0),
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
        epsilon: The radius of the ball, in input units: 8/255, not 8. An array that broadcasts
            against one example gives each feature its own radius, and 0 freezes a feature.
        norm: "linf", "l2" or "l1".
        bounds: The lowest and highest valid input value, or None. Each may be such an array.
        level: "standard" has AutoAttack's budgets. "adaptive" is as strong at a fraction of the
            cost, since it goes on only with examples that it may still break. "quick" is weaker.
        attacks: Some of "apgd_ce", "apgd_dlr", "fab", "square", "grid"; by default all that apply.
        restarts: Runs of each attack, from different random points.
        noise_samples: For a random model `fn(x, *, key)`, the draws averaged at each step.
        chunk_size: Examples attacked at once on each device. The default suits the device.
        progress: Whether to show a progress bar on stderr.

    Examples:
        >>> x, labels = np.array([[0.9, 0.1], [0.55, 0.45]]), np.array([0, 0])
        >>> audit(lambda x: 5 * x, x, labels, key=jax.random.key(0), epsilon=0.1).robust.tolist()
        [True, False]
    """
    x = checks.inputs(x, bounds)
    threat, victim = make_threat(epsilon, norm, bounds, x.shape[1:]), Victim.of(fn, noise_samples)
    num_classes = victim.num_classes(x)
    labels = checks.labels(labels, len(x), num_classes)
    row_keys = keys.fold(keys.per_example(key, len(x)), 0)
    if not checks.all_concrete((x, labels, row_keys, threat, victim)):
        raise TypeError("audit compiles its attacks itself; call it outside jit, grad and vmap.")
    is_random, has_gradients = noise_samples is not None, victim.is_differentiable(x)
    planned = suite.rounds(
        level,
        attacks,
        restarts,
        norm=norm,
        num_classes=num_classes,
        dimension=x[0].size,
        is_random=is_random,
        has_gradients=has_gradients,
    )
    per_device = chunking.search_size(chunk_size, x)
    contest = Contest(
        victim, threat, np.asarray(x), np.asarray(labels), row_keys, per_device, progress
    )
    if has_gradients:
        contest.examine_gradients()
    else:
        contest.notes.append(diagnosis.NO_GRADIENTS)

    if level == suite.ADAPTIVE and has_gradients and not is_random:
        adaptive.run(contest, restarts)
        planned = [each for each in planned if each.name == "grid"]
    _run(contest, planned)
    contest.finish()

    notes = contest.notes + diagnosis.examine_counts(contest.counts, len(x), float(threat.radius))
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return Audit(contest.robust, contest.correct, contest.adversarial, contest.counts, tuple(notes))


def _run(contest: Contest, planned: list[suite.Round]) -> None:
    contest.counts |= {name: 0 for name, *_ in planned}
    for index, (name, search, target) in enumerate(planned):
        rows = contest.standing
        if len(rows) == 0 or contest.threat.radius == 0:
            break
        targets = contest.wrong_classes[rows, target] if target >= 0 else np.full(len(rows), target)
        title, search_keys = f"audit {index + 1}/{len(planned)}: {name}", contest.fresh_keys()
        found = contest.attack(title, search, rows, targets.astype(np.int32), search_keys[rows])
        contest.offer(name, rows, found)
