"""The solution operator `T_t` by sampling, and how far a network is from it."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from pdejax._util import checks, chunking, keys
from pdejax._util.types import AnyArray, BatchedFn, Scalar
from pdejax.kernels.foreign_convs import with_fast_convolutions
from pdejax.pde import probes
from pdejax.pde.coefficients import Coefficient, Coefficients
from pdejax.pde.operator import values
from pdejax.pde.paths import path_ends
from pdejax.pde.probes import Estimate


def feynman_kac(
    fn: BatchedFn,
    x: AnyArray,
    *,
    key: jax.Array,
    time: Scalar,
    diffusion: Coefficient = 0.0,
    diffusion_factor: Coefficient | None = None,
    velocity: Coefficient | None = None,
    start_time: Scalar = 0.0,
    num_samples: int = 1000,
    num_steps: int = 100,
    chunk_size: int | None = None,
) -> Estimate:
    """`u(x, time)`, where `∂u/∂t = v·∇u + tr(D ∇²u)` and `u(·, start_time) = fn`.

    It is the mean of `fn` at the end of paths `dX = v ds + √(2D) dB` from `x`, which read the
    coefficients backwards in time, at `time − s`.

    Args:
        fn: The initial value: maps `[B, ...]` to `[B, C]`, each row on its own. For a classifier,
            give its probabilities.
        x: The `[B, ...]` points.
        key: One key, or one for each example.
        time: When the solution is wanted.
        diffusion, diffusion_factor, velocity: As for `exact_operator`.
        start_time: When it equals `fn`.
        num_samples: Paths for each example. Memory does not grow with them.
        num_steps: Euler–Maruyama steps, whose O(1 / num_steps) bias the standard error leaves
            out. Constant coefficients take a single step, which is exact.
        chunk_size: Paths taken at once. It changes memory and speed, never the draws.

    Returns:
        An `Estimate`, with `[B, C]` arrays `.value` and `.standard_error`.

    Examples:
        >>> x, key = jnp.zeros((1, 1)), jax.random.key(0)
        >>> found = feynman_kac(jnp.square, x, key=key, time=2.0, diffusion=0.5, num_samples=10**5)
        >>> print(f"{found.value[0, 0]:.1f} ± {found.standard_error[0, 0]:.2f}")  # 2 D t
        2.0 ± 0.01
    """
    points = checks.inputs(x)
    checks.non_negative("time", time)
    checks.non_negative("start_time", start_time)
    checks.non_negative("time − start_time", time - start_time)
    checks.count("num_samples", num_samples, minimum=2)
    checks.count("num_steps", num_steps)
    coefficients = Coefficients(diffusion, diffusion_factor, velocity)
    end = jnp.full(len(points), time, points.dtype)
    coefficients.at(points, end)  # Checks their values, which the loop below cannot.
    row_keys = keys.per_example(key, len(points))

    def path(index: jax.Array) -> jax.Array:
        path_keys, duration = keys.fold(row_keys, index), time - start_time
        return values(fn, path_ends(coefficients, points, path_keys, end, duration, num_steps))

    size = chunking.choose_size(chunk_size, num_samples, points.size)
    found = probes.average(
        with_fast_convolutions(path),
        num_samples,
        chunk_size=size,
        like=values(fn, points),
        return_error=True,
    )
    assert isinstance(found, Estimate)
    return found


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SolutionDistance:
    """How far probabilities are from the sampled solution, over a batch.

    Attributes:
        distance: The root mean square of their ℓ2 distance, less what sampling adds to it. It is
            0 for a solution, and √2 for sure answers that all differ.
        sampling_error: The root mean square error of the sampled solution, on the same scale.
        agreement: The share of examples at which both pick the same class.
    """

    distance: jax.Array
    sampling_error: jax.Array
    agreement: jax.Array


def solution_distance(probabilities: AnyArray, solution: Estimate) -> SolutionDistance:
    """Compares `softmax g(x, t)` with `feynman_kac` of the base classifier's probabilities.

    Examples:
        >>> solution = Estimate(jnp.array([[0.6, 0.4]]), standard_error=jnp.zeros((1, 2)))
        >>> found = solution_distance(jnp.array([[0.9, 0.1]]), solution)
        >>> print(f"{found.distance:.3f} {found.agreement:.0f}")
        0.424 1
    """
    found: Any = checks.probabilities("probabilities", probabilities)
    sampled = checks.probabilities("solution.value", solution.value)
    if found.shape != sampled.shape:
        raise ValueError(f"probabilities has shape {found.shape}, the solution {sampled.shape}.")
    variance = jnp.square(solution.standard_error).sum(1).mean()
    squared = jnp.maximum(jnp.square(found - sampled).sum(1).mean() - variance, 0)
    agreement = (found.argmax(1) == sampled.argmax(1)).mean()
    return SolutionDistance(jnp.sqrt(squared), jnp.sqrt(variance), agreement)
