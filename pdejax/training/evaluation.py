"""Measures a finished run and records what it finds."""

import dataclasses
import math
import warnings
from typing import Any

import jax
import numpy as np

from pdejax.data import Dataset, Split
from pdejax.data.dataset import as_float, checksum, hold_out
from pdejax.ops import checks, options
from pdejax.ops.options import option
from pdejax.robustness.audit import Audit
from pdejax.robustness.certify import certify, check_budget
from pdejax.robustness.threat import NORMS, Threat
from pdejax.training import results, scoring
from pdejax.training.classifier import NUM_DRAWS, restore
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
_CURVE = (0, 0.25, 0.5, 1, 1.5, 2)  # Times the attack's radius.
_NOISE_STD = {True: 0.12, False: 0.3}  # By whether inputs are images.
_RADII = (0, 0.5, 1, 1.5, 2, 3)  # Times the noise.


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

    restarts: int = option(1, "Runs of each of the audit's attacks.", check=checks.count)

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


@dataclasses.dataclass(frozen=True)
class Certification:
    """How to certify."""

    noise_std: float | None = option(
        None,
        "The smoothing noise, in input units. By default the one that the run was trained "
        "under, else 0.12 on images and 0.3 on half-moon.",
        check=checks.positive,
    )
    num_samples: int = option(10_000, "Votes for each example.", check=checks.count)
    alpha: float = option(0.001, "The chance that one certificate is false.")
    num_certified: int = option(100, "Certify the first so many examples.", check=checks.count)

    def __post_init__(self) -> None:
        options.validate(self)
        check_budget(self.num_samples, self.alpha)


