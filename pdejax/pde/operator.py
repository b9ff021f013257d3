"""The right-hand side `v·∇u + tr(D ∇²u)` of the equation, exactly or by a stencil."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from pdejax._util import checks, chunking, keys
from pdejax._util.rows import per_row
from pdejax._util.types import AnyArray, BatchedFn, Scalar
from pdejax.kernels.foreign_convs import with_fast_convolutions
from pdejax.pde import probes
from pdejax.pde.coefficients import Coefficient, Coefficients, Local
from pdejax.pde.second_order import curvature_sum


def exact_operator(
    fn: BatchedFn,
    x: AnyArray,
    *,
    diffusion: Coefficient = 0.0,
    diffusion_factor: Coefficient | None = None,
    velocity: Coefficient | None = None,
    time: Scalar = 0.0,
    chunk_size: int | None = None,
) -> jax.Array:
    """`v·∇fn + tr(D ∇²fn)` with `D = diag(diffusion) + L Lᵀ`, by forward mode.

    It costs about one pass for each column of L and, unless `diffusion` is 0, for each input
    dimension; three, for a diagonal. It forms neither D nor a Hessian, and does not see kinks.

    For inputs `[B, *S]`, each coefficient is a constant of the shape below, or a function of
    `(x, t)`, with `t` of shape `[B]`, that returns one such value for each row.

    Args:
        fn: Maps `[B, *S]` to `[B, C]`, each row on its own.
        x: The `[B, *S]` points.
        diffusion: A number, or a diagonal of shape `S`.
        diffusion_factor: L, of shape `[*S, rank]`.
        velocity: v, of shape `S`.
        time: The `t` at which coefficients are read.
        chunk_size: Directions taken at once. The default suits the device.

    Returns:
        The `[B, C]` values.

    Examples:
        >>> fn, x = lambda x: x[:, :1] * x[:, 1:], jnp.array([[1.0, 2.0]])
        >>> exact_operator(fn, x, diffusion_factor=jnp.ones((2, 1)), velocity=[3.0, 0.0]).tolist()
        [[8.0]]
    """
    x = checks.inputs(x)
    require_forward_mode(fn, x)
    coefficients = Coefficients(diffusion, diffusion_factor, velocity)
    local = coefficients.at(x, _times(time, x))
    centre, transport = _transport(fn, x, local)
    return transport + exact_diffusion(fn, x, coefficients, local, centre, chunk_size)


def stochastic_operator(
    fn: BatchedFn,
    x: AnyArray,
    *,
    key: jax.Array,
    diffusion: Coefficient = 0.0,
    diffusion_factor: Coefficient | None = None,
    velocity: Coefficient | None = None,
    time: Scalar = 0.0,
    step: Scalar = 0.1,
    num_probes: int = 1,
    probe: str = "gaussian",
    chunk_size: int | None = None,
    return_error: bool = False,
) -> Any:
    """`exact_operator` with its second-order term by the stencil of `stochastic_laplacian`.

    Probes have covariance `D / D̄`, where `D̄ = tr(D) / d`, and the stencil is multiplied by D̄.
    So `step` is in input units whatever the size of D. Time and memory are linear in the
    dimension, and memory does not grow with `num_probes`, in the gradient either. It takes the
    arguments of those two functions.

    Examples:
        >>> fn, x = lambda x: x[:, :1] * x[:, 1:], jnp.array([[1.0, 2.0]])
        >>> options = {"key": jax.random.key(0), "probe": "rademacher", "step": 0.5}
        >>> stochastic_operator(fn, x, diffusion_factor=jnp.ones((2, 1)), **options).tolist()
        [[2.0]]
    """
    points = checks.inputs(x)
    checks.positive("step", step)
    checks.count("num_probes", num_probes)
    sample, row_keys = probes.sampler(probe), keys.per_example(key, len(points))
    local = Coefficients(diffusion, diffusion_factor, velocity).at(points, _times(time, points))
    if velocity is not None:
        require_forward_mode(fn, points)
    centre, transport = _transport(fn, points, local)
    _warn_of_rounding(jax.eval_shape(lambda x: fn(x), points).dtype, step)
    scale = per_row(local.mean_diffusion(), centre)

    def term(index: jax.Array) -> jax.Array:
        shift = step * local.direction(sample, keys.fold(row_keys, index), points)
        ahead, behind = values(fn, points + shift), values(fn, points - shift)
        return transport + scale * second_difference(ahead, behind, centre, step)

    chunk_size = chunking.choose_size(chunk_size, num_probes, points.size)
    return probes.average(
        term, num_probes, chunk_size=chunk_size, like=centre, return_error=return_error
    )


def exact_diffusion(
    fn: BatchedFn,
    x: jax.Array,
    coefficients: Coefficients,
    local: Local,
    like: jax.Array,
    chunk_size: int | None,
) -> jax.Array:
    """`tr(D ∇²fn)`, which is shaped like `like`."""
    size, diagonal = x[0].size, local.diagonal.reshape(len(local.diagonal), -1)

    def axes(index: jax.Array) -> jax.Array:
        return jax.nn.one_hot(index, size, dtype=x.dtype).reshape(-1, 1, *x.shape[1:])

    def columns(index: jax.Array) -> jax.Array:
        assert local.factor is not None
        return jnp.moveaxis(local.factor.take(index, -1, mode="fill", fill_value=0), -1, 0)

    def summed(directions: Callable[[jax.Array], jax.Array], count: int) -> jax.Array:
        """Over the first `count` directions. Those past them are zero."""
        # Each chunk repeats the value and the sum, so it takes more directions than usual; and
        # far more for vectors, whose networks keep few activations for each input value.
        chunk = chunking.choose_size(chunk_size, count, -(-x.size // (64 if x.ndim == 2 else 2)))

        def term(number: jax.Array) -> jax.Array:
            some = directions(number * chunk + jnp.arange(chunk)) + jnp.zeros_like(x[:1])[None]
            return curvature_sum(lambda at: values(fn, at), x, some)

        chunks = -(-count // chunk)
        return chunks * chunking.moments(term, chunks, chunk_size=1, like=like)[0]

    def weighted(axis: jax.Array) -> jax.Array:
        return per_row(diagonal[:, axis], like) * curvature(fn, x, axes(axis)[0])

    total = jnp.zeros_like(like)
    if diagonal.shape[1] > 1:  # Each axis has its own weight, so no sum can be carried.
        chunk = chunking.choose_size(chunk_size, size, x.size)
        total += size * chunking.moments(weighted, size, chunk_size=chunk, like=like)[0]
    elif not (isinstance(coefficients.diffusion, int | float) and coefficients.diffusion == 0):
        total += per_row(diagonal[:, 0], like) * summed(axes, size)
    if local.factor is not None and local.factor.shape[-1]:
        total += summed(columns, local.factor.shape[-1])
    return total


def second_difference(
    ahead: jax.Array, behind: jax.Array, centre: jax.Array, step: Scalar
) -> jax.Array:
    """The three-point stencil. Differences come first, since those of near numbers are exact."""
    return ((ahead - centre) + (behind - centre)) / step**2


def curvature(fn: BatchedFn, x: jax.Array, direction: jax.Array) -> jax.Array:
    """The second derivative along `direction`, which broadcasts against `x`."""
    direction = direction + jnp.zeros_like(x)

    def slope(point: jax.Array) -> jax.Array:
        return jax.jvp(lambda at: values(fn, at), (point,), (direction,))[1]

    return jax.jvp(slope, (x,), (direction,))[1]


def values(fn: BatchedFn, x: jax.Array) -> jax.Array:
    """`fn(x)`, checked, in the precision of `x` or better."""
    found = with_fast_convolutions(fn)(x) if isinstance(x, jax.core.Tracer) else fn(x)
    shape = getattr(found, "shape", None)
    if shape is None or shape[:1] != (len(x),):
        got = f"a {type(found).__name__}" if shape is None else f"shape {shape}"
        raise ValueError(
            f"fn must return one row for each of the {len(x)} examples, got {got}. "
            "Wrap a function of one example in jax.vmap."
        )
    return found.astype(jnp.promote_types(found.dtype, x.dtype))


def require_forward_mode(fn: BatchedFn, x: jax.Array) -> None:
    # JAX leaves this operation where it has only a backward rule, and fails later, far from here.
    if "custom_lin[" in str(jax.make_jaxpr(lambda x: jax.jvp(lambda x: fn(x), (x,), (x,)))(x)):
        raise TypeError(
            "fn has a jax.custom_vjp, or is a PyTorch module, so it has no derivatives in forward "
            "mode. Use stochastic_laplacian, or stochastic_operator without a velocity."
        )


def _warn_of_rounding(dtype: Any, step: Scalar) -> None:
    known = checks.concrete(step)
    if known is None or not jnp.issubdtype(dtype, jnp.floating) or jnp.finfo(dtype).bits >= 32:
        return
    if (error := float(jnp.finfo(dtype).eps) / float(known) ** 2) > 0.05:
        warnings.warn(
            f"fn returns {dtype}, whose precision cannot carry step={float(known):g}: rounding "
            f"adds about {error:.2g} times fn's value to each estimate. Run fn in float32, or take "
            "a larger step.",
            stacklevel=3,
        )


def _times(time: Scalar, x: jax.Array) -> jax.Array:
    checks.non_negative("time", time)
    return jnp.full(len(x), time, x.dtype)


def _transport(fn: BatchedFn, x: jax.Array, local: Local) -> tuple[jax.Array, jax.Array | float]:
    """`fn` and `v·∇fn`."""
    if local.velocity is None:
        return values(fn, x), 0.0
    return jax.jvp(lambda at: values(fn, at), (x,), (local.velocity + jnp.zeros_like(x),))
