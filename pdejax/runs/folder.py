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
from pdejax.data.facts import DataFacts
from pdejax.methods import Method
from pdejax.models.inspection import from_factory
from pdejax.runs.checkpoints import Checkpoints
from pdejax.runs.config import Config, describe
from pdejax.runs.migrations import FORMAT_VERSION, migrated

# Folders may move, so their contents are compared instead. A preset is only its values.
_FREE_TO_DIFFER: tuple[str, ...] = (
    "data",
    "base_run",
    "preset",
    "max_gigabytes",
    "workers",
    "skip_broken",
)
_FREE_TO_DIFFER += ("crop_share", "drop_columns", "keep_columns")  # So are the effects of these.
_PICTURES = ("training", "boundary", "adversarial", "curve", "times", "certified", "corruptions")
_OWN = {
    *("config.json", "metrics.jsonl", "results.json", "checkpoints", "tensorboard", ".lock"),
    *(f"{name}.png" for name in _PICTURES),
}


@dataclasses.dataclass(frozen=True)
class Run:
    """A run folder, with what its `config.json` says."""

    folder: Path
    config: Config
    data: DataFacts

    @classmethod
    def open(cls, workdir: str | os.PathLike[str]) -> "Run":
        folder = files.local(workdir)
        path = folder / "config.json"
        if folder.is_file():
            raise ValueError(
                f"{folder} is a file of {folder.stat().st_size:,} bytes, but a run is the folder "
                "that `pdejax train` writes. To evaluate weights of your own, load them in a "
                "function that returns the classifier, and give --model=package.module:factory."
            )
        if not path.is_file():
            cause = "has no config.json" if folder.is_dir() else "does not exist"
            raise ValueError(f"{folder} is not a run folder: it {cause}.")
        remedy = "Do not delete it, as the run cannot open without it; restore it from a copy"
        record = read_json(path, remedy)
        version = record.get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise ValueError(f"{path} has format {version}, from a later pdejax. Upgrade pdejax.")
        try:
            facts = DataFacts.from_json(record["data"])
            return cls(folder, Config.from_json(migrated(record)["config"]), facts)
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise ValueError(
                f"{path} is not a pdejax config that this version knows: {error!r}. {remedy}."
            ) from error

    @classmethod
    def find(cls, workdir: str | os.PathLike[str] | None) -> "Run | None":
        """The run in a folder that is to be trained in, or None if it has none yet."""
        if workdir is None:
            return None
        folder = files.local(workdir)
        if folder.is_file():
            raise ValueError(f"--workdir={folder} is a file; a run needs a folder.")
        return cls.open(folder) if (folder / "config.json").exists() else None

    @property
    def needs_code(self) -> bool:
        """Whether the user's own code made the network, or may have changed it."""
        return self.config.has_own_model or self.config.custom_method is not None

    def with_code(self, model: Any = None, method: Method | None = None) -> "Run":
        """This run with the user's own objects, which its folder does not hold."""
        config = self.config
        if model is not None and not (isinstance(model, str) and model == config.model):
            if not config.has_own_model:
                raise ValueError(f"{self.folder} trained our {config.model}; leave out the model.")
            is_factory = isinstance(model, str) and ":" in model
            made = from_factory(model, len(self.data.class_names)) if is_factory else model
            config = dataclasses.replace(config, model=made)
        if method is not None:
            if config.custom_method is None or describe(method) != config.custom_method:
                trained = config.custom_method or config.flat()["method"]
                raise ValueError(f"{self.folder} was trained by another method: {trained}.")
            config = dataclasses.replace(config, method=method)
        return dataclasses.replace(self, config=config)

    def stored(self) -> "Run | None":
        """This very run as its folder holds it, or None if the folder is free."""
        if (self.folder / "config.json").exists():
            stored = Run.open(self.folder)
            differences = stored.differences(self.config, self.data)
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
        path = self.folder / ".lock"
        lock: filelock.BaseFileLock = filelock.FileLock(path, blocking=False)
        try:
            try:
                lock.acquire()
            except NotImplementedError:  # A file system without `flock`: the file is the lock.
                lock = filelock.SoftFileLock(path.with_name(".lock.soft"), blocking=False)
                lock.acquire()
        except filelock.Timeout as error:
            raise OSError(
                f"Another process is using {self.folder}. Wait for it, or choose another "
                f"--workdir. If none is, delete {lock.lock_file}, which a killed process left."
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

    def differences(
        self, config: Config, facts: DataFacts, only: tuple[str, ...] | None = None
    ) -> list[str]:
        """How another run departs from this one, in its data and in all settings or `only` some."""
        ours, theirs = self.config.flat(), config.flat()
        ignored = {*_FREE_TO_DIFFER, *config.idle_options()}
        found = [
            f"{name} is {ours[name]} there, {theirs[name]} here"
            for name in only or ours
            if name in theirs and name not in ignored and ours[name] != theirs[name]
        ]
        if only is None and (ours["base_run"] is None) != (theirs["base_run"] is None):
            found.append(f"base_run is {ours['base_run']} there, {theirs['base_run']} here")
        own = self.data
        if own.checksum != facts.checksum:
            sizes = own.train_size, facts.train_size
            count = ", with {:,} training examples then and {:,} now".format(*sizes)
            found.append(
                f"its data, from {self.config.data}, has other contents than when the run began"
                + (count if sizes[0] != sizes[1] else "")
            )
        elif (own.class_names, own.feature_names) != (facts.class_names, facts.feature_names):
            found.append(
                f"its data, from {self.config.data}, names its classes or columns otherwise"
            )
        return found

    def checkpoints(self, stage_name: str) -> Checkpoints:
        """Those of the stage "base" or "main"."""
        return Checkpoints(self.folder / "checkpoints" / stage_name)

    def is_finished(self, stage_name: str = "main") -> bool:
        stage = self.config.stage if stage_name == "main" else self.config.base_stage
        latest = self.checkpoints(stage_name).latest_step()
        return latest is not None and (
            stage is None or latest >= stage.num_steps(self.data.train_size)
        )

    def metrics(self) -> list[dict[str, Any]]:
        path = self.folder / "metrics.jsonl"
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []  # Whole ones only.
        found = []
        for number, text in enumerate(lines, 1):
            if not text.strip():
                continue
            try:
                line = json.loads(text)
                figures = {name: value for name, value in line.items() if name != "stage"}
                is_ours = (
                    line["stage"] in ("base", "main")
                    and {"step", "epoch", "seconds", "loss"} <= figures.keys()
                )
                if not is_ours or not all(isinstance(v, int | float) for v in figures.values()):
                    raise ValueError("it is no line of a pdejax log")
            except (ValueError, KeyError, AttributeError) as error:
                raise ValueError(
                    f"Line {number} of {path} is damaged. Delete that line, or the whole file: it "
                    "is only the log, and the run opens and resumes without it."
                ) from error
            found.append(line)
        return found

    def results(self) -> dict[str, Any]:
        path = self.folder / "results.json"
        remedy = "You can delete it: `pdejax evaluate` measures the run again"
        record = read_json(path, remedy) if path.exists() else {}
        kinds = {
            "kind": str,
            "split": str,
            "num_examples": int,
            "settings": dict,
            "accuracy": float | int,
        }
        found = record.get("measurements", [])
        if not isinstance(found, list) or not all(
            isinstance(m, dict) and isinstance(m.get(name), kind)
            for m in found
            for name, kind in kinds.items()
        ):
            raise ValueError(f"{path} is damaged: its measurements are not pdejax's. {remedy}.")
        return record


def output_path(text: str | os.PathLike[str]) -> Path:
    """A place to write to. The files of a run are refused, whichever run it is."""
    path = files.local(text)
    target = path.resolve()
    for folder in target.parents:
        is_run = (folder / "config.json").is_file() and (folder / "checkpoints").is_dir()
        if is_run and target.relative_to(folder).parts[0].lower() in _OWN:
            raise ValueError(f"{path} belongs to the run in {folder}; choose another --output.")
    return path


def read_json(path: Path, remedy: str) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}. {remedy}.") from error
    if not isinstance(record, dict):
        raise ValueError(f"{path} is damaged: it does not hold a JSON object. {remedy}.")
    return record


def write_json(path: Path, record: Any) -> None:
    files.write(path, json.dumps(record, indent=2, ensure_ascii=False) + "\n")
