"""A new head for a pretrained network, fitted to its features before anything else is trained.

Fine-tuning from a random head would first distort those features (Kumar et al., 2022).
"""

import dataclasses

import numpy as np

from pdejax.models.builtin import Builtin
from pdejax.models.classifier import Classifier
from pdejax.models.model import Weights

_PENALTY = 1e-3  # On the squared kernel, for features of unit variance on average.


def features(network: Builtin, weights: Weights) -> Classifier:
    """The network without its head, as one whose head is the identity."""
    width = len(weights.params["head"]["kernel"])
    identity = with_head(weights, np.eye(width), np.zeros(width))
    return Classifier(identity, dataclasses.replace(network, num_classes=width))


def with_head(weights: Weights, kernel: np.ndarray, bias: np.ndarray) -> Weights:
    head = {"kernel": kernel.astype(np.float32), "bias": bias.astype(np.float32)}
    return Weights(weights.params | {"head": head}, weights.state)


def fitted(x: np.ndarray, labels: np.ndarray, num_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """The kernel and the bias of a logistic regression."""
    from scipy import optimize, special  # Too slow to import with the package.

    mean, scale = x.mean(0, dtype=float), float(np.sqrt(x.var(0).mean())) or 1.0
    rows, targets = np.c_[(x - mean) / scale, np.ones(len(x))], np.eye(num_classes)[labels]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        kernel = flat.reshape(-1, num_classes)
        logs = special.log_softmax(rows @ kernel, axis=1)
        slope = rows.T @ (np.exp(logs) - targets) / len(rows) + _PENALTY * kernel
        return -(logs * targets).sum() / len(rows) + _PENALTY / 2 * flat @ flat, slope.ravel()

    start = np.zeros(rows.shape[1] * num_classes)
    best = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 100})
    *kernel, bias = best.x.reshape(-1, num_classes)
    scaled = np.array(kernel) / scale
    return scaled, bias - mean @ scaled
