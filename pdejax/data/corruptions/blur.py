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
    pixels, images = filters.quantise(filters.gaussian(x, sigma)), np.arange(len(x))
    rows, columns = (range(size - reach, reach, -1) for size in x.shape[-2:])
    for _ in range(passes):
        for row in rows:
            offsets = rng.integers(-reach, reach, (len(columns), 2, len(x)))
            for column, (down, right) in zip(columns, offsets, strict=True):
                pixels[:, :, row, column] = pixels[images, :, row + down, column + right]
    return filters.gaussian(filters.to_float(pixels), sigma)


def motion_blur(x: np.ndarray, rng: Generator, radius: int, sigma: float) -> np.ndarray:
    return filters.streak(x, radius, sigma, rng.uniform(-45, 45, len(x)))


def zoom_blur(x: np.ndarray, rng: Generator, num_factors: int) -> np.ndarray:
    zooms = (filters.zoom(x, 1 + percent / 100) for percent in range(num_factors))
    return sum(zooms, x) / (num_factors + 1)
