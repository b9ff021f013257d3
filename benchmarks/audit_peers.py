"""The peers' sides of `benchmarks.audit`, in PyTorch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks import hardened, torch_resnet
from benchmarks.harness import Work

_ORDERS = {"linf": np.inf, "l2": 2, "l1": 1}


class _Counted(torch.nn.Module):
    """A classifier that counts the rows of its passes."""

    def __init__(self, fn: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.fn, self.rows = fn, [0, 0]

    def forward(self, x: Tensor) -> Tensor:
        logits = self.fn(x)
        self._count(0, logits)
        if logits.requires_grad:
            logits.register_hook(lambda weights: self._count(1, weights))
        return logits

    def _count(self, direction: int, rows: Tensor) -> None:
        self.rows[direction] += len(rows)


def _examples(problem: dict[str, Any]) -> tuple[_Counted, Tensor, Tensor, int]:
    """The model, the images, their labels, and the batch size that suits the model."""
    if "layers" in problem:
        fn, size = hardened.in_torch(problem["layers"]).to(torch_resnet.DEVICE), 200
    else:
        fn, size = torch_resnet.classifier(problem, problem["weights"]), 50
    x, labels = (torch_resnet.tensor(problem[name]) for name in ("images", "labels"))
    return _Counted(fn).eval(), (x / 255).contiguous(), labels.long(), size


def autoattack(problem: dict[str, Any]) -> Work:
    import pyautoattack

    model, x, labels, size = _examples(problem)
    options = {"norm": problem["norm"].capitalize(), "eps": problem["epsilon"], "seed": 0}
    attack = pyautoattack.AutoAttack(model, device=torch_resnet.DEVICE, **options)

    def run() -> list[int]:
        found, _ = attack.run_standard_evaluation(x, labels, batch_size=size)
        passes = list(model.rows)
        return [*(int((model(points).argmax(1) == labels).sum()) for points in (x, found)), *passes]

    return Work(run, None)


def distances(problem: dict[str, Any], attack: str) -> Work:
    """With foolbox's own budgets."""
    import foolbox

    model, x, labels, size = _examples(problem)
    name = {"linf": "LInf", "l2": "L2", "l1": "L1"}[problem["norm"]] + "FMN"
    search = getattr(foolbox.attacks, f"{name if attack == 'FMN' else attack}Attack")()
    wrapped = foolbox.PyTorchModel(model, bounds=(0, 1), device=torch_resnet.DEVICE)

    def nearest(x: Tensor, labels: Tensor) -> Tensor:
        found, _, success = search(wrapped, x, labels, epsilons=None)
        lengths = (found - x).flatten(1).norm(_ORDERS[problem["norm"]], dim=1)
        return lengths.where(success, np.inf)

    return Work(lambda: torch.cat([*map(nearest, x.split(size), labels.split(size))]).cpu(), None)
