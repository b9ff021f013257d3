"""Replaces operations inside a traced function, however deep in `jit`, `scan` or `cond`."""

import operator
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import jax
from jax.extend import core

from pdejax._util.types import PyTree

# Given a primitive's name and parameters: a function of its operands to call instead, or None.
Rule = Callable[[str, dict[str, Any]], Callable[..., jax.Array] | None]

# Outside `jit`, a jitted model would otherwise be compiled again at each call.
_REWRITTEN = weakref.WeakKeyDictionary[Any, dict[Rule, Any]]()


def rewrite(fn: Callable[..., PyTree], rule: Rule) -> Callable[..., PyTree]:
    """`fn`, with the operations that `rule` picks replaced."""

    def rewritten(*args: PyTree) -> PyTree:
        traced, shapes = jax.make_jaxpr(fn, return_shape=True)(*args)
        results = core.jaxpr_as_fun(_rewrite(traced, rule))(*jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return rewritten


def _rewrite(value: Any, rule: Rule) -> Any:
    """What has nothing to replace stays the same object, and so keeps its compiled code."""
    if isinstance(value, core.Jaxpr):
        equations = [_rewrite_equation(equation, rule) for equation in value.eqns]
        return value if _same(equations, value.eqns) else value.replace(eqns=equations)
    if isinstance(value, core.ClosedJaxpr):
        known = _REWRITTEN.get(value, {})
        if rule not in known:
            jaxpr = _rewrite(value.jaxpr, rule)
            if jaxpr is value.jaxpr:
                return value
            known = _REWRITTEN[value] = known | {rule: value.replace(jaxpr=jaxpr)}
        return known[rule]
    if type(value) is tuple:  # The branches of a `cond`.
        items = tuple(_rewrite(item, rule) for item in value)
        return value if _same(items, value) else items
    return value


def _rewrite_equation(equation: Any, rule: Rule) -> Any:
    replacement = rule(equation.primitive.name, equation.params)
    if replacement is None:
        params = {name: _rewrite(value, rule) for name, value in equation.params.items()}
        unchanged = _same(params.values(), equation.params.values())
        return equation if unchanged else equation.replace(params=params)
    (call,) = jax.make_jaxpr(jax.jit(replacement))(*(var.aval for var in equation.invars)).eqns
    return equation.replace(primitive=call.primitive, params=call.params)


def _same(new: Iterable[Any], old: Iterable[Any]) -> bool:
    return all(map(operator.is_, new, old))
