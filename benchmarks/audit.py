"""The audit, the smallest distances and the early certificates, beside their peers.

    pip install ".[benchmark]"
    python -m benchmarks.audit --reference=../shared --run=runs/fgsm

docs/development.md lists the reference data. Each side runs once, in a process of its own, and its
time includes compilation. Run nothing else meanwhile.
"""

import dataclasses
import sys
from pathlib import Path
from typing import Any

import numpy as np

import pdejax
from benchmarks import hardened, problems, reference, report
from benchmarks.harness import Side, race
from pdejax._util import checks
from pdejax._util.options import option
from pdejax.cli import flags, program
from pdejax.reporting import tables

# Each case's network and ball. "run" is the network of --run.
_AUDITS = {
    "resnet_linf": ("resnet", "linf", 1 / 255),
    "resnet_l2": ("resnet", "l2", 0.15),
    "resnet_l1": ("resnet", "l1", 2.0),
    "cifar_cnn": ("cifar_cnn", "linf", 2 / 255),
    "mnist": ("mnist", "linf", 0.3),
    "run": ("run", "linf", 8 / 255),
}
_DISTANCES = {f"distance_{norm}": norm for norm in ("linf", "l2", "l1")}
_CASES = (*_AUDITS, *_DISTANCES, "certificate")


@dataclasses.dataclass(frozen=True)
class Options:
    reference: str = option("../shared", "The folder of the reference data.")
    run: str | None = option(None, "A run of a ReLU ResNet on CIFAR-10, trained against 8/255.")
    cases: tuple[str, ...] = option(_CASES, "Those to run.")
    num_examples: int = option(200, "The first so many test images.", check=checks.count)
    num_keys: int = option(3, "Runs of the adaptive audit.", check=checks.count)
    standard: bool = option(False, "Also run the standard audit.")


def network(name: str, chosen: Options) -> problems.Problem:
    """The weights and the test images."""
    folder, count = Path(chosen.reference), chosen.num_examples
    if name in ("resnet", "run"):
        test = pdejax.load_dataset(folder / "data" / "cifar-10-batches-bin").test[:count]
        if name == "resnet":
            return problems.classification(
                test, reference.read_weights(folder / "reference" / "resnet20.npz")
            )
        fn: Any = pdejax.load_model(chosen.run or "")
        facts = {"model": fn.network.model, "mean": fn.network.mean, "std": fn.network.std}
        return problems.classification(test, fn.weights, **facts)
    if name == "mnist":
        images, labels = hardened.read_mnist(folder / "data" / "samples" / "mnist")
    else:
        examples = np.load(folder / "reference" / "cifar_cnn_adv_images.npz")
        images, labels = examples["images"], examples["labels"]
    weights = "mnist_trades.npz" if name == "mnist" else "cifar_cnn_adv.npz"
    layers = hardened.read_layers(folder / "reference" / weights)
    return {"images": images[:count], "labels": labels[:count], "layers": layers}


def audits(case: str, chosen: Options) -> str:
    name, norm, epsilon = _AUDITS[case]
    sides = {
        f"adaptive, key {seed}": Side("audit_sides.audit", {"level": "adaptive", "seed": seed})
        for seed in range(chosen.num_keys)
    }
    if chosen.standard:
        sides["standard"] = Side("audit_sides.audit", {"level": "standard", "seed": 0})
    sides["AutoAttack"] = Side("audit_peers.autoattack")
    found = race(sides, network(name, chosen) | {"norm": norm, "epsilon": epsilon}, 1, None)
    columns = ("Correct", "Standing", "Forward passes", "Backward passes")
    return tables.markdown(
        [
            {f"{name}, {tables.ball(norm, epsilon)}": side}
            | {title: f"{value:,.0f}" for title, value in zip(columns, timing.result, strict=True)}
            | {"Seconds": f"{timing.median:.1f}"}
            for side, timing in found.items()
        ]
    )


def distances(norm: str, chosen: Options) -> str:
    sides = {"min_distance": Side("audit_sides.distances")}
    for attack in ("FMN", "DDN") if norm == "l2" else ("FMN",):
        sides[f"foolbox's {attack}"] = Side("audit_peers.distances", {"attack": attack})
    found = race(sides, network("resnet", chosen) | {"norm": norm}, 1, None)
    correct = found["min_distance"].result > 0
    return tables.markdown(
        [
            {
                f"resnet, {tables.NORM_NAMES[norm]}": side,
                "Median of the correct": f"{np.median(timing.result[correct]):.5g}",
                "Not found": np.isinf(timing.result).sum(),
                "Seconds": f"{timing.median:.1f}",
            }
            for side, timing in found.items()
        ]
    )


def certificates(chosen: Options) -> str:
    sides = {
        name: Side("audit_sides.certificates", {"stops_early": name == "sequential"})
        for name in ("sequential", "100,000 votes")
    }
    found = race(sides, network("cifar_cnn", chosen) | {"noise_std": 0.25, "radius": 0.25}, 1, None)
    return tables.markdown(
        [
            {
                "cifar_cnn, ℓ2 0.25, noise 0.25": side,
                "Certified": f"{timing.result[0]:.0f}",
                "Mean votes": f"{timing.result[1]:,.0f}",
                "Seconds": f"{timing.median:.1f}",
            }
            for side, timing in found.items()
        ]
    )


def work(given: dict[str, Any]) -> None:
    chosen: Options = flags.take(Options, given)
    for case in chosen.cases:
        checks.choice("cases", case, _CASES)
    if "run" in chosen.cases and chosen.run is None:
        raise ValueError("The case 'run' needs --run. Leave it out with --cases.")
    report.keep_off_accelerators()
    print(report.host())
    for case in chosen.cases:
        print(case, file=sys.stderr)
        if case in _AUDITS:
            table = audits(case, chosen)
        else:
            table = (
                distances(_DISTANCES[case], chosen) if case in _DISTANCES else certificates(chosen)
            )
        print(f"\n{table}", flush=True)


if __name__ == "__main__":
    sys.exit(program.run(work, __doc__, {"Flags": flags.flags_of(Options)}))
