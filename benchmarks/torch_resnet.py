"""pdejax's ResNet in PyTorch, channels-last, as functions of the same weights."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

Layers = dict[str, dict[str, Tensor]]
Convolve = Callable[[str, Tensor, int], Tensor]  # A layer's name, its input and its stride.

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_FLOOR = 1e-5


def tensor(array: np.ndarray) -> Tensor:
    """NHWC becomes NCHW in shape, and stays channels-last in memory."""
    found = torch.tensor(array, device=DEVICE)
    return found.permute(0, 3, 1, 2) if found.ndim == 4 else found


def layers(tree: dict[str, Any]) -> Layers:
    return {
        name: {
            key: tensor(np.ascontiguousarray(a.transpose(3, 0, 1, 2) if a.ndim == 4 else a))
            for key, a in layer.get("out", layer).items()
        }
        for name, layer in tree.items()
    }


def per_channel(values: Tensor) -> Tensor:
    return values[:, None, None]


def features(
    params: Layers,
    convolve: Convolve,
    x: Tensor,
    activate: Callable[[Tensor], Tensor] = torch.relu_,
    after_stage: Callable[[int, Tensor], Tensor] = lambda _, x: x,
) -> Tensor:
    """From normalised images to pooled features, through the blocks that `params` name."""
    x = activate(convolve("stem", x, 1))
    blocks = sum(name.startswith("stage0") for name in params) // 2
    for stage in range(sum(name.endswith("block0_a") for name in params)):
        for block in range(blocks):
            name, stride = f"stage{stage}_block{block}", 2 if stage and not block else 1
            update = convolve(f"{name}_b", activate(convolve(f"{name}_a", x, stride)), 1)
            if f"{name}_shortcut" in params:
                x = convolve(f"{name}_shortcut", x, stride)
            elif stride == 2:  # Padded as NHWC, so that it stays channels-last.
                extra, pixels = x.shape[1] // 2, x[:, :, ::2, ::2].permute(0, 2, 3, 1)
                x = functional.pad(pixels, (extra, extra)).permute(0, 3, 1, 2)
            x = activate(update + x)
        x = after_stage(blocks * (stage + 1) - 1, x)
    return x.mean((2, 3))


def head(params: Layers, pooled: Tensor) -> Tensor:
    return torch.addmm(params["head"]["bias"], pooled.float(), params["head"]["kernel"])


def live(params: Layers, running: Layers) -> Convolve:
    """PyTorch's own batch normalisation, which also moves the `running` statistics."""

    def convolve(name: str, x: Tensor, stride: int) -> Tensor:
        layer, (mean, var) = params[name], running[name].values()
        x = functional.conv2d(x, layer["kernel"], None, stride, layer["kernel"].shape[-1] // 2)
        return functional.batch_norm(x, mean, var, layer["scale"], layer["bias"], training=True)

    return convolve


def recording(params: Layers, moments: Layers) -> Convolve:
    """As `live`, but it puts the batch's moments in `moments`, with their gradients."""

    def convolve(name: str, x: Tensor, stride: int) -> Tensor:
        x = functional.conv2d(x, params[name]["kernel"], None, stride, 1).float()
        mean = x.mean((0, 2, 3))
        moments[name] = {"mean": mean, "var": (x * x).mean((0, 2, 3)) - mean * mean}
        gain, shift = _affine(params[name], moments[name])
        return torch.addcmul(per_channel(shift), x, per_channel(gain))

    return convolve


def fold(params: Layers, stats: Layers) -> dict[str, tuple[Tensor, Tensor]]:
    """Each layer as one kernel and one bias."""
    affine = {name: _affine(params[name], moments) for name, moments in stats.items()}
    return {n: (params[n]["kernel"] * g[:, None, None, None], b) for n, (g, b) in affine.items()}


def _affine(layer: dict[str, Tensor], moments: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    gain = layer["scale"] * torch.rsqrt(moments["var"] + _FLOOR)
    return gain, layer["bias"] - moments["mean"] * gain


def normaliser(problem: dict[str, Any]) -> Callable[[Tensor], Tensor]:
    mean, std = (
        per_channel(torch.tensor(problem[name], device=DEVICE)) for name in ("mean", "std")
    )
    return lambda x: (x - mean) / std


def classifier(problem: dict[str, Any], weights: Any) -> Callable[[Tensor], Tensor]:
    """With its batch normalisation folded away."""
    params, stats = map(layers, weights)
    folded, normalise = fold(params, stats), normaliser(problem)

    def convolve(name: str, x: Tensor, stride: int) -> Tensor:
        return functional.conv2d(x, *folded[name], stride, 1)

    def logits(x: Tensor) -> Tensor:
        x = normalise(x.contiguous(memory_format=torch.channels_last))
        return head(params, features(params, convolve, x))

    return logits
