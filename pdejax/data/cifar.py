"""The official binary files of CIFAR-10 and CIFAR-100 (Krizhevsky, 2009)."""

import dataclasses
from pathlib import Path

import numpy as np

from pdejax.data.dataset import Dataset, Split

_PIXELS = 3 * 32 * 32


@dataclasses.dataclass(frozen=True)
class _Layout:
    name: str
    train: tuple[str, ...]
    test: str
    names: str
    label_bytes: int  # The last one is the class. CIFAR-100's first is its coarse class.
    num_classes: int


_BATCHES = tuple(f"data_batch_{i}.bin" for i in range(1, 6))
_LAYOUTS = (
    _Layout("cifar10", _BATCHES, "test_batch.bin", "batches.meta.txt", 1, 10),
    _Layout("cifar100", ("train.bin",), "test.bin", "fine_label_names.txt", 2, 100),
)


def read_cifar(folder: Path) -> Dataset | None:
    """The data set in `folder`, or None if it holds no CIFAR file."""
    for layout in _LAYOUTS:
        files = (*layout.train, layout.test)
        missing = [name for name in files if not (folder / name).is_file()]
        if len(missing) == len(files):
            continue
        if missing:
            raise ValueError(
                f"{folder} holds part of {layout.name}: it lacks {', '.join(missing)}."
            )
        _check_sizes([folder / name for name in files], layout)
        train = _read([folder / name for name in layout.train], layout)
        test = _read([folder / layout.test], layout)
        return Dataset(layout.name, train, test, _class_names(folder / layout.names, layout))
    return None


def _check_sizes(paths: list[Path], layout: _Layout) -> None:
    record = layout.label_bytes + _PIXELS
    sizes = [path.stat().st_size for path in paths]
    for path, size in zip(paths, sizes, strict=True):
        if size == 0 or size % record:
            raise ValueError(
                f"{path} is truncated or not a {layout.name} file: its {size:,} bytes are not a "
                f"whole, positive number of {record:,}-byte records. Copy or download it again."
            )
    # A file cut between two records shows only beside its siblings. Smaller sets in the same
    # layout are welcome, so the test file is held to the official size only if the rest has it.
    *train, test = (size // record for size in sizes)
    expected = [max(train)] * len(train) + [10_000 if sum(train) == 50_000 else test]
    for path, found, wanted in zip(paths, [*train, test], expected, strict=True):
        if found < wanted:
            raise ValueError(
                f"{path} is truncated: it holds {found:,} images where {wanted:,} are due. "
                "Copy or download it again."
            )


def _read(paths: list[Path], layout: _Layout) -> Split:
    images, labels = [], []
    for path in paths:
        records = np.fromfile(path, np.uint8).reshape(-1, layout.label_bytes + _PIXELS)
        classes = records[:, layout.label_bytes - 1].astype(np.int32)
        if classes.max() >= layout.num_classes:
            row = int(np.argmax(classes >= layout.num_classes))
            raise ValueError(
                f"{path} is damaged: record {row} has label {classes[row]}, "
                f"and {layout.name} has {layout.num_classes} classes."
            )
        planes = records[:, layout.label_bytes :].reshape(-1, 3, 32, 32)
        images.append(np.stack(list(planes.swapaxes(0, 1)), axis=-1))
        labels.append(classes)
    return Split(np.concatenate(images), np.concatenate(labels))


def _class_names(path: Path, layout: _Layout) -> tuple[str, ...]:
    if not path.is_file():
        return tuple(map(str, range(layout.num_classes)))
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    names = tuple(line.strip() for line in lines if line.strip())
    if len(names) != layout.num_classes:
        raise ValueError(f"{path} names {len(names)} classes, not {layout.num_classes}.")
    return names
