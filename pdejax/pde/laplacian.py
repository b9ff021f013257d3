"""The Laplacian of a batched function, for each example and output, in four ways."""

import math
from typing import Any, Literal, overload

import jax
import jax.numpy as jnp

from pdejax.ops import checks, chunking
from pdejax.ops.types import AnyArray, BatchedFn, Scalar
from pdejax.pde import probes
from pdejax.pde.probes import Estimate

_MAX_HESSIAN_ENTRIES = 2**28  # 1 GiB in float32; the activations behind it take far more.


def exact_laplacian(fn: BatchedFn, x: AnyArray, *, chunk_size: int | None = None) -> jax.Array:
    """`Σᵢ ∂²fn/∂xᵢ²`, by forward mode along a chunk of axes at a time.

    It costs about three passes for each input dimension, whatever the number of outputs, and
    never holds a Hessian. It does not see kinks: for the logits of a ReLU network it is zero.

    Args:
        fn: Maps `[B, ...]` to `[B, C]`, each row on its own.
        x: The `[B, ...]` points.
        chunk_size: Axes taken at once. The default suits the device.

    Returns:
        The `[B, C]` Laplacians.

    >>> exact_laplacian(lambda x: (x**2).sum(1, keepdims=True), jnp.ones((1, 3))).tolist()
    [[6.0]]
    """
    points = checks.inputs(x)
    size = math.prod(points.shape[1:])

    def along_axis(axis: jax.Array) -> jax.Array:
        unit = jax.nn.one_hot(axis, size, dtype=points.dtype).reshape(1, *points.shape[1:])
        return _curvature(fn, points, unit)

    chunk_size = chunking.choose_size(chunk_size, size, points.size)
    mean, _ = chunking.moments(along_axis, size, chunk_size=chunk_size, like=_values(fn, points))
    return size * mean


def hessian_laplacian(fn: BatchedFn, x: AnyArray) -> jax.Array:
    """The literal trace of `jax.hessian`: the reference for small inputs.

    It holds `B · C · d²` numbers, and refuses more than 2²⁸ of them.

    >>> hessian_laplacian(lambda x: (x**2).sum(1, keepdims=True), jnp.ones((1, 3))).tolist()
    [[6.0]]
    """
    points = checks.inputs(x)
    size = math.prod(points.shape[1:])
    entries = _values(fn, points).size * size**2
    if entries > _MAX_HESSIAN_ENTRIES:
        raise ValueError(
            f"The Hessians of this batch have {entries:,} entries. Use exact_laplacian, "
            "which gives the same result without forming them."
        )
    hessian = jax.hessian(lambda flat: _values(fn, flat.reshape(1, *points.shape[1:]))[0])
    return jnp.trace(jax.vmap(hessian)(points.reshape(-1, size)), axis1=-2, axis2=-1)


@overload
def stochastic_laplacian(
    fn: BatchedFn, x: AnyArray, *, key: jax.Array, return_error: Literal[True], **options: Any
) -> Estimate: ...
@overload
def stochastic_laplacian(
    fn: BatchedFn,
    x: AnyArray,
    *,
    key: jax.Array,
    return_error: Literal[False] = ...,
    **options: Any,
) -> jax.Array: ...
def stochastic_laplacian(  # type: ignore[misc]
    fn: BatchedFn,
    x: AnyArray,
    *,
    key: jax.Array,
    step: Scalar = 0.1,
    num_probes: int = 1,
    probe: str = "gaussian",
    chunk_size: int | None = None,
    return_error: bool = False,
) -> jax.Array | Estimate:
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
        return_error: Whether to return an `Estimate`, with the standard error.

    Returns:
        The `[B, C]` estimates.

    >>> fn = lambda x: (x**2).sum(1, keepdims=True)
    >>> key = jax.random.key(0)
    >>> stochastic_laplacian(fn, jnp.ones((1, 3)), key=key, step=0.5, probe="rademacher").tolist()
    [[6.0]]
    """
    points = checks.inputs(x)
    checks.positive("step", step)
    checks.count("num_probes", num_probes)
    draw = probes.sampler(probe, key, points)
    centre = _values(fn, points)

    def term(index: jax.Array) -> jax.Array:
        shift = step * draw(index)
        return second_difference(fn(points + shift), fn(points - shift), centre, step)

    chunk_size = chunking.choose_size(chunk_size, num_probes, points.size)
    return probes.average(
        term, num_probes, chunk_size=chunk_size, like=centre, return_error=return_error
    )


@overload
def hutchinson_laplacian(
    fn: BatchedFn, x: AnyArray, *, key: jax.Array, return_error: Literal[True], **options: Any
) -> Estimate: ...
@overload
def hutchinson_laplacian(
    fn: BatchedFn,
    x: AnyArray,
    *,
    key: jax.Array,
    return_error: Literal[False] = ...,
    **options: Any,
) -> jax.Array: ...
def hutchinson_laplacian(  # type: ignore[misc]
    fn: BatchedFn,
    x: AnyArray,
    *,
    key: jax.Array,
    num_probes: int = 1,
    probe: str = "rademacher",
    chunk_size: int | None = None,
    return_error: bool = False,
) -> jax.Array | Estimate:
    """The mean over probes ε of `εᵀ ∇²fn ε`, by forward mode (Hutchinson, 1989).

    It is the limit of `stochastic_laplacian` as h goes to 0, and takes the same arguments
    but `step`. It is unbiased for `exact_laplacian` and, like it, does not see kinks.

    >>> fn = lambda x: (x**2).sum(1, keepdims=True)
    >>> hutchinson_laplacian(fn, jnp.ones((1, 3)), key=jax.random.key(0)).tolist()
    [[6.0]]
    """
    points = checks.inputs(x)
    checks.count("num_probes", num_probes)
    draw = probes.sampler(probe, key, points)
    return probes.average(
        lambda index: _curvature(fn, points, draw(index)),
        num_probes,
        chunk_size=chunking.choose_size(chunk_size, num_probes, points.size),
        like=_values(fn, points),
        return_error=return_error,
    )


def second_difference(
    ahead: jax.Array, behind: jax.Array, centre: jax.Array, step: Scalar
) -> jax.Array:
    """The three-point stencil. Differences come first, since those of near numbers are exact."""
    return ((ahead - centre) + (behind - centre)) / step**2


def _curvature(fn: BatchedFn, x: jax.Array, direction: jax.Array) -> jax.Array:
    direction = direction + jnp.zeros_like(x)

    def slope(point: jax.Array) -> jax.Array:
        return jax.jvp(lambda at: _values(fn, at), (point,), (direction,))[1]

    return jax.jvp(slope, (x,), (direction,))[1]


def _values(fn: BatchedFn, x: jax.Array) -> jax.Array:
    """`fn(x)`, checked, in the precision of `x` or better."""
    values = fn(x)
    shape = getattr(values, "shape", None)
    if shape is None or shape[:1] != (len(x),):
        got = f"a {type(values).__name__}" if shape is None else f"shape {shape}"
        raise ValueError(
            f"fn must return one row for each of the {len(x)} examples, got {got}. "
            "Wrap a function of one example in jax.vmap."
        )
    return values.astype(jnp.promote_types(values.dtype, x.dtype))
