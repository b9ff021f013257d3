"""The stored results of several runs, side by side."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pdejax.data.scale import RAW
from pdejax.evaluation.measurements import Measurement, ball_of
from pdejax.reporting import figures, tables
from pdejax.runs import results
from pdejax.runs.folder import Run

_TITLES = {"clean": "Clean", "audited": "Audited", "pgd": "PGD", "corruption": "Corrupted"}


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Each run's headline measurements by its name, on one split and in one ball.

    Attributes:
        rows: For a spreadsheet: each accuracy as a fraction, with its examples and settings.
        gaps: In words, each figure that a run lacks.
    """

    headlines: dict[str, dict[str, Measurement]]
    ball: str
    rows: list[dict[str, Any]]
    table: str
    gaps: list[str]


def compare(
    runs: Sequence[Run],
    split: str | None,
    epsilon: float | None,
    norm: str,
    units: str | None = None,
) -> Comparison:
    split = _shared_split(runs, split)
    stored = [run.results() for run in runs]
    defaults = [each["pgd"]["settings"] for each in stored if "pgd" in each]
    attacks = [m["settings"] for each in stored for m in each.get("measurements", [])]
    units = units or (None if epsilon is None else RAW)
    balls = [ball_of(s) for s in [*defaults, *attacks] if s.get("norm") == norm]
    balls = [each for each in balls if units in (None, each.get("units", RAW))]
    if epsilon is None and not balls:
        raise ValueError(f"No run has been attacked in {norm} yet; run `pdejax evaluate` on them.")
    unseen: dict[str, Any] = {"norm": norm} | ({} if units == RAW else {"units": units})
    wanted = next(iter(balls), unseen) | ({} if epsilon is None else {"epsilon": epsilon})
    ball = tables.ball_in(wanted) + (f" ({wanted['columns']})" if "columns" in wanted else "")
    found = {
        str(run.folder): results.headlines(run, _rounded(each, wanted["epsilon"]), wanted, split)
        for run, each in zip(runs, stored, strict=True)
    }
    kinds = [kind for kind in _TITLES if any(kind in each for each in found.values())]
    if "clean" not in kinds:
        raise ValueError(
            f"No run has {split} results; run `pdejax evaluate --split={split}` first."
        )

    rows, lines, gaps = [], [], []
    for run, (name, own) in zip(runs, found.items(), strict=True):
        flat, minutes = run.config.flat(), sum(line["seconds"] for line in run.metrics()) / 60
        head = {
            "Run": name,
            "Method": flat["custom_method"] or flat["method"],
            "Model": flat["model"],
        }
        cells = {_TITLES[kind]: own.get(kind) for kind in kinds}
        lines.append(head | {k: _cell(m) for k, m in cells.items()} | {"Minutes": f"{minutes:.1f}"})
        rows.append(head | {"Split": split, "Ball": ball, "Minutes": minutes})
        for title, m in cells.items():
            rows[-1] |= {title: m["accuracy"] if m else "", f"{title} on": _basis(m) if m else ""}
        if missing := [title for title, m in cells.items() if m is None]:
            gaps.append(
                f"{name} has no {split} figure for {', '.join(missing)}; evaluate it first."
            )
    caption = (
        f"Accuracy in percent on the {split} set, with the examples in brackets. Attacks: {ball}."
    )
    return Comparison(found, ball, rows, f"{tables.markdown(lines)}\n\n{caption}", gaps)


def plot(found: Comparison) -> Figure:
    """A panel for each kind of accuracy, with a bar and its 95% interval for each run."""
    kinds = [kind for kind in _TITLES if any(kind in each for each in found.headlines.values())]
    count = len(found.headlines)
    figure, (axes,) = figures.panels(1, len(kinds), size=(3.2, 1.1 + 0.35 * count), sharey=True)
    for axis, kind in zip(axes, kinds, strict=True):
        for place, own in enumerate(found.headlines.values()):
            if kind in own:
                value, ends = 100 * own[kind]["accuracy"], 100 * np.array(own[kind]["interval"])
                axis.barh(
                    place, value, 0.6, xerr=abs(ends - value)[:, None], color=f"C{place % 10}"
                )
        attacked = f", {found.ball}" if kind in ("audited", "pgd") else ""
        axis.set(title=_TITLES[kind] + attacked, xlabel="Accuracy, %", xlim=(0, 100))
        axis.grid(axis="x", alpha=0.3)
    axes[0].set_yticks(range(count), list(found.headlines), parse_math=False)
    axes[0].set_ylim(count - 0.5, -0.5)
    return figure


def _shared_split(runs: Sequence[Run], split: str | None) -> str:
    """Figures are compared only if they are on the same examples."""
    first = runs[0]
    split = split or ("validation" if first.config.validation_size else "test")
    shared = ("data_seed",) if split in ("test", "all") else ("data_seed", "validation_size")
    for run in runs:
        if not run.is_finished():
            raise ValueError(f"{run.folder} is unfinished; resume it, or leave it out.")
        if differences := run.differences(first.config, first.data, only=shared):
            raise ValueError(
                f"{run.folder} has another {split} set than {first.folder}: "
                f"{'; '.join(differences)}."
            )
    return split


def _rounded(record: dict[str, Any], epsilon: float) -> list[Measurement]:
    """The measurements, with a radius such as 0.03137 taken for the 8/255 that it stands for."""

    def snapped(settings: dict[str, Any]) -> dict[str, Any]:
        is_near = math.isclose(settings.get("epsilon", math.nan), epsilon, rel_tol=1e-3)
        return settings | {"epsilon": epsilon} if is_near else settings

    return [m | {"settings": snapped(m["settings"])} for m in record.get("measurements", [])]


def _basis(measurement: Measurement) -> str:
    settings = measurement["settings"]
    steps = settings.get("num_steps") and f"{settings['num_steps']} steps"
    detail = settings.get("level") or settings.get("source") or steps
    return f"{measurement['num_examples']:,}" + (f", {detail}" if detail else "")


def _cell(measurement: Measurement | None) -> str:
    return f"{100 * measurement['accuracy']:.1f} ({_basis(measurement)})" if measurement else ""
