"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009): binary or Python batches, unpacked or archived."""

import dataclasses
import tarfile
import zlib
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

import numpy as np

from pdejax.data.dataset import Dataset, Split
from pdejax.data.readers.pickles import read_pickle
from pdejax.data.readers.reading import Reading

_PIXELS = 3 * 32 * 32
_ARCHIVES = (".tar.gz", ".tgz", ".tar")


@dataclasses.dataclass(frozen=True)
class _Layout:
    name: str
    num_classes: int
    train: tuple[str, ...]
    test: str
    names: str

    @property
    def batches(self) -> tuple[str, ...]:
        return (*self.train, self.test)

    @property
    def is_binary(self) -> bool:
        return self.test.endswith(".bin")


_BATCHES = tuple(f"data_batch_{i}" for i in range(1, 6))
_LAYOUTS = (
    _Layout(
        "cifar10", 10, tuple(f"{b}.bin" for b in _BATCHES), "test_batch.bin", "batches.meta.txt"
    ),
    _Layout("cifar100", 100, ("train.bin",), "test.bin", "fine_label_names.txt"),
    _Layout("cifar10", 10, _BATCHES, "test_batch", "batches.meta"),
    _Layout("cifar100", 100, ("train",), "test", "meta"),
)
_FILE_NAMES = {name for layout in _LAYOUTS for name in (*layout.batches, layout.names)}


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(_ARCHIVES) and path.is_file()


def read_cifar(path: Path, reading: Reading) -> Dataset | None:
    """The data set in an archive, a folder or a folder's child; None if there is none."""
    if is_archive(path):
        return _read(path, unpack(path, reading))
    if not _layout(_files(path)):
        return _read_child(path, reading)
    reading.check_size(path, sum(file.stat().st_size for file in _files(path).values()))
    return _read(path, _files(path))


def unpack(archive: Path, reading: Reading) -> dict[str, bytes]:
    """The CIFAR files of an archive, by name. Its own paths are never used."""
    files, total = {}, 0
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                name = PurePosixPath(member.name).name
                if member.isfile() and name in _FILE_NAMES and (file := tar.extractfile(member)):
                    if name in files:
                        raise ValueError(f"{archive} holds {name} twice; unpack the one you mean.")
                    reading.check_size(archive, total := total + member.size)
                    files[name] = file.read()
            while tar.fileobj and tar.fileobj.read(2**20):  # Only its end shows gzip's checksum.
                pass
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        raise ValueError(
            f"{archive} cannot be read ({error}). Copy or download it again."
        ) from error
    return files


def _files(folder: Path) -> dict[str, Path]:
    return {name: folder / name for name in _FILE_NAMES if (folder / name).is_file()}


def _layout(files: Mapping[str, object]) -> _Layout | None:
    return next((layout for layout in _LAYOUTS if files.keys() & layout.batches), None)


def _read_child(parent: Path, reading: Reading) -> Dataset | None:
    children = sorted(parent.iterdir())
    found = {c: layout.name for c in children if c.is_dir() and (layout := _layout(_files(c)))}
    for child in children:  # After the folders, which are quicker to read.
        if is_archive(child) and child.name.lower().startswith("cifar"):
            found[child] = "cifar100" if "100" in child.name else "cifar10"
    official = [child for child in found if child.name.lower().startswith("cifar-10")]
    if len(set(found.values())) > 1 or 1 < len(found) > len(official):
        raise ValueError(f"{parent} holds {' and '.join(c.name for c in found)}; name one of them.")
    return read_cifar(next(iter(found)), reading) if found else None


def _read(where: Path, files: Mapping[str, Path | bytes]) -> Dataset | None:
    layout = _layout(files)
    if layout is None:
        return None
    missing = [name for name in layout.batches if name not in files]
    if missing:
        raise ValueError(f"{where} holds part of {layout.name}: it lacks {', '.join(missing)}.")

    def content(name: str) -> bytes:
        file = files[name]
        return file.read_bytes() if isinstance(file, Path) else file

    decode = _binary if layout.is_binary else _python
    batches = {where / name: decode(where / name, content(name), layout) for name in layout.batches}
    _check(batches, layout)
    *train, test = batches.values()
    names = tuple(map(str, range(layout.num_classes)))
    if layout.names in files:
        names = _class_names(where / layout.names, content(layout.names), layout)
    return Dataset(layout.name, _joined(train), _joined([test]), names, benchmark=layout.name)


def _binary(path: Path, data: bytes, layout: _Layout) -> Split:
    labels = 1 if layout.num_classes == 10 else 2  # CIFAR-100's first is its coarse class.
    if not data or len(data) % (labels + _PIXELS):
        raise ValueError(
            f"{path} is truncated or not a {layout.name} file: its {len(data):,} bytes are not a "
            f"whole, positive number of {labels + _PIXELS:,}-byte records. "
            "Copy or download it again."
        )
    records = np.frombuffer(data, np.uint8).reshape(-1, labels + _PIXELS)
    return Split(records[:, labels:], records[:, labels - 1])


def _python(path: Path, data: bytes, layout: _Layout) -> Split:
    record, key = read_pickle(path, data), "labels" if layout.num_classes == 10 else "fine_labels"
    rows, labels = np.asarray(record.get("data")), np.asarray(record.get(key))
    fits = labels.ndim == 1 and labels.dtype.kind in "iu" and rows.shape == (len(labels), _PIXELS)
    if not fits or rows.dtype != np.uint8:
        raise ValueError(
            f"{path} is not a {layout.name} batch: it needs 'data', with {_PIXELS:,} bytes in each "
            f"row, and as many {key!r}."
        )
    return Split(rows, labels)


def _check(batches: dict[Path, Split], layout: _Layout) -> None:
    # A file cut between two records shows only beside its siblings. Smaller sets in the same
    # layout are welcome, so the test file is held to the official size only if the rest has it.
    *train, test = map(len, batches.values())
    expected = [max(train)] * len(train) + [10_000 if sum(train) == 50_000 else test]
    for (path, batch), wanted in zip(batches.items(), expected, strict=True):
        if len(batch) < wanted:
            raise ValueError(
                f"{path} is truncated: it holds {len(batch):,} images where {wanted:,} are due. "
                "Copy or download it again."
            )
        wrong = np.flatnonzero((batch.labels < 0) | (batch.labels >= layout.num_classes))
        if len(wrong):
            raise ValueError(
                f"{path} is damaged: record {wrong[0]} has label {batch.labels[wrong[0]]}, "
                f"and {layout.name} has {layout.num_classes} classes."
            )


def _joined(batches: list[Split]) -> Split:
    """Rows of three planes each, as NHWC images."""
    labels = np.concatenate([batch.labels for batch in batches]).astype(np.int32)
    images, start = np.empty((len(labels), 32, 32, 3), np.uint8), 0
    for batch in batches:
        planes = batch.inputs.reshape(-1, 3, 32, 32).swapaxes(0, 1)
        np.stack(list(planes), axis=-1, out=images[start : (start := start + len(batch))])
    return Split(images, labels)


def _class_names(path: Path, data: bytes, layout: _Layout) -> tuple[str, ...]:
    if layout.is_binary:
        lines = data.decode("utf-8-sig", errors="replace").splitlines()
    else:
        record = read_pickle(path, data)
        found = record.get("fine_label_names", record.get("label_names"))
        lines = found if isinstance(found, list) else []
    names = tuple(str(line).strip() for line in lines if str(line).strip())
    if len(names) != layout.num_classes:
        raise ValueError(f"{path} names {len(names)} classes, not {layout.num_classes}.")
    return names