class Evaluation:
    """Measures the classifier of a run on its test set, or on its validation set if it has one.

    Each figure joins `found`, and `results.json`, as soon as it is known.
    """

    def __init__(
        self, run: Run, dataset: Dataset, seed: int = 0, num_draws: int = NUM_DRAWS
    ) -> None:
        if checksum(dataset) != run.data.checksum:
            raise ValueError(
                f"This {dataset.name} is not the data that {run.folder} was trained on "
                f"({run.data.name}, from {run.config.data})."
            )
        train, held = hold_out(dataset.train, run.config.validation_size, run.config.data_seed)
        self.split_name, self.split = ("validation", held) if len(held) else ("test", dataset.test)
        self.run, self.dataset = run, dataset
        self.fn = dataclasses.replace(restore(run), num_draws=num_draws)
        self.found: list[Measurement] = []
        self.train, self._seed = train, seed

    def clean(self) -> Measurement:
        fitted = scoring.clean(self.fn, self.train[:_TRAIN_EXAMPLES])[0]
        self._keep(results.measurement("clean", "train", fitted, **self._draws))
        found = self._record("clean", scoring.clean(self.fn, self.split)[0])
        _warn_of_collapse(self.run, found["accuracy"], self.split)
        return found

    def pgd(self, attack: Attack) -> Measurement:
        settings = attack.pgd(self.dataset)
        robust = scoring.under_pgd(self.fn, self.split[: attack.num_examples], settings, self._seed)
        return self._record("pgd", robust, **_describe(settings))

    def audit(self, attack: Attack, level: str) -> Audit:
        found = self._audit(attack, level)
        notes = {"counts": found.counts, "warnings": found.warnings}
        self._record("audit", found.robust, notes, **self._settings(attack, level))
        return found

    def curve(self, attack: Attack, level: str | None) -> list[Measurement]:
        """PGD and, given a level, the audit, from no radius to twice the attack's."""
        threat, examples = attack.pgd(self.dataset).threat, self.split[: attack.num_examples]
        widest = math.inf if threat.bounds is None or threat.norm == "l2" else 1.0
        radii = {min(share * float(threat.epsilon), widest): share for share in _CURVE}
        points = []
        for name, its_level in [("pgd", None), *([("audit", level)] if level else [])]:
            standing = np.ones(len(examples), bool)
            for epsilon, share in radii.items():
                step_size = attack.step_size and share * attack.step_size
                scaled = dataclasses.replace(attack, epsilon=epsilon, step_size=step_size)
                # An error stays one in a larger ball.
                if its_level is None:
                    standing &= scoring.under_pgd(
                        self.fn, examples, scaled.pgd(self.dataset), self._seed
                    )
                else:
                    standing &= self._audit(scaled, its_level).robust
                points.append(
                    self._record(
                        "curve", standing, attack=name, **self._settings(scaled, its_level)
                    )
                )
        return points

    def certify(self, certification: Certification) -> np.ndarray:
        """Each example's certified radius; -inf where the vote is wrong or abstains."""
        trained_under = self.run.config.method.input_noise_std()
        noise_std = certification.noise_std or trained_under or _NOISE_STD[self.dataset.is_images]
        # The certificate's own noise stands in for a network's input noise. Any other stays on.
        inner_noise = self.fn.is_random and trained_under is None
        fn, draws = (self.fn.random(), 1) if inner_noise else (self.fn.noiseless(), None)
        settings: dict[str, Any] = {
            "noise_std": noise_std,
            "num_samples": certification.num_samples,
            "alpha": certification.alpha,
        }
        examples, key = self.split[: certification.num_certified], jax.random.key(self._seed)
        found = certify(
            fn, as_float(examples.inputs), key=key, noise_samples=draws, progress=True, **settings
        )
        radii = np.where(found.prediction == examples.labels, found.radius, -np.inf)
        notes = {"abstained": int((found.prediction < 0).sum())}
        for radius in (round(share * noise_std, 10) for share in _RADII):
            self._record(
                "certified", radii >= radius, notes, radius=radius, **settings, seed=self._seed
            )
        return radii

    def accuracy(self, attack: Attack, level: str | None = None) -> float:
        """Under PGD or, given a level, the audit; from `results.json` if it is already there."""
        wanted = {
            "kind": "pgd" if level is None else "audit",
            "split": self.split_name,
            "num_examples": min(attack.num_examples, len(self.split)),
            **self._settings(attack, level),
            **self._draws,
        }
        stored = results.matching(self.run.results().get("measurements", []), wanted)
        if stored:
            return float(stored[-1]["accuracy"])
        self.pgd(attack) if level is None else self.audit(attack, level)
        return float(self.found[-1]["accuracy"])

    @property
    def _draws(self) -> dict[str, Any]:
        return {"num_draws": self.fn.num_draws} if self.fn.is_random else {}

    def _settings(self, attack: Attack, level: str | None) -> dict[str, Any]:
        """Those of PGD or, given a level, of the audit."""
        settings = attack.pgd(self.dataset)
        if level is None:
            return _describe(settings)
        return {
            **_ball(settings.threat),
            "level": level,
            "restarts": attack.restarts,
            "seed": self._seed,
        }

    def _audit(self, attack: Attack, level: str) -> Audit:
        examples, threat = self.split[: attack.num_examples], attack.pgd(self.dataset).threat
        return scoring.audited(self.fn, examples, threat, level, self._seed, attack.restarts)

    def _record(
        self, kind: str, correct: np.ndarray, notes: dict[str, Any] | None = None, **settings: Any
    ) -> Measurement:
        return self._keep(
            results.measurement(kind, self.split_name, correct, **settings, **self._draws)
            | (notes or {})
        )

    def _keep(self, found: Measurement) -> Measurement:
        self.found.append(found)
        self.store(found)
        return found

    def store(self, found: Measurement) -> None:
        """Figures of an unfinished run are shown, and never stored."""
        if self.run.is_finished():
            paper, split = Attack().pgd(self.dataset), {"split": self.split_name}
            draws = {"num_draws": NUM_DRAWS} if self.fn.is_random else {}
            headlines = {
                "clean": {"kind": "clean", **split},
                "audited": {"kind": "audit", **split, **_ball(paper.threat)},
                "pgd": {"kind": "pgd", **split, **_describe(paper)},
                "train": {"kind": "clean", "split": "train"},
            }
            results.store(self.run, found, {name: h | draws for name, h in headlines.items()})


def _ball(threat: Threat) -> dict[str, Any]:
    return {"norm": threat.norm, "epsilon": threat.epsilon}


def _describe(settings: scoring.PgdSettings) -> dict[str, Any]:
    return {
        **_ball(settings.threat),
        "step_size": settings.step_size,
        "num_steps": settings.num_steps,
    }


def _warn_of_collapse(run: Run, accuracy: float, split: Split) -> None:
    chance = np.bincount(split.labels).max() / len(split)
    noise = 2 * math.sqrt(chance * (1 - chance) / len(split))
    if accuracy <= chance + max(noise, min(chance / 2, (1 - chance) / 10)):
        warnings.warn(
            f"The model in {run.folder} collapsed to chance: {accuracy:.1%} correct, where one "
            f"constant answer gets {chance:.1%}. Its robustness means nothing. "
            f"Try {run.config.method.mend}, or more --epochs.",
            stacklevel=2,
        )
