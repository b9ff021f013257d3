"""pdejax beside its peers, on the same work.

    pip install ".[benchmark]"
    python -m benchmarks --data=cifar10 --weights=resnet20.npz

Every race first checks that its sides compute the same thing. Run nothing else meanwhile.
"""

import dataclasses
import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import pdejax
from benchmarks import problems, reference, report
from benchmarks.harness import Side, Timing, race
from pdejax._util import checks
from pdejax._util.options import option
from pdejax.cli import flags, program, training_flags
from pdejax.data import Split

_MODES = {
    "eager": "PyTorch",
    "threads": "PyTorch, a thread for each core",
    "compiled": "PyTorch, compiled",
}
_MATRIX = 2048


@dataclasses.dataclass(frozen=True)
class Options:
    races: tuple[str, ...] = option(("all",), "Those to run.")
    weights: str | None = option(None, "A pretrained ResNet-20, for the attacks and certificates.")
    rounds: int = option(5, "Timed rounds, after the warm-up.", check=checks.count)
    torch_modes: tuple[str, ...] = option(tuple(_MODES), "The ways of running PyTorch to try.")


class Race(NamedTuple):
    title: str
    problem: Callable[[], problems.Problem]
    sides: dict[str, Side]
    tolerance: float


def races(test: Split, chosen: Options) -> dict[str, Race]:
    def torch(builder: str) -> dict[str, Side]:
        return {_MODES[mode]: Side(builder, {"mode": mode}) for mode in chosen.torch_modes}

    def ours(name: str) -> dict[str, Side]:
        return {"pdejax": Side(f"ours.{name}")}

    def step(title: str, method: str, group_size: int, steps: int, model: str = "resnet20") -> Race:
        problem = functools.partial(
            problems.training, test, method, group_size, model=model, steps=steps
        )
        sides = ours("step") | torch("torch_steps.step") | (stock if method == "heat" else {})
        return Race(title, problem, sides, 0.02)

    def trained(count: int, **settings: Any) -> Callable[[], problems.Problem]:
        path = Path(chosen.weights or "").expanduser()
        return lambda: problems.classification(
            test[:count], reference.read_weights(path), **settings
        )

    stock = {"Flax, stock convolutions": Side("jax_peers.stock_step")}
    attacked, votes = trained(128, epsilon=1 / 255), trained(2, noise_std=0.03, num_samples=1500)
    foreign = {
        "foolbox": Side("jax_peers.foolbox_pgd"),
        "a Python loop": Side("jax_peers.looped_pgd"),
    }
    folx = {
        f"folx, sparsity {n}": Side("jax_peers.folx_laplacian", {"sparsity": n}) for n in (0, 6)
    }
    resnet = {"model": "resnet8", "shape": (1, 32, 32, 3), "outputs": 1}
    mlp = {"model": "mlp", "shape": (128, 100), "outputs": 10}
    matrix = np.random.default_rng(0).random((_MATRIX, _MATRIX), np.float32)
    return {
        "matrix": Race(
            f"Matrix product, {_MATRIX}²",
            lambda: {"matrix": matrix},
            {"JAX": Side("ours.matrix_product"), "PyTorch": Side("torch_peers.matrix_product")},
            1e-4,
        ),
        "natural": step("Plain step, groups of 16", "natural", 16, 4),
        "natural_small": step("Plain step, groups of 8", "natural", 8, 4),
        "heat": step("Heat step, groups of 4", "heat", 4, 1),
        "pde_plus": step("PDE+ step, groups of 16", "pde_plus", 16, 2),
        "resnet18": step("ResNet-18, plain step, groups of 64", "natural", 64, 1, "resnet18"),
        "pgd": Race("PGD-20, 128 images", attacked, ours("pgd") | torch("torch_peers.pgd"), 0.02),
        # Where a loss rounds to 0, foolbox's cross-entropy rounds its gradient another way.
        "foreign_pgd": Race(
            "PGD-20, a foreign model",
            attacked,
            ours("foreign_pgd") | torch("torch_peers.pgd") | foreign,
            0.04,
        ),
        "certify": Race("3,200 votes", votes, ours("certify") | torch("torch_peers.certify"), 0.15),
        "laplacian": Race(
            "Laplacian, ResNet-8",
            resnet.copy,
            ours("laplacian") | {"jax.hessian": Side("jax_peers.hessian_trace")},
            1e-3,
        ),
        "mlp_laplacian": Race(
            "Laplacian, MLP, batch 128", mlp.copy, ours("laplacian") | folx, 1e-3
        ),
        "augmix": Race(
            "AugMix, 2,000 images",
            lambda: {"images": test.inputs[:2000]},
            ours("augmix") | {"Pillow": Side("pillow_augmix.peer")},
            0.08,
        ),
    }


def efficiency(
    problem: problems.Problem, found: dict[str, Timing], earlier: dict[str, float]
) -> str:
    """Our step beside the matrix product and the plain step, if those have run."""
    seconds = found["pdejax"].median / problem["steps"]
    rate = problems.step_gigaflops(problem) / seconds
    text = f"{rate:.0f} GFLOP/s"
    if "matrix" in earlier:
        peak = 2e-9 * _MATRIX**3 / earlier["matrix"]
        text += f", {rate / peak:.0%} of the matrix product's {peak:.0f}"
    if "natural" in earlier and problem["method"] != "natural":
        text += f"; {seconds / earlier['natural']:.1f} plain steps"
    return text + "."


def work(given: dict[str, Any]) -> None:
    flags.require(given, "data")
    chosen: Options = flags.take(Options, given)
    report.keep_off_accelerators()
    for mode in chosen.torch_modes:
        checks.choice("torch_modes", mode, _MODES)
    known = races(pdejax.load_dataset(given["data"]).test, chosen)
    names, earlier = list(known) if chosen.races == ("all",) else chosen.races, dict[str, float]()
    for name in names:
        checks.choice("races", name, known)
        if chosen.weights is None and name in ("pgd", "foreign_pgd", "certify"):
            raise ValueError(f"The race {name} needs --weights; docs/performance.md says which.")
    print(report.host())
    for name in names:
        title, make, sides, tolerance = known[name]
        print(title, file=sys.stderr)
        found = race(sides, problem := make(), chosen.rounds, tolerance)
        print("\n" + report.timings(title, found, problem.get("steps", 1)))
        if "method" in problem:
            print("\n" + efficiency(problem, found, earlier))
        timed = found.values() if name == "matrix" else [found["pdejax"]]
        earlier[name] = min(timing.median for timing in timed) / problem.get("steps", 1)
        sys.stdout.flush()


if __name__ == "__main__":
    sys.exit(program.run(work, __doc__, {"Flags": [training_flags.DATA, *flags.flags_of(Options)]}))
