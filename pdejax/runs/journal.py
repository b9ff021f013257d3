"""A stage's log and checkpoints in its run folder and, if asked, the log for TensorBoard."""

import json
import shutil
from typing import Any

from pdejax._util import files, hosts
from pdejax.runs import items
from pdejax.runs.folder import Run
from pdejax.training.journal import Best, Journal, Line
from pdejax.training.step import State


def tensorboard_writer() -> Any:
    try:
        from tensorboardX import SummaryWriter
    except ImportError as error:
        raise ValueError("--tensorboard needs tensorboardX: pip install tensorboardX.") from error
    return SummaryWriter


class FolderJournal(Journal):
    """With several processes, all resume from the folder, and the first alone writes."""

    def __init__(self, run: Run, name: str, tensorboard: bool = False) -> None:
        super().__init__(name)
        self._run, self._checkpoints = run, run.checkpoints(name)
        self._path, self._tensorboard = run.folder / "metrics.jsonl", tensorboard
        self._board: Any = None

    def resume(self, start: State) -> tuple[State, Best | None]:
        with hosts.together():
            if hosts.is_first() and self._checkpoints.latest_step() is None:
                self.save(start, None)
        with hosts.together():
            self.saved = self._checkpoints.latest_step()
            if self.saved is None:
                raise ValueError(
                    f"All processes must share {self._run.folder}, on one file system."
                )
            resumed = items.restore_state(self._checkpoints, self.saved, start)
            if hosts.is_first():
                self._rewind(self.saved)
        return resumed

    def log(self, line: Line) -> None:
        super().log(line)
        try:
            with self._path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(line) + "\n")
        except OSError as error:
            raise OSError(
                f"Could not write {self._path}: {error.strerror}. The checkpoints are kept; mend "
                "that and repeat the command."
            ) from error
        self._show(line)

    def save(self, state: State, best: Best | None) -> None:
        items.save_state(self._checkpoints, state, best, self._run.needs_code)

    def close(self) -> None:
        if self._board is not None:
            self._board.close()

    def _rewind(self, step: int) -> None:
        """What the stage logged after its last checkpoint is to come again."""
        kept = [m for m in self._run.metrics() if m["stage"] != self.name or m["step"] <= step]
        files.write(self._path, "".join(json.dumps(line) + "\n" for line in kept))
        self.lines = [line for line in kept if line["stage"] == self.name]
        if self._tensorboard:
            folder = self._run.folder / "tensorboard" / self.name
            shutil.rmtree(folder, ignore_errors=True)
            self._board = tensorboard_writer()(str(folder.absolute()), flush_secs=10)
            for line in self.lines:
                self._show(line)

    def _show(self, line: Line) -> None:
        if self._board is not None:
            for name in line.keys() - {"stage", "step"}:
                self._board.add_scalar(name, line[name], line["step"])
