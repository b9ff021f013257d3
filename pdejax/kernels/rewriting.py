"""Replaces operations inside a traced function, however deep in `jit`, `scan` or `cond`."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core

from pdejax._util.types import PyTree

# Given a primitive's name and parameters: a function of its operands to call instead, or None.
Rule = Callable[[str, dict[str, Any]], Callable[..., jax.Array] | None]


def rewrite(fn: Callable[..., PyTree], rule: Rule) -> Callable[..., PyTree]:
    """`fn`, with the operations that `rule` picks replaced."""

    def rewritten(*args: PyTree) -> PyTree:
        traced, shapes = jax.make_jaxpr(fn, return_shape=True)(*args)
        results = core.jaxpr_as_fun(_rewrite(traced, rule))(*jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return rewritten


def _rewrite(value: Any, rule: Rule) -> Any:
    if isinstance(value, core.Jaxpr):
        return value.replace(eqns=[_rewrite_equation(equation, rule) for equation in value.eqns])
    if isinstance(value, core.ClosedJaxpr):
        return value.replace(jaxpr=_rewrite(value.jaxpr, rule))
    if type(value) is tuple:  # The branches of a `cond`.
        return tuple(_rewrite(item, rule) for item in value)
    return value


def _rewrite_equation(equation: Any, rule: Rule) -> Any:
    replacement = rule(equation.primitive.name, equation.params)
    if replacement is None:
        return equation.replace(params={k: _rewrite(v, rule) for k, v in equation.params.items()})
    (call,) = jax.make_jaxpr(jax.jit(replacement))(*(var.aval for var in equation.invars)).eqns
    return equation.replace(primitive=call.primitive, params=call.params)
