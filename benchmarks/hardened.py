"""Two small adversarially trained networks that others published, from their PyTorch weights."""

import functools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pdejax.data.readers.idx import read_idx
from pdejax.data.readers.reading import Reading

Layers = list[tuple[np.ndarray, np.ndarray]]  # Each one's weight and bias, in PyTorch's layout.

# Of the CIFAR-10 network of α,β-CROWN. The other is the MNIST network of TRADES.
_MEAN = np.array([125.3, 123.0, 113.9], np.float32).reshape(1, 1, 1, 3) / 255
_STD = np.array([63.0, 62.1, 66.7], np.float32).reshape(1, 1, 1, 3) / 255


def read_layers(path: Path) -> Layers:
    arrays = np.load(path)
    names = [name.removesuffix(".weight") for name in arrays if name.endswith(".weight")]
    return [(arrays[f"{name}.weight"], arrays[f"{name}.bias"]) for name in names]


def read_mnist(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    images, labels = (
        read_idx(folder / f"t10k-{name}-ubyte.gz", Reading())
        for name in ("images-idx3", "labels-idx1")
    )
    return images[..., None], labels.astype(np.int32)


def in_jax(layers: Layers) -> jax.tree_util.Partial:
    return jax.tree_util.Partial(_logits, jax.device_put(layers))


def _logits(layers: Any, x: jax.Array) -> jax.Array:
    is_cifar = x.shape[-1] == 3
    x = (x - _MEAN) / _STD if is_cifar else x
    convolve = functools.partial(
        jax.lax.conv_general_dilated,
        window_strides=(2, 2) if is_cifar else (1, 1),
        padding=[(1, 1)] * 2 if is_cifar else "VALID",
        dimension_numbers=("NHWC", "OIHW", "NHWC"),
    )
    for index, (weight, bias) in enumerate(layers):
        if weight.ndim == 4:
            x = jax.nn.relu(convolve(x, weight) + bias.reshape(1, 1, 1, -1))
            if index % 2 and not is_cifar:
                x = x.reshape(len(x), x.shape[1] // 2, 2, x.shape[2] // 2, 2, -1).max((2, 4))
        else:
            x = jnp.moveaxis(x, -1, 1).reshape(len(x), -1) @ weight.T + bias[None]
            x = jax.nn.relu(x) if index < len(layers) - 1 else x
    return x


def in_torch(layers: Layers) -> Any:
    """A module on NCHW images."""
    import torch
    from torch import nn

    is_cifar, parts = layers[0][0].shape[1] == 3, list[Any]()
    for index, (weight, bias) in enumerate(layers):
        if weight.ndim == 4:
            shape = (4, 2, 1) if is_cifar else (3, 1, 0)
            layer: Any = nn.Conv2d(weight.shape[1], len(weight), *shape)
            parts += [layer, nn.ReLU(), *([nn.MaxPool2d(2)] if index % 2 and not is_cifar else [])]
        else:
            layer = nn.Linear(weight.shape[1], len(weight))
            parts += [nn.Flatten(), layer, nn.ReLU()]
        layer.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
    module: Any = nn.Sequential(*parts[:-1]).requires_grad_(False).eval()
    if is_cifar:
        mean, std = (torch.tensor(array).permute(0, 3, 1, 2) for array in (_MEAN, _STD))
        module.register_forward_pre_hook(lambda _, inputs: (inputs[0] - mean) / std)
    return module.to(memory_format=torch.channels_last)
