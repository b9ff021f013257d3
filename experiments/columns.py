"""The columns of the paper's Tables 1 and 2, with the audit beside each."""

import dataclasses

import numpy as np

from pdejax._util import checks, options
from pdejax._util.options import option
from pdejax.cli import training_flags
from pdejax.data import Dataset, scale
from pdejax.evaluation import corruption
from pdejax.evaluation.attack_options import Attack, Certification
from pdejax.evaluation.certificates import certified_accuracy
from pdejax.evaluation.corruption import Benchmark
from pdejax.evaluation.measurements import Measurement
from pdejax.reporting import tables
from pdejax.robustness.suite import LEVELS
from pdejax.robustness.threats import NORMS
from pdejax.runs.config import Config
from pdejax.runs.evaluation import RunEvaluation
from pdejax.runs.folder import Run

_IMAGE_BALLS = (("linf", 4 / 255), ("linf", 8 / 255), ("l2", 0.5))
_MOON_BALLS = (("linf", 0.2),)


@dataclasses.dataclass(frozen=True)
class Columns:
    audit: str = option("standard", "The audit's level.", choices=(*LEVELS, "none"))
    num_examples: int = option(
        10_000, "PGD attacks the first so many examples.", check=checks.count
    )
    num_audited: int = option(1000, "The audit takes the first so many.", check=checks.count)
    num_balls: int = option(
        3,
        "Attack in the first so many of ℓ∞ 4/255, ℓ∞ 8/255, ℓ2 0.5.",
        check=options.natural_number,
    )
    audit_epsilon: float | None = option(
        None, "Attack at this one radius instead.", check=checks.positive
    )
    audit_norm: str = option("linf", "The norm of that radius.", choices=NORMS)
    certified_radius: float | None = option(
        None,
        "Also certify at this ℓ2 radius, under each row's training noise or the usual one.",
        check=checks.positive,
    )
    num_certified: int = option(500, "Certify the first so many examples.", check=checks.count)
    num_votes: int = option(100_000, "The most votes for one certificate.", check=checks.count)
    num_corrupted: int = option(
        0,
        "Also take so many examples under the generated corruptions.",
        check=options.natural_number,
    )
    num_draws: int | None = option(
        None, training_flags.NUM_DRAWS.help, check=options.natural_number
    )

    def __post_init__(self) -> None:
        if self.audit_epsilon is None and self.audit_norm != "linf":
            raise ValueError(f"--audit_norm={self.audit_norm} needs an --audit_epsilon.")

    def balls(self, dataset: Dataset) -> list[tuple[str, float]]:
        """Each norm and radius to attack, in the units of `dataset`."""
        if self.audit_epsilon is not None:
            return [(self.audit_norm, self.audit_epsilon)][: self.num_balls]
        usual = (_IMAGE_BALLS if dataset.is_images else _MOON_BALLS)[: self.num_balls]
        return [(norm, scale.scaled(size, dataset, units=dataset.units)) for norm, size in usual]

    def counts(self, config: Config, dataset: Dataset) -> dict[str, int]:
        """The examples behind each kind of column, by the first word of its title."""
        size = config.validation_size or len(dataset.test)
        wanted = {
            "Clean": size,
            "PGD": self.num_balls and self.num_examples,
            "Audited": self.num_balls and self.audit != "none" and self.num_audited,
            "Certified": self.num_certified if self.certified_radius else 0,
            "Corrupted": self.num_corrupted,
        }
        return {kind: min(size, count) for kind, count in wanted.items() if count}

    def caption(self, config: Config, dataset: Dataset) -> str:
        counts = self.counts(config, dataset)
        split = "validation" if config.validation_size else "test"
        first = f"Accuracy in percent on {counts.pop('Clean'):,} {split} examples"
        return "; ".join([first, *(f"{k} on the first {n:,}" for k, n in counts.items())]) + "."

    def measure(self, run: Run, dataset: Dataset) -> dict[str, float]:
        """Each accuracy under its title. What the run has already stored is not measured again."""
        evaluation = RunEvaluation(run, dataset, num_draws=self.num_draws)
        found = {"Clean": evaluation.clean()["accuracy"]}
        units = evaluation.dataset.units
        for norm, epsilon in self.balls(evaluation.dataset):
            ball = tables.ball(norm, epsilon, units)
            attack = Attack(epsilon, norm, num_examples=self.num_examples, units=units)
            if self.audit != "none":
                few = dataclasses.replace(attack, num_examples=self.num_audited)
                found[f"Audited ({self.audit}), {ball}"] = evaluation.accuracy(few, self.audit)
            found[f"PGD, {ball}"] = evaluation.accuracy(attack)
        if self.certified_radius:
            wanted = Certification(
                None, self.certified_radius, self.num_votes, num_certified=self.num_certified
            )
            ball = tables.ball("l2", self.certified_radius, units)
            found[f"Certified, {ball}"] = certified_accuracy(evaluation, wanted, units)["accuracy"]
        if self.num_corrupted:
            sets = Benchmark(num_corrupted=self.num_corrupted).sets(evaluation.sample, seed=0)
            (record,) = corruption.measure([evaluation], sets)
            evaluation.store(record)
            found |= {"Corrupted": record["accuracy"], **without_noises(record)}
        return found


def without_noises(record: Measurement) -> dict[str, float]:
    """The fair column for a method that trains with noise. Empty if all corruptions are noises."""
    others = [record["accuracies"][name] for name in record["averaged"] if "noise" not in name]
    return {"Corrupted, no noises": float(np.mean(others))} if others else {}
