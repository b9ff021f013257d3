"""The corrupted versions of a test set: generated, or read from the benchmark's files."""

import abc
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from pdejax._util import checks
from pdejax.data.corruptions.constants import ALIASES, BENCHMARK, CORRUPTIONS
from pdejax.data.corruptions.corrupt import corrupt
from pdejax.data.dataset import Split
from pdejax.data.readers import images
from pdejax.data.readers.arrays import map_npy
from pdejax.data.readers.reading import listed

SEVERITIES = (1, 2, 3, 4, 5)


def corruption_names(given: Sequence[str]) -> tuple[str, ...]:
    """The corruptions that a user means, in the benchmark's order."""
    groups = {"benchmark": BENCHMARK, "all": tuple(CORRUPTIONS)}
    meant = {ALIASES.get(name, name) for word in given for name in groups.get(word, (word,))}
    for name in sorted(meant):
        checks.choice("corruption_names", name, CORRUPTIONS)
    return tuple(name for name in CORRUPTIONS if name in meant)


class CorruptedSets(abc.ABC):
    """One set at a time, so that no more is ever in memory. A mistake shows on construction.

    Attributes:
        clean: The examples that the sets are versions of.
        size: The examples in each set.
        settings: What tells these sets from others, and says where they are from.
    """

    names: tuple[str, ...]
    clean: Split
    size: int
    settings: dict[str, Any]

    @abc.abstractmethod
    def get(self, name: str, severity: int) -> Split: ...


class Generated(CorruptedSets):
    def __init__(self, names: tuple[str, ...], clean: Split, seed: int) -> None:
        if clean.inputs.ndim != 4 or clean.inputs.shape[3] not in (1, 3):
            raise ValueError(
                f"Corruptions need grey or colour images; got shape {clean.inputs.shape[1:]}."
            )
        self.names, self.clean, self.size = names, clean, len(clean)
        self.settings = {"source": "generated", "seed": seed}
        self._levels = clean.inputs
        if clean.inputs.dtype != np.uint8:
            if clean.inputs.min() < 0 or clean.inputs.max() > 1:
                raise ValueError("Corruptions need images that are uint8, or floats in [0, 1].")
            self._levels = (clean.inputs * 255).round().astype(np.uint8)

    def get(self, name: str, severity: int) -> Split:
        key = jax.random.key(self.settings["seed"])
        return Split(corrupt(self._levels, name, severity, key=key), self.clean.labels)


def read_corrupted(
    folder: Path, names: tuple[str, ...], test: Split, class_names: Sequence[str], limit: int | None
) -> CorruptedSets:
    """The first `limit` examples of each set in a folder of either official layout."""
    if not folder.is_dir():
        raise ValueError(
            f"{folder} is no folder. Give --corruptions=generated, or the folder of CIFAR-10-C, "
            "CIFAR-100-C or Tiny-ImageNet-C."
        )
    if test.inputs.ndim != 4:
        raise ValueError("Corruptions need images, and this run was trained on vectors.")
    if any(folder.glob("*.npy")):
        return _Arrays(folder, names, test, limit)
    return _Trees(folder, names, test, class_names, limit)


def _find(folder: Path, names: Sequence[str], suffix: str) -> dict[str, Path]:
    """The file or folder of each corruption, under any of its spellings."""
    found = {
        ALIASES.get(stem, stem): folder / (stem + suffix)
        for stem in (*ALIASES, *CORRUPTIONS)
        if (folder / (stem + suffix)).exists()
    }
    missing = [name + suffix for name in names if name not in found]
    if missing:
        rest = ",".join(name for name in names if name in found)
        mend = f" To do without, give --corruption_names={rest}." if rest else ""
        raise ValueError(f"{folder} lacks {listed(missing)}.{mend}")
    return {name: found[name] for name in names}


def _file_settings(folder: Path, samples: Sequence[Any]) -> dict[str, Any]:
    crc = zlib.crc32(b"".join(map(bytes, samples)))
    return {"source": "files", "folder": folder.resolve().name, "fingerprint": f"{crc:08x}"}


