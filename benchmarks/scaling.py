"""How pdejax's own costs grow: with depth, batch size, the data and the length of a run.

python -m benchmarks.scaling --parts=start,depth,batch,data,long_run,deepest
"""

import contextlib
import functools
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import pdejax
from benchmarks import ours, problems, report
from benchmarks.harness import Side, Work, peak_gigabytes, race
from pdejax._util import checks, devices
from pdejax.cli import flags, program
from pdejax.runs.presets import make_config
from pdejax.runs.train import train
from pdejax.training import loop

_ROUNDS = 5


def start() -> str:
    commands = {"import jax": ["-c", "import jax"], "import pdejax": ["-c", "import pdejax"]}
    commands["its loss and audit"] = ["-c", "from pdejax import audit, heat_loss"]
    commands["pdejax --help"] = ["-m", "pdejax", "--help"]
    commands["pdejax train --help"] = ["-m", "pdejax", "train", "--help"]
    run = functools.partial(subprocess.run, check=True, capture_output=True)
    seconds = [
        [
            timeit.timeit(functools.partial(run, [sys.executable, *c]), number=1)
            for c in commands.values()
        ]
        for _ in range(_ROUNDS)
    ]
    medians = zip(commands, np.median(seconds, 0), strict=True)
    return "; ".join(f"{name}: {median:.2f} s" for name, median in medians)


def _steps(title: str, settings: dict[str, dict[str, Any]]) -> str:
    """Plain steps in groups of 16, with each of these settings."""
    sides = {name: Side("scaling.plain_step", options) for name, options in settings.items()}
    return report.timings(title, race(sides, None, _ROUNDS, tolerance=None), steps=2)


def plain_step(_: None, num_images: int = 1000, **options: Any) -> Work:
    devices.use_cores_as_devices()
    images = problems.random_images(num_images)
    return ours.step(problems.training(images, "natural", 16, steps=2, **options))


def depth() -> str:
    return _steps("Plain step", {f"ResNet-{n}": {"model": f"resnet{n}"} for n in (20, 56, 110)})


def batch() -> str:
    return _steps("Plain step", {f"batch {n}": {"batch_size": n} for n in (128, 256, 512)})


def loading(_: None, folder: Path) -> Work:
    return Work(
        lambda: [len(pdejax.load_dataset(folder).train)], lambda: pdejax.load_dataset(folder)
    )


def data() -> str:
    sizes, sides = {"CIFAR-10's size": 10_000, "ten times that": 100_000}, {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, size in sizes.items():
            (folder := Path(scratch, str(size))).mkdir()
            for file in (*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"):
                np.ones((size, 3073), np.uint8).tofile(folder / f"{file}.bin")
            sides[name] = Side("scaling.loading", {"folder": folder})
        loads = report.timings("Loading", race(sides, None, 3, tolerance=None))
    steps = {name: {"num_images": 5 * size, "model": "resnet8"} for name, size in sizes.items()}
    return f"{loads}\n\n{_steps('Plain step, ResNet-8', steps)}"


def long_run() -> str:
    """The peak memory along 100,000 steps on half-moon, with a checkpoint every second."""
    dataset, peaks, summarise = pdejax.load_dataset("moons"), [], loop._means

    def watch(logs: Any) -> dict[str, float]:
        peaks.append(peak_gigabytes())
        return summarise(logs)

    config = make_config(
        dataset, data="moons", method="natural", epochs=25_000, validation_size=100
    )
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(loop, _means=watch, _SECONDS_PER_SAVE=1))
        train(config, dataset, stack.enter_context(tempfile.TemporaryDirectory()))
    shown = ", ".join(f"{peaks[len(peaks) * n // 10 - 1]:.3f}" for n in (1, 5, 10))
    return f"Peak GB after a tenth, a half and all of 100,000 steps: {shown}."


def deepest() -> str:
    problem = problems.training(problems.random_images(1000), "heat", None, model="resnet110")
    found = race({"ResNet-110": Side("ours.step")}, problem, rounds=1, tolerance=None)
    return report.timings("The paper's heat step", found)


PARTS = {part.__name__: part for part in (start, long_run, depth, batch, data, deepest)}


def work(given: dict[str, Any]) -> None:
    names = given.get("parts", PARTS)
    for name in names:
        checks.choice("parts", name, PARTS)
    print(report.host())
    for name in names:
        print(f"\n{PARTS[name]()}", flush=True)


if __name__ == "__main__":
    chosen = flags.Flag("parts", tuple[str, ...], "Those to run.", tuple(PARTS), "all")
    sys.exit(program.run(work, __doc__, {"Flags": [chosen]}))
