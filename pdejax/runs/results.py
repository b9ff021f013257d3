"""`results.json`: every measurement of a run, and the headline figures among them."""

import functools
import importlib.metadata
import platform
from pathlib import Path
from typing import Any

import jax

import pdejax
from pdejax._util import devices
from pdejax.data.corruptions.constants import BENCHMARK
from pdejax.evaluation.measurements import Measurement, ball_of, matching
from pdejax.kernels import native
from pdejax.runs.folder import Run, write_json

_IDENTITY = ("kind", "split", "num_examples", "settings")


def headlines(
    run: Run, measurements: list[Measurement], pgd: dict[str, Any], split: str | None = None
) -> dict[str, Measurement]:
    """The measurement that stands for each kind, at the ball and the steps in `pgd`.

    They are on the run's own data, by default on its validation set if it has one, and a random
    network has its default number of draws.
    """
    split = split or ("validation" if run.config.validation_size else "test")
    ball = {"norm": None, "epsilon": None} | ball_of(pgd)
    wanted: dict[str, dict[str, Any]] = {
        "clean": {"kind": "clean"},
        "audited": {"kind": "audit", **ball},
        "pgd": {"kind": "pgd", **pgd, **ball},
        "corruption": {"kind": "corruption", "averaged": list(BENCHMARK)},
        "train": {"kind": "clean", "split": "train"},
    }
    draws = run.config.method.num_draws
    usual = [m for m in measurements if m["settings"].get("num_draws", draws) == draws]
    matches = {name: matching(usual, {"split": split} | fields) for name, fields in wanted.items()}
    return {name: _headline(found) for name, found in matches.items() if found}


def _headline(found: list[Measurement]) -> Measurement:
    """The lowest accuracy, among those that no attack as strong on more examples supersedes."""
    official = [m for m in found if m["settings"].get("source", "generated") != "generated"]
    found = official or found  # Generated corruptions only stand in for the official files.

    def supersedes(one: Measurement, other: Measurement) -> bool:
        as_strong = all(a >= b for a, b in zip(_strength(one), _strength(other), strict=True))
        return as_strong and one["num_examples"] > other["num_examples"]

    standing = [m for m in found if not any(supersedes(other, m) for other in found)]
    return min(standing, key=lambda m: m["accuracy"])


def _strength(measurement: Measurement) -> tuple[bool, int]:
    settings = measurement["settings"]
    return settings.get("level") in ("standard", "adaptive"), settings.get("restarts", 1)


def store(run: Run, new: Measurement, pgd: dict[str, Any] | None) -> None:
    """Adds a measurement to `results.json`; it replaces only an earlier one of the same thing.

    Each headline stands at the top, as `NAME` and `NAME_accuracy`. `pgd` has the settings of the
    default attack on the run's data; without them, the headlines stay as they are.
    """
    before = run.results()
    earlier = before.get("measurements", [])
    measurements = [*(m for m in earlier if any(m[k] != new[k] for k in _IDENTITY)), new]
    chosen = {} if pgd is None else headlines(run, measurements, pgd)
    record = {
        **(
            {name: before[name] for name in before if name != "measurements"} if pgd is None else {}
        ),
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
        "kernels": native.chosen() if devices.on_cpu() else native.XLA,
    }
