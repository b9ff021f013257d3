"""Writes `metrics.jsonl` and, if asked, the same figures for TensorBoard."""

import json
import shutil
from typing import Any, Self

from pdejax._util import files, hosts
from pdejax.training.run_folder import Run


def tensorboard_writer() -> Any:
    try:
        from tensorboardX import SummaryWriter
    except ImportError as error:
        raise ValueError("--tensorboard needs tensorboardX: pip install tensorboardX.") from error
    return SummaryWriter


class MetricsLog:
    """The log of a stage that goes on from `step`. What it logged later is to come again."""

    def __init__(self, run: Run, stage_name: str, step: int, tensorboard: bool) -> None:
        self._path, self._stage_name = run.folder / "metrics.jsonl", stage_name
        self._board: Any = None
        with hosts.together():
            if not hosts.is_first():
                return
            kept = [m for m in run.metrics() if m["stage"] != stage_name or m["step"] <= step]
            files.write(self._path, "".join(json.dumps(line) + "\n" for line in kept))
            if tensorboard:
                folder = run.folder / "tensorboard" / stage_name
                shutil.rmtree(folder, ignore_errors=True)
                self._board = tensorboard_writer()(str(folder.absolute()), flush_secs=10)
                for line in kept:
                    self._show(line)

    def write(self, step: int, epoch: float, figures: dict[str, float]) -> None:
        line = {"stage": self._stage_name, "step": step, "epoch": epoch, **figures}
        try:
            with self._path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(line) + "\n")
        except OSError as error:
            raise OSError(
                f"Could not write {self._path}: {error.strerror}. The checkpoints are kept; mend "
                "that and repeat the command."
            ) from error
        self._show(line)

    def _show(self, line: dict[str, Any]) -> None:
        if self._board is not None and line["stage"] == self._stage_name:
            for name in line.keys() - {"stage", "step"}:
                self._board.add_scalar(name, line[name], line["step"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._board is not None:
            self._board.close()
