"""The Laplacian of a batched function, for each example and output, in four ways."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from pdejax._util import checks, chunking, keys
from pdejax._util.types import AnyArray, BatchedFn, Scalar
from pdejax.pde import probes
from pdejax.pde.operator import (
    curvature,
    exact_operator,
    require_forward_mode,
    stochastic_operator,
    values,
)

_MAX_HESSIAN_ENTRIES = 2**28  # 1 GiB in float32; the activations behind it take far more.


def exact_laplacian(fn: BatchedFn, x: AnyArray, *, chunk_size: int | None = None) -> jax.Array:
    """`Σᵢ ∂²fn/∂xᵢ²`, by forward mode along a chunk of axes at a time.

    It costs about one pass for each input dimension, whatever the number of outputs, and
    never holds a Hessian. It does not see kinks: for the logits of a ReLU network it is zero.

    Args:
        fn: Maps `[B, ...]` to `[B, C]`, each row on its own.
        x: The `[B, ...]` points.
        chunk_size: Axes taken at once. The default suits the device.

    Returns:
        The `[B, C]` Laplacians.

    Examples:
        >>> exact_laplacian(lambda x: (x**2).sum(1, keepdims=True), jnp.ones((1, 3))).tolist()
        [[6.0]]
    """
    return exact_operator(fn, x, diffusion=1.0, chunk_size=chunk_size)


def hessian_laplacian(fn: BatchedFn, x: AnyArray) -> jax.Array:
    """The literal trace of `jax.hessian`: the reference for small inputs.

    It holds `B · C · d²` numbers, and refuses more than 2²⁸ of them.

    Examples:
        >>> hessian_laplacian(lambda x: (x**2).sum(1, keepdims=True), jnp.ones((1, 3))).tolist()
        [[6.0]]
    """
    points = checks.inputs(x)
    size = math.prod(points.shape[1:])
    entries = values(fn, points).size * size**2
    if entries > _MAX_HESSIAN_ENTRIES:
        raise ValueError(
            f"The Hessians of this batch have {entries:,} entries. Use exact_laplacian, "
            "which gives the same result without forming them."
        )
    hessian = jax.hessian(lambda flat: values(fn, flat.reshape(1, *points.shape[1:]))[0])
    return jnp.trace(jax.vmap(hessian)(points.reshape(-1, size)), axis1=-2, axis2=-1)


def stochastic_laplacian(
    fn: BatchedFn,
    x: AnyArray,
    *,
    key: jax.Array,
    step: Scalar = 0.1,
    num_probes: int = 1,
    probe: str = "gaussian",
    chunk_size: int | None = None,
    return_error: bool = False,
) -> Any:
    """The mean over probes ε of `(fn(x + hε) + fn(x − hε) − 2 fn(x)) / h²`.

    It costs two passes a probe in any dimension, and sees kinks. For a smooth function its
    bias is O(h²) and its error O(1/√M). Rounding adds about `1e-7 · |fn| / h²` in float32.

    Args:
        fn: Maps `[B, ...]` to `[B, C]`, each row on its own.
        x: The `[B, ...]` points. The stencil is not clipped to any bounds.
        key: One key, or one for each example.
        step: h, in input units.
        num_probes: M.
        probe: "gaussian" or "rademacher". Signs have the lower variance.
        chunk_size: Probes taken at once. It changes memory and speed, never the draws.
        return_error: Whether to return `.value` and `.standard_error`.

    Returns:
        The `[B, C]` estimates; with `return_error`, an `Estimate` of them.

    Examples:
        >>> fn = lambda x: (x**2).sum(1, keepdims=True)
        >>> key = jax.random.key(0)
        >>> x = jnp.ones((1, 3))
        >>> stochastic_laplacian(fn, x, key=key, step=0.5, probe="rademacher").tolist()
        [[6.0]]
    """
    return stochastic_operator(
        fn,
        x,
        key=key,
        diffusion=1.0,
        step=step,
        num_probes=num_probes,
        probe=probe,
        chunk_size=chunk_size,
        return_error=return_error,
    )


def hutchinson_laplacian(
    fn: BatchedFn,
    x: AnyArray,
    *,
    key: jax.Array,
    num_probes: int = 1,
    probe: str = "rademacher",
    chunk_size: int | None = None,
    return_error: bool = False,
) -> Any:
    """The mean over probes ε of `εᵀ ∇²fn ε`, by forward mode (Hutchinson, 1989).

    It is the limit of `stochastic_laplacian` as h goes to 0, and takes the same arguments
    but `step`. It is unbiased for `exact_laplacian` and, like it, does not see kinks.

    Examples:
        >>> fn = lambda x: (x**2).sum(1, keepdims=True)
        >>> hutchinson_laplacian(fn, jnp.ones((1, 3)), key=jax.random.key(0)).tolist()
        [[6.0]]
    """
    points = checks.inputs(x)
    checks.count("num_probes", num_probes)
    require_forward_mode(fn, points)
    sample, row_keys = probes.sampler(probe), keys.per_example(key, len(points))
    return probes.average(
        lambda index: curvature(fn, points, sample(keys.fold(row_keys, index), points)),
        num_probes,
        chunk_size=chunking.choose_size(chunk_size, num_probes, points.size),
        like=values(fn, points),
        return_error=return_error,
    )
