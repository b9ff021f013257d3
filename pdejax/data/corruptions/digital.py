"""Changes of colour, geometry and encoding."""

import io
from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from PIL import Image

from pdejax.data.corruptions import filters


def brightness(x: np.ndarray, rng: Generator, added: float) -> np.ndarray:
    """Adds to HSV's value, which scales all channels alike. Black becomes grey."""
    value = x.max(1, keepdims=True)
    return np.minimum(value + added, 1) * np.divide(x, value, out=np.ones_like(x), where=value > 0)


def saturate(x: np.ndarray, rng: Generator, factor: float, added: float) -> np.ndarray:
    """Changes HSV's saturation. A grey pixel has the hue red; a grey image has none."""
    value = x.max(1, keepdims=True)
    chroma = value - x.min(1, keepdims=True)
    saturation = np.minimum(factor * chroma / np.maximum(value, 1e-6) + added, 1)
    red = (np.arange(x.shape[1]) > 0)[:, None, None]
    lacking = np.where(chroma > 0, (value - x) / np.maximum(chroma, 1e-6), red)
    return value * (1 - saturation * lacking)


def contrast(x: np.ndarray, rng: Generator, factor: float) -> np.ndarray:
    mean = x.mean((2, 3), keepdims=True)
    return mean + factor * (x - mean)


def elastic_transform(
    x: np.ndarray, rng: Generator, strength: float, sigma: float, jitter: float
) -> np.ndarray:
    """A random affine map, then a smooth displacement. The constants are shares of the size."""
    size, places = min(x.shape[-2:]), np.indices(x.shape[-2:])
    corners = np.array(x.shape[-2:]) // 2 + max(size // 3, 1) * np.array(
        [[1, 1], [-1, 1], [-1, -1]]
    )
    moved = corners + rng.uniform(-jitter * size, jitter * size, (len(x), 3, 2))
    back = np.linalg.solve(np.dstack([moved, np.ones((len(x), 3))]), corners[None].astype(float))
    sources = np.tensordot(back, np.stack([*places, np.ones_like(places[0])]), (1, 0))
    x = filters.sample(x, sources[:, 0], sources[:, 1], "reflect")
    if strength == 0:
        return x
    noise = 2 * rng.random((len(x), *places.shape), np.float32) - 1
    sources = places + strength * size * filters.gaussian(noise, sigma * size, "reflect", 3)
    return filters.sample(x, sources[:, 0], sources[:, 1], "symmetric")


def pixelate(x: np.ndarray, rng: Generator, scale: float) -> np.ndarray:
    def coarsen(image: Image.Image) -> Image.Image:
        small = (max(1, int(image.width * scale)), max(1, int(image.height * scale)))
        return image.resize(small, Image.Resampling.BOX).resize(image.size, Image.Resampling.BOX)

    return _through_pillow(x, coarsen)


def jpeg_compression(x: np.ndarray, rng: Generator, quality: int) -> np.ndarray:
    def encode(image: Image.Image) -> Image.Image:
        image.save(file := io.BytesIO(), "JPEG", quality=quality)
        return Image.open(file, formats=["JPEG"])

    return _through_pillow(x, encode)


def _through_pillow(x: np.ndarray, change: Callable[[Image.Image], Image.Image]) -> np.ndarray:
    images = np.moveaxis(filters.quantise(x), 1, -1)
    plain = images if x.shape[1] == 3 else images[..., 0]
    changed = np.stack([np.asarray(change(Image.fromarray(image))) for image in plain])
    return filters.to_float(np.moveaxis(changed.reshape(images.shape), -1, 1))
