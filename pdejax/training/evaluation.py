"""Measures a finished run and records what it finds."""

import dataclasses
import math
import warnings
from typing import Any

import numpy as np

from pdejax.data import Dataset, Split
from pdejax.data.dataset import checksum, hold_out
from pdejax.ops import checks, options
from pdejax.ops.options import option
from pdejax.robustness.threat import NORMS, Threat
from pdejax.training import results, scoring
from pdejax.training.classifier import Classifier
from pdejax.training.results import Measurement
from pdejax.training.run_folder import Run

# The paper's attacks, by whether inputs are images and by norm: radius, step size, steps.
# It has no ℓ2 attack on half-moon, so that one follows its ℓ∞ attack.
_PAPER_PGD = {
    (True, "linf"): (4 / 255, 1 / 255, 20),
    (True, "l2"): (0.5, 0.1, 50),
    (False, "linf"): (0.2, 0.01, 20),
    (False, "l2"): (0.2, 0.01, 20),
}
_TRAIN_EXAMPLES = 10_000  # Enough for the train–test gap.


@dataclasses.dataclass(frozen=True)
class Attack:
    """What the attacker may do, and to how many examples. None stands for the paper's value."""

    epsilon: float | None = option(
        None,
        "The radius in input units, such as 8/255. By default the paper's: 4/255 (linf) or "
        "0.5 (l2) on images, and 0.2 on half-moon.",
        check=checks.non_negative,
    )
    norm: str = option("linf", "The norm of the radius.", choices=NORMS)
    step_size: float | None = option(
        None,
        "PGD's step. By default the paper's, made longer if need be to reach the radius.",
        check=checks.non_negative,
    )
    num_steps: int | None = option(
        None, "PGD's steps. By default the paper's: 20, or 50 for l2 on images.", check=checks.count
    )
    num_examples: int = option(1000, "Attack the first so many examples.", check=checks.count)

    def __post_init__(self) -> None:
        options.validate(self)

    def pgd(self, dataset: Dataset) -> scoring.PgdSettings:
        epsilon, step_size, num_steps = _PAPER_PGD[dataset.is_images, self.norm]
        epsilon = epsilon if self.epsilon is None else self.epsilon
        threat, num_steps = Threat(epsilon, self.norm, dataset.bounds), self.num_steps or num_steps
        threat.validate()
        # A step longer than the radius, or too short to reach it, makes a weak attack.
        fitted = max(min(step_size, epsilon / 4), epsilon / num_steps)
        step_size = fitted if self.step_size is None else self.step_size
        return scoring.PgdSettings(threat, step_size, num_steps)


def splits(run: Run, dataset: Dataset) -> dict[str, Split]:
    """The run's training examples and, last, those that it is judged on."""
    if checksum(dataset) != run.data.checksum:
        raise ValueError(
            f"This {dataset.name} is not the data that {run.folder} was trained on "
            f"({run.data.name}, from {run.config.data})."
        )
    train, validation = hold_out(dataset.train, run.config.validation_size, run.config.data_seed)
    judged = {"validation": validation} if len(validation) else {"test": dataset.test}
    return {"train": train[:_TRAIN_EXAMPLES], **judged}


def evaluate(run: Run, fn: Classifier, dataset: Dataset, attack: Attack) -> list[Measurement]:
    """Clean and PGD accuracy, added to `results.json`."""
    settings, parts = attack.pgd(dataset), splits(run, dataset)
    name, judged = list(parts.items())[-1]
    found = [results.measurement("clean", n, scoring.clean(fn, s)[0]) for n, s in parts.items()]
    _warn_of_collapse(run, found[-1]["accuracy"], judged)
    robust = scoring.under_pgd(fn, judged[: attack.num_examples], settings)
    found.append(results.measurement("pgd", name, robust, **_describe(settings)))
    if run.is_finished():
        headlines = {
            "clean": {"kind": "clean", "split": name},
            "pgd": {"kind": "pgd", "split": name, **_describe(Attack().pgd(dataset))},
            "train": {"kind": "clean", "split": "train"},
        }
        results.store(run, found, headlines)
    return found


def _describe(settings: scoring.PgdSettings) -> dict[str, Any]:
    return {
        "norm": settings.threat.norm,
        "epsilon": settings.threat.epsilon,
        "step_size": settings.step_size,
        "num_steps": settings.num_steps,
    }


def _warn_of_collapse(run: Run, accuracy: float, split: Split) -> None:
    chance = np.bincount(split.labels).max() / len(split)
    noise = 2 * math.sqrt(chance * (1 - chance) / len(split))
    if accuracy <= chance + max(noise, min(chance / 2, (1 - chance) / 10)):
        warnings.warn(
            f"The model collapsed to chance: {accuracy:.1%} correct, where one constant answer "
            f"gets {chance:.1%}. Its robustness means nothing. Try {run.config.method.mend}, "
            "or more --epochs.",
            stacklevel=2,
        )
