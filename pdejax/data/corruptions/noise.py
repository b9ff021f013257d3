"""Noise, drawn for each pixel and channel on its own."""

import numpy as np
from numpy.random import Generator


def gaussian_noise(x: np.ndarray, rng: Generator, std: float) -> np.ndarray:
    return x + std * rng.standard_normal(x.shape, np.float32)


def shot_noise(x: np.ndarray, rng: Generator, photons: float) -> np.ndarray:
    return rng.poisson(x * photons).astype(np.float32) / photons


def impulse_noise(x: np.ndarray, rng: Generator, share: float) -> np.ndarray:
    draws = rng.random(x.shape, np.float32)
    return np.where(draws < share, draws < share / 2, x)


def speckle_noise(x: np.ndarray, rng: Generator, std: float) -> np.ndarray:
    return x + x * std * rng.standard_normal(x.shape, np.float32)
