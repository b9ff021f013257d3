"""Clean and robust accuracy on the validation set, while a network trains."""

import dataclasses
import warnings
from typing import Any

import numpy as np

from pdejax.data import Split
from pdejax.evaluation import scoring
from pdejax.models.classifier import Classifier

CLEAN, ROBUST = "validation_accuracy", "validation_robust_accuracy"

_LOGS_PER_STAGE = 100
SCORED, _ATTACKED = 500, 256  # Examples, at most.
_TRAINED_PER_SCORED = 8  # At least, for each draw, so that scoring does not slow a short stage.
_ATTACK_DRAWS = 4
_LEAST_LEAD = 10  # Examples. A smaller lead over a constant answer may be luck.


@dataclasses.dataclass(frozen=True)
class Monitor:
    """Scores the classifier at each line of the log, and attacks it at `robust_checks` of them.

    Attributes:
        passes: The forward passes in one prediction.
        best_by: The figure by which the best weights are kept, if they are.
    """

    validation: Split
    num_steps: int
    batch_size: int
    passes: int
    attack: scoring.PgdSettings
    robust_checks: int
    best_by: str | None = None

    @property
    def every(self) -> int:
        trained = _TRAINED_PER_SCORED * self.passes * min(len(self.validation), SCORED)
        return max(-(-self.num_steps // _LOGS_PER_STAGE), trained // self.batch_size)

    def __call__(
        self, fn: Classifier, step: int, earlier: list[dict[str, Any]]
    ) -> dict[str, float]:
        if not len(self.validation):
            return {}
        correct, loss = scoring.clean(fn, self.validation[:SCORED])
        found = {CLEAN: float(correct.mean()), "validation_loss": float(loss.mean())}
        if step in self._attacked_steps():
            cheaper = dataclasses.replace(fn, num_draws=min(fn.num_draws, _ATTACK_DRAWS))
            robust = scoring.under_pgd(
                cheaper, self.validation[:_ATTACKED], self.attack, progress=False
            )
            found[ROBUST] = float(robust.mean())
            self._warn_of_collapse(
                [line for line in earlier if ROBUST in line], found[ROBUST], step
            )
        return found

    def _attacked_steps(self) -> list[int]:
        """Evenly spread over the regular lines, and ending at the last step."""
        count, checks = -(-self.num_steps // self.every), self.robust_checks
        lines = (-(-count * check // checks) for check in range(1, checks + 1))
        return [min(line * self.every, self.num_steps) for line in lines]

    def _warn_of_collapse(self, earlier: list[dict[str, Any]], now: float, step: int) -> None:
        if not earlier:
            return
        labels, peak = self.validation.labels[:_ATTACKED], max(earlier, key=lambda m: m[ROBUST])
        chance = np.bincount(labels).max() / len(labels)
        # Half is lost, or nearly all of the lead over a constant answer, which no attack changes.
        floor = max(peak[ROBUST] / 2, chance + (peak[ROBUST] - chance) / 5)
        lead = max(0.1, _LEAST_LEAD / len(labels))
        if peak[ROBUST] > chance + lead and now < floor <= earlier[-1][ROBUST]:
            remedy = "" if self.best_by == ROBUST else " --keep_best=robust would keep the peak."
            warnings.warn(
                f"Robust accuracy on the validation set collapsed from {peak[ROBUST]:.1%} at step "
                f"{peak['step']} to {now:.1%} at step {step}.{remedy}",
                stacklevel=2,
            )
