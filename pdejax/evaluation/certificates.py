"""The certified accuracy of a classifier that is smoothed by noise."""

import warnings
from typing import Any

import jax
import numpy as np

from pdejax.data import Dataset, scale
from pdejax.data.facts import Origin
from pdejax.data.units import Units, units_of
from pdejax.evaluation import scoring
from pdejax.evaluation.attack_options import Certification
from pdejax.evaluation.evaluation import Evaluation
from pdejax.evaluation.measurements import Measurement
from pdejax.models.classifier import Classifier
from pdejax.robustness.certify import certify, largest_radius

_RADII = (0, 0.5, 1, 1.5, 2, 3)  # Times the noise.


def record_certificates(
    evaluation: Evaluation, certification: Certification, in_units: str | None = None
) -> np.ndarray | None:
    """Each example's certified radius, or -inf if it has none; None if one radius is asked."""
    units, settings = _smoothing(evaluation, certification, in_units)
    # The certificate's own noise stands in for a network's input noise. Any other stays on.
    fn, origin, draws, noise_std = evaluation.fn, evaluation.origin, None, settings["noise_std"]
    if isinstance(fn, Classifier):
        inner_noise = fn.is_random and (origin is None or origin.noise_std is None)
        fn, draws = (fn.random(), 1) if inner_noise else (fn.noiseless(), None)
    examples = evaluation.split[: certification.num_certified]
    options: dict[str, Any] = {
        "num_samples": certification.num_samples,
        "alpha": certification.alpha,
        "noise_std": units.per_feature(noise_std),
        "radius": certification.radius and certification.radius * units.least,
        "noise_samples": draws,
    }
    parts = [
        certify(fn, x, key=key, progress=True, **options)
        for x, _, key in scoring.keyed_blocks(examples, evaluation.seed)
    ]
    found = jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)
    right = np.asarray(found.prediction == examples.labels)
    notes: dict[str, Any] = {"abstained": int((found.prediction < 0).sum())}
    if certification.radius is not None:
        notes["mean_samples"] = float(np.mean(found.num_samples))
        evaluation.record(
            "certified", right, notes, radius=certification.radius, sequential=True, **settings
        )
        return None

    radii = np.where(right, found.radius / units.least, -np.inf)
    reach = largest_radius(noise_std, certification.num_samples, certification.alpha)
    wanted = [round(share * noise_std, 10) for share in _RADII]
    for radius in (radius for radius in wanted if radius <= reach):
        evaluation.record("certified", radii >= radius, notes, radius=radius, **settings)
    if wanted[-1] > reach:
        warnings.warn(
            f"{certification.num_samples:,} votes can certify no radius above {reach:.3g} at "
            f"noise {noise_std:g}, so larger radii are left out. Raise --num_samples.",
            stacklevel=2,
        )
    return radii


def certified_accuracy(
    evaluation: Evaluation, certification: Certification, in_units: str | None = None
) -> Measurement:
    """The record of `certification`'s one radius; a stored one, if there is one."""
    size = min(certification.num_certified, len(evaluation.split))
    settings = _smoothing(evaluation, certification, in_units)[1] | {"radius": certification.radius}
    stored = evaluation.stored("certified", size, sequential=True, **settings)
    if stored is None:
        record_certificates(evaluation, certification, in_units)
    return stored or evaluation.found[-1]


def _smoothing(
    evaluation: Evaluation, certification: Certification, in_units: str | None
) -> tuple[Units, dict[str, Any]]:
    """The units of the noise, and the settings that a certificate is recorded under."""
    origin, dataset = evaluation.origin, evaluation.dataset
    trained_under = origin.noise_std if origin else None
    units = _noise_units(origin, dataset, certification, in_units)
    usual = scale.scaled(scale.NOISE_STD[dataset.is_images], dataset, 1, units.name)
    return units, {
        "noise_std": certification.noise_std or trained_under or usual,
        "num_samples": certification.num_samples,
        "alpha": certification.alpha,
        **units.settings,
        "seed": evaluation.seed,
    }


def _noise_units(
    origin: Origin | None, dataset: Dataset, certification: Certification, given: str | None
) -> Units:
    """A length that the user gives is raw, unless the user says otherwise."""
    is_raw = certification.noise_std is not None or certification.radius is not None
    name = given or (scale.RAW if is_raw else None)
    if origin and origin.noise_std and certification.noise_std is None:
        if name not in (None, origin.units):
            raise ValueError(
                f"The model was trained under noise with --units={origin.units}. To "
                "certify under that noise, give those --units, and any --radius in them. "
                "Otherwise give a --noise_std."
            )
        name = origin.units
    units = units_of(dataset, name or dataset.units)
    if not units.largest:
        raise ValueError("Every column is frozen, so there is nothing to certify.")
    return units
