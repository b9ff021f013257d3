"""What it costs to leave photographs on disk: memory, start, step, listing and decoding.

    python -m benchmarks.streaming --photographs=imagenette/train

The large folders are made of links to those photographs, in a temporary folder.
"""

import contextlib
import itertools
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image

import pdejax
from benchmarks import report
from benchmarks.harness import Side, Work, race
from pdejax._util import checks, devices
from pdejax.cli import flags, program
from pdejax.data import lazy
from pdejax.data.augment.crop import crop_box
from pdejax.data.dataset import checksum
from pdejax.data.readers.listing import Folder
from pdejax.reporting import tables
from pdejax.runs.presets import make_config
from pdejax.runs.stages import Stages
from pdejax.training.runner import Runner

_STEPS, _ROUNDS = 10, 5
_USUAL_SIZE, _USUAL_QUALITY = (500, 375), 96  # Of ImageNet's files, which have about 110 kB.


@contextlib.contextmanager
def links(photographs: list[str], count: int, classes: int) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(classes):
            Path(scratch, f"class{number}").mkdir()
        for number, target in zip(range(count), itertools.cycle(photographs)):
            Path(scratch, f"class{number % classes}", f"{number}.jpg").symlink_to(target)
        yield Path(scratch)


def training(_: None, folder: Path, streaming: str) -> Work:
    """Steps of ResNet-18 at 128 pixels. The first result is the seconds until the first ends."""
    devices.use_cores_as_devices()
    began = time.perf_counter()
    dataset = pdejax.load_dataset(folder, image_size=128, streaming=streaming)
    options = {"model": "imagenet_resnet18", "optimizer": "adam", "batch_size": 32}
    stages = Stages(make_config(dataset, method="natural", **options), dataset)  # type: ignore[arg-type]
    trainer = stages._trainer("main", None)
    start = trainer.start(trainer.network.init(jax.random.key(0)))
    runner = Runner(trainer, start, dataset.train, (0, 0))

    def steps(count: int) -> list[float]:
        for _ in range(count):
            runner.dispatch(runner.prepare(1))
            runner.collect(leave=1)
        runner.collect(leave=0)
        return [time.perf_counter() - began]

    return Work(lambda: steps(1), lambda: steps(_STEPS))


def step(photographs: list[str]) -> str:
    with links(photographs, 2000, 10) as folder:
        sides = {
            name: Side("streaming.training", {"folder": folder, "streaming": choice})
            for name, choice in (("from memory", "needed"), ("streamed", "always"))
        }
        return report.timings("ResNet-18 step", race(sides, None, _ROUNDS, None), _STEPS)


def memory(photographs: list[str]) -> str:
    with contextlib.ExitStack() as stack:
        folders = {n: stack.enter_context(links(photographs, n, 10)) for n in (20_000, 200_000)}
        sides = {
            f"{count:,}": Side("streaming.training", {"folder": folder, "streaming": "auto"})
            for count, folder in folders.items()
        }
        found = race(sides, None, 1, None)
    return tables.markdown(
        [
            {"Files": n, "To the first step, s": f"{t.result[0]:.0f}", "GB": f"{t.gigabytes:.2f}"}
            for n, t in found.items()
        ]
    )


def index(_: None, folder: Path) -> Work:
    def open_it() -> list[int]:
        dataset = pdejax.load_dataset(folder, image_size=224, streaming="auto")
        return [int(checksum(dataset), 16)]

    return Work(open_it, None)


def listing(photographs: list[str]) -> str:
    with links(photographs, 1_300_000, 1000) as folder:
        (found,) = race({"": Side("streaming.index", {"folder": folder})}, None, 1, None).values()
    return f"1,300,000 files are indexed in {found.median:.0f} s and {found.gigabytes:.2f} GB."


def decoding(photographs: list[str]) -> str:
    """Random crops to 224 pixels, from files that are enlarged to ImageNet's usual size."""
    with tempfile.TemporaryDirectory() as scratch:
        for number, source in enumerate(photographs[:1000]):
            (path := Path(scratch, str(number % 2), f"{number}.jpg")).parent.mkdir(exist_ok=True)
            pixels = np.asarray(Image.open(source).convert("RGB").resize(_USUAL_SIZE), float)
            pixels += np.random.default_rng(number).normal(0, 8, pixels.shape)  # Fine detail.
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=_USUAL_QUALITY)
        size = np.mean([file.size for file in Folder(scratch).images()]) / 1e3
        files = pdejax.load_dataset(scratch, image_size=224, streaming="always").train.inputs.source

        def read(row: int) -> np.ndarray:
            draws = np.random.default_rng(row).random(4)
            return np.asarray(files.read(row, lambda *sides: crop_box(draws, 0.08, 1.0, *sides)))

        rates = []
        for workers in sorted({1, devices.num_cores()}):
            began = time.perf_counter()
            count = sum(1 for _ in lazy.prefetched(read, len(files), workers, 128))
            rates.append(f"{count / (time.perf_counter() - began):.0f} with {workers} worker(s)")
    return f"Images a second, from files of {size:.0f} kB: {', '.join(rates)}."


PARTS = {part.__name__: part for part in (step, memory, listing, decoding)}
FLAGS = [
    flags.Flag("photographs", str, "A folder with some JPEG files."),
    flags.Flag("parts", tuple[str, ...], "Those to run.", tuple(PARTS), "all"),
]


def work(given: dict[str, Any]) -> None:
    flags.require(given, "photographs")
    names = given.get("parts", PARTS)
    for name in names:
        checks.choice("parts", name, PARTS)
    photographs = [file.path for file in Folder(Path(given["photographs"]).absolute()).images()]
    report.keep_off_accelerators()
    print(report.host())
    for name in names:
        print(f"\n{PARTS[name](photographs)}", flush=True)


if __name__ == "__main__":
    sys.exit(program.run(work, __doc__, {"Flags": FLAGS}))
