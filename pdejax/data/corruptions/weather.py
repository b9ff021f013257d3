"""Weather. Frost and water are our own formulas, fitted to the benchmark's statistics."""

import numpy as np
from numpy.random import Generator

from pdejax.data.corruptions import filters

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)[:, None, None]
_WATER = np.array([175, 238, 238], np.float32)[:, None, None] / 255
_MUD = np.array([63, 42, 20], np.float32)[:, None, None] / 255
_DARK_ICE = np.array([0.28, 0.54, 0.62], np.float32)[:, None, None]
_PALE_ICE = np.array([0.84, 0.82, 0.83], np.float32)[:, None, None]


def snow(
    x: np.ndarray,
    rng: Generator,
    mean: float,
    std: float,
    zoom: float,
    threshold: float,
    radius: int,
    sigma: float,
    kept: float,
) -> np.ndarray:
    flakes = filters.zoom(mean + std * _noise(x, rng), zoom)
    flakes = np.where(flakes < threshold, 0, flakes).clip(0, 1)
    flakes = filters.streak(flakes, radius, sigma, rng.uniform(-135, -45, len(x)))
    whitened = np.maximum(x, 1.5 * _grey(x) + 0.5)
    return kept * x + (1 - kept) * whitened + flakes + flakes[..., ::-1, ::-1]


def frost(x: np.ndarray, rng: Generator, kept: float, weight: float, scale: float) -> np.ndarray:
    """A pane between dark blue and pale grey, with patches, grain, and needles in two directions.

    The benchmark crops photographs instead. `scale` is the share to which it shrinks them.
    """
    paleness, roughness = rng.random((2, len(x), 1, 1, 1), np.float32)
    pane = _DARK_ICE + paleness * (_PALE_ICE - _DARK_ICE)
    patches = _unit(filters.gaussian(_noise(x, rng), 12 * scale, "reflect"))
    seeds = (np.maximum(_noise(x, rng) - 1, 0) for _ in range(2))
    needles = sum(filters.streak(s, 4, 12 * scale, rng.uniform(0, 360, len(x))) for s in seeds)
    texture = 0.55 * patches + 0.6 * _unit(np.asarray(needles)) + 0.58 * _noise(x, rng)
    return kept * x + weight * _like(x, pane + (0.04 + 0.11 * roughness**2) * texture).clip(0, 1)


def fog(x: np.ndarray, rng: Generator, strength: float, decay: float) -> np.ndarray:
    height, width = x.shape[-2:]
    cloud = _plasma(len(x), max(height, width, 2), decay, rng)[:, None, :height, :width]
    peak = x.max((1, 2, 3), keepdims=True)
    return (x + strength * cloud) * peak / (peak + strength)


def spatter(
    x: np.ndarray,
    rng: Generator,
    mean: float,
    std: float,
    sigma: float,
    threshold: float,
    intensity: float,
    mud: bool,
) -> np.ndarray:
    liquid = filters.gaussian(mean + std * _noise(x, rng), sigma)
    wet = (liquid > threshold).astype(np.float32)
    if mud:
        cover = filters.gaussian(wet, intensity)
        cover[cover < 0.8] = 0
        return x + cover * (_like(x, _MUD) - x)
    # A drop is bright on its lower right rim, and darker the wider it is.
    dryness = 1 - filters.gaussian(wet, 1)
    padded = np.pad(dryness, ((0, 0), (0, 0), (1, 1), (1, 1)), mode="edge")
    light = np.maximum(0.3 * dryness + padded[..., 2:, 2:] - padded[..., :-2, :-2], 0)
    shine = wet * liquid * light
    shine /= np.maximum(shine.max((2, 3), keepdims=True), 1e-6)
    return x + intensity * shine * _like(x, _WATER)


def _plasma(count: int, at_least: int, decay: float, rng: Generator) -> np.ndarray:
    """Diamond-square fractals on a torus, each scaled to [0, 1]."""
    known, roughness = np.zeros((count, 1, 1), np.float32), 1.0
    while known.shape[1] < at_least:
        jitter = roughness * (2 * rng.random((3, *known.shape), np.float32) - 1)
        across, down = (known + np.roll(known, -1, axis) for axis in (2, 1))
        centres = (across + np.roll(across, -1, 1)) / 4 + jitter[0]
        finer = np.empty((count, 2 * known.shape[1], 2 * known.shape[1]), np.float32)
        finer[:, ::2, ::2], finer[:, 1::2, 1::2] = known, centres
        finer[:, ::2, 1::2] = (across + centres + np.roll(centres, 1, 1)) / 4 + jitter[1]
        finer[:, 1::2, ::2] = (down + centres + np.roll(centres, 1, 2)) / 4 + jitter[2]
        known, roughness = finer, roughness / decay**2
    known -= known.min((1, 2), keepdims=True)
    return known / known.max((1, 2), keepdims=True)


def _noise(x: np.ndarray, rng: Generator) -> np.ndarray:
    """One plane of standard normal noise for each image."""
    return rng.standard_normal((len(x), 1, *x.shape[-2:]), np.float32)


def _unit(planes: np.ndarray) -> np.ndarray:
    centred = planes - planes.mean((2, 3), keepdims=True)
    return centred / np.maximum(centred.std((2, 3), keepdims=True), 1e-6)


def _grey(x: np.ndarray) -> np.ndarray:
    return x if x.shape[-3] == 1 else (_LUMA * x).sum(-3, keepdims=True)


def _like(x: np.ndarray, colour: np.ndarray) -> np.ndarray:
    """`colour`, made grey if `x` is."""
    return _grey(colour) if x.shape[1] == 1 else colour
