"""The three training steps in PyTorch."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks import pillow_augmix
from benchmarks import torch_resnet as resnet
from benchmarks.harness import Work
from benchmarks.torch_peers import runner
from benchmarks.torch_resnet import DEVICE, Layers

Draws = dict[str, Tensor]

_WEIGHT, _STEP = 0.05, 0.1  # The paper's λ and h. Its D is 1.


class _Losses:
    def __init__(self, problem: dict[str, Any]) -> None:
        self.params, self.running = map(resnet.layers, problem["weights"])
        self.normalise = resnet.normaliser(problem)
        self.base = problem["base"] and resnet.classifier(problem, problem["base"])

    def natural(self, draws: Draws) -> Tensor:
        pooled = resnet.features(
            self.params, resnet.live(self.params, self.running), self.normalise(draws["x"])
        )
        return functional.cross_entropy(resnet.head(self.params, pooled), draws["labels"])

    def heat(self, draws: Draws) -> Tensor:
        """As in pdejax: the outer points set the statistics, and the centre runs under them."""
        x, size, moments = draws["x"], len(draws["x"]), Layers()
        shift = _STEP * draws["probe"]

        def at(x: Tensor, time: float) -> Tensor:
            return torch.cat([x, torch.full_like(x[:, :1], time)], 1)

        def batch(parts: list[Tensor]) -> Tensor:
            return torch.cat(parts).contiguous(memory_format=torch.channels_last)

        outer = batch([at(self.normalise(p), t) for p in (x + shift, x - shift) for t in (0, 1)])
        pooled = resnet.features(self.params, resnet.recording(self.params, moments), outer)
        ahead, behind = resnet.head(self.params, pooled).softmax(1).chunk(2)
        folded = resnet.fold(self.params, moments)

        # Forward mode in t is written out, with the tangents as the batch's second half.
        def convolve(name: str, both: Tensor, stride: int) -> Tensor:
            return functional.conv2d(both, folded[name][0], None, stride, 1) + (
                is_value * resnet.per_channel(folded[name][1])
            )

        def activate(both: Tensor) -> Tensor:
            pair = both.unflatten(0, (2, -1))
            return (pair * (pair[:1] > 0)).flatten(0, 1)

        is_value = (torch.arange(4 * size, device=DEVICE) < 2 * size)[:, None, None, None]
        centre = [at(self.normalise(x), t) for t in (0, 1)] + [at(torch.zeros_like(x), 1)] * 2
        pooled, moving = resnet.features(self.params, convolve, batch(centre), activate).chunk(2)
        logits, slope = (
            resnet.head(self.params, pooled),
            moving.float() @ self.params["head"]["kernel"],
        )
        u = logits.softmax(1)
        rate = u * (slope - (u * slope).sum(1, keepdim=True))
        residual = 2 * (rate - ((ahead - u) + (behind - u)) / _STEP**2).square().mean()
        with torch.no_grad():
            base_probs = self.base(x).softmax(1)
        initial = functional.cross_entropy(logits[:size], base_probs)
        return (
            initial + functional.cross_entropy(logits[size:], draws["labels"]) + _WEIGHT * residual
        )

    def _scale(self, block: int, h: Tensor) -> Tensor:
        layer, share = self.params[f"diffusion{block}"], min(1, 16 / h.shape[1])
        raw = (
            functional.linear(h.permute(0, 2, 3, 1), layer["kernel"].T, layer["bias"]) * share
            - 0.525
        )
        return ((raw + torch.sqrt(raw * raw + 0.25)) / 2).permute(0, 3, 1, 2)

    def coverage(self, draws: Draws) -> Tensor:
        seen: dict[int, list[Tensor]] = {2: [], 5: [], 8: []}

        def keep(block: int, h: Tensor) -> Tensor:
            seen[block].append(h)
            return h

        with torch.no_grad():
            for view in (draws["x"], draws["view"]):
                convolve = resnet.live(self.params, self.running)
                resnet.features(self.params, convolve, self.normalise(view), after_stage=keep)
        losses = []
        for block, (h, other) in seen.items():
            variance = self._scale(block, h).square().clamp(min=1e-6)
            losses.append((variance.log() + (other - h).square() / variance).mean() / 2)
        return torch.stack(losses).mean()

    def pde_plus(self, draws: Draws) -> Tensor:
        def diffuse(block: int, h: Tensor) -> Tensor:
            return torch.addcmul(h, self._scale(block, h), draws[f"noise{block}"])

        convolve, x = resnet.live(self.params, self.running), self.normalise(draws["view"])
        pooled = resnet.features(self.params, convolve, x, after_stage=diffuse)
        return functional.cross_entropy(resnet.head(self.params, pooled), draws["labels"])


def _crop_and_flip(padded: Tensor, rows: Tensor) -> Tensor:
    """From NHWC images with four pixels of padding."""
    top, left = torch.randint(0, 9, (2, len(rows), 1), device=DEVICE) + torch.arange(
        32, device=DEVICE
    )
    left = torch.where(torch.rand(len(rows), 1, device=DEVICE) < 0.5, left, left.flip(1))
    return padded[rows[:, None, None], top[:, :, None], left[:, None]]


def step(problem: dict[str, Any], mode: str, bfloat16: bool = False) -> Work:
    losses, size, method = _Losses(problem), problem["batch_size"], problem["method"]
    prepare, for_each = runner(mode)
    padded = functional.pad(torch.tensor(problem["images"], device=DEVICE), (0, 0, 4, 4, 4, 4))
    labels, rng = resnet.tensor(problem["labels"]).long(), np.random.default_rng(0)
    given = {name: resnet.tensor(array) for name, array in problem["draws"].items()}

    def objective(loss: Callable[[Draws], Tensor], prefix: str, optimizer: Any) -> Any:
        named = losses.params.items()
        own = [
            p.requires_grad_() for n, layer in named if n.startswith(prefix) for p in layer.values()
        ]
        loss, optimizer = prepare(loss), optimizer(own, fused=True)

        def gradient(draws: Draws) -> tuple[Tensor, ...]:
            with torch.autocast(DEVICE, torch.bfloat16, enabled=bfloat16):
                value = loss(draws) * (problem["group_size"] / size)
            return torch.autograd.grad(value, own)

        def update(groups: list[Draws]) -> None:
            total, *rest = for_each(gradient, groups)
            total = tuple(torch.empty_like(p).copy_(g) for p, g in zip(own, total, strict=True))
            for other in rest:
                torch._foreach_add_(total, other)
            for parameter, value in zip(own, total, strict=True):
                parameter.grad = value
            optimizer.step()

        return update

    sgd = functools.partial(torch.optim.SGD, lr=0.1, momentum=0.9, weight_decay=1e-4)
    updates = [objective(getattr(losses, method), "", sgd)]
    if method == "pde_plus":
        updates.insert(0, objective(losses.coverage, "diffusion", torch.optim.Adam))

    def take_step(draws: Draws) -> None:
        parts = {name: array.split(problem["group_size"]) for name, array in draws.items()}
        groups = [dict(zip(parts, row, strict=True)) for row in zip(*parts.values(), strict=True)]
        for update in updates:
            update(groups)

    def first() -> np.ndarray:
        kernels = [losses.params[name]["kernel"].detach() for name in ("stem", "head")]
        before = [kernel.clone() for kernel in kernels]
        take_step(given | {"labels": labels[:size]})
        stem, last = (new - old for new, old in zip(kernels, before, strict=True))
        return torch.cat([stem.permute(2, 3, 1, 0).flatten(), last.flatten()]).cpu().numpy()

    def again() -> None:
        for _ in range(problem["steps"]):
            rows = torch.randint(0, len(labels), (size,), device=DEVICE)
            images = _crop_and_flip(padded, rows)
            draws = {"x": images.permute(0, 3, 1, 2) / 255, "labels": labels[rows]}
            draws |= {
                n: torch.randn_like(a) for n, a in given.items() if n[:5] in ("probe", "noise")
            }
            if method == "pde_plus":
                views = [pillow_augmix.augmix(image, rng) for image in images.cpu().numpy()]
                draws["view"] = resnet.tensor(np.stack(views))
            take_step(draws)
        if DEVICE == "cuda":
            torch.cuda.synchronize()

    return Work(first, again, torch.cuda.get_device_name() if DEVICE == "cuda" else DEVICE)
