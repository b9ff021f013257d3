"""Measures a classifier on a sample: clean, and under attack."""

import copy
import dataclasses
import functools
import math
from typing import Any, Self

import numpy as np

from pdejax.data.dataset import as_float, blocks, mixed_order
from pdejax.data.facts import Origin
from pdejax.evaluation import scoring
from pdejax.evaluation.attack_options import Attack
from pdejax.evaluation.baselines import warn_of_collapse, warn_of_majority
from pdejax.evaluation.measurements import Measurement, ball_of, by_class, measurement
from pdejax.evaluation.sample import Sample
from pdejax.models.classifier import Classifier
from pdejax.robustness.audit import Audit

# The train–test gap gains little from more training examples than there are held-out ones.
_FEWEST_TRAINED, _MOST_TRAINED = 500, 10_000
_CURVE = (0, 0.25, 0.5, 1, 1.5, 2)  # Times the attack's radius.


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

    def at_time(self, time: float) -> Self:
        """An evaluation of the same network at another time, which stores where this one does."""
        if not isinstance(self.fn, Classifier):
            raise ValueError(
                "--time and --times are for a run, or a result of `train`, whose network has a "
                "time input. An exported model keeps the time that it was exported with."
            )
        then = copy.copy(self)
        vars(then).pop("predictions", None)
        then.fn, then.found, then._masks = self.fn.at_time(time), [], {}
        return then

    @functools.cached_property
    def predictions(self) -> np.ndarray:
        """The class of each example; -1 where the logits hold a NaN."""
        logits = scoring.logits(self.fn, self.split.inputs)
        return np.where(np.isnan(logits).any(1), -1, logits.argmax(1))

    def clean(self) -> Measurement:
        train = self.sample.trained_on
        if train is not None and self.split_name in ("test", "validation"):
            count = min(max(len(self.split), _FEWEST_TRAINED), _MOST_TRAINED)
            fitted = scoring.clean(self.fn, train[mixed_order(train.labels)[:count]].readable())[0]
            self._keep(measurement("clean", "train", fitted, **self.model_settings))
        found = self.record("clean", self.predictions == self.split.labels)
        warn_of_collapse(found["accuracy"], self.split, self.origin)
        return found

    def pgd(self, attack: Attack) -> Measurement:
        return self.record("pgd", self.robust(attack, None), **self._settings(attack, None))

    def audit(self, attack: Attack, level: str) -> Audit:
        found = self._audit(attack, level)
        notes = {"counts": found.counts, "warnings": found.warnings}
        record = self.record("audit", found.robust, notes, **self._settings(attack, level))
        if self.dataset.encoding is not None:
            warn_of_majority(record, self.split.labels[: len(found.robust)], self.origin)
        return found

    def curve(
        self, attack: Attack, level: str | None, audit: Audit | None
    ) -> tuple[list[Measurement], np.ndarray | None]:
        """PGD and a stronger attack, from no radius to twice the attack's.

        `audit` is the one at the attack's own radius and this `level`, if there is a level.

        Returns:
            The points, and each example's distance if one search gave the stronger attack's points.
        """
        attack = attack.on(self.dataset)
        bounds = self.dataset.bounds if attack.norm == "linf" else None
        widest = math.inf if bounds is None else bounds[1] - bounds[0]
        radii = {min(share * (attack.epsilon or 0.0), widest): share for share in _CURVE}
        distances, points = self._distances(attack, audit), []
        lines = [("pgd", None), *([("audit", level)] if level else [])]
        for name, its_level in lines + [("min_distance", None)] * (
            not level and distances is not None
        ):
            standing = np.ones(min(attack.num_examples, len(self.split)), bool)
            for epsilon, share in radii.items():
                step_size = attack.step_size and share * attack.step_size
                scaled = dataclasses.replace(attack, epsilon=epsilon, step_size=step_size)
                settings = self._settings(scaled, its_level)
                if name == "pgd" or distances is None:
                    standing &= self.robust(
                        scaled, its_level
                    )  # An error stays one in a larger ball.
                else:
                    standing = distances > epsilon
                if name == "min_distance":
                    settings = ball_of(settings) | {"seed": self.seed}
                points.append(self.record("curve", standing, attack=name, **settings))
        return points, distances

    def _distances(self, attack: Attack, audit: Audit | None) -> np.ndarray | None:
        """How near each example's nearest known error is; None if a search cannot be trusted."""
        examples, threat = self.split[: attack.num_examples], attack.pgd(self.dataset).threat
        if (isinstance(self.fn, Classifier) and self.fn.is_random) or (audit and audit.warnings):
            return None
        units = attack.on(self.dataset).fixed_units
        if units is None or not units.largest:
            return None
        sizes = units.per_feature(1.0)
        distances = scoring.distances(self.fn, examples, threat, sizes, self.seed)
        if audit is None:
            return distances
        pairs = zip(blocks(audit.adversarial), blocks(examples.inputs), strict=True)
        sizes = np.where(np.greater(sizes, 0), sizes, 1)
        shifts = (((moved - as_float(x)) / sizes).reshape(len(x), -1) for moved, x in pairs)
        lengths = np.concatenate([np.linalg.norm(shift, threat.order, axis=1) for shift in shifts])
        lengths = lengths.clip(max=attack.describe(self.dataset)["epsilon"])
        return np.where(audit.robust, distances, np.minimum(distances, lengths))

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
    def model_settings(self) -> dict[str, Any]:
        """What tells apart the classifiers that one network gives."""
        if not isinstance(fn := self.fn, Classifier):
            return {}
        draws = {} if fn.network.noise is None else {"num_draws": fn.num_draws}
        return draws | ({} if fn.time is None else {"time": fn.time})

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

    def record(
        self, kind: str, correct: np.ndarray, notes: dict[str, Any] | None = None, **settings: Any
    ) -> Measurement:
        """Keeps the figure for the first examples of the sample, of which `correct` are right."""
        found = measurement(kind, self.split_name, correct, **settings, **self.model_settings)
        if kind in ("clean", "pgd", "audit"):
            found |= by_class(correct, self.split.labels[: len(correct)], self.dataset.class_names)
        return self._keep(found | (notes or {}))

    def _keep(self, found: Measurement) -> Measurement:
        self.found.append(found)
        self.store(found)
        return found
