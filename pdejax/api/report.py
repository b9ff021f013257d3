"""What `pdejax.evaluate` gives."""

import dataclasses
import io
import os

import numpy as np

from pdejax._util import files
from pdejax.evaluation.measurements import Measurement
from pdejax.reporting import tables
from pdejax.runs.folder import output_path, write_json

FILES = ("report.json", "examples.csv", "adversarial.npz")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Report:
    """The figures of one evaluation. It prints as a table. Accuracies are fractions.

    The arrays have an entry for each example, in the order of the source.

    Attributes:
        split: What was measured on, such as "test".
        epsilon, norm: The ball of `audited_accuracy`, `pgd_accuracy` and `robust`.
        units: Those of `epsilon`: "raw", or on a table "deviations" of each column.
        audited_accuracy: None with `audit="none"`.
        balanced_accuracy: The mean of `class_accuracies`, the clean accuracy of each class.
        rows: The place of each example in its source, or in the source's own test part, from 0.
        labels, predictions: Places in `class_names`. A prediction is -1 where a logit is NaN.
        attacked: The places in these arrays of the examples that were attacked.
        robust: For each of `attacked`, whether it withstood the audit, or without one PGD.
        adversarial: For each of `attacked`, the error that the audit found, or else the input.
        measurements: Every figure, with its settings and interval, as `results.json` holds it.
    """

    split: str
    epsilon: float
    norm: str
    units: str
    clean_accuracy: float
    audited_accuracy: float | None
    pgd_accuracy: float
    balanced_accuracy: float
    class_accuracies: dict[str, float]
    class_audited_accuracies: dict[str, float] | None
    class_names: tuple[str, ...]
    rows: np.ndarray
    labels: np.ndarray
    predictions: np.ndarray
    attacked: np.ndarray
    robust: np.ndarray
    adversarial: np.ndarray | None
    measurements: list[Measurement]
    _text: str

    @property
    def correct(self) -> np.ndarray:
        return np.asarray(self.predictions == self.labels)

    def __repr__(self) -> str:
        return self._text

    def _repr_markdown_(self) -> str:
        return self._text


def save(report: Report, output: str | os.PathLike[str]) -> None:
    """Writes the figures, a line for each example and the adversarial examples to a folder."""
    figures, examples, errors = (output_path(files.local(output) / name) for name in FILES)
    figures.parent.mkdir(parents=True, exist_ok=True)
    write_json(figures, {"measurements": report.measurements})
    names = [*report.class_names, "NaN"]
    robust = dict(zip(report.attacked.tolist(), report.robust.tolist(), strict=True))
    columns = zip(report.rows.tolist(), report.labels, report.predictions, strict=True)
    lines = [
        {"row": row, "label": names[label], "prediction": names[predicted]}
        | {"correct": int(label == predicted), "robust": int(robust[i]) if i in robust else ""}
        for i, (row, label, predicted) in enumerate(columns)
    ]
    files.write(examples, tables.csv_text(lines))
    if report.adversarial is None:
        errors.unlink(missing_ok=True)  # An earlier evaluation's would pass for this one's.
        return
    broken, content = report.correct[report.attacked] & ~report.robust, io.BytesIO()
    places = report.attacked[broken]
    np.savez(
        content, x=report.adversarial[broken], y=report.labels[places], rows=report.rows[places]
    )
    files.write(errors, content.getvalue())
