"""The accuracy of a network with a time input, at several times."""

from collections.abc import Sequence

from pdejax.evaluation.attack_options import Attack
from pdejax.evaluation.evaluation import Evaluation
from pdejax.evaluation.measurements import Measurement

SHARES_OF_TIME = (0, 0.01, 0.1, 0.25, 0.5, 1)

# The clean accuracy at one time, and the accuracy under attack.
Pair = tuple[Measurement, Measurement]


def accuracy_against_time(
    evaluation: Evaluation, times: Sequence[float], attack: Attack, level: str | None
) -> list[Pair]:
    """The attack is the audit at this `level`, or without one PGD."""
    pairs = []
    for then in [evaluation.at_time(time) for time in sorted(set(times))]:
        clean = then.clean()
        then.pgd(attack) if level is None else then.audit(attack, level)
        pairs.append((clean, then.found[-1]))
    return pairs
