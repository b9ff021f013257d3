"""A sum of second derivatives, at the cost of the first derivatives alone.

Nested forward mode carries a second derivative for each direction through every layer. That part
is linear, so their sum can be carried instead (Li et al., 2024, the "forward Laplacian").
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import core

_POINTWISE = {"add", "sub", "mul", "div", "neg", "exp", "log1p", "logistic", "tanh", "integer_pow"}


class _Jet(NamedTuple):
    """A value, its `[K, ...]` derivatives along the directions, and the sum of its second ones.

    While all rows of the value have the same derivatives, `slopes` holds them for one row only.
    """

    value: jax.Array
    slopes: jax.Array
    curvature: jax.Array


def curvature_sum(fn: Callable[..., jax.Array], x: jax.Array, directions: jax.Array) -> jax.Array:
    """`Σₖ ∂²fn/∂vₖ²` at `x`, for `[K, *x.shape]` directions. They may have one row for all."""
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
        if equation.primitive.name == "jit" and not _is_pointwise(equation):
            results = _propagate(equation.params["jaxpr"], operands)
        else:
            results = _through(equation, operands)
        known.update(zip(equation.outvars, results, strict=True))
    return [read(var) for var in jaxpr.outvars]


def _is_pointwise(equation: Any) -> bool:
    """An activation is cheaper taken whole, with one sum over the directions for all its parts."""
    inside = equation.params["jaxpr"].eqns if equation.primitive.name == "jit" else [equation]
    return all(part.primitive.name in _POINTWISE for part in inside)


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

    def bend(direction: Sequence[jax.Array]) -> list[jax.Array]:
        return jax.jvp(lambda *at: along(at, direction), values, tuple(direction))[1]

    carried, alone = along(values, curvatures), len(jets) == 1
    bends = _uses_first_argument(along, values, curvatures)  # A linear operation adds no curvature.
    if (
        bends
        and alone
        and _is_pointwise(equation)
        and all(y.shape == values[0].shape for y in results)
    ):
        ones, squares = [jnp.ones_like(values[0])], _sum(slopes[0] ** 2)
        first = [rate[None] * slopes[0] for rate in along(values, ones)]
        carried = [total + own * squares for total, own in zip(carried, bend(ones), strict=True)]
    elif alone and slopes[0].shape[1:2] == (1,) and _maps_rows_alike(equation, *jets):
        first = jax.vmap(lambda v: along([values[0][:1]], v))(slopes)
    else:
        slopes = tuple(jnp.broadcast_to(s, (len(s), *v.shape)) for v, s, _ in jets.values())
        first = jax.vmap(lambda v: along(values, v))(slopes)
        if bends:
            bent = jax.vmap(bend)(slopes)
            carried = [total + _sum(own) for total, own in zip(carried, bent, strict=True)]
    for i, slope, curvature in zip(smooth, first, carried, strict=True):
        results[i] = _Jet(results[i], slope, curvature)
    return results


def _maps_rows_alike(equation: Any, place: int) -> bool:
    """Whether the operation is one affine map of each row of its operand `place`."""
    name = equation.primitive.name
    if name == "dot_general":
        (summed, _), (batched, _) = equation.params["dimension_numbers"]
        return place == 0 and 0 not in summed and not batched
    if name not in ("add", "sub", "mul", "div") or (name, place) == ("div", 1):
        return False
    return equation.invars[1 - place].aval.shape[:1] in ((), (1,))


def _uses_first_argument(fn: Callable[..., Any], first: Sequence[jax.Array], second: Any) -> bool:
    jaxpr = jax.make_jaxpr(fn)(first, second).jaxpr
    reached = set(map(id, jaxpr.invars[: len(first)]))
    for equation in jaxpr.eqns:
        if reached.intersection(map(id, equation.invars)):
            reached.update(map(id, equation.outvars))
    return bool(reached.intersection(map(id, jaxpr.outvars)))


def _sum(terms: jax.Array) -> jax.Array:
    """Over the first axis, as a product: a CPU takes ten times as long to reduce over that axis."""
    return jnp.tensordot(jnp.ones(len(terms), terms.dtype), terms, 1, precision="highest")
