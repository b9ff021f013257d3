"""The smallest perturbation that can be found for each example."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from pdejax._util import checks, chunking, keys
from pdejax._util.rows import per_row, where_rows
from pdejax._util.types import AnyArray, FeatureBounds, PerFeature
from pdejax.robustness import grid, targets
from pdejax.robustness.climb import advance, cosine, lead
from pdejax.robustness.contest import Contest
from pdejax.robustness.margins import CLEAR_LEAD, margin
from pdejax.robustness.threats import Threat, make_threat
from pdejax.robustness.verdicts import precise_logits
from pdejax.robustness.victim import Victim

_FIRST_TARGETS, _FIRST_STEPS, _LAST_TARGETS = 9, 10, 2
_FIRST_LENGTH, _FIRST_CHANGE = 1.0, 0.5  # Of a step and of the radius, in radii.
_HALVINGS, _GRID = 16, grid.Grid(side=41)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Distances:
    """What `min_distance` found. Its arrays are on the host.

    Attributes:
        distance: `[B]`: how far the nearest error lies. It is 0 for an example that is wrong
            already, and infinite where no error was found.
        adversarial: That error; the input itself where none was found, or was needed.
    """

    distance: np.ndarray
    adversarial: np.ndarray


def min_distance(
    fn: Callable[..., jax.Array],
    x: AnyArray,
    labels: AnyArray,
    *,
    key: jax.Array,
    norm: str = "linf",
    bounds: FeatureBounds = (0.0, 1.0),
    scale: PerFeature = 1.0,
    num_steps: int = 100,
    chunk_size: int | None = None,
    progress: bool = False,
) -> Distances:
    """Searches for the nearest error of each example, which bounds its true distance from above.

    So `(distance > epsilon).mean()` is a robust accuracy, at every radius at once. The search
    starts on the linearised boundary with each of nine classes. It then ascends within a ball whose
    radius follows the boundary, as FMN does (Pintor et al., 2021). It needs a deterministic model
    with honest gradients, and cannot be put under `jit`.

    Args:
        fn: Maps `[B, ...]` inputs to `[B, C]` logits, each row on its own.
        x: The clean inputs, as floats of any shape.
        labels: Their `[B]` class numbers.
        key: One key, or one for each example.
        norm: "linf", "l2" or "l1".
        bounds: The lowest and highest valid input value, or None. Each may be an array that
            broadcasts against one example.
        scale: The unit of each feature: the distance of a change δ is `‖δ / scale‖`. A scale of 0
            freezes a feature.
        num_steps: The steps toward each of the two classes that are nearest after ten steps.
        chunk_size: Examples attacked at once on each device. The default suits the device.
        progress: Whether to show a progress bar on stderr.

    Examples:
        >>> x, labels = np.array([[0.9, 0.1], [0.2, 0.6]]), np.array([0, 0])
        >>> found = min_distance(lambda x: 5 * x, x, labels, key=jax.random.key(0))
        >>> found.distance.round(3).tolist()
        [0.4, 0.0]
    """
    x = checks.inputs(x, bounds)
    checks.count("num_steps", num_steps)
    scale, victim = checks.lengths("scale", scale, x.shape[1:]), Victim.of(fn, None)
    labels = checks.labels(labels, len(x), victim.num_classes(x))
    row_keys = keys.per_example(key, len(x))
    if not checks.all_concrete((x, labels, row_keys, scale, bounds, victim)):
        raise TypeError("min_distance compiles its own search; call it outside jit, grad and vmap.")
    checks.positive("scale", np.max(scale))
    if not victim.is_differentiable(x):
        raise TypeError("min_distance needs gradients, and JAX has none for this model. Use audit.")
    threat = dataclasses.replace(make_threat(0.0, norm, bounds, x.shape[1:]), epsilon=scale)

    size = chunking.search_size(chunk_size, x)
    contest = Contest(victim, threat, np.asarray(x), np.asarray(labels), row_keys, size, progress)
    contest.examine_gradients()
    for note in contest.notes:
        warnings.warn(note, stacklevel=2)
    adversarial, found = contest.x.copy(), ~contest.correct
    for rows in contest.blocks():
        adversarial[rows], found[rows] = _search(contest, rows, num_steps)
    shift = (adversarial.astype(np.float64) - contest.x) / np.where(np.greater(scale, 0), scale, 1)
    distance = np.linalg.norm(shift.reshape(len(x), -1), threat.order, axis=1)
    return Distances(np.where(found, distance, np.inf), adversarial)


class _Error(NamedTuple):
    """The nearest error so far. While there is none, the last point, at an infinite distance."""

    point: jax.Array
    distance: jax.Array


def _search(contest: Contest, rows: np.ndarray, num_steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Each example's nearest error, and whether it has one."""
    needed = _needed_lead(contest.logits[rows], contest.labels[rows])
    aims = targets.nearest_classes(contest, rows, _FIRST_TARGETS)
    example, aims = np.repeat(np.arange(len(rows)), aims.shape[1]), aims.ravel()
    arm_keys = jax.vmap(jax.random.fold_in)(contest.fresh_keys()[rows[example]], aims)
    arms = contest.attack("first steps", _start, rows[example], aims, arm_keys)
    for steps, kept in ((_FIRST_STEPS, _LAST_TARGETS), (num_steps, 1)):
        plan = aims, needed[example], np.full(len(aims), steps)
        arms, guesses = contest.attack("nearest error", _descend, rows[example], arms, *plan)
        # An error that was found counts for more than any guess, once the search is over.
        by = (guesses, arms.distance if kept == 1 else np.minimum(guesses, arms.distance), example)
        best = np.lexsort(by).reshape(len(rows), -1)[:, :kept].ravel()
        example, aims, arms = example[best], aims[best], _Error(*(a[best] for a in arms))
    if contest.x[0].size <= grid.MAX_DIMENSION:
        arms = contest.attack("grid", _scan_grid, rows, arms, needed)
    return contest.attack("bisection", _bisect, rows, arms.point, needed)


