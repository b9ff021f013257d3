"""Image files of any mode and size, as uint8 HWC arrays of one shape."""

import collections
import contextlib
import functools
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from pdejax.data import lazy
from pdejax.data.dataset import Dataset
from pdejax.data.lazy import Broken, Crop
from pdejax.data.readers.framing import Framing, Shape
from pdejax.data.readers.listing import FORMATS, File
from pdejax.data.readers.reading import Reading, assemble

# The class of each file, in the order of reading.
Labelled = dict[File, str]

_MIXED_SIZE, _LARGEST_KEPT, _PHOTOGRAPH_SIZE = 64, 1024, 224
_HEADERS_SAMPLED, _CONTENTS_SAMPLED = 1000, 64


class Files(lazy.Source):
    """Each is made upright, laid on white where it is transparent, and framed."""

    def __init__(self, root: str, files: Sequence[File], framing: Framing) -> None:
        self._root, self._framing = root, framing
        self._paths = [file.path for file in files]
        self._sizes = np.array([file.size for file in files], np.int64)
        self.shape, self.crops = framing.shape, framing.crop_share > 0

    def __len__(self) -> int:
        return len(self._paths)

    def name(self, row: int) -> str:
        return self._paths[row]

    def read(self, row: int, crop: Crop | None = None) -> np.ndarray:
        path, mode = self._paths[row], "L" if self.shape[2] == 1 else "RGB"
        with _opened(path) as image:
            if os.stat(path).st_size != self._sizes[row]:
                raise ValueError("it has changed since its folder was listed")
            if self.crops:  # A huge JPEG decodes faster at a fraction of its size.
                image.draft(None, (max(self.shape) * (2 if crop is None else 4),) * 2)
            plain = _plain(image)
            fitted = self._framing.fit(plain if plain.mode == mode else plain.convert(mode), crop)
            return np.asarray(fitted).reshape(self.shape)

    @functools.cached_property
    def fingerprint(self) -> int:
        """From each file's name and size, and from the bytes of a few."""
        names = (path.removeprefix(self._root).replace(os.sep, "/") for path in self._paths)
        some = np.flatnonzero(self._sizes > 0)
        some = some[lazy.spread(len(some), _CONTENTS_SAMPLED)]
        contents = lazy.crc(Path(self._paths[row]).read_bytes() for row in some)
        framing = tuple(vars(self._framing).values())
        return lazy.crc([lazy.crc(names), self._sizes.tobytes(), contents, framing])


def read_labelled(
    root: str, parts: Mapping[str, Labelled], reading: Reading, **fields: Any
) -> Dataset:
    """The data set of these files, which lie under `root`. `fields` are those of a `Dataset`."""
    name, files = fields.pop("name", os.path.basename(root)), [f for p in parts.values() for f in p]
    shape, note = _common_shape(files[lazy.spread(len(files), _HEADERS_SAMPLED)], reading)
    streams = reading.streams((len(files), *shape), from_files=True)
    if not streams and len(files) > _HEADERS_SAMPLED:
        shape, note = _common_shape(files, reading)
    if note:
        warnings.warn(f"{note} Choose another size with --image_size.", stacklevel=2)
    framing = Framing.of(shape, reading)
    found = {
        key: (reading.lazy(Files(root, list(part), framing)), list(part.values()))
        for key, part in parts.items()
    }
    return assemble(name, found, reading, streams, **fields)


def _common_shape(files: Sequence[File], reading: Reading) -> tuple[Shape, str]:
    """The `(H, W, C)` to read these files at, from their headers, and a note if any is resized."""
    sizes, channels = collections.Counter[tuple[int, int]](), 1
    for file in files:
        with contextlib.suppress(Broken), _opened(file.path) as image:  # Reading it will name it.
            # A PNG's `getexif` would decode its pixels. Pillow gives a TIFF's size as it shows.
            turned = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            sizes[image.size if turned and image.format != "TIFF" else image.size[::-1]] += 1
            channels = max(channels, 1 if _is_grey(image) else 3)
    if not sizes:
        with _opened(files[0].path):
            pass
    if reading.image_size is not None:
        return (reading.image_size, reading.image_size, channels), ""
    ((size, count),) = sizes.most_common(1)
    has = f"have {len(sizes):,} sizes" if len(sizes) > 1 else f"are {size[1]}×{size[0]}"
    if np.median([max(s) for s in sizes.elements()]) > _LARGEST_KEPT and reading.crop_share != 0:
        size = (_PHOTOGRAPH_SIZE, _PHOTOGRAPH_SIZE)
    elif len(sizes) == 1:
        return (*size, channels), ""
    elif 2 * count <= sizes.total():
        side = min(_MIXED_SIZE, int(np.median(list(sizes.elements()))))
        size = (side, side)
    return (*size, channels), f"The images {has}; all are resized to {size[1]}×{size[0]}."


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=FORMATS) as image:
            yield image
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise Broken(path, error) from error


def _is_grey(image: Image.Image) -> bool:
    if image.mode in ("P", "PA") and image.palette is not None:
        return bool((np.ptp(np.reshape(image.getpalette() or [], (-1, 3)), axis=1) == 0).all())
    return Image.getmodebase(image.mode) == "L"


def _plain(image: Image.Image) -> Image.Image:
    """Upright, opaque and 8-bit. Pillow's `convert` would clip 16 bits and drop alpha."""
    if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":
        raise ValueError("it has several frames")
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode == "F" or image.mode.startswith("I"):
        levels = np.asarray(image)
        if image.mode == "F" or levels.min() < 0 or levels.max() > 65535:
            raise ValueError("it has 32 bits a pixel, whose range is unknown")
        return Image.fromarray((levels / 257).round().astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image
