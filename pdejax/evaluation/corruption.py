"""The corruption benchmark, for one run or for several on the same sets."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from pdejax._util import checks, files
from pdejax._util.options import option
from pdejax._util.progress import progress_bar
from pdejax.data import corrupted
from pdejax.data.corrupted import SEVERITIES, CorruptedSets
from pdejax.data.corruptions.constants import BENCHMARK
from pdejax.evaluation import scoring
from pdejax.evaluation.evaluation import Evaluation
from pdejax.evaluation.measurements import Measurement, measurement
from pdejax.evaluation.sample import Sample
from pdejax.robustness.corruption_error import mce, relative_mce


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """Which corrupted sets to measure on."""

    corruptions: str = option(
        "generated",
        "'generated', or the folder of CIFAR-10-C, CIFAR-100-C, Tiny-ImageNet-C or ImageNet-C.",
    )
    corruption_names: tuple[str, ...] = option(
        ("benchmark",), "Names such as fog,snow; or 'benchmark' for its 15, or 'all' for 19."
    )
    num_corrupted: int | None = option(
        None, "Take the first so many examples of each set, not all.", check=checks.count
    )

    def sets(self, sample: Sample, seed: int) -> CorruptedSets:
        given = self.corruption_names
        names = corrupted.corruption_names(given.split(",") if isinstance(given, str) else given)
        if self.corruptions == "generated":
            return corrupted.Generated(names, sample.examples[: self.num_corrupted], seed)
        # ImageNet's validation folder is measured whole, and is the test set of ImageNet-C.
        is_whole = sample.name.startswith("all") and sample.trained_on is None
        if not (sample.name.startswith("test") or is_whole):
            raise ValueError(
                f"The benchmark's files hold the test set, but this is the {sample.name} set. Use "
                "--split=test, or --corruptions=generated."
            )
        dataset, folder = sample.dataset, files.local(self.corruptions)
        test = sample.examples[np.argsort(sample.rows)] if is_whole else dataset.test.readable()
        return corrupted.read_corrupted(
            folder, names, test, dataset.class_names, self.num_corrupted, dataset.reading
        )


def measure(evaluations: Sequence[Evaluation], sets: CorruptedSets) -> list[Measurement]:
    """Each run's record. A set is made once for all runs, and none that has it stored is redone."""
    found = [each.stored("corruption", sets.size, **_settings(sets)) for each in evaluations]
    missing = [each for each, old in zip(evaluations, found, strict=True) if old is None]
    scores = iter(score(missing, sets))
    pairs = zip(evaluations, found, strict=True)
    return [old or record_of(each, sets, next(scores)) for each, old in pairs]


def score(evaluations: Sequence[Evaluation], sets: CorruptedSets) -> list[np.ndarray]:
    """For each run, whether it is right, as `[corruptions, severities, examples]`."""
    if not evaluations:
        return []
    correct: list[list[np.ndarray]] = [[] for _ in evaluations]
    with progress_bar("corruptions", len(sets.names) * len(SEVERITIES), "set") as bar:
        for name in sets.names:
            for severity in SEVERITIES:
                for examples in sets.blocks(name, severity):
                    for each, rows in zip(evaluations, correct, strict=True):
                        rows.append(scoring.clean(each.fn, examples)[0])
                bar.update()
    return [np.concatenate(rows).reshape(len(sets.names), len(SEVERITIES), -1) for rows in correct]


def against(found: Measurement, baseline: Measurement) -> dict[str, float | None]:
    """mCE and relative mCE over the corruptions of the mean, as fractions of the baseline's."""
    ours, theirs = (
        np.array([record["accuracies"][name] for name in found["averaged"]])
        for record in (found, baseline)
    )
    clean = {"clean": found["clean_accuracy"], "baseline_clean": baseline["clean_accuracy"]}
    return {
        "mce": mce(ours, theirs),
        "severity5_mce": mce(ours[:, -1], theirs[:, -1]),
        "relative_mce": relative_mce(ours, theirs, **clean),
    }


def _settings(sets: CorruptedSets) -> dict[str, Any]:
    return {**sets.settings, "names": list(sets.names)}


def record_of(evaluation: Evaluation, sets: CorruptedSets, correct: np.ndarray) -> Measurement:
    """The record of what `score` gave."""
    averaged = [name for name in sets.names if name in BENCHMARK] or list(sets.names)
    counted = correct[[sets.names.index(name) for name in averaged]]
    record = measurement(
        "corruption",
        evaluation.split_name,
        counted.mean((0, 1)),
        **_settings(sets),
        **evaluation.model_settings,
    )
    return record | {
        "mean_error": 1 - record["accuracy"],
        "severity5_accuracy": float(counted[:, -1].mean()),
        "clean_accuracy": float(scoring.clean(evaluation.fn, sets.clean)[0].mean()),
        "averaged": averaged,
        "accuracies": dict(zip(sets.names, correct.mean(2).tolist(), strict=True)),
    }
