"""Work cut into chunks: for bounded memory everywhere, and for the cache on a CPU."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from pdejax._util import checks, devices
from pdejax._util.types import PyTree

# A CPU is fastest when a ResNet's activations stay in its cache, which is at 8 CIFAR images.
_CPU_VALUES, _CPU_ROWS, _MOST_SHARES = 8 * 3072, 512, 16
# An accelerator takes what its memory holds, at about what the gradient of a wide ResNet keeps
# for each input value. That is 2,500 CIFAR images on an H100.
_BYTES_PER_VALUE, _ACCELERATOR_ROWS, _USUAL_MEMORY = 2**13, 2**13, 12 * 2**30


def choose_size(requested: int | None, total: int, values_each: int, by_cores: bool = False) -> int:
    """How many of `total` items, of `values_each` input values each, go in one chunk.

    At most `requested`, and evened out so that the last chunk needs little padding. With
    `by_cores`, a CPU device takes a share for each of its cores. That is only for work whose random
    draws do not depend on the chunks, since a seed must mean the same on every CPU.
    """
    if requested is None:
        requested = max(1, _values_at_once(by_cores) // values_each)
    checks.count("chunk_size", requested)
    return -(-total // -(-total // requested))


def search_size(requested: int | None, x: jax.Array) -> int:
    """Each device's rows in a search: half a chunk, as a chunk waits for its strongest example."""
    share, most = -(-len(x) // jax.local_device_count()), requested or most_rows() // 2
    return choose_size(requested, min(share, most), 2 * x[0].size, by_cores=True)


def most_rows() -> int:
    """Enough rows to keep a device busy, however small they are."""
    return _CPU_ROWS if devices.on_cpu() else _ACCELERATOR_ROWS


def _values_at_once(by_cores: bool) -> int:
    if devices.on_cpu():
        cores = max(1, devices.num_cores() // jax.local_device_count()) if by_cores else 1
        return _CPU_VALUES * min(cores, _MOST_SHARES)
    memory = jax.local_devices()[0].memory_stats() or {}
    return int(memory.get("bytes_limit", _USUAL_MEMORY)) // _BYTES_PER_VALUE


def map_rows(fn: Callable[..., PyTree], *arrays: PyTree, chunk_size: int) -> PyTree:
    """`fn(*arrays)` for a function of independent rows, `chunk_size` rows at a time.

    The last chunk is filled with copies of the last row, so `fn` is traced for one shape.
    """
    total = len(jax.tree.leaves(arrays)[0])
    if total <= chunk_size:
        return fn(*arrays)
    rows = jnp.arange(-(-total // chunk_size) * chunk_size).reshape(-1, chunk_size)
    chunks = jax.tree.map(lambda array: array[jnp.minimum(rows, total - 1)], arrays)
    results = lax.map(lambda chunk: fn(*chunk), chunks)
    return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:])[:total], results)


def moments(
    term: Callable[[jax.Array], jax.Array], total: int, *, chunk_size: int, like: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The mean of `term(0) ... term(total - 1)`, and the sum of squared deviations from it.

    Each term is shaped like `like`. Memory does not grow with `total`, nor does that of the
    mean's gradient, because each chunk is computed again in the backward pass.
    """

    def chunk_moments(start: jax.Array | int) -> tuple[jax.Array, jax.Array, jax.Array]:
        index = start + jnp.arange(chunk_size)
        # No vmap of one: jaxlib 0.10.2 can crash on a CPU when it fuses across that axis.
        terms = (
            term(index[0])[None] if chunk_size == 1 else jax.vmap(term)(index.clip(max=total - 1))
        )
        real = jnp.expand_dims(index < total, range(1, terms.ndim))
        size = real.sum().astype(terms.dtype)
        mean = jnp.where(real, terms, 0).sum(0) / size
        return size, mean, jnp.where(real, (terms - mean[None]) ** 2, 0).sum(0)

    if total <= chunk_size:
        return chunk_moments(0)[1:]

    @jax.checkpoint
    def merge(carry: tuple[jax.Array, jax.Array], start: jax.Array) -> tuple[PyTree, None]:
        mean, squares = carry
        size, new_mean, new_squares = chunk_moments(start)
        seen = start.astype(size.dtype)
        gap, share = new_mean - mean, size / (seen + size)
        return (mean + gap * share, squares + new_squares + gap**2 * seen * share), None

    zeros = jnp.zeros_like(like)
    return lax.scan(merge, (zeros, zeros), jnp.arange(0, total, chunk_size))[0]
