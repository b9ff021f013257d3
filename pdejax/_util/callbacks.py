"""Calls from compiled code back to Python."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from pdejax._util.types import PyTree


def on_host(
    fn: Callable[..., PyTree], like: PyTree, *arrays: jax.Array, vmap_method: str
) -> PyTree:
    """`jax.pure_callback`, for an `fn` of NumPy arrays.

    On a CPU, `pure_callback` leaves the copying of large arguments to XLA's threads. When every
    device calls back at once, all of those threads can be waiting for the copies, for ever. So
    here the calling thread copies them itself.
    """
    if jax.default_backend() != "cpu":
        return jax.pure_callback(fn, like, *arrays, vmap_method=vmap_method)

    def fill(_: Any, outputs: PyTree, *inputs: Any) -> None:
        found = fn(*(np.asarray(buffer).copy() for buffer in inputs))
        jax.tree.map(lambda buffer, value: np.copyto(np.asarray(buffer), value), outputs, found)

    return buffer_callback(fill, like, vmap_method=vmap_method)(*arrays)
