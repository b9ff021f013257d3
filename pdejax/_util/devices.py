"""Work spread over the local devices."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from pdejax._util.types import PyTree

AXIS = "devices"

_MAX_CPU_DEVICES = 16


def mesh(num_devices: int | None = None, among: Sequence[Any] | None = None) -> Mesh:
    """A line of the first devices `among`, which are by default this process's."""
    chosen = (among or jax.local_devices())[:num_devices]
    return Mesh(np.array(chosen), (AXIS,), axis_types=(AxisType.Auto,))


def replicate(tree: PyTree, on: Mesh) -> PyTree:
    """`tree` on every device. Each process brings its own copy, so nothing crosses the network."""
    everywhere = NamedSharding(on, PartitionSpec())
    if everywhere.is_fully_addressable:
        return jax.device_put(tree, everywhere)

    def put(leaf: Any) -> jax.Array:
        copies = [jax.device_put(leaf, device) for device in on.local_devices]
        return jax.make_array_from_single_device_arrays(np.shape(leaf), everywhere, copies)

    return jax.tree.map(put, tree)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def num_cores() -> int:
    """The cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def use_cores_as_devices() -> None:
    """Makes each CPU core a device, unless JAX has started or the user has chosen a count.

    Cores that each take their own examples beat cores that share each small convolution. This
    sets a global option, so only programs call it, never the library.
    """
    chosen = "device_count" in os.environ.get("XLA_FLAGS", "")
    if chosen or jax.config.values["jax_num_cpu_devices"] > 0:
        return
    count = 2 ** (min(num_cores(), _MAX_CPU_DEVICES).bit_length() - 1)  # Divides usual batches.
    try:
        jax.config.update("jax_num_cpu_devices", count)
    except RuntimeError:  # JAX has started, with a count that stands.
        return


def run_in_batches(
    kernel: Callable[..., PyTree],
    shared: PyTree,
    *arrays: PyTree,
    per_device: int,
    on_batch: Callable[[int], object] = lambda _: None,
) -> PyTree:
    """`kernel(shared, *arrays)` over any number of independent rows, gathered on the host.

    Every call has `per_device` rows on each local device, padded if need be, so a kernel
    compiles once whatever the number of rows. `on_batch` is told how many rows each finished.
    """
    local = mesh()
    total, size = len(jax.tree.leaves(arrays)[0]), per_device * local.size
    shared, by_row = replicate(shared, local), NamedSharding(local, PartitionSpec(AXIS))
    results = []
    for start in range(0, total, size):
        rows = np.minimum(np.arange(start, start + size), total - 1)
        batch = jax.device_put(jax.tree.map(lambda a, rows=rows: a[rows], arrays), by_row)
        results.append(jax.device_get(_run(kernel, local, shared, batch)))
        on_batch(min(size, total - start))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:total], *results)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _run(kernel: Callable[..., PyTree], on: Mesh, shared: PyTree, batch: PyTree) -> PyTree:
    if on.size == 1:
        return kernel(shared, *batch)
    return jax.shard_map(
        lambda shared, batch: kernel(shared, *batch),
        mesh=on,
        in_specs=(PartitionSpec(), PartitionSpec(AXIS)),
        out_specs=PartitionSpec(AXIS),
        check_vma=False,
    )(shared, batch)
