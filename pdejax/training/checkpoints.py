"""The Orbax checkpoints of one stage."""

import json
import os
import shutil
import tempfile
import warnings
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from pdejax._util import files
from pdejax._util.types import PyTree
from pdejax.models import Weights
from pdejax.training.step import State

_KEPT = 2
_PROBE_BYTES = 2**20
_CHECKSUMS = "checksums.json"


class Checkpoints:
    """Folders named by step, each with the items `weights` and `optimizer`, and their checksums.

    The items hold host arrays, so they open on any number and kind of devices. A folder gets its
    name only once it is whole, and loses it before it is deleted.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()  # Orbax fails in the background on a relative path.

    def latest_step(self) -> int | None:
        """That of the last checkpoint that is not damaged, or None if none was saved."""
        steps = self._steps()
        step = next((step for step in steps if self._is_whole(step)), None)
        if steps and step is None:
            raise ValueError(
                f"Every checkpoint in {self._folder} is damaged. Restore it from a copy, or move "
                "it away to train that stage again."
            )
        if steps and step != steps[0]:
            warnings.warn(
                f"The checkpoint {self._folder / str(steps[0])} is damaged; using step {step}.",
                stacklevel=1,
            )
        return step

    def save(self, step: int, state: State | Weights) -> None:
        items, partial = jax.device_get(_items(state)), self._folder / f"{step}.partial"
        try:
            self._tidy()
            partial.mkdir(parents=True)
            _check_room(partial, sum(leaf.nbytes for leaf in jax.tree.leaves(items)))
            with _checkpointer() as writer:
                for name, item in items.items():
                    writer.save(partial / name, args=ocp.args.StandardSave(item))
            written = [path for path in partial.rglob("*") if path.is_file()]
            sums = {p.relative_to(partial).as_posix(): _checksum(p, sync=True) for p in written}
            files.write(partial / _CHECKSUMS, json.dumps(sums, indent=2) + "\n")
            partial.rename(self._folder / str(step))
        except Exception as error:  # Orbax and TensorStore raise many kinds.
            shutil.rmtree(partial, ignore_errors=True)
            cause = getattr(error, "strerror", None) or str(error).partition(" [")[0].rstrip(".")
            raise OSError(
                f"Could not save step {step} in {self._folder}: {cause}. The earlier checkpoints "
                "are kept. If the disk is full or read-only, mend that and repeat the command."
            ) from error
        for old in self._steps()[_KEPT:]:
            shutil.rmtree((self._folder / str(old)).rename(self._folder / f"{old}.partial"))

    def restore_weights(self, step: int, like: Weights) -> Weights:
        return Weights(**self._restore(step, _items(like))["weights"])

    def restore_state(self, step: int, like: State) -> State:
        items = self._restore(step, _items(like))
        counter: Any = np.int32(step)
        weights, optimizer = Weights(**items["weights"]), items["optimizer"]
        return State(counter, weights, optimizer["state"], optimizer.get("side"))

    def _steps(self) -> list[int]:
        """The latest first."""
        names = (path.name for path in self._folder.glob("*"))
        return sorted((int(name) for name in names if name.isdecimal()), reverse=True)

    def _is_whole(self, step: int) -> bool:
        folder = self._folder / str(step)
        try:
            sums = json.loads((folder / _CHECKSUMS).read_bytes())
            return bool(sums) and all(_checksum(folder / name) == sums[name] for name in sums)
        except PermissionError:
            raise
        except (OSError, ValueError, TypeError):
            return False

    def _tidy(self) -> None:
        """Deletes what a killed save left, and sets damaged checkpoints aside."""
        for path in self._folder.glob("*.partial"):
            shutil.rmtree(path)
        for step in self._steps():
            if not self._is_whole(step):
                shutil.rmtree(self._folder / f"{step}.damaged", ignore_errors=True)
                (self._folder / str(step)).rename(self._folder / f"{step}.damaged")

    def _restore(self, step: int, likes: dict[str, PyTree]) -> Any:
        targets = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), likes)
        folder = self._folder / str(step)
        try:
            with _checkpointer() as reader:
                return {
                    name: reader.restore(folder / name, args=ocp.args.StandardRestore(target))
                    for name, target in targets.items()
                }
        except Exception as error:
            raise ValueError(
                f"The checkpoint {folder} does not fit config.json "
                f"({type(error).__name__}). Was either changed?"
            ) from error


def _items(state: State | Weights) -> dict[str, PyTree]:
    if isinstance(state, Weights):
        return {"weights": state._asdict()}
    side = {} if state.side is None else {"side": state.side}
    return {"weights": state.weights._asdict(), "optimizer": {"state": state.optimizer, **side}}


def _checkpointer() -> ocp.Checkpointer:
    """One that waits for no other process."""
    index = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=index, active_processes={index})
    handler = ocp.StandardCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _check_room(folder: Path, num_bytes: int) -> None:
    """Meets a full disk or a quota here, since Orbax would meet it with pages of tracebacks."""
    with tempfile.TemporaryFile(dir=folder) as file:
        for _ in range(1 + num_bytes // _PROBE_BYTES):
            file.write(os.urandom(_PROBE_BYTES))  # A file system may store zeros in no room.


def _checksum(path: Path, sync: bool = False) -> str:
    crc = 0
    with path.open("r+b" if sync else "rb") as file:
        while chunk := file.read(2**22):
            crc = zlib.crc32(chunk, crc)
        if sync:
            os.fsync(file.fileno())
    return f"{crc:08x}"
