"""A result record: the figures of one command, with what it takes to get them again."""

import dataclasses
import functools
import json
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

from pdejax.cli.flags import Flag
from pdejax.reporting.tables import Rows
from pdejax.runs import results

FLAG = Flag("record", str, "Add the figures, the command and the commit to this JSON Lines file.")


@dataclasses.dataclass
class Recorder:
    """Make it before an experiment trains. Without a `path` it saves no record.

    An experiment reuses the finished runs in its `folder`. So that folder lists each commit and
    machine that has worked in it, and a record names the others as "earlier".
    """

    path: str | None
    folder: Path | None = None

    def __post_init__(self) -> None:
        self.origin = {"commit": commit(), "hardware": results.hardware()}
        known = []
        if self.folder is not None:
            log = self.folder / "origins.jsonl"
            known = read(log) if log.exists() else []
            if self.origin not in known:
                _append(log, self.origin)
        self.earlier = [origin for origin in known if origin != self.origin]

    def save(self, experiment: str, rows: Rows, caption: str, counts: dict[str, int]) -> None:
        """Adds one line.

        Args:
            rows: Each has its name first, its "Seed", and its accuracies as fractions.
            counts: The examples behind each kind of accuracy, by the first word of its title.
        """
        if self.path is None:
            return
        record = {
            "command": shlex.join(["python", "-m", f"experiments.{experiment}", *sys.argv[1:]]),
            **self.origin,
            **({"earlier": self.earlier} if self.earlier else {}),
            "versions": results.versions(),
            "caption": caption,
            "counts": counts,
            "rows": [
                {k: round(v, 5) if isinstance(v, float) else v for k, v in row.items()}
                for row in rows
            ],
        }
        _append(Path(self.path).expanduser(), record)


def read(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def _append(path: Path, line: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as lines:
        lines.write(json.dumps(line, ensure_ascii=False) + "\n")


def commit() -> str:
    """Of this clone, with "-dirty" if its code has changed since. "unknown" outside a clone."""
    git = functools.partial(
        subprocess.run, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=True
    )
    try:
        head = git(["git", "rev-parse", "--short", "HEAD"]).stdout.strip()
        changed = git(["git", "status", "--porcelain", "pdejax", "experiments"]).stdout
    except (OSError, subprocess.CalledProcessError):
        return "unknown"
    return head + ("-dirty" if changed else "")