def _needed_lead(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A clear lead, unless that would be a noticeable share of the way to the boundary."""
    size = np.where(np.isfinite(logits), np.abs(logits), 0).max(1)
    gap = -np.asarray(margin(jnp.asarray(logits), jnp.asarray(labels)))
    return np.clip(1e-3 * gap, 2e-6 * size, CLEAR_LEAD * size)


def _is_error(logits: jax.Array, labels: jax.Array, needed: jax.Array) -> jax.Array:
    return (margin(logits, labels) > needed) | jnp.isnan(logits).any(1)


def _nearer(best: _Error, point: jax.Array, distance: jax.Array) -> _Error:
    take = (distance < best.distance) | jnp.isinf(best.distance)
    return _Error(where_rows(take, point, best.point), jnp.minimum(distance, best.distance))


def _start(
    victim: Victim,
    threat: Threat,
    x: jax.Array,
    labels: jax.Array,
    aims: jax.Array,
    row_keys: jax.Array,
) -> _Error:
    """Just past the linearised boundary; where the gradient is flat, at a random point."""
    move, share = targets.plane_step(victim, threat, x, labels, aims)
    move = where_rows(share > 0, 1.003 * move, 0.1 * (threat.sample(row_keys, x) - x))
    return _Error(threat.clip(x + move), jnp.full(len(x), jnp.inf, x.dtype))


def _descend(
    victim: Victim,
    threat: Threat,
    x: jax.Array,
    labels: jax.Array,
    best: _Error,
    aims: jax.Array,
    needed: jax.Array,
    num_steps: jax.Array,
) -> tuple[_Error, jax.Array]:
    """The nearest error, and the last radius, which is a guess at the boundary's distance."""
    _State = tuple[jax.Array, jax.Array, jax.Array, _Error]

    def visit(step: jax.Array, state: _State) -> _State:
        point, momentum, radius, best = state
        logits, leads, gradient = victim.gradient(lambda z: lead(z, labels, aims), point, None)
        wrong = _is_error(logits, labels, needed)
        best = _nearer(best, point, jnp.where(wrong, threat.distance(point, x), jnp.inf))

        # Newton's step: the highest lead in a ball grows with its radius at the gradient's slope.
        share = cosine(step / num_steps).astype(x.dtype)
        change = jnp.nan_to_num((2 * needed - leads) / threat.slope(gradient) / radius)
        most = jnp.where(jnp.isinf(best.distance), 1, share) * _FIRST_CHANGE
        radius = jnp.minimum(radius * (1 + change.clip(-most, most)), 1.5 * best.distance)
        radius = radius.clip(max=1e12).astype(x.dtype)
        point, momentum = advance(threat, point, momentum, gradient, _FIRST_LENGTH * share * radius)
        return threat.nearest(point, x, radius), momentum, radius, best

    start = best.point, jnp.zeros_like(x), threat.distance(best.point, x), best
    *_, radius, best = lax.fori_loop(0, num_steps[0], visit, start)
    return best, radius


def _scan_grid(
    victim: Victim, threat: Threat, x: jax.Array, labels: jax.Array, best: _Error, needed: jax.Array
) -> _Error:
    """Tries every place nearer than the best error, including those that no gradient points to."""
    reach = per_row(jnp.where(jnp.isinf(best.distance), 4 * threat.radius, best.distance), x)

    def visit(best: _Error, offset: jax.Array) -> tuple[_Error, None]:
        point = threat.clip(x + reach.astype(x.dtype) * threat.stretch(offset))
        wrong = _is_error(victim.logits(point, None), labels, needed)
        return _nearer(best, point, jnp.where(wrong, threat.distance(point, x), jnp.inf)), None

    return lax.scan(visit, best, _GRID.offsets(x))[0]


def _bisect(
    victim: Victim,
    threat: Threat,
    x: jax.Array,
    labels: jax.Array,
    point: jax.Array,
    needed: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """The first error on the way to `point`, judged at full precision, and whether there is one."""
    _State = tuple[jax.Array, jax.Array, jax.Array, jax.Array]

    def halve(step: jax.Array, state: _State) -> _State:
        low, high, error, found = state
        share = jnp.where(step == 0, 1, (low + high) / 2)
        tried = threat.clip(x + per_row(share, x) * (point - x))
        logits = precise_logits(lambda x: victim.logits(x, None), tried)
        wrong = _is_error(logits, labels, needed)
        low, high = jnp.where(wrong, low, share), jnp.where(wrong, share, high)
        return low, high, where_rows(wrong, tried, error), found | wrong

    zeros = jnp.zeros(len(x), x.dtype)  # The search may go a little past the point.
    return lax.fori_loop(0, _HALVINGS, halve, (zeros, zeros + 1.1, x, zeros > 0))[2:]
