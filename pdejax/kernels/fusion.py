"""Moves what follows a convolution into its native code: bias, shortcut, ReLU, batch statistics.

That saves a pass over memory for each layer, forward and backward. It happens when a program is
lowered for a CPU, after all differentiation, so no derivative has to know of it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend import core
from jax.interpreters import ad, batching, mlir, partial_eval

from pdejax._util import devices
from pdejax._util.types import PyTree
from pdejax.kernels import epilogues, native
from pdejax.kernels.convolution import contract_p, native_call

# The calls that are opened, and the parameter that holds the body of each.
_BODIES = {
    "jit": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "pdejax_fused": "body",
}

_fused_p = core.Primitive("pdejax_fused")
_fused_p.multiple_results = True


def fused(fn: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """`fn`, with fused convolutions outside its loops. `vmap` and derivatives undo the fusion."""
    if not devices.on_cpu() or native.chosen() == native.XLA:
        return fn

    def call(*args: PyTree) -> PyTree:
        traced, shapes = jax.make_jaxpr(fn, return_shape=True)(*args)
        jaxpr, operands = traced.jaxpr, [*traced.consts, *jax.tree.leaves(args)]
        body = core.ClosedJaxpr(
            jaxpr.replace(constvars=[], invars=[*jaxpr.constvars, *jaxpr.invars]), []
        )
        if _convolves(jaxpr) and not jaxpr.effects:
            results = _fused_p.bind(*operands, body=body)
        else:
            results = _run(*operands, body=body)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return call


def _convolves(jaxpr: Any) -> bool:
    return any(
        _convolves(body.jaxpr) if (body := _body(equation)) else equation.primitive is contract_p
        for equation in jaxpr.eqns
    )


def _body(equation: Any) -> Any:
    return equation.params.get(_BODIES.get(equation.primitive.name))


def _run(*operands: Any, body: Any) -> list[Any]:
    return list(core.jaxpr_as_fun(body)(*operands))


def _evaluate(jaxpr: Any, given: Sequence[Any], step: Callable[..., Any]) -> list[Any]:
    """Runs a jaxpr, where `step(equation, read)` gives the results of each equation."""
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

    def read(var: Any) -> Any:
        return var.val if isinstance(var, core.Literal) else known[var]

    for equation in jaxpr.eqns:
        known.update(zip(equation.outvars, step(equation, read), strict=True))
    return [read(var) for var in jaxpr.outvars]


def _inlined(equation: Any, read: Callable[[Any], Any]) -> list[Any]:
    operands, primitive = [read(var) for var in equation.invars], equation.primitive
    if (body := _body(equation)) and _is_worth_opening(body.jaxpr):
        return _evaluate(body.jaxpr, [*body.consts, *operands], _inlined)
    with equation.ctx.manager:
        results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return results if primitive.multiple_results else [results]


def _is_worth_opening(jaxpr: Any) -> bool:
    """A ReLU is a call of one or two operations."""
    return len(jaxpr.eqns) <= 4 or _convolves(jaxpr)


def _lower_on_cpu(context: Any, *operands: Any, body: Any) -> Any:
    def run(*values: Any) -> list[Any]:
        flat = jax.make_jaxpr(lambda: _evaluate(body.jaxpr, values, _inlined))()
        jaxpr = partial_eval.dce_jaxpr(flat.jaxpr, [True] * len(flat.jaxpr.outvars))[0]
        jaxpr, chains = epilogues.find(jaxpr)

        sums: dict[Any, jax.Array] = {}

        def step(equation: Any, read: Callable[[Any], Any]) -> list[Any]:
            var = equation.outvars[0] if equation.outvars else None
            if var in sums:
                return [sums[var]]
            if (chain := chains.get(var)) is not None:
                avals = [operand.aval for operand in chain.convolution.invars]
                if call := native_call(context, avals, chain.convolution.params):
                    result, found = chain.run(call, read)
                    sums.update(found)
                    return [result]  # XLA drops the unfused chain, which nothing reads any more.
            return _inlined(equation, read)

        return _evaluate(jaxpr, flat.consts, step)

    return mlir.lower_fun(run, multiple_results=True)(context, *operands)


def _jvp(primals: Any, tangents: Any, *, body: Any) -> Any:
    moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]

    def run(*moved: Any) -> list[Any]:
        values = dict(enumerate(primals)) | dict(zip(moving, moved, strict=True))
        return _run(*values.values(), body=body)

    return jax.jvp(run, [primals[i] for i in moving], [tangents[i] for i in moving])


def _batch(operands: Any, axes: Any, *, body: Any) -> tuple[list[Any], list[int]]:
    results = jax.vmap(functools.partial(_run, body=body), tuple(axes))(*operands)
    return results, [0] * len(results)


_fused_p.def_impl(_run)
_fused_p.def_abstract_eval(lambda *_, body: body.out_avals)
ad.primitive_jvps[_fused_p] = _jvp
batching.primitive_batchers[_fused_p] = _batch
mlir.register_lowering(_fused_p, mlir.lower_fun(_run, multiple_results=True))
mlir.register_lowering(_fused_p, _lower_on_cpu, platform="cpu")
