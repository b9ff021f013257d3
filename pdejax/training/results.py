"""`results.json`: every measurement of a run, and the headline figures among them."""

import functools
import importlib.metadata
import platform
from pathlib import Path
from typing import Any

import jax
import numpy as np

import pdejax
from pdejax._util import binomial, devices
from pdejax.data.corruptions.constants import BENCHMARK
from pdejax.training.run_folder import Run, write_json

# What was measured ("kind", "split", "num_examples", "settings"), and what came out.
Measurement = dict[str, Any]

_IDENTITY = ("kind", "split", "num_examples", "settings")


def measurement(kind: str, split: str, correct: np.ndarray, **settings: Any) -> Measurement:
    """The record of one accuracy, from whether each example was right, or how often."""
    interval = binomial.interval(int(correct.sum()), len(correct))
    if correct.dtype != bool and len(correct) > 1:
        reach = 1.96 * correct.std(ddof=1) / len(correct) ** 0.5
        interval = (max(0.0, correct.mean() - reach), min(1.0, correct.mean() + reach))
    return {
        "kind": kind,
        "split": split,
        "num_examples": len(correct),
        "settings": settings,
        "accuracy": float(correct.mean()),
        "interval": interval,
    }


def matching(measurements: list[Measurement], wanted: dict[str, Any]) -> list[Measurement]:
    """Those that have all the wanted fields and settings."""
    return [m for m in measurements if wanted.items() <= (m | m["settings"]).items()]


def headlines(split: str, pgd: dict[str, Any], draws: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """For each headline, the fields and settings that its measurement must have."""
    wanted = {
        "clean": {"kind": "clean"},
        "audited": {"kind": "audit", "norm": pgd["norm"], "epsilon": pgd["epsilon"]},
        "pgd": {"kind": "pgd", **pgd},
        "corruption": {"kind": "corruption", "averaged": list(BENCHMARK)},
        "train": {"kind": "clean", "split": "train"},
    }
    return {name: {"split": split} | fields | draws for name, fields in wanted.items()}


def store(run: Run, new: Measurement, headlines: dict[str, dict[str, Any]]) -> None:
    """Adds a measurement to `results.json`; it replaces only an earlier one of the same thing.

    Of the measurements that fit a headline and have the most examples, the lowest stands at the
    top, as `NAME` and `NAME_accuracy`.
    """
    earlier = run.results().get("measurements", [])
    measurements = [*(m for m in earlier if any(m[k] != new[k] for k in _IDENTITY)), new]

    chosen = {}
    for name, wanted in headlines.items():
        matches = matching(measurements, wanted)
        if matches:
            chosen[name] = max(matches, key=lambda m: (m["num_examples"], -m["accuracy"]))
    record = {
        **{f"{name}_accuracy": m["accuracy"] for name, m in chosen.items()},
        **chosen,
        "seed": run.config.seed,
        "training_seconds": sum(m["seconds"] for m in run.metrics()),
        "versions": versions(),
        "hardware": hardware(),
        "measurements": measurements,
    }
    write_json(run.folder / "results.json", record)


@functools.cache
def versions() -> dict[str, str]:
    packages = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
    found = {name: importlib.metadata.version(name) for name in packages}
    return {"pdejax": pdejax.__version__, "python": platform.python_version(), **found}


def hardware() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "cpu": names[0] if names else platform.processor() or platform.machine(),
        "cores": devices.num_cores(),
        "device": jax.local_devices()[0].device_kind,
        "num_devices": jax.local_device_count(),
    }
