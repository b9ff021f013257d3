"""Loads the native convolution that `cpp/` holds, and calls it through `jax.ffi`."""

import ctypes
import functools
import importlib.util
import os
from typing import Any, NamedTuple

import jax
import numpy as np

from pdejax._util import checks, devices

INSTRUCTION_SETS = ("avx512", "avx2", "portable")  # The fastest first.
XLA = "xla"

_TARGET = "pdejax_native_conv3x3"
_NONE = np.zeros((0, 0, 0, 0), np.float32)
_PRODUCTS_PER_PART = 2**21  # Less work than this does not repay waking a thread.


class Epilogue(NamedTuple):
    """What is done to a resulting image before it is stored, in this order.

    Attributes:
        bias: `[1, 1, 1, C]`, which is added.
        addend: An array shaped like the result, which is added too.
        rectify: Whether a ReLU follows.
        gate: An array shaped like the result, which becomes zero wherever this is not positive.
        sums: Whether to return `[2, C]` sums too: of the result, and of its product with `partner`.
        partner: An array shaped like the result; by default the result itself.
    """

    bias: Any = None
    addend: Any = None
    rectify: bool = False
    gate: Any = None
    sums: bool = False
    partner: Any = None


@functools.cache
def available() -> tuple[str, ...]:
    """The instruction sets that this CPU has; none if the extension was not built."""
    found = importlib.util.find_spec("pdejax.kernels._native")
    if found is None:
        return ()
    library = ctypes.CDLL(found.origin)
    library.pdejax_supports.restype = ctypes.c_bool
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(library.pdejax_conv3x3), platform="cpu")
    return tuple(name for name in INSTRUCTION_SETS if library.pdejax_supports(name.encode()))


def chosen() -> str:
    """The fastest instruction set, or XLA without one. `PDEJAX_KERNELS` overrides that."""
    paths = (*available(), XLA)
    name = os.environ.get("PDEJAX_KERNELS") or paths[0]
    checks.choice("On this machine, PDEJAX_KERNELS", name, paths)
    return name


def description() -> str:
    """The devices that JAX works on, and on a CPU the code of its convolutions."""
    kind, count = jax.local_devices()[0].device_kind, jax.local_device_count()
    if not devices.on_cpu():
        return f"Device: {count} × {kind}."
    if (path := chosen()) != XLA:
        code = f"native convolutions ({path})"
    elif available():
        code = "XLA's convolutions, as PDEJAX_KERNELS asks"
    else:
        code = "XLA's convolutions; install pdejax with a C++ compiler for faster ones"
    return f"Device: CPU, {devices.num_cores()} core(s), with {code}."


def contract(
    a: jax.Array,
    b: jax.Array,
    shape: tuple[int, ...],
    *,
    result: str,
    stride: int,
    direct: bool,
    threads: int,
    instructions: str,
    then: Epilogue = Epilogue(),  # noqa: B008
) -> Any:
    """The float32 "image", "kernel" or "output" of this `shape`, from the other two."""
    kernel, output = {"image": (a.shape, b.shape), "kernel": (shape, b.shape)}.get(
        result, (b.shape, shape)
    )
    products = int(np.prod(kernel[:3]) * np.prod(output))
    parts = int(np.clip(products // _PRODUCTS_PER_PART, 1, threads))
    shapes = shape, (int(then.sums), parts, 2, shape[-1])
    call: Any = jax.ffi.ffi_call(_TARGET, [jax.typeof(a).update(shape=each) for each in shapes])
    optional = then.bias, then.addend, then.gate, then.partner
    found, sums = call(
        a,
        b,
        *(_NONE if array is None else array for array in optional),
        result=result,
        instructions=instructions,
        stride=np.int64(stride),
        parts=np.int64(parts),
        direct=direct,
        rectify=then.rectify,
    )
    return (found, sums.sum((0, 1))) if then.sums else found