class _Arrays(CorruptedSets):
    """CIFAR-10-C and CIFAR-100-C: each file holds the test images at severity 1, then 2, to 5."""

    def __init__(
        self, folder: Path, names: tuple[str, ...], test: Split, limit: int | None
    ) -> None:
        self._paths = _find(folder, names, ".npy")
        if not (folder / "labels.npy").is_file():
            raise ValueError(f"{folder} lacks labels.npy.")
        labels, samples = map_npy(folder / "labels.npy").ravel(), []
        for path in self._paths.values():
            array = map_npy(path)
            if array.dtype != np.uint8 or array.shape[1:] != test.inputs.shape[1:]:
                raise ValueError(
                    f"{path} holds {array.dtype} of shape {array.shape}, where uint8 images of "
                    f"shape {test.inputs.shape[1:]} are due."
                )
            if len(array) != len(labels) or len(array) % 5 or not len(array):
                raise ValueError(
                    f"{path} holds {len(array):,} images and labels.npy {len(labels):,} labels; "
                    "both need one for each test image at each of five severities."
                )
            samples.append(array[-1].tobytes())
        self._count = len(labels) // 5
        due = np.tile(test.labels[: self._count], 5)
        if len(due) != len(labels) or (due != labels).any():
            cause = f"it has {self._count:,} for each severity, and the test set {len(test):,}"
            if len(due) == len(labels):
                row = int((due != labels).argmax())
                cause = f"label {row} is {labels[row]}, where the test set has {due[row]}"
            raise ValueError(f"{folder / 'labels.npy'} does not match the run's test set: {cause}.")
        self.names, self.clean = names, test[: self._count][:limit]
        self.size, self.settings = len(self.clean), _file_settings(folder, samples)

    def get(self, name: str, severity: int) -> Split:
        start = (severity - 1) * self._count
        return Split(np.array(map_npy(self._paths[name])[start:][: self.size]), self.clean.labels)


class _Trees(CorruptedSets):
    """Tiny-ImageNet-C: `<corruption>/<severity>/<class>/<file>`."""

    def __init__(
        self,
        folder: Path,
        names: tuple[str, ...],
        test: Split,
        class_names: Sequence[str],
        limit: int | None,
    ) -> None:
        self._folders, self._limit = _find(folder, names, ""), limit
        self._numbers = {name: number for number, name in enumerate(class_names)}
        first, *_ = sets = [(name, severity) for name in names for severity in SEVERITIES]
        expected, samples = self._files(*first), []
        for name, severity in sets:
            files = self._files(name, severity)
            if sorted(files.values()) != sorted(expected.values()):
                raise ValueError(
                    f"{self._folders[name] / str(severity)} holds {len(files):,} images, which are "
                    f"not those of {first[0]}/1, with {len(expected):,}."
                )
            samples.append(next(iter(files)).read_bytes())
        self.names, self.clean, self.size = names, test, len(list(expected)[:limit])
        self.settings = _file_settings(folder, samples)

    def _files(self, name: str, severity: int) -> dict[Path, int]:
        """In the order of their numbers, which mixes the classes."""
        folder, found = self._folders[name] / str(severity), dict[Path, int]()
        for inner in images.entries(folder) if folder.is_dir() else []:
            if inner.name not in self._numbers:
                raise ValueError(f"{inner} is not named after a class of the run's data.")
            files = filter(images.is_image, images.entries(inner))
            found |= dict.fromkeys(files, self._numbers[inner.name])
        if not found:
            raise ValueError(f"{folder} is missing, or holds no image.")
        order = sorted(found, key=lambda path: [int(n) for n in re.findall(r"\d+", path.stem)])
        return {path: found[path] for path in order}

    def get(self, name: str, severity: int) -> Split:
        paths, labels = zip(*list(self._files(name, severity).items())[: self._limit], strict=True)
        return Split(
            images.read_images(paths, self.clean.inputs.shape[1:]), np.array(labels, np.int32)
        )
