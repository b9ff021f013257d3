"""Which attacks an audit runs, in what order, and with what budgets."""

import dataclasses
from collections.abc import Callable, Collection
from typing import NamedTuple

import jax

from pdejax._util import checks
from pdejax.robustness import apgd, grid
from pdejax.robustness.apgd_l1 import ApgdL1
from pdejax.robustness.fab import Fab
from pdejax.robustness.square import Square

ATTACKS = ("apgd_ce", "apgd_dlr", "fab", "square", "grid")


@dataclasses.dataclass(frozen=True)
class Budget:
    steps: int
    targets: int
    fab_targets: int
    queries: int
    grid_side: int
    l1_restarts: int


BUDGETS = {
    "standard": Budget(
        steps=100, targets=9, fab_targets=9, queries=5000, grid_side=41, l1_restarts=5
    ),
    "quick": Budget(steps=30, targets=3, fab_targets=0, queries=300, grid_side=21, l1_restarts=1),
}
ADAPTIVE = "adaptive"  # It has a schedule of its own. Where that does not apply, it is "standard".
LEVELS = ("standard", ADAPTIVE, "quick")
_L1_TARGETS = 5


class Round(NamedTuple):
    """One run of one attack over the examples still standing.

    Attributes:
        search: `search(victim, threat, x, labels, targets, keys)` proposes a point for each row.
        target: A rank among the wrong classes by clean logit, from 0, or an untargeted loss.
    """

    name: str
    search: Callable[..., jax.Array]
    target: int = apgd.CROSS_ENTROPY


def rounds(
    level: str,
    attacks: Collection[str] | None,
    restarts: int,
    *,
    norm: str,
    num_classes: int,
    dimension: int,
    is_random: bool,
    has_gradients: bool = True,
) -> list[Round]:
    """The rounds of an audit, cheapest first. `attacks` picks among those that apply."""
    checks.choice("level", level, LEVELS)
    checks.count("restarts", restarts)
    budget, ranks = BUDGETS["standard" if level == ADAPTIVE else level], range(num_classes - 1)
    ascent: Callable[..., jax.Array] = apgd.Apgd(budget.steps)
    runs, targets = restarts, ranks[: budget.targets]
    if norm == "l1":
        ascent, runs = ApgdL1(budget.steps), restarts * budget.l1_restarts
        targets = targets[:_L1_TARGETS]
    planned = [Round("apgd_ce", ascent)] * runs
    square = [Round("square", Square(budget.queries))] * restarts
    if not has_gradients:
        planned = square
    elif is_random:  # FAB and Square compare single outputs, which noise defeats.
        planned += [Round("apgd_dlr", ascent, apgd.ANY_CLASS)] * runs
    else:
        planned += [Round("apgd_dlr", ascent, rank) for rank in targets] * runs
        planned += [
            Round("fab", Fab(budget.steps, random_start=restart > 0), rank)
            for restart in range(restarts)
            for rank in ranks[: budget.fab_targets]
        ]
        planned += square
    if dimension <= grid.MAX_DIMENSION:
        planned.append(Round("grid", grid.Grid(budget.grid_side)))
    if attacks is None:
        return planned

    if level == ADAPTIVE:
        raise ValueError("level='adaptive' chooses its own attacks; pick some at another level.")
    names = [attacks] if isinstance(attacks, str) else list(attacks)
    if not names:
        raise ValueError("attacks is empty, so every example would pass; name at least one.")
    for name in names:
        checks.choice("Each of attacks", name, ATTACKS)
        if all(name != planned_round.name for planned_round in planned):
            raise ValueError(
                f"{name} does not apply here: fab needs the standard level, fab and square a "
                "deterministic model, all but square and grid a model that JAX can differentiate, "
                "and grid at most two input dimensions."
            )
    return [planned_round for planned_round in planned if planned_round.name in names]
