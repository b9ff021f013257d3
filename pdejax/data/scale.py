"""Default lengths that suit a data set: the papers' own, times the data's scale."""

import warnings

import numpy as np

from pdejax.data.dataset import Dataset, input_moments, sample

NOISE_STD = {True: 0.12, False: 0.3}  # At a scale of 1, by whether the inputs are images.

DEVIATIONS, RAW = "deviations", "raw"

_IN_DEVIATIONS = 1.25  # So that half-moon's radius becomes a quarter of a deviation.
_IMAGE_EPSILON = {"linf": 4 / 255, "l2": 0.5, "l1": 12.0}  # The last is Croce and Hein's.
_MOONS_STD = 0.6  # Of half-moon's narrower coordinate.
_IMAGE_STD = 0.25  # Of natural images in [0, 1].
_UNEVEN = 30


def scale(dataset: Dataset) -> float:
    """How large these inputs are beside images in [0, 1] or, for vectors, beside half-moon.

    Vectors go by the lower quartile of their features' deviations, so that a radius wipes out few.
    """
    if dataset.benchmark == "moons":
        return 1.0
    if dataset.bounds is not None:
        return dataset.bounds[1] - dataset.bounds[0]
    if dataset.is_images:
        ratio = np.mean(input_moments(dataset.train)[1]) / _IMAGE_STD
    else:
        ratio = np.quantile(_deviations(dataset), 0.25, method="lower") / _MOONS_STD
    return float(f"{ratio:.1g}")


def default_epsilon(images: bool, norm: str) -> float:
    """The paper's radius, at a scale of 1. An unknown norm is for its option to refuse."""
    return _IMAGE_EPSILON.get(norm, 0.0) if images else 0.2


def scaled(length: float, dataset: Dataset, power: int = 1, units: str = RAW) -> float:
    factor = (scale(dataset) if units == RAW else _IN_DEVIATIONS) ** power
    return length if factor == 1 else float(f"{length * factor:.3g}")


def warn_if_uneven(dataset: Dataset) -> None:
    if not dataset.is_images:
        deviations = _deviations(dataset)
        if deviations.max() > _UNEVEN * scale(dataset):
            warnings.warn(
                f"The features of {dataset.name} have deviations from {deviations.min():.2g} to "
                f"{deviations.max():.2g}, but in raw units one length serves them all. To give "
                "each column its own, add --units=deviations, and give lengths in those.",
                stacklevel=2,
            )


def _deviations(dataset: Dataset) -> np.ndarray:
    """Of the features that vary."""
    deviations = sample(dataset.train).std(0, dtype=np.float64)
    return deviations[deviations > 0] if deviations.any() else np.ones(1)
