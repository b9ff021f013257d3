"""Tables as Markdown, which also reads well in a terminal, and as CSV."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pdejax._util import files

Rows = Sequence[Mapping[str, Any]]

NORM_NAMES = {"linf": "ℓ∞", "l2": "ℓ2", "l1": "ℓ1"}
_ORDER = ("clean", "audit", "pgd", "curve", "certified")  # The audit is the headline.


def markdown(rows: Rows) -> str:
    """One column for each key of the first row."""
    lines = [list(rows[0]), *([str(row[name]) for name in rows[0]] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def save(stem: Path, table: str, rows: Rows) -> None:
    """Writes the table for people to `stem.md`, and the rows behind it to `stem.csv`."""
    files.write(stem.with_suffix(".md"), table + "\n")
    files.write(stem.with_suffix(".csv"), csv_text(rows))


def csv_text(rows: Rows) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def inert(value: Any) -> Any:
        risky = isinstance(value, str) and re.match(r"[\t\r\n]|\s*[-+=@]", value)
        return f"'{value}" if risky and not re.fullmatch(r"-\d+", value) else value

    text = io.StringIO()
    lines = [list(rows[0]), *([row[name] for name in rows[0]] for row in rows)]
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows([inert(value) for value in line] for line in lines)
    return text.getvalue()


def _mean_and_spread(fractions: Sequence[float]) -> str:
    """In percent, with the standard deviation if there are several."""
    percent = 100 * np.asarray(fractions)
    spread = f" ± {percent.std(ddof=1):.1f}" if len(percent) > 1 else ""
    return f"{percent.mean():.1f}{spread}"


def means(records: Rows, name: str, measures: Mapping[str, str]) -> Rows:
    """A row for each distinct `name`, and a column, under its title, for each measure."""
    return [
        {name.capitalize(): value}
        | {
            title: _mean_and_spread([r[key] for r in records if r[name] == value])
            for key, title in measures.items()
        }
        for value in dict.fromkeys(record[name] for record in records)
    ]


def summary(records: Rows, name: str, measures: Mapping[str, str]) -> str:
    return markdown(means(records, name, measures))


def length(value: float) -> str:
    """A radius as people write it: 4/255, but 0.2."""
    levels = value * 255
    is_round = abs(round(value, 4) - value) < 1e-12
    return (
        f"{levels:.4g}/255"
        if not is_round and np.isclose(levels, round(levels, 2))
        else f"{value:.4g}"
    )


def ball(norm: str, epsilon: float, units: str | None = None) -> str:
    return f"{NORM_NAMES[norm]} {length(epsilon)}" + " deviations" * (units == "deviations")


def ball_in(settings: Mapping[str, Any]) -> str:
    return ball(settings["norm"], settings["epsilon"], settings.get("units"))


def curve_name(settings: Mapping[str, Any]) -> str:
    names = {"pgd": "PGD", "min_distance": "nearest errors"}
    return names.get(settings["attack"]) or f"audited ({settings['level']})"


def _title(measurement: Mapping[str, Any]) -> str:
    time = measurement["settings"].get("time")
    return kind_name(measurement) + ("" if time is None else f", at t = {time:g}")


def kind_name(measurement: Mapping[str, Any]) -> str:
    settings = measurement["settings"]
    if measurement["kind"] == "pgd":
        return f"PGD-{settings['num_steps']}, {ball_in(settings)}"
    if measurement["kind"] == "audit":
        return f"audited ({settings['level']}), {ball_in(settings)}"
    if measurement["kind"] == "curve":
        return f"curve: {curve_name(settings)}, {ball_in(settings)}"
    if measurement["kind"] == "certified":
        within = ball("l2", settings["radius"], settings.get("units"))
        title = f"certified, {within}, noise {settings['noise_std']:g}"
        votes = measurement.get("mean_samples")
        return title if votes is None else f"{title}, {votes:,.0f} votes on average"
    return str(measurement["kind"])


def measurements(found: Rows) -> str:
    """The table that `pdejax train` and `pdejax evaluate` print."""
    return markdown(
        [
            {
                "Accuracy": _title(m),
                "%": f"{100 * m['accuracy']:.1f}",
                "95% interval": "{:.1f} to {:.1f}".format(*(100 * end for end in m["interval"])),
                "Balanced, %": f"{100 * m['balanced_accuracy']:.1f}"
                if "balanced_accuracy" in m
                else "",
                "Examples": f"{m['num_examples']:,} {m['split']}",
            }
            for m in sorted(found, key=lambda m: _ORDER.index(m["kind"]))
        ]
    )


def classes(found: Rows) -> str:
    """A row for each class, and a column for each measurement that has figures by class."""
    columns = sorted(
        (m for m in found if "class_accuracies" in m), key=lambda m: _ORDER.index(m["kind"])
    )
    shares = {_title(m): m["class_accuracies"] for m in columns}
    return markdown(
        [
            {"Class": name}
            | {title: f"{100 * of[name]:.1f}" if name in of else "" for title, of in shares.items()}
            for name in columns[0]["class_accuracies"]
        ]
    )


def times(pairs: Sequence[Rows]) -> str:
    """A row for each time, from its clean accuracy and its accuracy under attack."""
    return markdown(
        [
            {"t": f"{pair[0]['settings']['time']:g}"}
            | {f"{kind_name(m)}, %": f"{100 * m['accuracy']:.1f}" for m in pair}
            for pair in pairs
        ]
    )


def solution_distances(found: Rows) -> str:
    return markdown(
        [
            {
                "t": f"{m['settings']['time']:g}",
                "Network to solution": f"{m['distance']:.3f}",
                "Base to solution": f"{m['base_distance']:.3f}",
                "Sampling error": f"{m['sampling_error']:.3f}",
                "Same class, %": f"{100 * m['agreement']:.1f}",
                "Solution's accuracy, %": f"{100 * m['accuracy']:.1f}",
            }
            for m in found
        ]
    )
