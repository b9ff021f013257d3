"""The corrupted versions of a test set: generated, or read from the benchmark's files."""

import abc
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from pdejax._util import checks
from pdejax._util.text import listed
from pdejax.data.corruptions.constants import ALIASES, BENCHMARK, CORRUPTIONS
from pdejax.data.corruptions.corrupt import corrupt
from pdejax.data.dataset import Split
from pdejax.data.readers.arrays import map_npy
from pdejax.data.readers.framing import Framing
from pdejax.data.readers.images import Files
from pdejax.data.readers.listing import File, Folder
from pdejax.data.readers.reading import Reading, is_photograph

SEVERITIES = (1, 2, 3, 4, 5)

_ARCHIVES = ("noise", "blur", "weather", "digital", "extra")  # ImageNet-C comes in these.


def corruption_names(given: Sequence[str]) -> tuple[str, ...]:
    """The corruptions that a user means, in the benchmark's order."""
    groups = {"benchmark": BENCHMARK, "all": tuple(CORRUPTIONS)}
    meant = {ALIASES.get(name, name) for word in given for name in groups.get(word, (word,))}
    for name in sorted(meant):
        checks.choice("corruption_names", name, CORRUPTIONS)
    return tuple(name for name in CORRUPTIONS if name in meant)


class CorruptedSets(abc.ABC):
    """One block of one set is in memory at a time. A mistake shows on construction.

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
    def blocks(self, name: str, severity: int) -> Iterator[Split]: ...


class Generated(CorruptedSets):
    def __init__(self, names: tuple[str, ...], clean: Split, seed: int) -> None:
        if clean.inputs.ndim != 4 or clean.inputs.shape[3] not in (1, 3):
            raise ValueError(
                f"Corruptions need grey or colour images; got shape {clean.inputs.shape[1:]}."
            )
        self.names, self.clean, self.size = names, clean, len(clean)
        self.settings = {"source": "generated", "seed": seed}
        if clean.inputs.dtype != np.uint8 and any(
            block.inputs.min() < 0 or block.inputs.max() > 1 for block in clean.blocks()
        ):
            raise ValueError("Corruptions need images that are uint8, or floats in [0, 1].")

    def blocks(self, name: str, severity: int) -> Iterator[Split]:
        key = jax.random.key(self.settings["seed"])
        for number, block in enumerate(self.clean.blocks()):
            x, own = block.inputs, jax.random.fold_in(key, number) if number else key
            levels = x if x.dtype == np.uint8 else (x * 255).round().astype(np.uint8)
            yield Split(corrupt(levels, name, severity, key=own), block.labels)


def read_corrupted(
    folder: Path,
    names: tuple[str, ...],
    test: Split,
    class_names: Sequence[str],
    limit: int | None,
    reading: Reading | None = None,
) -> CorruptedSets:
    """The first `limit` examples of each set in a folder of either official layout."""
    if not folder.is_dir():
        raise ValueError(
            f"{folder} is no folder. Give --corruptions=generated, or the folder of CIFAR-10-C, "
            "CIFAR-100-C, Tiny-ImageNet-C or ImageNet-C."
        )
    if test.inputs.ndim != 4:
        raise ValueError("Corruptions need images, and this run was trained on vectors.")
    if any(folder.glob("*.npy")):
        return _Arrays(folder, names, test, limit)
    return _Trees(folder, names, test, class_names, limit, reading or Reading())


def _find(folder: Path, names: Sequence[str], suffix: str) -> dict[str, Path]:
    """The file or folder of each corruption, under any of its spellings."""
    found = {
        ALIASES.get(stem, stem): path
        for inner in (*_ARCHIVES, "")
        for stem in (*ALIASES, *CORRUPTIONS)
        if (path := folder / inner / (stem + suffix)).exists()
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

    def blocks(self, name: str, severity: int) -> Iterator[Split]:
        start = (severity - 1) * self._count
        return Split(map_npy(self._paths[name])[start:][: self.size], self.clean.labels).blocks()


class _Trees(CorruptedSets):
    """ImageNet-C and Tiny-ImageNet-C: `<corruption>/<severity>/<class>/<file>`."""

    def __init__(
        self,
        folder: Path,
        names: tuple[str, ...],
        test: Split,
        class_names: Sequence[str],
        limit: int | None,
        reading: Reading,
    ) -> None:
        self._folders, self._limit, self._reading = _find(folder, names, ""), limit, reading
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
            samples.append(Path(next(iter(files)).path).read_bytes())
        self.names, self.clean, self.size = names, test, len(list(expected)[:limit])
        self.settings = _file_settings(folder, samples)

    def _files(self, name: str, severity: int) -> dict[File, int]:
        folder, found = self._folders[name] / str(severity), dict[File, int]()
        for inner in Folder(folder).folders if folder.is_dir() else []:
            if inner.name not in self._numbers:
                raise ValueError(f"{inner} is not named after a class of the model.")
            found |= dict.fromkeys(inner.images(), self._numbers[inner.name])
        if not found:
            raise ValueError(f"{folder} is missing, or holds no image.")
        return found

    def blocks(self, name: str, severity: int) -> Iterator[Split]:
        """In the order of the files' numbers, which mixes the classes."""
        found, shape = self._files(name, severity), self.clean.inputs.shape[1:]
        files = sorted(found, key=lambda file: [int(n) for n in re.findall(r"\d+", file.name)])
        labels = np.array([found[file] for file in files], np.int32)
        if np.count_nonzero(np.diff(labels)) < len(set(found.values())):  # The names did not mix.
            order = np.random.default_rng(0).permutation(len(files))
            files, labels = [files[row] for row in order], labels[order]
        # The benchmark's images are centre crops already.
        framing = Framing(shape, float(is_photograph(shape)), self._reading.interpolation)
        inputs = self._reading.lazy(Files("", files, framing))
        return Split(inputs, labels)[: self._limit].blocks()
