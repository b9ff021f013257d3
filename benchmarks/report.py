"""Timings as tables."""

from collections.abc import Mapping

import jax

from benchmarks.harness import Timing
from pdejax.reporting import tables
from pdejax.runs import results


def keep_off_accelerators() -> None:
    """The process that directs a race only makes its inputs."""
    jax.config.update("jax_platforms", "cpu")


def timings(title: str, found: Mapping[str, Timing], steps: int = 1) -> str:
    """The first side is ours. `steps` is how often one round does the work."""
    ours = next(iter(found.values()))
    return tables.markdown(
        [
            {
                title: name,
                "Median, ms": milliseconds(timing.median / steps),
                "Range": " to ".join(milliseconds(f(timing.seconds) / steps) for f in (min, max)),
                "Times ours": f"{timing.median / ours.median:.2f}",
                "Compiling, s": f"{timing.compile_seconds:.0f}",
                "Peak, GB": f"{timing.gigabytes:.2f}",
            }
            for name, timing in found.items()
        ]
    )


def milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:,.{0 if seconds >= 0.1 else 1}f}"


def host() -> str:
    about = results.hardware()
    return "{cpu}, {cores} cores, {kernels} kernels; jax {jax}".format(**about | results.versions())
