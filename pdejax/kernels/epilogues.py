"""Finds the operations after each convolution of a jaxpr that the native code can take over."""

import collections
import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from pdejax.kernels.convolution import contract_p
from pdejax.kernels.native import Epilogue

_SUMS = ("add", "add_any")


@dataclasses.dataclass(frozen=True)
class Chain:
    """A convolution and what follows it. All arrays are still the jaxpr's variables.

    Attributes:
        affine: Each "add", "sub", "mul" or "div" by a value for each channel, with that operand.
        totals: The variables that hold the sum of each channel of the result.
        products: Those that hold the sums of its product with `partner`, or else of its square.
    """

    convolution: Any
    affine: tuple[tuple[str, Any], ...] = ()
    addend: Any = None
    rectify: bool = False
    gate: Any = None
    totals: tuple[Any, ...] = ()
    products: tuple[Any, ...] = ()
    partner: Any = None

    def run(
        self, call: Callable[..., Any], read: Callable[[Any], Any]
    ) -> tuple[jax.Array, dict[Any, jax.Array]]:
        """The result and the sums, by the native `call`. A factor is folded into the kernel."""
        operands = [read(var) for var in self.convolution.invars]
        channels, bias = self.convolution.outvars[0].aval.shape[-1], None
        for name, var in self.affine:
            value = jnp.broadcast_to(read(var), (1, 1, 1, channels))
            if name in (*_SUMS, "sub"):
                bias = (0 if bias is None else bias) + (-value if name == "sub" else value)
                continue
            factor = 1 / value if name == "div" else value
            bias = None if bias is None else bias * factor
            if self.convolution.params["result"] == "output":
                operands[1] = operands[1] * factor
            else:
                operands[0] = operands[0] * factor.swapaxes(2, 3)
        addend, gate, partner = (
            None if var is None else read(var) for var in (self.addend, self.gate, self.partner)
        )
        then = Epilogue(
            bias, addend, self.rectify, gate, bool(self.totals or self.products), partner
        )
        if not then.sums:
            return call(*operands, then=then), {}
        result, (total, product) = call(*operands, then=then)
        return result, dict.fromkeys(self.totals, total) | dict.fromkeys(self.products, product)


def find(jaxpr: Any) -> tuple[Any, dict[Any, Chain]]:
    """An equal jaxpr, and for some of its variables a chain that computes them."""
    jaxpr = _masks_from_outputs(jaxpr)
    makers = {var: equation for equation in jaxpr.eqns for var in equation.outvars}
    uses = collections.Counter(map(id, jaxpr.outvars))
    uses.update(id(var) for equation in jaxpr.eqns for var in equation.invars)
    ends: dict[Any, Chain] = {}
    for equation in jaxpr.eqns:
        if equation.primitive is contract_p and equation.params["result"] != "kernel":
            ends[equation.outvars[0]] = Chain(equation)
        for place, var in enumerate(equation.invars):
            # A value that is needed elsewhere must be stored, so its chain ends there.
            chain = ends.get(var) if uses[id(var)] == 1 and isinstance(var, core.Var) else None
            if chain and (longer := _extended(chain, equation, place, makers)):
                del ends[var]
                ends[equation.outvars[0]] = longer
                break
    _add_sums(jaxpr, ends, makers)
    return jaxpr, ends


def _add_sums(jaxpr: Any, ends: dict[Any, Chain], makers: dict[Any, Any]) -> None:
    """Gives the chains the sums over their pixels, which batch normalisation takes."""
    order = {var: number for number, var in enumerate(makers)}
    for equation in jaxpr.eqns:
        # The chain is that of the later factor, so that its partner is known when it runs.
        factors = sorted(_summed(equation, makers), key=lambda var: order.get(var, -1))
        if not factors or factors[-1] not in ends:
            continue
        chain, end, (total,) = ends[factors[-1]], factors[-1], equation.outvars
        if len(factors) == 1:
            ends[end] = dataclasses.replace(chain, totals=(*chain.totals, total))
        elif not chain.products:
            partner = None if factors[0] is end else factors[0]
            ends[end] = dataclasses.replace(chain, products=(total,), partner=partner)


