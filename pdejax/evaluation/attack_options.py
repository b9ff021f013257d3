"""What a user may ask of the attacks and the certificate, with the paper's defaults."""

import dataclasses
from typing import Any

from pdejax._util import checks, options
from pdejax._util.options import option
from pdejax.data import Dataset, scale
from pdejax.evaluation import scoring
from pdejax.robustness.certify import check_budget
from pdejax.robustness.threats import NORMS, make_threat

# The paper's PGD, by whether inputs are images and by norm: the step size and the steps.
# It has no ℓ1 attack, and no ℓ2 attack on half-moon, so those follow the ones that it has.
_PAPER_PGD = {
    (True, "linf"): (1 / 255, 20),
    (True, "l2"): (0.1, 50),
    (True, "l1"): (3.0, 50),
    (False, "linf"): (0.01, 20),
    (False, "l2"): (0.01, 20),
    (False, "l1"): (0.01, 20),
}


@dataclasses.dataclass(frozen=True)
class Attack:
    """What the attacker may do, and to how many examples. None stands for the paper's value."""

    epsilon: float | None = option(
        None,
        "The radius in input units, such as 8/255. By default the paper's: 4/255 (linf), "
        "0.5 (l2) or 12 (l1) on images, and 0.2 on half-moon; other data has these times its "
        "scale.",
        check=checks.non_negative,
    )
    norm: str = option("linf", "The norm of the radius.", choices=NORMS)
    step_size: float | None = option(
        None,
        "PGD's step. By default the paper's, made longer if need be to reach the radius.",
        check=checks.non_negative,
    )
    num_steps: int | None = option(
        None, "PGD's steps. By default 20, or 50 for l2 and l1 on images.", check=checks.count
    )
    num_examples: int = option(1000, "Attack the first so many examples.", check=checks.count)
    restarts: int = option(1, "Runs of each of the audit's attacks.", check=checks.count)

    def __post_init__(self) -> None:
        options.validate(self)

    def pgd(self, dataset: Dataset) -> scoring.PgdSettings:
        step_size, num_steps = _PAPER_PGD[dataset.is_images, self.norm]
        step_size = scale.scaled(step_size, dataset)
        epsilon = scale.scaled(scale.default_epsilon(dataset.is_images, self.norm), dataset)
        epsilon = epsilon if self.epsilon is None else self.epsilon
        threat = make_threat(epsilon, self.norm, dataset.bounds)
        num_steps = self.num_steps or num_steps
        # A step longer than the radius, or too short to reach it, makes a weak attack.
        fitted = max(min(step_size, epsilon / 4), epsilon / num_steps)
        step_size = fitted if self.step_size is None else self.step_size
        return scoring.PgdSettings(threat, step_size, num_steps)

    def describe(self, dataset: Dataset, level: str | None = None, seed: int = 0) -> dict[str, Any]:
        """The settings of PGD or, given a level, of the audit, as results record them."""
        pgd = self.pgd(dataset)
        ball = {"norm": self.norm, "epsilon": pgd.threat.epsilon}
        if level is None:
            return ball | {"step_size": pgd.step_size, "num_steps": pgd.num_steps}
        return ball | {"level": level, "restarts": self.restarts, "seed": seed}


@dataclasses.dataclass(frozen=True)
class Certification:
    """How to certify."""

    noise_std: float | None = option(
        None,
        "The smoothing noise, in input units. By default the one that the run was trained "
        "under, else 0.12 on images and 0.3 on vectors, times their scale.",
        check=checks.positive,
    )
    radius: float | None = option(
        None,
        "Decide this one l2 radius, and stop each example's votes as soon as they tell.",
        check=checks.non_negative,
    )
    num_samples: int = option(
        10_000, "Votes for each example; with --radius, the most.", check=checks.count
    )
    alpha: float = option(0.001, "The chance that one certificate is false.")
    num_certified: int = option(100, "Certify the first so many examples.", check=checks.count)

    def __post_init__(self) -> None:
        options.validate(self)
        check_budget(self.num_samples, self.alpha)
