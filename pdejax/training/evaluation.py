"""Measures a finished run and records what it finds."""

import dataclasses
import math
import warnings
from typing import Any

import jax
import numpy as np

from pdejax.data import Dataset, Split, scale
from pdejax.data.dataset import as_float, checksum, hold_out, mixed
from pdejax.robustness.audit import Audit
from pdejax.robustness.certify import certify
from pdejax.training import results, scoring
from pdejax.training.attack_options import Attack, Certification
from pdejax.training.classifier import restore
from pdejax.training.config import Config
from pdejax.training.results import Measurement
from pdejax.training.run_folder import Run

# The train–test gap gains little from more training examples than there are held-out ones.
_FEWEST_TRAINED, _MOST_TRAINED = 500, 10_000
_CURVE = (0, 0.25, 0.5, 1, 1.5, 2)  # Times the attack's radius.
_RADII = (0, 0.5, 1, 1.5, 2, 3)  # Times the noise.


def splits(dataset: Dataset, config: Config) -> tuple[Split, str, Split]:
    """What a run trains on, and the name and the examples of what it is measured on."""
    train, held = hold_out(dataset.train, config.validation_size, config.data_seed)
    return (train, "validation", held) if len(held) else (train, "test", mixed(dataset.test))


class Evaluation:
    """Measures the classifier of a run on its test set, or on its validation set if it has one.

    Each figure joins `found`, and `results.json`, as soon as it is known. Nothing is stored without
    `keep`, or for an unfinished run.
    """

    def __init__(
        self,
        run: Run,
        dataset: Dataset,
        seed: int = 0,
        num_draws: int | None = None,
        keep: bool = True,
    ) -> None:
        if checksum(dataset) != run.data.checksum:
            raise ValueError(
                f"This {dataset.name} is not the data that {run.folder} was trained on "
                f"({run.data.name}, from {run.config.data})."
            )
        self.train, self.split_name, self.split = splits(dataset, run.config)
        self.run, self.dataset = run, dataset
        self.fn = restore(run, num_draws=num_draws)
        self.found: list[Measurement] = []
        self.seed = seed
        self._finished = run.is_finished()
        self._keeps = keep and self._finished
        self._masks: dict[tuple[Any, ...], np.ndarray] = {}
        default_draws = self.draws and {"num_draws": run.config.method.num_draws}
        self._headlines = results.headlines(
            self.split_name, Attack().describe(dataset), default_draws
        )

    def clean(self) -> Measurement:
        count = min(max(len(self.split), _FEWEST_TRAINED), _MOST_TRAINED)
        fitted = scoring.clean(self.fn, mixed(self.train)[:count])[0]
        self._keep(results.measurement("clean", "train", fitted, **self.draws))
        found = self._record("clean", scoring.clean(self.fn, self.split)[0])
        _warn_of_collapse(self.run, found["accuracy"], self.split)
        return found

    def pgd(self, attack: Attack) -> Measurement:
        return self._record("pgd", self._robust(attack, None), **self._settings(attack, None))

    def audit(self, attack: Attack, level: str) -> Audit:
        found = self._audit(attack, level)
        notes = {"counts": found.counts, "warnings": found.warnings}
        self._record("audit", found.robust, notes, **self._settings(attack, level))
        return found

    def curve(self, attack: Attack, level: str | None) -> list[Measurement]:
        """PGD and, given a level, the audit, from no radius to twice the attack's."""
        threat = attack.pgd(self.dataset).threat
        bounds = threat.bounds if threat.norm == "linf" else None
        widest = math.inf if bounds is None else bounds[1] - bounds[0]
        radii = {min(share * float(threat.epsilon), widest): share for share in _CURVE}
        points = []
        for name, its_level in [("pgd", None), *([("audit", level)] if level else [])]:
            standing = np.ones(min(attack.num_examples, len(self.split)), bool)
            for epsilon, share in radii.items():
                step_size = attack.step_size and share * attack.step_size
                scaled = dataclasses.replace(attack, epsilon=epsilon, step_size=step_size)
                standing &= self._robust(scaled, its_level)  # An error stays one in a larger ball.
                settings = self._settings(scaled, its_level)
                points.append(self._record("curve", standing, attack=name, **settings))
        return points

    def certify(self, certification: Certification) -> np.ndarray:
        """Each example's certified radius; -inf where the vote is wrong or abstains."""
        trained_under = self.run.config.method.input_noise_std()
        usual = scale.scaled(scale.NOISE_STD[self.dataset.is_images], self.dataset)
        noise_std = certification.noise_std or trained_under or usual
        # The certificate's own noise stands in for a network's input noise. Any other stays on.
        inner_noise = self.fn.is_random and trained_under is None
        fn, draws = (self.fn.random(), 1) if inner_noise else (self.fn.noiseless(), None)
        settings: dict[str, Any] = {
            "noise_std": noise_std,
            "num_samples": certification.num_samples,
            "alpha": certification.alpha,
        }
        examples, key = self.split[: certification.num_certified], jax.random.key(self.seed)
        found = certify(
            fn, as_float(examples.inputs), key=key, noise_samples=draws, progress=True, **settings
        )
        radii = np.where(found.prediction == examples.labels, found.radius, -np.inf)
        notes = {"abstained": int((found.prediction < 0).sum())}
        for radius in (round(share * noise_std, 10) for share in _RADII):
            self._record(
                "certified", radii >= radius, notes, radius=radius, **settings, seed=self.seed
            )
        return radii

    def accuracy(self, attack: Attack, level: str | None = None) -> float:
        """Under PGD or, given a level, the audit; from `results.json` if it is already there."""
        kind, size = "pgd" if level is None else "audit", min(attack.num_examples, len(self.split))
        stored = self.stored(kind, size, **self._settings(attack, level))
        if stored is None:
            self.pgd(attack) if level is None else self.audit(attack, level)
        return float((stored or self.found[-1])["accuracy"])

    def stored(self, kind: str, num_examples: int, **settings: Any) -> Measurement | None:
        """The measurement in `results.json` with these settings, if there is one."""
        wanted = {"kind": kind, "split": self.split_name, "num_examples": num_examples}
        measurements = self.run.results().get("measurements", []) if self._finished else []
        return next(iter(results.matching(measurements, wanted | settings | self.draws)), None)

    def store(self, found: Measurement) -> None:
        if self._keeps:
            results.store(self.run, found, self._headlines)

    @property
    def draws(self) -> dict[str, Any]:
        return {} if self.fn.network.noise is None else {"num_draws": self.fn.num_draws}

    def _settings(self, attack: Attack, level: str | None) -> dict[str, Any]:
        return attack.describe(self.dataset, level, self.seed)

    def _robust(self, attack: Attack, level: str | None) -> np.ndarray:
        """Which examples withstand PGD or, given a level, the audit. No attack runs twice."""
        key = (attack.num_examples, *self._settings(attack, level).items())
        if key not in self._masks and level is not None:
            self._audit(attack, level)
        elif key not in self._masks:
            examples, settings = self.split[: attack.num_examples], attack.pgd(self.dataset)
            self._masks[key] = scoring.under_pgd(self.fn, examples, settings, self.seed)
        return self._masks[key]

    def _audit(self, attack: Attack, level: str) -> Audit:
        examples, threat = self.split[: attack.num_examples], attack.pgd(self.dataset).threat
        found = scoring.audited(self.fn, examples, threat, level, self.seed, attack.restarts)
        self._masks[attack.num_examples, *self._settings(attack, level).items()] = found.robust
        return found

    def _record(
        self, kind: str, correct: np.ndarray, notes: dict[str, Any] | None = None, **settings: Any
    ) -> Measurement:
        return self._keep(
            results.measurement(kind, self.split_name, correct, **settings, **self.draws)
            | (notes or {})
        )

    def _keep(self, found: Measurement) -> Measurement:
        self.found.append(found)
        self.store(found)
        return found


def _warn_of_collapse(run: Run, accuracy: float, split: Split) -> None:
    chance = np.bincount(split.labels).max() / len(split)
    noise = 2 * math.sqrt(chance * (1 - chance) / len(split))
    margin = max(noise, min(chance / 2, (1 - chance) / 10))
    if accuracy <= chance + min(margin, (1 - chance) / 3) < 1:  # A small set proves no collapse.
        warnings.warn(
            f"The model in {run.folder} collapsed to chance: {accuracy:.1%} correct, where one "
            f"constant answer gets {chance:.1%}. Its robustness means nothing. "
            f"Try {run.config.method.mend}, or more --epochs.",
            stacklevel=2,
        )
