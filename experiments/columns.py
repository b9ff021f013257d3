"""The columns of the paper's Tables 1 and 2, with the audit beside each."""

import dataclasses

from pdejax.cli import training_flags
from pdejax.data import Dataset, scale
from pdejax.ops import checks, options
from pdejax.ops.options import option
from pdejax.reporting import tables
from pdejax.robustness.suite import LEVELS
from pdejax.training.attack_options import Attack
from pdejax.training.config import Config
from pdejax.training.evaluation import Evaluation
from pdejax.training.run_folder import Run

_IMAGE_BALLS = (("linf", 4 / 255), ("linf", 8 / 255), ("l2", 0.5))
_MOON_BALLS = (("linf", 0.2),)


@dataclasses.dataclass(frozen=True)
class Columns:
    audit: str = option("standard", "The audit's level.", choices=(*LEVELS, "none"))
    num_examples: int = option(
        10_000, "PGD attacks the first so many examples.", check=checks.count
    )
    num_audited: int = option(1000, "The audit takes the first so many.", check=checks.count)
    num_draws: int | None = option(
        None, training_flags.NUM_DRAWS.help, check=options.natural_number
    )

    def caption(self, config: Config, dataset: Dataset) -> str:
        size = config.validation_size or len(dataset.test)
        split = "validation" if config.validation_size else "test"
        audited = "" if self.audit == "none" else f", the audit on {min(size, self.num_audited):,}"
        return (
            f"Accuracy in percent on {size:,} {split} examples; "
            f"PGD on the first {min(size, self.num_examples):,}{audited}."
        )

    def measure(self, run: Run, dataset: Dataset) -> dict[str, float]:
        """Each accuracy under its title. Attacks that the run has already had are not repeated."""
        evaluation = Evaluation(run, dataset, num_draws=self.num_draws)
        found = {"Clean": evaluation.clean()["accuracy"]}
        for norm, radius in _IMAGE_BALLS if dataset.is_images else _MOON_BALLS:
            epsilon = scale.scaled(radius, dataset)
            ball = tables.ball(norm, epsilon)
            attack = Attack(epsilon=epsilon, norm=norm, num_examples=self.num_examples)
            if self.audit != "none":
                few = dataclasses.replace(attack, num_examples=self.num_audited)
                found[f"Audited ({self.audit}), {ball}"] = evaluation.accuracy(few, self.audit)
            found[f"PGD, {ball}"] = evaluation.accuracy(attack)
        return found
