"""Image files of any mode and size, as one uint8 NHWC array."""

import collections
import contextlib
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from pdejax._util import devices
from pdejax._util.progress import progress_bar
from pdejax.data.readers.reading import Reading, listed

Shape = tuple[int, ...]

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_SUFFIXES = {f".{name.lower()}" for name in (*_FORMATS, "jpg", "jfif", "pgm", "tif")}
_LITTER = {"thumbs.db", "desktop.ini", "__macosx", "__pycache__", "icon\r"}
_MIXED_SIZE = 64
_FILES_PER_TASK = 256


def entries(folder: Path) -> list[Path]:
    """What a folder holds, in order, less what operating systems leave in it."""
    return sorted(
        path
        for path in folder.iterdir()
        if not path.name.startswith(".") and path.name.lower() not in _LITTER
    )


def is_image(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def files_under(folder: Path, above: tuple[Path, ...] = ()) -> list[Path]:
    """Every file at any depth, through links too."""
    if folder.resolve() in above:
        raise ValueError(f"{folder} is a link to a folder that holds it; remove the link.")
    above = (*above, folder.resolve())
    return [
        file
        for path in entries(folder)
        for file in (files_under(path, above) if path.is_dir() else [path])
    ]


def warn_of_strays(files: Sequence[Path]) -> None:
    if files:
        warnings.warn(f"Left out, as no images of a known kind: {listed(files)}.", stacklevel=2)


def common_shape(paths: Sequence[Path], reading: Reading) -> Shape:
    """The `(H, W, C)` to read these files at, from their headers. C is 1 if all are grey."""
    sizes, channels = collections.Counter[tuple[int, int]](), 1
    for path in paths:
        with _opened(path) as image:
            # A PNG's `getexif` would decode its pixels.
            turned = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            sizes[image.size if turned else image.size[::-1]] += 1
            channels = max(channels, 1 if _is_grey(image) else 3)
    if reading.image_size is not None:
        return (reading.image_size, reading.image_size, channels)
    ((size, count),) = sizes.most_common(1)
    if len(sizes) > 1:
        if 2 * count <= len(paths):
            side = min(_MIXED_SIZE, int(np.median(list(sizes.elements()))))
            size = (side, side)
        warnings.warn(
            f"The images have {len(sizes):,} sizes; all are resized to {size[1]}×{size[0]}. "
            "Choose another size with --image_size.",
            stacklevel=2,
        )
    return (*size, channels)


def read_images(paths: Sequence[Path], shape: Shape) -> np.ndarray:
    """Upright, laid on white where they are transparent, and resized without cropping."""
    images = np.empty((len(paths), *shape), np.uint8)

    def fill(start: int) -> int:
        rows = range(start, min(start + _FILES_PER_TASK, len(paths)))
        for row in rows:
            with _opened(paths[row]) as image:
                images[row] = fit(_plain(image), shape)
        return len(rows)

    with (
        ThreadPoolExecutor(devices.num_cores()) as pool,
        progress_bar("reading", len(paths), "image", leave=False) as bar,
    ):
        for count in pool.map(fill, range(0, len(paths), _FILES_PER_TASK)):
            bar.update(count)
    return images


def fit(image: Image.Image, shape: Shape) -> np.ndarray:
    converted = image.convert("L" if shape[2] == 1 else "RGB")
    resized = converted.resize((shape[1], shape[0]), Image.Resampling.BILINEAR)
    return np.asarray(resized).reshape(shape)


def resize(images: np.ndarray, size: Shape) -> np.ndarray:
    """NHWC images, uint8 or float32, at `(H, W)`, resampled as files are."""
    if images.shape[1:3] == size:
        return images
    result = np.empty((len(images), *size, images.shape[3]), images.dtype)
    for row, channel in np.ndindex(len(images), images.shape[3]):
        plane = Image.fromarray(images[row, ..., channel])
        result[row, ..., channel] = plane.resize((size[1], size[0]), Image.Resampling.BILINEAR)
    return result


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            yield image
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise ValueError(
            f"{path} cannot be read as an image ({error}). Mend or remove it."
        ) from error


def _is_grey(image: Image.Image) -> bool:
    if image.mode in ("P", "PA") and image.palette is not None:
        return bool((np.ptp(np.reshape(image.getpalette() or [], (-1, 3)), axis=1) == 0).all())
    return Image.getmodebase(image.mode) == "L"


def _plain(image: Image.Image) -> Image.Image:
    """Upright, opaque and 8-bit. Pillow's `convert` would clip 16 bits and drop alpha."""
    if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":
        raise ValueError("it has several frames")
    image = ImageOps.exif_transpose(image)
    if image.mode == "F" or image.mode.startswith("I"):
        levels = np.asarray(image)
        if image.mode == "F" or levels.min() < 0 or levels.max() > 65535:
            raise ValueError("it has 32 bits a pixel, whose range is unknown")
        return Image.fromarray((levels / 257).round().astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image
