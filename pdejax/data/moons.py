"""The half-moon problem: two interleaved arcs under Gaussian noise."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from pdejax.data.dataset import Dataset, Split

NOISE_STD = 0.3
_TRAIN_SIZE, _TEST_SIZE = 500, 1000

# The variance of each coordinate is that along an arc, between the arcs, and of the noise.
_MEAN = (0.5, 0.25)
_STD = (
    math.sqrt(0.5 + 0.25 + NOISE_STD**2),
    math.sqrt((0.5 - 4 / math.pi**2) + (2 / math.pi - 0.25) ** 2 + NOISE_STD**2),
)


def _arcs(angles: np.ndarray) -> np.ndarray:
    """`[2, N, 2]`: the point at each angle on the upper and on the lower arc."""
    upper = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    return np.stack([upper, np.array([1.0, 0.5]) - upper])


def sample(size: int, rng: np.random.Generator) -> Split:
    labels = rng.permutation(np.arange(size, dtype=np.int32) % 2)
    centres = _arcs(rng.uniform(0, np.pi, size))[labels, np.arange(size)]
    # Rounded, so that the checksum does not hang on the last bit of a platform's cosine.
    points = np.round(centres + NOISE_STD * rng.standard_normal((size, 2)), 5)
    return Split(points.astype(np.float32), labels)


def moons(seed: int) -> Dataset:
    rng = np.random.default_rng(seed)
    train, test = sample(_TRAIN_SIZE, rng), sample(_TEST_SIZE, rng)
    return Dataset("moons", train, test, ("upper", "lower"), (_MEAN, _STD), benchmark="moons")


def bayes_logits(x: jax.Array) -> jax.Array:
    """The log density of each class, by quadrature: no classifier has a better clean accuracy."""
    nodes = 200
    centres = jnp.asarray(_arcs((np.arange(nodes) + 0.5) * np.pi / nodes), x.dtype)
    squared = jnp.square(x[:, None, None] - centres[None]).sum(-1)
    scale = nodes * 2 * math.pi * NOISE_STD**2
    return jax.nn.logsumexp(-squared / (2 * NOISE_STD**2), axis=-1) - math.log(scale)
