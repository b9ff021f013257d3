"""The Orbax checkpoints of one stage."""

import contextlib
import errno
import json
import logging
import os
import shutil
import tempfile
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from pdejax._util import files, trees
from pdejax._util.types import PyTree

_KEPT = 2
_CHECKSUMS = "checksums.json"


class Checkpoints:
    """Folders named by step, each with named items and their checksums.

    An item holds host arrays in plain dictionaries, so it opens on any devices and without the
    classes that held the arrays. Orbax's manager makes each save atomic, and deletes old steps.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()  # Orbax fails in the background on a relative path.

    def latest_step(self) -> int | None:
        """That of the last checkpoint that is not damaged, or None if none was saved."""
        steps = self._steps()
        step = next((step for step in steps if self._is_whole(step)), None)
        if steps and step is None:
            raise ValueError(
                f"Every checkpoint in {self.folder} is damaged. Restore it from a copy, or move "
                "it away to train that stage again."
            )
        if steps and step != steps[0]:
            warnings.warn(
                f"The checkpoint {self.folder / str(steps[0])} is damaged; using step {step}.",
                stacklevel=1,
            )
        return step

    def save(self, step: int, items: dict[str, PyTree]) -> None:
        """Items without an array are left out."""
        import orbax.checkpoint as ocp  # It takes seconds to import.

        leaves = {name: trees.by_path(jax.device_get(item)) for name, item in items.items()}
        size = sum(leaf.nbytes for item in leaves.values() for leaf in item.values())
        saves = {k: ocp.args.StandardSave(trees.nested(v)) for k, v in leaves.items() if v}
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._tidy()
            _check_room(self.folder, size)
            options = ocp.CheckpointManagerOptions(
                max_to_keep=_KEPT,
                create=False,
                cleanup_tmp_directories=True,
                enable_async_checkpointing=False,
                multiprocessing_options=_alone(),
            )
            with _quiet(), ocp.CheckpointManager(self.folder, options=options) as manager:
                manager.save(step, args=ocp.args.Composite(**saves), force=True)
            folder = self.folder / str(step)
            written = [path for path in folder.rglob("*") if path.is_file()]
            sums = {p.relative_to(folder).as_posix(): _checksum(p, sync=True) for p in written}
            files.write(folder / _CHECKSUMS, json.dumps(sums, indent=2) + "\n")
        except Exception as error:  # Orbax and TensorStore raise many kinds.
            cause = getattr(error, "strerror", None) or str(error).partition(" [")[0].rstrip(".")
            raise OSError(
                f"Could not save step {step} in {self.folder}: {cause}. The earlier checkpoints "
                "are kept. If the disk is full or read-only, mend that and repeat the command."
            ) from error

    def has(self, step: int, name: str) -> bool:
        return (self.folder / str(step) / name).is_dir()

    def read(self, step: int, name: str) -> dict[trees.Path, np.ndarray]:
        """The arrays of an item, by their paths."""
        import orbax.checkpoint as ocp

        path = self.folder / str(step) / name
        handler = ocp.StandardCheckpointHandler(multiprocessing_options=_alone())
        try:
            with _quiet(), ocp.Checkpointer(handler, multiprocessing_options=_alone()) as reader:
                return trees.by_path(jax.tree.map(np.asarray, reader.restore(path)))
        except Exception as error:
            raise ValueError(
                f"Cannot read the checkpoint {path} ({type(error).__name__})."
            ) from error

    def restore(self, step: int, name: str, like: PyTree) -> Any:
        """An item in the containers of `like`, whose leaves must have the shapes of the item's."""
        wanted = trees.by_path(like)
        found = self.read(step, name) if wanted or self.has(step, name) else {}
        for path in sorted(wanted.keys() | found.keys()):
            there, here = (
                f"has shape {np.shape(side[path])}" if path in side else "is missing"
                for side in (found, wanted)
            )
            if there != here:
                raise ValueError(
                    f"The checkpoint {self.folder / str(step)} does not fit this run: in its "
                    f"{name}, {'/'.join(path)} {there} there, and {here} here. Give the model, "
                    "method and optimiser that it was trained with, and leave config.json as it is."
                )
        return trees.updated(like, found)

    def _steps(self) -> list[int]:
        """The latest first."""
        names = (path.name for path in self.folder.glob("*"))
        return sorted((int(name) for name in names if name.isdecimal()), reverse=True)

    def _is_whole(self, step: int) -> bool:
        """A process that was killed just after Orbax's save leaves no checksums to compare."""
        folder = self.folder / str(step)
        try:
            if not (folder / _CHECKSUMS).exists():
                return (folder / "_CHECKPOINT_METADATA").exists() and self.has(step, "weights")
            sums = json.loads((folder / _CHECKSUMS).read_bytes())
            return bool(sums) and all(_checksum(folder / name) == sums[name] for name in sums)
        except PermissionError:
            raise
        except (OSError, ValueError, TypeError):
            return False

    def _tidy(self) -> None:
        """Sets damaged checkpoints aside, and deletes what a killed save of format 1 left."""
        for path in self.folder.glob("*.partial"):
            shutil.rmtree(path)
        for step in self._steps():
            if not self._is_whole(step):
                shutil.rmtree(self.folder / f"{step}.damaged", ignore_errors=True)
                (self.folder / str(step)).rename(self.folder / f"{step}.damaged")


def _check_room(folder: Path, num_bytes: int) -> None:
    """Meets a full disk or a quota here, since Orbax would meet it with pages of tracebacks.

    The room is reserved and freed again, and nothing is written.
    """
    with tempfile.TemporaryFile(dir=folder) as file:
        try:
            getattr(os, "posix_fallocate", lambda *_: None)(file.fileno(), 0, num_bytes)
        except OSError as error:
            if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):  # Some file systems cannot.
                raise


def _alone() -> Any:
    """Options under which Orbax waits for no other process."""
    import orbax.checkpoint as ocp

    index = jax.process_index()
    return ocp.options.MultiprocessingOptions(primary_host=index, active_processes={index})


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Orbax logs a page of tracebacks for each error that it also raises."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(before)


def _checksum(path: Path, sync: bool = False) -> str:
    crc = 0
    with path.open("r+b" if sync else "rb") as file:
        while chunk := file.read(2**22):
            crc = zlib.crc32(chunk, crc)
        if sync:
            os.fsync(file.fileno())
    return f"{crc:08x}"
