"""Loads the native convolution that `cpp/` holds, and calls it through `jax.ffi`."""

import ctypes
import functools
import importlib.util
import os
from typing import Any

import jax
import numpy as np

from pdejax._util import checks

INSTRUCTION_SETS = ("avx512", "avx2", "portable")  # The fastest first.
XLA = "xla"

_TARGET = "pdejax_native_conv3x3"
_PRODUCTS_PER_PART = 2**21  # Less work than this does not repay waking a thread.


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
) -> jax.Array:
    """The float32 "image", "kernel" or "output" of this `shape`, from the other two."""
    kernel, output = {"image": (a.shape, b.shape), "kernel": (shape, b.shape)}.get(
        result, (b.shape, shape)
    )
    products = int(np.prod(kernel[:3]) * np.prod(output))
    call: Any = jax.ffi.ffi_call(_TARGET, jax.ShapeDtypeStruct(shape, np.float32))
    found: jax.Array = call(
        a,
        b,
        result=result,
        instructions=instructions,
        stride=np.int64(stride),
        parts=np.int64(np.clip(products // _PRODUCTS_PER_PART, 1, threads)),
        direct=direct,
    )
    return found
