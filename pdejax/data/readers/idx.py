"""The idx files of MNIST and of the sets that copy its format, such as Fashion-MNIST."""

import gzip
import math
import re
import zlib
from pathlib import Path

import numpy as np

from pdejax.data.dataset import Dataset
from pdejax.data.readers.reading import Reading, assemble

_NAME = re.compile(r"(.*)(train|t10k|test)-(images|labels)[-.]idx[13][-.]ubyte(\.gz)?")


def read_folder(folder: Path, reading: Reading) -> Dataset | None:
    """The data set in `folder`, or in torchvision's `raw` below it; None if there is none."""
    paths = sorted(path for inner in ("", "raw/") for path in folder.glob(f"{inner}*ubyte*"))
    named = {
        path: name for path in paths if path.is_file() and (name := _NAME.fullmatch(path.name))
    }
    if not named:
        return None
    if len(sets := sorted({name[1] for name in named.values()})) > 1:
        raise ValueError(f"{folder} holds the idx files of {' and '.join(sets)}; keep one set.")
    files = {(n[2].replace("t10k", "test"), n[3]): path for path, n in reversed(named.items())}
    parts = {}
    for part in (part for part in ("train", "test") if any(part in key for key in files)):
        for role in ("images", "labels"):
            if (part, role) not in files:
                raise ValueError(f"{folder} lacks the idx file of its {part} {role}.")
        images, labels = (read_idx(files[part, role], reading) for role in ("images", "labels"))
        if images.ndim != 3 or labels.shape != images.shape[:1]:
            raise ValueError(
                f"{files[part, 'images']} has shape {images.shape}, and its labels {labels.shape}."
            )
        parts[part] = images[..., None], labels
    return assemble(folder.name, parts, reading, benchmark="mnist")


def read_idx(path: Path, reading: Reading) -> np.ndarray:
    """The array of bytes in one file."""
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            magic = file.read(4)
            if magic[:-1] != b"\0\0\x08":
                raise OSError("it does not begin as an idx file of bytes does")
            shape = [int.from_bytes(file.read(4)) for _ in range(magic[3])]
            reading.check_size(path, size := math.prod(shape))
            content = file.read(size + 1)
            if len(content) != size or not size:
                raise OSError(f"its length is not that of an array of shape {tuple(shape)}")
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{path} cannot be read ({error}). Copy or download it again.") from error
    return np.frombuffer(bytearray(content), np.uint8).reshape(shape)
