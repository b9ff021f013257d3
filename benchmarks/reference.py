"""A pretrained ResNet-20, from the `.npz` of a PyTorch state dictionary."""

from pathlib import Path

import pdejax
from pdejax.models import Builtin, Weights

NETWORK = Builtin(
    "resnet20",
    (32, 32, 3),
    10,
    mean=(0.485, 0.456, 0.406),
    std=(0.229, 0.224, 0.225),
    bounds=(0.0, 1.0),
)


def read_weights(path: Path) -> Weights:
    return pdejax.load_pretrained(path, mean=NETWORK.mean, std=NETWORK.std).weights
