"""The state of an audit: which examples still stand, and the errors that felled the others."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from pdejax._util import devices, keys
from pdejax._util.progress import progress_bar
from pdejax.robustness import diagnosis
from pdejax.robustness.margins import margin, wrong_classes
from pdejax.robustness.threats import Threat
from pdejax.robustness.verdicts import predict
from pdejax.robustness.victim import Victim

_VALUES_IN_A_BLOCK = 2**21


class Contest:
    """Attacks propose points, and the model itself judges them. No attack is trusted.

    Attributes:
        attacked: The model as it is best attacked, which may differ from the one that judges.
        logits: Its clean logits.
        wrong_classes: Each example's other classes, from the highest clean logit down.
        notes: What to tell the user.
    """

    def __init__(
        self,
        victim: Victim,
        threat: Threat,
        x: np.ndarray,
        labels: np.ndarray,
        row_keys: jax.Array,
        per_device: int,
        progress: bool = False,
    ) -> None:
        self.threat, self.x, self.labels, self.per_device = threat, x, labels, per_device
        self._row_keys, self._progress, self._streams = row_keys, progress, itertools.count(2)
        self.logits, self.correct = self.run(predict, victim, x, labels, row_keys)
        self.notes = diagnosis.examine_batches(victim, x, per_device, self.logits[0])
        self.attacked, notes = diagnosis.examine_outputs(self.run, victim, x, row_keys, self.logits)
        self.notes += notes
        self._judge = victim
        if self.attacked.returns_probabilities:
            self.logits, correct = self.run(predict, self.attacked, x, labels, row_keys)
            if victim.noise_samples is not None:  # The mean is of these probabilities themselves.
                self._judge, self.correct = self.attacked, correct
        self.wrong_classes = wrong_classes(self.logits, labels)

        self.robust, self.adversarial = self.correct.copy(), x.copy()
        self.counts: dict[str, int] = {}
        self._leads, self._finders = np.full(len(x), -np.inf), np.full(len(x), "", object)

    @property
    def standing(self) -> np.ndarray:
        return np.flatnonzero(self.robust)

    def blocks(self) -> list[np.ndarray]:
        """The standing examples, in parts whose points for nine targets each fit in memory."""
        batch, rows = self.per_device * jax.local_device_count(), self.standing
        size = max(_VALUES_IN_A_BLOCK // self.x[0].size, batch)
        return [rows[start : start + size] for start in range(0, len(rows), size)]

    def examine_gradients(self) -> None:
        if len(rows := self.standing):
            examples = self.x[rows], self.labels[rows], self._row_keys[rows]
            self.attacked, notes = diagnosis.examine_gradients(self.run, self.attacked, *examples)
            self.notes += notes

    def run(self, kernel: Any, shared: Any, *arrays: Any, **options: Any) -> Any:
        return devices.run_in_batches(
            kernel, shared, *arrays, per_device=self.per_device, **options
        )

    def fresh_keys(self) -> jax.Array:
        """A new key for each example."""
        return keys.fold(self._row_keys, next(self._streams))

    def attack(self, title: str, kernel: Any, rows: np.ndarray, *arrays: Any) -> Any:
        """`kernel(victim, threat, x, labels, *arrays)` on these examples."""
        with progress_bar(title, len(rows), "example", show=self._progress, leave=False) as bar:
            examples = self.x[rows], self.labels[rows], *arrays
            shared = self.attacked, self.threat
            return self.run(_Attack(kernel), shared, *examples, on_batch=bar.update)

    def offer(self, name: str, rows: np.ndarray, points: np.ndarray) -> None:
        """Takes the points that the attack `name` proposes, one for each of these examples."""
        self.counts.setdefault(name, 0)
        if not len(rows):
            return
        points = self.threat.confine(points, self.x[rows])
        if self._judge.noise_samples is None:
            self._decide(rows, points, np.full(len(rows), name))
            return
        # Judging each point would give a random model as many chances to be unlucky.
        selection_keys = keys.fold(self._row_keys, 1)[rows]
        logits = self.run(predict, self._judge, points, self.labels[rows], selection_keys)[0]
        leads = np.nan_to_num(margin(logits, self.labels[rows]), nan=np.inf)
        better = leads >= self._leads[rows]
        rows = rows[better]
        self.adversarial[rows], self._leads[rows] = points[better], leads[better]
        self._finders[rows] = name

    def finish(self) -> None:
        """Judges the best point of each example of a random model, under its clean draws."""
        if len(rows := np.flatnonzero(self._finders != "")):
            points, self.adversarial = self.adversarial[rows], self.x.copy()
            self._decide(rows, points, self._finders[rows])

    def _decide(self, rows: np.ndarray, points: np.ndarray, finders: np.ndarray) -> None:
        broken = ~self.run(predict, self._judge, points, self.labels[rows], self._row_keys[rows])[1]
        self.robust[rows[broken]], self.adversarial[rows[broken]] = False, points[broken]
        for name in finders[broken]:
            self.counts[name] += 1


@dataclasses.dataclass(frozen=True)
class _Attack:
    """An attack as a kernel. Equal attacks share their compiled code."""

    search: Callable[..., Any]

    def __call__(self, shared: tuple[Victim, Threat], *examples: Any) -> Any:
        return self.search(*shared, *examples)