def _summed(equation: Any, makers: dict[Any, Any]) -> list[Any]:
    """The one or two arrays whose product the equation sums for each channel; else none."""

    def maker_of(var: Any, *names: str) -> Any:
        maker = makers.get(var) if isinstance(var, core.Var) else None
        return maker if maker and maker.primitive.name in names else None

    def unreshaped(var: Any) -> Any:
        maker = maker_of(var, "reshape")
        return unreshaped(maker.invars[0]) if maker and not maker.params["dimensions"] else var

    if equation.primitive.name != "reduce_sum":
        return []
    terms, factors = equation.invars[0].aval, [unreshaped(equation.invars[0])]
    if product := maker_of(factors[0], "mul", "square"):
        factors = [unreshaped(product.invars[0]), unreshaped(product.invars[-1])]
    first = factors[0].aval
    fits = (
        tuple(equation.params["axes"]) == tuple(range(terms.ndim - 1))
        and (first.ndim, first.size, first.shape[-1:]) == (4, terms.size, terms.shape[-1:])
        and factors[-1].aval.shape == first.shape
        and all(isinstance(var, core.Var) for var in factors)
    )
    return factors if fits else []


def _extended(chain: Chain, equation: Any, place: int, makers: dict[Any, Any]) -> Chain | None:
    """The chain with `equation`, which takes the chain's result as its operand `place`."""
    name, operands, shape = (
        equation.primitive.name,
        equation.invars,
        equation.invars[place].aval.shape,
    )
    if chain.gate is not None or equation.outvars[0].aval.shape != shape:
        return None
    if name == "select_n" and place == 2 and len(operands) == 3 and _is_zero(operands[1], makers):
        mask = makers.get(operands[0]) if isinstance(operands[0], core.Var) else None
        gate = mask and _compared_with_zero(mask, "gt")
        fits = gate and (gate.aval.shape, gate.aval.dtype) == (shape, np.float32)
        return dataclasses.replace(chain, gate=gate) if fits else None
    if chain.rectify or len(operands) != 2:
        return None
    if _compared_with_zero(equation, "max"):
        return dataclasses.replace(chain, rectify=True)
    other = operands[1 - place]
    if all(size == 1 for size in other.aval.shape[:-1]):
        shifts = name in _SUMS or (name == "sub" and place == 0)
        scales = name == "mul" or (name == "div" and place == 0)
        if shifts or (scales and chain.addend is None):
            return dataclasses.replace(chain, affine=(*chain.affine, (name, other)))
    elif name in _SUMS and other.aval.shape == shape and chain.addend is None:
        return dataclasses.replace(chain, addend=other)
    return None


def _masks_from_outputs(jaxpr: Any) -> Any:
    """`x > 0` becomes `relu(x) > 0` where that is known, so that `x` need not be stored."""
    rectified, equations = {}, []
    for equation in jaxpr.eqns:
        if x := _compared_with_zero(equation, "max"):
            rectified[x] = equation.outvars[0]
        elif (x := _compared_with_zero(equation, "gt")) in rectified:
            equation = equation.replace(invars=[rectified[x], equation.invars[1]])
        equations.append(equation)
    return jaxpr.replace(eqns=equations)


def _compared_with_zero(equation: Any, name: str) -> Any:
    """The variable `x`, if the equation is `name(x, 0)`."""
    if equation.primitive.name != name or not isinstance(equation.invars[0], core.Var):
        return None
    return equation.invars[0] if _is_zero(equation.invars[1], {}) else None


def _is_zero(var: Any, makers: dict[Any, Any]) -> bool:
    if isinstance(var, core.Literal):
        return np.ndim(var.val) == 0 and bool(var.val == 0)
    maker = makers.get(var)
    return bool(
        maker and maker.primitive.name == "broadcast_in_dim" and _is_zero(maker.invars[0], makers)
    )
