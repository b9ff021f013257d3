"""Models, data and runs that several tests share."""

import os
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import pdejax
from benchmarks import reference
from pdejax.models.classifier import Classifier
from pdejax.runs.presets import make_config
from pdejax.runs.train import train

ROOT = Path(__file__).resolve().parents[1]
SHARED = Path(os.environ.get("PDEJAX_SHARED", ROOT.parent / "shared"))

SHORT_HEAT = {"method": "heat", "epochs": 20, "base_epochs": 20}


def train_moons(folder, **settings):
    if settings.get("method", "heat") == "heat" and "base_run" not in settings:
        settings = SHORT_HEAT | settings
    dataset = pdejax.load_dataset("moons", seed=settings.get("data_seed", 0))
    return train(make_config(dataset, data="moons", **settings), dataset, folder)


def write_cifar10(folder, per_file=20):
    """A tiny set in the official layout, in which brightness gives the class away."""
    rng = np.random.default_rng(0)
    for name in [*(f"data_batch_{i}.bin" for i in range(1, 6)), "test_batch.bin"]:
        labels = np.arange(per_file)[:, None] % 10
        pixels = 23 * labels + rng.integers(0, 40, (per_file, 3072))
        np.hstack([labels, pixels]).astype(np.uint8).tofile(folder / name)
    return folder


def write_photographs(folder, per_class=12, size=(100, 80)):
    """Noisy JPEGs in train/ and val/, whose brightest colour gives the class away."""
    rng = np.random.default_rng(0)
    for part, count in (("train", per_class), ("val", 4)):
        for channel, name in enumerate(("n01440764", "n02102040", "n02979186")):
            (folder / part / name).mkdir(parents=True)
            for number in range(count):
                pixels = rng.integers(0, 120, (8, 8, 3)) + 130 * np.eye(3)[channel]
                image = Image.fromarray(pixels.astype(np.uint8)).resize(size)
                image.save(folder / part / name / f"{number}.jpg")
    return folder


def reference_resnet(path):
    """Our ResNet-20 with the weights of a PyTorch one."""
    return Classifier(jax.device_put(reference.read_weights(path)), reference.NETWORK)


class Linear:
    """Stands in for a `Network`, and keeps the inputs that it was last trained on."""

    returns_moments = True

    def apply(self, params, state, x, key=None, train=False):
        self.seen = x if train else getattr(self, "seen", None)
        return x @ params, state

    def logits(self, weights, x):
        return x @ weights.params


def slope(xs, ys):
    """The exponent p of y = c xᵖ, fitted."""
    return np.polyfit(np.log(xs), np.log(ys), 1)[0]


def normal(seed, *shape):
    return jax.numpy.asarray(np.random.default_rng(seed).standard_normal(shape))


def uniform(seed, *shape, low=0.0, high=1.0):
    return jax.numpy.asarray(np.random.default_rng(seed).uniform(low, high, shape))


def approx(expected, **tolerances):
    """`pytest.approx` of a scalar that may be a JAX array."""
    return pytest.approx(float(expected), **tolerances)
