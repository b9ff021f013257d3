"""A sum of second derivatives, at the cost of the first derivatives alone.

Nested forward mode carries a second derivative for each direction through every layer. That part
is linear, so their sum can be carried instead (Li et al., 2024, the "forward Laplacian").
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import core


class _Jet(NamedTuple):
    """A value, its `[K, ...]` derivatives along the directions, and the sum of its second ones."""

    value: jax.Array
    slopes: jax.Array
    curvature: jax.Array


def curvature_sum(fn: Callable[..., jax.Array], x: jax.Array, directions: jax.Array) -> jax.Array:
    """`Σₖ ∂²fn/∂vₖ²` at `x`, for `[K, *x.shape]` directions."""
    traced = jax.make_jaxpr(fn)(x)
    (found,) = _propagate(traced, [_Jet(x, directions, jnp.zeros_like(x))])
    return found.curvature if isinstance(found, _Jet) else jnp.zeros_like(found)


def _propagate(traced: Any, arguments: Sequence[Any]) -> list[Any]:
    """Runs a closed jaxpr on jets and plain arrays."""
    jaxpr = traced.jaxpr
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*traced.consts, *arguments], strict=True))

    def read(var: Any) -> Any:
        return var.val if isinstance(var, core.Literal) else known[var]

    for equation in jaxpr.eqns:
        operands = [read(var) for var in equation.invars]
        if equation.primitive.name == "jit":
            results = _propagate(equation.params["jaxpr"], operands)
        else:
            results = _through(equation, operands)
        known.update(zip(equation.outvars, results, strict=True))
    return [read(var) for var in jaxpr.outvars]


def _through(equation: Any, operands: list[Any]) -> list[Any]:
    """The chain rule for one operation, from JAX's own derivatives of it."""
    jets = {i: operand for i, operand in enumerate(operands) if isinstance(operand, _Jet)}

    def apply(*values: jax.Array) -> list[Any]:
        moved = dict(zip(jets, values, strict=True))
        results = equation.primitive.bind(
            *(moved.get(i, operand) for i, operand in enumerate(operands)),
            **equation.primitive.get_bind_params(equation.params),
        )
        return results if equation.primitive.multiple_results else [results]

    results = list(apply(*(jet.value for jet in jets.values())))
    smooth = [
        i for i, v in enumerate(equation.outvars) if jnp.issubdtype(v.aval.dtype, jnp.inexact)
    ]
    if not jets or not smooth:
        return results
    values, slopes, curvatures = zip(*jets.values(), strict=True)

    def along(at: Sequence[jax.Array], direction: Sequence[jax.Array]) -> list[jax.Array]:
        return jax.jvp(lambda *at: [apply(*at)[i] for i in smooth], tuple(at), tuple(direction))[1]

    # For a linear operation the second of these is a constant zero, which costs nothing.
    first, second = jax.vmap(lambda v: jax.jvp(lambda *at: along(at, v), values, v))(slopes)
    for i, slope, own, carried in zip(
        smooth, first, second, along(values, curvatures), strict=True
    ):
        results[i] = _Jet(results[i], slope, carried + own.sum(0))
    return results
