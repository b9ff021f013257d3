"""A result record: the figures of one command, with what it takes to get them again."""

import functools
import json
import shlex
import subprocess
import sys
from pathlib import Path

from pdejax.cli.flags import Flag
from pdejax.reporting.tables import Rows
from pdejax.training import results

FLAG = Flag("record", str, "Add the figures, the command and the commit to this JSON Lines file.")


def save(
    path: str | None, experiment: str, rows: Rows, caption: str, counts: dict[str, int]
) -> None:
    """Does nothing without a `path`.

    Args:
        rows: Each has its name first, its "Seed", and its accuracies as fractions.
        counts: The examples behind each kind of accuracy, by the first word of its title.
    """
    if path is None:
        return
    record = {
        "command": shlex.join(["python", "-m", f"experiments.{experiment}", *sys.argv[1:]]),
        "commit": commit(),
        "hardware": results.hardware(),
        "versions": results.versions(),
        "caption": caption,
        "counts": counts,
        "rows": [
            {k: round(v, 5) if isinstance(v, float) else v for k, v in row.items()} for row in rows
        ],
    }
    (file := Path(path).expanduser()).parent.mkdir(parents=True, exist_ok=True)
    with file.open("a", encoding="utf-8") as lines:
        lines.write(json.dumps(record, ensure_ascii=False) + "\n")


def commit() -> str | None:
    """Of this clone, with "-dirty" if its code has changed since. None outside a clone."""
    git = functools.partial(
        subprocess.run, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=True
    )
    try:
        head = git(["git", "rev-parse", "--short", "HEAD"]).stdout.strip()
        changed = git(["git", "status", "--porcelain", "pdejax", "experiments"]).stdout
    except (OSError, subprocess.CalledProcessError):
        return None
    return head + ("-dirty" if changed else "")
