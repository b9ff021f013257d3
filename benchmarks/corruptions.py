"""The time and peak memory of generating the benchmark's 75 sets from a test set.

python -m benchmarks.corruptions --data=$CIFAR10_DIR
"""

import sys
import time
from typing import Any

import jax

import pdejax
from benchmarks.harness import peak_gigabytes
from pdejax.cli import flags, program, training_flags
from pdejax.data.corruptions.constants import BENCHMARK
from pdejax.reporting import tables
from pdejax.runs.results import hardware


def work(given: dict[str, Any]) -> None:
    flags.require(given, "data")
    images, seconds = pdejax.load_dataset(given["data"]).test.inputs, {}
    for name in BENCHMARK:
        began = time.perf_counter()
        for severity in range(1, 6):
            pdejax.corrupt(images, name, severity, key=jax.random.key(0))
        seconds[name] = time.perf_counter() - began
    seconds["all"] = sum(seconds.values())
    peak = peak_gigabytes()
    print(tables.markdown([{"Corruption": n, "Seconds": f"{s:.1f}"} for n, s in seconds.items()]))
    print(f"\n{len(images):,} images, peak memory {peak:.2f} GB, {hardware()}")


if __name__ == "__main__":
    sys.exit(program.run(work, __doc__, {"Flags": [training_flags.DATA]}))
