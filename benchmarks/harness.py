"""Times several implementations of one piece of work, each in a process of its own.

Separate processes keep their thread pools and their peak memory apart. Their rounds alternate, so a
host whose speed drifts treats all alike. This module imports neither JAX nor PyTorch.
"""

import contextlib
import dataclasses
import importlib
import os
import pickle
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class Work(NamedTuple):
    """What a side's builder returns.

    Attributes:
        first: Compiles, does the work once, and returns the numbers that all sides must agree on.
        again: Does the work, and waits for it. Without it, the first call is the one that is timed.
    """

    first: Callable[[], Any]
    again: Callable[[], object] | None
    device: str = "cpu"


class Side(NamedTuple):
    """`builder` is "module.function", in this package. It takes the problem, and `options`."""

    builder: str
    options: Mapping[str, Any] = {}


@dataclasses.dataclass
class Timing:
    result: np.ndarray
    first_seconds: float
    device: str
    seconds: list[float] = dataclasses.field(default_factory=list)
    gigabytes: float = 0.0

    @property
    def median(self) -> float:
        return float(np.median(self.seconds))

    @property
    def compile_seconds(self) -> float:
        return max(0.0, self.first_seconds - self.median)


def race(
    sides: Mapping[str, Side], problem: Any, rounds: int, tolerance: float | None
) -> dict[str, Timing]:
    """Each side's result must be within `tolerance` of the first's, in relative ℓ2 distance."""
    with contextlib.ExitStack() as stack:
        workers, found = {}, dict[str, Timing]()
        for name, side in sides.items():
            print(f"  {name}", file=sys.stderr, flush=True)
            workers[name] = stack.enter_context(_worker(name))
            found[name] = Timing(*workers[name]((side, problem)))
            expected = next(iter(found.values())).result
            gap = np.linalg.norm(found[name].result - expected) / np.linalg.norm(expected)
            if tolerance is not None and not gap <= tolerance:
                raise ValueError(f"{name} computes something else: it is off by {gap:.2g}.")
        for _ in range(1 + rounds):
            for name, ask in workers.items():
                seconds, found[name].gigabytes = ask(None)
                found[name].seconds.append(seconds)
    for timing in found.values():
        del timing.seconds[0]  # The warm-up.
    return found


def peak_gigabytes() -> float:
    """Of this process alone; on Linux `ru_maxrss` starts at its parent's."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9
    with Path("/proc/self/status").open() as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024e-9


@contextlib.contextmanager
def _worker(name: str) -> Iterator[Callable[[Any], Any]]:
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    environment |= {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    command, pipe = [sys.executable, "-m", "benchmarks.harness"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment) as process:

        def ask(message: Any) -> Any:
            assert process.stdin and process.stdout
            pickle.dump(message, process.stdin)
            process.stdin.flush()
            try:
                return pickle.load(process.stdout)
            except EOFError as error:
                raise OSError(f"{name} failed. Peers need: pip install '.[benchmark]'") from error

        yield ask


def _timed(fn: Callable[[], Any]) -> tuple[Any, float]:
    began = time.perf_counter()
    return fn(), time.perf_counter() - began


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a peer prints must not reach the pipe.

    def reply(*message: Any) -> None:
        pickle.dump(message, replies)
        replies.flush()

    side, problem = pickle.load(sys.stdin.buffer)
    module, _, function = side.builder.partition(".")
    work = getattr(importlib.import_module(f"benchmarks.{module}"), function)(
        problem, **side.options
    )
    result, seconds = _timed(lambda: np.asarray(work.first(), float))
    reply(result, seconds, work.device)
    with contextlib.suppress(EOFError):
        while pickle.load(sys.stdin.buffer) is None:
            reply(seconds if work.again is None else _timed(work.again)[1], peak_gigabytes())


if __name__ == "__main__":
    _serve()
