"""A pretrained ResNet-20, from the `.npz` of a PyTorch state dictionary."""

from pathlib import Path

import jax
import numpy as np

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
    torch, layers = np.load(path), {"stem": ("conv1", "bn1")}
    for stage, block in np.ndindex(3, 3):
        for ours, theirs in (("a", 1), ("b", 2)):
            prefix = f"layer{stage + 1}.{block}"
            names = (f"{prefix}.conv{theirs}", f"{prefix}.bn{theirs}")
            layers[f"stage{stage}_block{block}_{ours}"] = names
    params = {"head": {"kernel": torch["linear.weight"].T, "bias": torch["linear.bias"]}}
    stats = {}
    for name, (conv, norm) in layers.items():
        params[name] = {
            "kernel": torch[f"{conv}.weight"].transpose(2, 3, 1, 0),
            "scale": torch[f"{norm}.weight"],
            "bias": torch[f"{norm}.bias"],
        }
        stats[name] = {"mean": torch[f"{norm}.running_mean"], "var": torch[f"{norm}.running_var"]}
    return jax.tree.map(np.ascontiguousarray, Weights(params, stats))
