"""Blurs."""

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from pdejax.data.corruptions import filters


def gaussian_blur(x: np.ndarray, rng: Generator, sigma: float) -> np.ndarray:
    return filters.gaussian(x, sigma)


def defocus_blur(x: np.ndarray, rng: Generator, radius: float, softness: float) -> np.ndarray:
    reach = int(radius) + 1
    disk = np.hypot(*np.mgrid[-reach : reach + 1, -reach : reach + 1]) <= radius
    kernel = ndimage.gaussian_filter(disk / disk.sum(), softness, mode="constant", radius=1)
    return ndimage.correlate(x, kernel[None, None], mode="mirror")


def glass_blur(x: np.ndarray, rng: Generator, sigma: float, reach: int, passes: int) -> np.ndarray:
    """Between two blurs, each pixel in turn, from the bottom right, copies a neighbour."""
    pixels = filters.quantise(filters.gaussian(x, sigma))
    (batch, _, height, width), own = x.shape, np.arange(x[:, 0].size).reshape(x[:, 0].shape)
    rows, columns = (np.arange(size - reach, reach, -1) for size in (height, width))
    for _ in range(passes if len(rows) and len(columns) else 0):
        offsets = np.stack([rng.integers(-reach, reach, (len(columns), 2, batch)) for _ in rows])
        source = own.copy()
        source[:, rows[:, None], columns] += np.moveaxis(
            offsets[:, :, 0] * width + offsets[:, :, 1], -1, 0
        )
        # A neighbour further on has had its turn, so follow the copies to one that had not.
        last = np.maximum(source, own).ravel()
        while not np.array_equal(further := last[last], last):
            last = further
        planes = pixels.swapaxes(0, 1).reshape(-1, own.size)[:, source.ravel()[last]]
        pixels = planes.reshape(-1, batch, height, width).swapaxes(0, 1)
    return filters.gaussian(filters.to_float(pixels), sigma)


def motion_blur(x: np.ndarray, rng: Generator, radius: int, sigma: float) -> np.ndarray:
    return filters.streak(x, radius, sigma, rng.uniform(-45, 45, len(x)))


def zoom_blur(x: np.ndarray, rng: Generator, num_factors: int, percent: int) -> np.ndarray:
    zooms = (filters.zoom(x, 1 + step * percent / 100) for step in range(num_factors))
    return sum(zooms, x) / (num_factors + 1)
