"""An audit that spends its passes where they can still break an example.

Each pair of an example and a target is an arm. An arm's reach is the share of its clean gap that an
attack has closed, so a reach of 1 is an error. All arms get a few steps, and ever fewer get more.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from pdejax.robustness import targets
from pdejax.robustness.climb import ANY_CLASS, Climb, Pace, ascend
from pdejax.robustness.contest import Contest
from pdejax.robustness.margins import Best
from pdejax.robustness.square import Square
from pdejax.robustness.threats import Threat


class Stage(NamedTuple):
    """A run of `steps` for each example's best `arms`, among those that have this `reach`.

    Attributes:
        length: Of the first step, in radii.
        anew: Whether to start at a random point, instead of the arm's best one.
    """

    arms: int
    reach: float
    steps: int
    length: float
    anew: bool = False


_OPENING = Stage(arms=1, reach=0.0, steps=10, length=2.0)
_SURVEY = Stage(arms=9, reach=0.0, steps=10, length=2.0)
_PURSUIT = Stage(arms=3, reach=0.5, steps=30, length=2.0)
_RESTART = (
    Stage(arms=2, reach=0.75, steps=50, length=2.0, anew=True),
    Stage(arms=1, reach=0.85, steps=100, length=1.0),
    Stage(arms=1, reach=0.95, steps=100, length=2.0, anew=True),
)
_L1_RESTARTS = 3  # A sparse attack has many more local maxima.
_POLISH = Stage(arms=1, reach=0.6, steps=30, length=0.5)  # From where Square got to.
_STEPS_AT_ONCE, _QUERIES_AT_ONCE = 5, 250  # Then the broken examples leave their batches.

# Square's queries so far, and the reach that earns them where gradients mislead.
_PROBE, _QUERIES = 100, ((300, 0.15), (1000, 0.3), (2500, 0.55), (5000, 0.75))
_SQUARE_RUNS, _WORTH_ANOTHER_RUN = 3, 0.85
# The gradients mislead if the probe gets this share of their reach: typically, or at one example.
_TYPICAL_SHARE, _SINGLE_SHARE = 0.4, 0.7


def run(contest: Contest, restarts: int) -> None:
    """Attacks the examples that still stand."""
    contest.counts |= {"pgd_ce": 0, "pgd_targeted": 0, "square": 0}
    runs = restarts * (_L1_RESTARTS if contest.threat.norm == "l1" else 1)
    for rows in contest.blocks() if contest.threat.radius > 0 else []:
        _Arms.untargeted(contest, "pgd_ce", rows).climb(_OPENING)
        if not len(rows := rows[contest.robust[rows]]):
            continue
        aims = targets.nearest_classes(contest, rows, _SURVEY.arms)
        arms = _Arms(contest, "pgd_targeted", rows, aims)
        for stage in (_SURVEY, _PURSUIT, *_RESTART * runs):
            arms.climb(stage)
        going = contest.robust[rows]
        for _ in range(restarts * _SQUARE_RUNS):
            if going.any():
                reaches = _without_gradients(contest, rows[going], arms.reaches[going].max(1))
                going[going] = contest.robust[rows[going]] & (reaches >= _WORTH_ANOTHER_RUN)


def _without_gradients(contest: Contest, rows: np.ndarray, by_gradient: np.ndarray) -> np.ndarray:
    """Probes with Square, goes on if it does suspiciously well, and returns its reaches."""
    arms = _Arms.untargeted(contest, "square", rows)
    square, row_keys = Square(_QUERIES[-1][0]), contest.fresh_keys()[rows]
    best = _fresh(contest.x[rows])

    def query(chosen: np.ndarray, first: int, last: int) -> None:
        for start in range(first, last, _QUERIES_AT_ONCE):
            (at,) = np.nonzero(chosen & contest.robust[rows])
            if len(at):
                span = (np.full(len(at), n) for n in (start, min(start + _QUERIES_AT_ONCE, last)))
                state = Best(*(array[at] for array in best)), *span, row_keys[at]
                found = contest.attack("square", square.resume, rows[at], *state)
                best.point[at], best.score[at], best.done[at] = found
                _settle(contest, "square", rows[at], found, start + _QUERIES_AT_ONCE >= last)

    def reaches() -> np.ndarray:
        return 1 + best.score / arms.gaps[:, 0]

    query(np.ones(len(rows), bool), 0, _PROBE)
    shares = reaches() / np.maximum(by_gradient, 1e-6)
    suspect = (shares > _SINGLE_SHARE) | (np.median(shares) > _TYPICAL_SHARE) | best.done.any()
    asked = _PROBE
    for total, needed in _QUERIES:
        suspect &= np.maximum(reaches(), 0.7 * by_gradient) >= needed
        query(suspect, asked, total)
        asked = total
        arms.points[:, 0], arms.reaches[:, 0] = best.point, np.where(suspect, reaches(), 0)
        arms.climb(_POLISH)
    return reaches()


class _Arms:
    """The `[examples, arms]` best points and reaches of some examples."""

    def __init__(self, contest: Contest, name: str, rows: np.ndarray, aims: np.ndarray) -> None:
        self.contest, self.name, self.rows, self.aims = contest, name, rows, aims.astype(np.int32)
        logits = contest.logits[rows]
        own = np.take_along_axis(logits, contest.labels[rows, None], axis=1)
        rivals = np.where(aims == ANY_CLASS, contest.wrong_classes[rows, :1], aims)
        self.gaps = np.maximum(own - np.take_along_axis(logits, rivals, axis=1), 1e-20)
        self.points = np.repeat(contest.x[rows, None], aims.shape[1], axis=1)
        self.reaches = np.zeros(aims.shape)

    @classmethod
    def untargeted(cls, contest: Contest, name: str, rows: np.ndarray) -> "_Arms":
        return cls(contest, name, rows, np.full((len(rows), 1), ANY_CLASS))

    def climb(self, stage: Stage) -> None:
        contest = self.contest
        ranks = np.argsort(np.argsort(-self.reaches, axis=1, kind="stable"), axis=1)
        chosen = (ranks < stage.arms) & (self.reaches >= stage.reach)
        example, arm = np.nonzero(chosen & contest.robust[self.rows, None])
        start: Any = self.points[example, arm]
        if stage.anew and len(example):
            rows = self.rows[example]
            row_keys = contest.fresh_keys()[rows]
            start = contest.run(_sample, contest.threat, contest.x[rows], row_keys, arm)
        climb: Any = Climb(start, 0 * start, _fresh(start))
        for first in range(0, stage.steps, _STEPS_AT_ONCE):
            rows = self.rows[example]
            if not len(rows):
                return
            plan = first, min(first + _STEPS_AT_ONCE, stage.steps), stage.steps, stage.length
            pace = Pace._make(np.full(len(rows), value) for value in plan)
            climb = contest.attack(self.name, ascend, rows, self.aims[example, arm], climb, pace)
            reaches = 1 + climb.best.score / self.gaps[example, arm]
            better = reaches > self.reaches[example, arm]
            self.reaches[example[better], arm[better]] = reaches[better]
            self.points[example[better], arm[better]] = climb.best.point[better]
            going = _settle(contest, self.name, rows, climb.best, plan[1] == stage.steps)
            example, arm = example[going], arm[going]
            climb = jax.tree.map(lambda array, going=going: array[going], climb)


def _settle(contest: Contest, name: str, rows: np.ndarray, best: Any, is_over: bool) -> np.ndarray:
    """Offers the errors among `best`, and says which of its searches go on.

    An error without a clear lead is offered only once its search is over.
    """
    wrong = np.flatnonzero(best.done | (is_over & (best.score > 0)))
    wrong = wrong[np.argsort(~best.done[wrong], kind="stable")]
    wrong = wrong[np.unique(rows[wrong], return_index=True)[1]]  # One for each example.
    contest.offer(name, rows[wrong], best.point[wrong])
    return contest.robust[rows] & ~best.done


def _fresh(points: np.ndarray) -> Any:
    """As `Best.start`, on the host."""
    scores = np.full(len(points), -np.inf, points.dtype)
    return Best._make([points, scores, np.zeros(len(points), bool)])


def _sample(threat: Threat, x: jax.Array, row_keys: jax.Array, arms: jax.Array) -> jax.Array:
    return threat.sample(jax.vmap(jax.random.fold_in)(row_keys, arms), x)
