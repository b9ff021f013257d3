"""Measures a classifier on a sample: clean, under attack, and certified."""

import dataclasses
import functools
import math
import warnings
from typing import Any

import jax
import numpy as np

from pdejax.data import Split, scale
from pdejax.data.dataset import as_float, mixed_order
from pdejax.data.facts import Origin
from pdejax.evaluation import scoring
from pdejax.evaluation.attack_options import Attack, Certification
from pdejax.evaluation.measurements import Measurement, by_class, measurement
from pdejax.evaluation.sample import Sample
from pdejax.models.classifier import Classifier
from pdejax.robustness.audit import Audit
from pdejax.robustness.certify import certify

# The train–test gap gains little from more training examples than there are held-out ones.
_FEWEST_TRAINED, _MOST_TRAINED = 500, 10_000
_CURVE = (0, 0.25, 0.5, 1, 1.5, 2)  # Times the attack's radius.
_RADII = (0, 0.5, 1, 1.5, 2, 3)  # Times the noise.


class Evaluation:
    """Each figure joins `found`, and goes to `store`, as soon as it is known.

    Attributes:
        split, split_name, dataset: The examples, the name and the data set of `sample`.
    """

    def __init__(
        self, fn: scoring.Scorable, sample: Sample, seed: int = 0, origin: Origin | None = None
    ) -> None:
        self.fn, self.sample, self.seed, self.origin = fn, sample, seed, origin
        self.split, self.split_name, self.dataset = sample.examples, sample.name, sample.dataset
        self.found: list[Measurement] = []
        self._masks: dict[tuple[Any, ...], np.ndarray] = {}

    @functools.cached_property
    def predictions(self) -> np.ndarray:
        """The class of each example; -1 where the logits hold a NaN."""
        logits = scoring.logits(self.fn, self.split.inputs)
        return np.where(np.isnan(logits).any(1), -1, logits.argmax(1))

    def clean(self) -> Measurement:
        train = self.sample.trained_on
        if train is not None and self.split_name in ("test", "validation"):
            count = min(max(len(self.split), _FEWEST_TRAINED), _MOST_TRAINED)
            fitted = scoring.clean(self.fn, train[mixed_order(train.labels)[:count]])[0]
            self._keep(measurement("clean", "train", fitted, **self.draws))
        found = self._record("clean", self.predictions == self.split.labels)
        _warn_of_collapse(found["accuracy"], self.split, self.origin)
        return found

    def pgd(self, attack: Attack) -> Measurement:
        return self._record("pgd", self.robust(attack, None), **self._settings(attack, None))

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
                standing &= self.robust(scaled, its_level)  # An error stays one in a larger ball.
                settings = self._settings(scaled, its_level)
                points.append(self._record("curve", standing, attack=name, **settings))
        return points

    def certify(self, certification: Certification) -> np.ndarray:
        """Each example's certified radius; -inf where the vote is wrong or abstains."""
        trained_under = self.origin.noise_std if self.origin else None
        usual = scale.scaled(scale.NOISE_STD[self.dataset.is_images], self.dataset)
        noise_std = certification.noise_std or trained_under or usual
        # The certificate's own noise stands in for a network's input noise. Any other stays on.
        fn, draws = self.fn, None
        if isinstance(fn, Classifier):
            inner_noise = fn.is_random and trained_under is None
            fn, draws = (fn.random(), 1) if inner_noise else (fn.noiseless(), None)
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
        """Under PGD or, given a level, the audit; from the stored figures if it is among them."""
        kind, size = "pgd" if level is None else "audit", min(attack.num_examples, len(self.split))
        stored = self.stored(kind, size, **self._settings(attack, level))
        if stored is None:
            self.pgd(attack) if level is None else self.audit(attack, level)
        return float((stored or self.found[-1])["accuracy"])

    def stored(self, kind: str, num_examples: int, **settings: Any) -> Measurement | None:
        """An earlier measurement with these settings, if a subclass keeps any."""
        return None

    def store(self, found: Measurement) -> None:
        """Keeps a measurement, if a subclass has a place for it."""

    @property
    def draws(self) -> dict[str, Any]:
        has_noise = isinstance(self.fn, Classifier) and self.fn.network.noise is not None
        return {"num_draws": getattr(self.fn, "num_draws", 0)} if has_noise else {}

    def _settings(self, attack: Attack, level: str | None) -> dict[str, Any]:
        return attack.describe(self.dataset, level, self.seed)

    def robust(self, attack: Attack, level: str | None) -> np.ndarray:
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
        found = measurement(kind, self.split_name, correct, **settings, **self.draws)
        if kind in ("clean", "pgd", "audit"):
            found |= by_class(correct, self.split.labels[: len(correct)], self.dataset.class_names)
        return self._keep(found | (notes or {}))

    def _keep(self, found: Measurement) -> Measurement:
        self.found.append(found)
        self.store(found)
        return found


def _warn_of_collapse(accuracy: float, split: Split, origin: Origin | None) -> None:
    chance = np.bincount(split.labels).max() / len(split)
    noise = 2 * math.sqrt(chance * (1 - chance) / len(split))
    margin = max(noise, min(chance / 2, (1 - chance) / 10))
    if accuracy <= chance + min(margin, (1 - chance) / 3) < 1:  # A small set proves no collapse.
        hint = origin and origin.hint
        warnings.warn(
            f"The model collapsed to chance: {accuracy:.1%} correct, where one constant answer "
            f"gets {chance:.1%}. Its robustness means nothing. "
            + (
                f"Try more --epochs, or {hint}."
                if hint
                else "Check its weights, and the inputs' scale."
            ),
            stacklevel=2,
        )
