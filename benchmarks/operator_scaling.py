"""Time and memory of the stochastic operator's gradient, against dimension and probes.

    python -m benchmarks.operator_scaling

The function is a two-layer network of width 64 on a batch of 16. The equation has a velocity, a
diagonal and a factor of rank 16. Memory is the compiled program's working space, as XLA reports it.
"""

import statistics
import sys
import timeit
from typing import Any

import jax
import jax.numpy as jnp

import pdejax
from pdejax.cli import program
from pdejax.reporting import tables
from pdejax.runs.results import hardware


def measure(dimension: int, num_probes: int) -> dict[str, Any]:
    key = jax.random.key(0)
    shapes = [(dimension, 64), (64, 10), (16, dimension), (dimension, 16), (dimension,)]
    first, second, x, factor, vector = (jax.random.normal(key, s) / s[0] ** 0.5 for s in shapes)

    def loss(weights: Any, x: jax.Array, factor: jax.Array, vector: jax.Array) -> jax.Array:
        found = pdejax.stochastic_operator(
            lambda x: jnp.tanh(x @ weights[0]) @ weights[1],
            x,
            key=key,
            diffusion=vector**2,
            diffusion_factor=factor,
            velocity=vector,
            num_probes=num_probes,
            chunk_size=1,
        )
        return jnp.square(found).mean()

    arguments = ((first, second), x, factor, vector)
    compiled: Any = jax.jit(jax.grad(loss)).lower(*arguments).compile()
    times = timeit.repeat(lambda: jax.block_until_ready(compiled(*arguments)), number=1, repeat=6)
    return {
        "Dimension": f"{dimension:,}",
        "Probes": num_probes,
        "Time, ms": f"{1e3 * statistics.median(times[1:]):.0f}",
        "Memory, MB": f"{compiled.memory_analysis().temp_size_in_bytes / 1e6:.1f}",
    }


def work(given: dict[str, Any]) -> None:
    rows = [measure(dimension, count) for dimension in (3072, 30_720) for count in (4, 64)]
    print(f"{tables.markdown(rows)}\n\n{hardware()}")


if __name__ == "__main__":
    sys.exit(program.run(work, __doc__, {}))
