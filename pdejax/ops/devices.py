"""Work spread over the local devices."""

import functools
import os
from collections.abc import Callable

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from pdejax.ops.types import PyTree

AXIS = "devices"

_MAX_CPU_DEVICES = 16


def mesh(num_devices: int) -> Mesh:
    return Mesh(np.array(jax.local_devices()[:num_devices]), (AXIS,), axis_types=(AxisType.Auto,))


def replicated(num_devices: int) -> NamedSharding:
    return NamedSharding(mesh(num_devices), PartitionSpec())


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
    num_devices = jax.local_device_count()
    total, size = len(jax.tree.leaves(arrays)[0]), per_device * num_devices
    shared = jax.device_put(shared, replicated(num_devices))
    by_row = NamedSharding(mesh(num_devices), PartitionSpec(AXIS))
    results = []
    for start in range(0, total, size):
        rows = np.minimum(np.arange(start, start + size), total - 1)
        batch = jax.device_put(jax.tree.map(lambda a, rows=rows: a[rows], arrays), by_row)
        results.append(jax.device_get(_run(kernel, num_devices, shared, batch)))
        on_batch(min(size, total - start))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:total], *results)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _run(kernel: Callable[..., PyTree], num_devices: int, shared: PyTree, batch: PyTree) -> PyTree:
    if num_devices == 1:
        return kernel(shared, *batch)
    return jax.shard_map(
        lambda shared, batch: kernel(shared, *batch),
        mesh=mesh(num_devices),
        in_specs=(PartitionSpec(), PartitionSpec(AXIS)),
        out_specs=PartitionSpec(AXIS),
        check_vma=False,
    )(shared, batch)
