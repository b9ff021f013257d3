"""The files of a run. docs/runs.md describes the format."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from pdejax._util import files
from pdejax._util.types import Bounds
from pdejax.data import Dataset, Split
from pdejax.data.dataset import checksum, input_moments
from pdejax.models import Network
from pdejax.training.checkpoints import Checkpoints
from pdejax.training.config import Config, Stage

FORMAT_VERSION = 1

# Folders may move, so their contents are compared instead. A preset is only its values.
_FREE_TO_DIFFER = ("data", "base_run", "preset", "max_gigabytes")


@dataclasses.dataclass(frozen=True)
class DataFacts:
    """What a run must know of its data to open without it."""

    name: str
    checksum: str
    input_shape: tuple[int, ...]
    class_names: tuple[str, ...]
    bounds: Bounds
    train_size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    feature_names: tuple[str, ...] | None = None

    @classmethod
    def of(cls, dataset: Dataset, train: Split) -> "DataFacts":
        return cls(
            dataset.name,
            checksum(dataset),
            train.inputs.shape[1:],
            dataset.class_names,
            dataset.bounds,
            len(train),
            *(dataset.moments or input_moments(train)),
            dataset.feature_names,
        )


@dataclasses.dataclass(frozen=True)
class Run:
    """A run folder, with what its `config.json` says."""

    folder: Path
    config: Config
    data: DataFacts

    @classmethod
    def open(cls, workdir: str | os.PathLike[str]) -> "Run":
        folder = Path(workdir).expanduser()
        path = folder / "config.json"
        if not path.is_file():
            cause = "has no config.json" if folder.is_dir() else "does not exist"
            raise ValueError(f"{folder} is not a run folder: it {cause}.")
        record = read_json(path)
        version = record.get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise ValueError(f"{path} has format {version}, from a later pdejax. Upgrade pdejax.")
        try:
            facts: dict[str, Any] = {
                k: tuple(v) if isinstance(v, list) else v for k, v in record["data"].items()
            }
            return cls(folder, Config.from_json(record["config"]), DataFacts(**facts))
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(
                f"{path} is not a pdejax config that this version knows: {error!r}"
            ) from error

    def stored(self) -> "Run | None":
        """This very run as its folder holds it, or None if the folder is free."""
        if (self.folder / "config.json").exists():
            stored = Run.open(self.folder)
            differences = stored.differences(self)
            if differences:
                raise ValueError(
                    f"{self.folder} holds a run with other settings ({'; '.join(differences)}). "
                    "Repeat its command to resume it, or choose another --workdir."
                )
            return stored
        for name in ("metrics.jsonl", "results.json", "checkpoints"):
            if (self.folder / name).exists():
                raise ValueError(
                    f"{self.folder} holds {name} but no config.json, so it is not a run to "
                    "resume. Choose another --workdir."
                )
        return None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other processes from writing here. The system frees the lock of a killed one."""
        lock = filelock.FileLock(self.folder / ".lock", blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout as error:
            raise OSError(
                f"Another process is using {self.folder}. Wait for it, or choose another --workdir."
            ) from error
        except OSError as error:
            raise OSError(
                f"Cannot write in {self.folder}: {error.strerror}. Nothing there was changed; make "
                "it writable, or copy it to a place that is."
            ) from error
        try:
            yield
        finally:
            lock.release()

    def is_writable(self) -> bool:
        return os.access(self.folder, os.W_OK)

    def create(self) -> "Run":
        record = {"config": self.config.to_json(), "data": dataclasses.asdict(self.data)}
        write_json(self.folder / "config.json", {"format_version": FORMAT_VERSION, **record})
        return self

    def differences(self, other: "Run", only: tuple[str, ...] | None = None) -> list[str]:
        """How `other` departs from this run, in its data and in all settings or `only` some."""
        ours, theirs = self.config.flat(), other.config.flat()
        found = [
            f"{name} is {ours[name]} there, {theirs[name]} here"
            for name in only or ours
            if name in theirs and name not in _FREE_TO_DIFFER and ours[name] != theirs[name]
        ]
        if only is None and (ours["base_run"] is None) != (theirs["base_run"] is None):
            found.append(f"base_run is {ours['base_run']} there, {theirs['base_run']} here")
        if self.data.checksum != other.data.checksum:
            found.append(f"its data, from {self.config.data}, has other contents")
        elif (self.data.class_names, self.data.feature_names) != (
            other.data.class_names,
            other.data.feature_names,
        ):
            found.append(
                f"its data, from {self.config.data}, names its classes or columns otherwise"
            )
        return found

    @property
    def base_network(self) -> Network:
        return Network(
            self.config.model,
            self.data.input_shape,
            len(self.data.class_names),
            self.config.activation,
            self.data.mean,
            self.data.std,
            tuned_convolution=self.config.tuned_convolution,
        )

    @property
    def network(self) -> Network:
        return self.config.method.adapt(self.base_network)

    def num_steps(self, stage: Stage) -> int:
        return max(1, round(stage.epochs * (self.data.train_size // stage.batch_size)))

    def checkpoints(self, stage_name: str) -> Checkpoints:
        """Those of the stage "base" or "main"."""
        return Checkpoints(self.folder / "checkpoints" / stage_name)

    def is_finished(self, stage_name: str = "main") -> bool:
        stage = self.config.stage if stage_name == "main" else self.config.base_stage
        latest = self.checkpoints(stage_name).latest_step()
        return latest is not None and (stage is None or latest >= self.num_steps(stage))

    def metrics(self) -> list[dict[str, Any]]:
        path = self.folder / "metrics.jsonl"
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []  # Whole ones only.
        try:
            return [json.loads(line) for line in lines]
        except ValueError as error:
            raise ValueError(f"{path} is damaged ({error}). Mend it, or move it away.") from error

    def results(self) -> dict[str, Any]:
        path = self.folder / "results.json"
        return read_json(path) if path.exists() else {}


def read_json(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}.") from error
    if not isinstance(record, dict):
        raise ValueError(f"{path} is damaged: it does not hold a JSON object.")
    return record


def write_json(path: Path, record: Any) -> None:
    files.write(path, json.dumps(record, indent=2, ensure_ascii=False) + "\n")
