"""What a user may ask of the attacks and the certificate, with the paper's defaults."""

import dataclasses
from typing import Any

from pdejax._util import checks, options
from pdejax._util.options import option
from pdejax.data import Dataset, scale
from pdejax.data.units import UNITS, Units, units_of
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
    """What the attacker may do, and to how many examples. None stands for the paper's value.

    Attributes:
        fixed_units: What `on` made of `units`. All columns then grow in proportion to `epsilon`.
    """

    epsilon: float | None = option(
        None,
        "The radius in input units, such as 8/255. By default the paper's: 4/255 (linf), "
        "0.5 (l2) or 12 (l1) on images, and 0.2 on half-moon. On a table it is a quarter of each "
        "column's deviation.",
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
    units: str | None = option(
        None,
        "Those of radii, steps and noise on a table: each column's standard deviation, or its raw "
        "units. By default raw if you give such a length.",
        choices=UNITS,
    )
    fixed_units: Units | None = None

    def __post_init__(self) -> None:
        options.validate(self)

    def on(self, dataset: Dataset) -> "Attack":
        """This attack with its radius and its units settled."""
        if self.fixed_units is not None:
            return self
        is_raw = self.epsilon is not None or self.step_size is not None
        name = self.units or (scale.RAW if is_raw else dataset.units)
        usual = scale.default_epsilon(dataset.is_images, self.norm)
        epsilon = scale.scaled(usual, dataset, units=name) if self.epsilon is None else self.epsilon
        fixed = units_of(dataset, name, epsilon)
        return dataclasses.replace(self, epsilon=epsilon, units=name, fixed_units=fixed)

    def pgd(self, dataset: Dataset) -> scoring.PgdSettings:
        units, lengths = self.on(dataset).fixed_units, self.describe(dataset)
        assert units is not None
        shape = dataset.train.inputs.shape[1:]
        threat = make_threat(units.per_feature(lengths["epsilon"]), self.norm, units.bounds, shape)
        return scoring.PgdSettings(
            threat, lengths["step_size"] * units.largest, lengths["num_steps"]
        )

    def describe(self, dataset: Dataset, level: str | None = None, seed: int = 0) -> dict[str, Any]:
        """The settings of PGD or, given a level, of the audit, as results record them."""
        settled = self.on(dataset)
        epsilon, units = settled.epsilon, settled.fixed_units
        assert epsilon is not None and units is not None
        ball = {"norm": self.norm, "epsilon": epsilon, **units.settings}
        if level is not None:
            return ball | {"level": level, "restarts": self.restarts, "seed": seed}
        step_size, num_steps = _PAPER_PGD[dataset.is_images, self.norm]
        step_size = scale.scaled(step_size, dataset, units=units.name)
        num_steps = self.num_steps or num_steps
        # A step longer than the radius, or too short to reach it, makes a weak attack.
        fitted = max(min(step_size, epsilon / 4), epsilon / num_steps)
        step_size = fitted if self.step_size is None else self.step_size
        return ball | {"step_size": step_size, "num_steps": num_steps}


@dataclasses.dataclass(frozen=True)
class Certification:
    """How to certify."""

    noise_std: float | None = option(
        None,
        "The smoothing noise. By default the one that the run was trained "
        "under, else 0.12 on images, 0.3 on half-moon, and 0.375 of each column's deviation.",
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
