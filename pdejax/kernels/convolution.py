"""A 3×3 convolution that is fast on a CPU in every order and mode of differentiation.

`⟨conv(image, kernel), output⟩` is linear in each of its three arguments. One primitive
contracts any two of them and returns the third, so its derivatives and its transposes are the
same primitive again. (`jax.custom_vjp` would forbid forward mode, which `∂u/∂t` needs.) It
lowers to native code on a CPU, or without that to `conv_kernels`, and to the stock convolution
everywhere else.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla

from pdejax._util import devices
from pdejax.kernels import conv_kernels, native
from pdejax.kernels.rewriting import rewrite

# The primitive's two operands are the roles other than its result, in this order.
_ROLES = ("image", "kernel", "output")

contract_p = Primitive("pdejax_conv3x3")


def conv3x3(
    x: jax.Array, kernel: jax.Array, *, stride: int = 1, precision: Any = None
) -> jax.Array:
    """Convolves NHWC images with an HWIO kernel, with one pixel of zeros on every side.

    `precision` is as for `lax`, and by default `jax.default_matmul_precision` where this is traced.
    At the highest precision a CPU sums directly, rather than by Winograd's algorithm.
    """
    if x.ndim != 4 or kernel.shape[:-1] != (3, 3, x.shape[-1]):
        raise ValueError(
            f"Expected images [B, H, W, C] and a kernel [3, 3, C, O], got {x.shape} and "
            f"{kernel.shape}. Channels go last."
        )
    if stride not in (1, 2):
        raise ValueError(f"stride must be 1 or 2, got {stride}.")
    # Adding the other's zero promotes the dtypes. Under `shard_map` it also makes both vary
    # over the same mesh axes, which is what sums the gradient of a replicated kernel.
    x, kernel = x + jnp.zeros_like(kernel, shape=()), kernel + jnp.zeros_like(x, shape=())
    precision = precision or jax.config.values["jax_default_matmul_precision"]
    return contract_p.bind(
        x, kernel, result="output", stride=stride, size=x.shape[1:3], precision=precision
    )


def with_stock_convolutions(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn` without this primitive, so that it can be exported."""
    return rewrite(
        fn,
        lambda name, params: (
            functools.partial(_stock, **params) if name == contract_p.name else None
        ),
    )


def _shape(a: Any, b: Any, *, result: str, stride: int, size: Any, **_: Any) -> tuple[int, ...]:
    if result == "output":
        return (a.shape[0], -(-size[0] // stride), -(-size[1] // stride), b.shape[3])
    if result == "image":
        return (b.shape[0], *size, a.shape[2])
    return (3, 3, a.shape[3], b.shape[3])


def _tuned(
    a: jax.Array, b: jax.Array, *, result: str, stride: int, size: Any, **_: Any
) -> jax.Array:
    if result == "output":
        return conv_kernels.forward(a, b, stride)
    if result == "image":
        return conv_kernels.image_gradient(a, b, stride, size)
    return conv_kernels.kernel_gradient(a, b, stride)


def native_call(context: Any, avals: Any, params: dict[str, Any]) -> Callable[..., Any] | None:
    """The primitive as `call(a, b, then=...)`, if native code can compute it in this lowering."""
    instructions, (a, b), spread = native.chosen(), avals, context.module_context.axis_context
    plain = all(isinstance(size, int) and size > 0 for size in (*a.shape, *b.shape))
    # XLA cannot cut a custom call into shards, so each device would compute all of it.
    whole = getattr(spread, "num_devices", 1) == 1
    if instructions == native.XLA or a.dtype != jnp.float32 or not (plain and whole):
        return None
    mesh = getattr(spread, "mesh", None)  # Under `shard_map`, each device has its own cores.
    return functools.partial(
        native.contract,
        shape=_shape(a, b, **params),
        result=params["result"],
        stride=params["stride"],
        direct=_is_highest(params["precision"]),
        threads=max(1, devices.num_cores() // (1 if mesh is None else mesh.size)),
        instructions=instructions,
    )


def _lower_on_cpu(context: Any, *operands: Any, **params: Any) -> Any:
    call = native_call(context, context.avals_in, params) or functools.partial(_tuned, **params)
    return mlir.lower_fun(call, multiple_results=False)(context, *operands)


def _is_highest(precision: Any) -> bool:
    each = precision if isinstance(precision, tuple) else (precision,)
    return any(one in ("highest", "float32", jax.lax.Precision.HIGHEST) for one in each)


def _stock(a: jax.Array, b: jax.Array, **params: Any) -> jax.Array:
    conv = functools.partial(
        conv_kernels.stock, stride=params["stride"], precision=params["precision"]
    )
    if params["result"] == "output":
        return conv(a, b)
    linear = (lambda x: conv(x, a)) if params["result"] == "image" else (lambda w: conv(a, w))
    return jax.linear_transpose(linear, jnp.zeros_like(a, shape=_shape(a, b, **params)))(b)[0]


def _transpose(cotangent: Any, a: Any, b: Any, *, result: str, **params: Any) -> list[Any]:
    if isinstance(cotangent, ad.Zero):
        return [None, None]
    roles = [role for role in _ROLES if role != result]
    values = {roles[0]: a, roles[1]: b, result: cotangent}
    wanted = roles[0] if ad.is_undefined_primal(a) else roles[1]
    operands = [values[role] for role in _ROLES if role != wanted]
    gradient = contract_p.bind(*operands, result=wanted, **params)
    return [gradient if role == wanted else None for role in roles]


def _batch(operands: Any, axes: Any, **params: Any) -> tuple[jax.Array, int]:
    images = {"output": 0, "image": 1}.get(params["result"])
    if images is None or axes[1 - images] is not None:  # A kernel for each: nothing to share.
        return jax.vmap(functools.partial(_stock, **params), tuple(axes))(*operands), 0
    stacked = jnp.moveaxis(operands[images], axes[images], 0)
    operands = list(operands)
    operands[images] = stacked.reshape(-1, *stacked.shape[2:])
    merged = contract_p.bind(*operands, **params)
    return merged.reshape(*stacked.shape[:2], *merged.shape[1:]), 0


contract_p.def_impl(functools.partial(xla.apply_primitive, contract_p))
contract_p.def_abstract_eval(lambda a, b, **params: a.update(shape=_shape(a, b, **params)))
ad.defjvp(
    contract_p,
    lambda tangent, _, b, **params: contract_p.bind(tangent, b, **params),
    lambda tangent, a, _, **params: contract_p.bind(a, tangent, **params),
)
ad.primitive_transposes[contract_p] = _transpose
batching.primitive_batchers[contract_p] = _batch
mlir.register_lowering(contract_p, mlir.lower_fun(_stock, multiple_results=False))
mlir.register_lowering(contract_p, _lower_on_cpu, platform="cpu")
