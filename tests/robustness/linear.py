"""Linear classifiers, whose distances to an error have a closed form."""

import numpy as np
from jax.tree_util import Partial

from tests.support import normal, uniform

NORMS = ["linf", "l2", "l1"]
ORDERS = {"linf": np.inf, "l2": 2, "l1": 1}
_DUALS = {"linf": 1, "l2": 2, "l1": np.inf}


def affine(weights, x):
    return (x.reshape(len(x), -1) - 0.5) @ weights


def linear_problem(shape, classes, norm, size=200, scale=1.0, steepness=1.0):
    """A linear model, points with their labels and distances, and the median distance.

    Distances are in units of each feature's `scale`. `steepness` multiplies each class's weights.
    """
    weights = np.asarray(normal(classes, np.prod(shape), classes)) * np.float32(steepness)
    x = np.asarray(uniform(0, size, *shape, low=0.4, high=0.6))
    logits = affine(weights, x)
    labels = logits.argmax(1)
    normals = (weights.T[None] - weights.T[labels][:, None]) * np.broadcast_to(scale, shape).ravel()
    lengths = np.linalg.norm(normals, ord=_DUALS[norm], axis=-1)
    gaps = logits.max(1, keepdims=True) - logits
    distance = np.divide(gaps, lengths, out=np.full_like(gaps, np.inf), where=lengths > 0).min(1)
    return Partial(affine, weights), x, labels, distance, float(np.median(distance))


def assert_exact(found, distance, epsilon, slack=0.01):
    clear = abs(distance / epsilon - 1) > slack
    np.testing.assert_array_equal(found.robust[clear], distance[clear] > epsilon)
