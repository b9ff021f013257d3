"""The attacks and the certificate in PyTorch, and the ways of running that all its peers have."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from scipy import stats
from torch import Tensor
from torch.nn import functional

from benchmarks import torch_resnet as resnet
from benchmarks.harness import Work

_CHUNK = 16


def runner(mode: str) -> tuple[Callable[[Any], Any], Callable[..., list[Any]]]:
    """What to wrap a function in, and how to map it over micro-batches.

    "eager" and "compiled" spread each op over the cores. "threads" gives each core micro-batches
    of its own, as pdejax's devices have.
    """
    torch.backends.cudnn.benchmark = True
    if mode != "threads":
        tuning = "reduce-overhead" if resnet.DEVICE == "cuda" else None
        wrap = (lambda fn: torch.compile(fn, mode=tuning)) if mode == "compiled" else lambda fn: fn
        return wrap, lambda fn, items: list(map(fn, items))
    pool = ThreadPoolExecutor(
        torch.get_num_threads(), initializer=torch.set_num_threads, initargs=(1,)
    )
    return lambda fn: fn, lambda fn, items: list(pool.map(fn, items))


def _examples(problem: dict[str, Any]) -> tuple[Callable[[Tensor], Tensor], Tensor, Tensor]:
    fn = resnet.classifier(problem, problem["weights"])
    return fn, resnet.tensor(problem["images"]) / 255, resnet.tensor(problem["labels"]).long()


def pgd(problem: dict[str, Any], mode: str) -> Work:
    (fn, x, labels), (prepare, for_each), epsilon = (
        _examples(problem),
        runner(mode),
        problem["epsilon"],
    )
    model = prepare(fn)

    def attack(chunk: tuple[Tensor, Tensor]) -> Tensor:
        point, low, high = (
            chunk[0],
            (chunk[0] - epsilon).clamp(0),
            (chunk[0] + epsilon).clamp(max=1),
        )
        for _ in range(20):
            point = point.detach().requires_grad_()
            loss = functional.cross_entropy(model(point), chunk[1], reduction="sum")
            (gradient,) = torch.autograd.grad(loss, point)
            point = (point.detach() + epsilon / 4 * gradient.sign()).clamp(low, high)
        return point

    def run() -> Tensor:
        return torch.cat(for_each(attack, zip(x.split(_CHUNK), labels.split(_CHUNK), strict=True)))

    return Work(lambda: functional.cross_entropy(fn(run()), labels, reduction="none").cpu(), run)


def certify(problem: dict[str, Any], mode: str) -> Work:
    (fn, x, _), (_, for_each) = _examples(problem), runner(mode)
    model, total, noise_std = fn, problem["num_samples"], problem["noise_std"]
    if mode == "compiled":  # The weights become constants, laid out for oneDNN.
        model = torch.compile(fn, options={"freezing": True})

    def radius(image: Tensor) -> float:
        points, votes = image.expand(2 * _CHUNK, -1, -1, -1), []
        points = points.contiguous(memory_format=torch.channels_last)
        with torch.no_grad():
            for _ in range(-(-(100 + total) // len(points))):
                votes.append(model(points + noise_std * torch.randn_like(points)).argmax(1))
        chosen, counted = torch.cat(votes)[: 100 + total].split([100, total])
        count = int((counted == chosen.mode().values).sum())
        share = stats.beta.ppf(0.001, count, total - count + 1)
        return float(noise_std * stats.norm.ppf(share)) if share > 0.5 else 0.0

    def run() -> np.ndarray:
        return np.array(for_each(radius, x))

    return Work(run, run)


def matrix_product(problem: dict[str, Any]) -> Work:
    matrix = torch.tensor(problem["matrix"])
    return Work(lambda: matrix @ matrix, lambda: matrix @ matrix)
