"""AugMix through Pillow: the reference for the device's ops, and their peer in speed."""

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from benchmarks.harness import Work

_BILINEAR = Image.Resampling.BILINEAR


def _affine(image: Image.Image, *matrix: float) -> Image.Image:
    return image.transform(image.size, Image.Transform.AFFINE, matrix, _BILINEAR)


OPS: dict[str, Callable[[Image.Image, float], Image.Image]] = {
    "identity": lambda image, _: image,
    "invert": lambda image, _: ImageOps.invert(image),
    "autocontrast": lambda image, _: ImageOps.autocontrast(image),
    "equalize": lambda image, _: ImageOps.equalize(image),
    "posterize": lambda image, bits: ImageOps.posterize(image, int(bits)),
    "solarize": lambda image, threshold: ImageOps.solarize(image, int(np.ceil(threshold))),
    "color": lambda image, factor: ImageEnhance.Color(image).enhance(factor),
    "contrast": lambda image, factor: ImageEnhance.Contrast(image).enhance(factor),
    "brightness": lambda image, factor: ImageEnhance.Brightness(image).enhance(factor),
    "sharpness": lambda image, factor: ImageEnhance.Sharpness(image).enhance(factor),
    "rotate": lambda image, degrees: image.rotate(degrees, _BILINEAR),
    "shear_x": lambda image, shear: _affine(image, 1, shear, 0, 0, 1, 0),
    "shear_y": lambda image, shear: _affine(image, 1, 0, 0, shear, 1, 0),
    "translate_x": lambda image, pixels: _affine(image, 1, 0, pixels, 0, 1, 0),
    "translate_y": lambda image, pixels: _affine(image, 1, 0, 0, 0, 1, pixels),
}

Chain = list[tuple[str, float]]


def mix(pixels: np.ndarray, chains: list[Chain], weights: np.ndarray) -> np.ndarray:
    """A colour image under each chain, in these weights, and itself for the rest; in [0, 1]."""
    original, total = Image.fromarray(pixels), np.float32(1 - weights.sum()) * pixels
    for chain, weight in zip(chains, weights, strict=True):
        image = original
        for name, value in chain:
            image = OPS[name](image, value)
        total += np.float32(weight) * np.asarray(image)
    return total / np.float32(255)


def augmix(pixels: np.ndarray, rng: np.random.Generator, severity: float = 3) -> np.ndarray:
    """At width 3, with the nine usual ops."""

    def draw(choice: float, strength: float, side: float) -> tuple[str, float]:
        level, sign = 0.1 + (severity - 0.1) * strength, 1 if side < 0.5 else -1
        return [
            ("autocontrast", 0),
            ("equalize", 0),
            ("posterize", 4 - int(0.4 * level)),
            ("solarize", 256 - int(25.6 * level)),
            ("rotate", sign * int(3 * level)),
            ("shear_x", sign * 0.03 * level),
            ("shear_y", sign * 0.03 * level),
            ("translate_x", sign * int(level * pixels.shape[1] / 30)),
            ("translate_y", sign * int(level * pixels.shape[0] / 30)),
        ][int(9 * choice)]

    draws, depths = rng.random((3, 3, 3)).tolist(), rng.integers(1, 4, 3)
    chains = [
        [draw(*op) for op in chain[:depth]] for chain, depth in zip(draws, depths, strict=True)
    ]
    return mix(pixels, chains, rng.random() * rng.dirichlet([1, 1, 1]))


def peer(problem: dict[str, Any]) -> Work:
    images, rng = problem["images"], np.random.default_rng(0)

    def run() -> np.ndarray:
        return np.stack([augmix(image, rng) for image in images])

    return Work(lambda: [abs(run() - images / 255).mean()], run)
