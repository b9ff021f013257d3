"""Linear filters and resampling of `[..., H, W]` planes, for a whole batch at once."""

import functools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage


def quantise(x: np.ndarray) -> np.ndarray:
    """To uint8, truncated as the benchmark's generator does.

    The small offset keeps a value that a corruption left alone from dropping a level in float32.
    """
    return (x.clip(0, 1) * np.float32(255) + np.float32(1e-3)).astype(np.uint8)


def to_float(x: np.ndarray) -> np.ndarray:
    return x.astype(np.float32) / 255


def gaussian(x: np.ndarray, sigma: float, mode: str = "nearest", truncate: float = 4) -> np.ndarray:
    return _separable(x, *(_gaussian_matrix(n, sigma, mode, truncate) for n in x.shape[-2:]))


def zoom(x: np.ndarray, factor: float) -> np.ndarray:
    """The centre, enlarged bilinearly to the same size."""
    return _separable(x, *(_zoom_matrix(n, factor) for n in x.shape[-2:]))


def streak(x: np.ndarray, radius: int, sigma: float, degrees: np.ndarray) -> np.ndarray:
    """A one-sided Gaussian line at each image's own angle, with edges repeated."""
    weights = np.exp(-(np.arange(2 * radius + 1) ** 2) / (2 * sigma**2))
    weights = weights[weights > 1e-4]
    reach, angles = len(weights), np.radians(degrees)
    padded = np.pad(x, ((0, 0), (0, 0), (reach, reach), (reach, reach)), mode="edge")
    shifted = sliding_window_view(padded, x.shape[-2:], axis=(2, 3))
    total = np.zeros_like(x)
    for tap, weight in enumerate((weights / weights.sum()).astype(np.float32)):
        down, right = (reach + np.rint(tap * f(angles)).astype(int) for f in (np.sin, np.cos))
        total += weight * shifted[np.arange(len(x)), :, down, right]
    return total


def sample(x: np.ndarray, rows: np.ndarray, columns: np.ndarray, mode: str) -> np.ndarray:
    """Bilinear samples of `[B, C, H, W]` at `[B, H, W]` places.

    Args:
        mode: How `np.pad` would mirror the border: "reflect" or "symmetric".
    """
    batch, channels, height, width = x.shape
    planes = x.swapaxes(0, 1).reshape(channels, -1)
    first = (np.arange(batch) * height * width)[:, None, None]
    total = np.zeros((channels, batch, height, width), np.float32)
    across = _neighbours(columns, width, mode)
    for row, row_weight in _neighbours(rows, height, mode):
        for column, column_weight in across:
            total += row_weight * column_weight * planes.take(first + row * width + column, axis=1)
    return total.swapaxes(0, 1)


def _neighbours(places: np.ndarray, size: int, mode: str) -> list[tuple[np.ndarray, np.ndarray]]:
    below = np.floor(places)
    share, index = (places - below).astype(np.float32), below.astype(int)
    reach = int(np.abs(index).max()) + 2
    mirrored = np.pad(np.arange(size), reach, mode=mode)  # type: ignore[call-overload]
    return [(mirrored[index + reach], 1 - share), (mirrored[index + reach + 1], share)]


def _separable(x: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    return down @ (x.reshape(-1, x.shape[-1]) @ across.T).reshape(x.shape)


@functools.lru_cache(maxsize=64)
def _gaussian_matrix(size: int, sigma: float, mode: str, truncate: float) -> np.ndarray:
    identity = np.eye(size, dtype=np.float32)
    matrix = ndimage.gaussian_filter(identity, (sigma, 0), mode=mode, truncate=truncate)
    return np.where(matrix > 1e-12, matrix, 0)  # Denormal products are slow.


@functools.lru_cache(maxsize=64)
def _zoom_matrix(size: int, factor: float) -> np.ndarray:
    kept = int(np.ceil(size / factor))
    crop = np.eye(size, dtype=np.float32)[(size - kept) // 2 :][:kept]
    enlarged = ndimage.zoom(crop, (factor, 1), order=1, mode="nearest")
    return enlarged[(len(enlarged) - size) // 2 :][:size]
