"""One random key for each example, so that no draw depends on how a batch is cut up."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp


def typed(key: jax.Array) -> jax.Array:
    """Keys of either style, as those of `jax.random.key`."""
    dtype = getattr(key, "dtype", None)
    if dtype == jnp.uint32 and key.ndim > 0:
        return jax.random.wrap_key_data(key)
    if dtype is None or not jnp.issubdtype(dtype, jax.dtypes.prng_key):
        raise TypeError(f"key must be a JAX key such as jax.random.key(0), got {key!r}.")
    return key


def per_example(key: jax.Array, num_examples: int) -> jax.Array:
    """Returns `[num_examples]` typed keys: `key` split, or `key` itself if it already is."""
    key = typed(key)
    if key.shape == ():
        return jax.random.split(key, num_examples)
    if key.shape != (num_examples,):
        raise ValueError(
            f"key must be one key, or one for each of the {num_examples} examples; "
            f"got keys of shape {key.shape}."
        )
    return key


def fold(keys: jax.Array, data: int | jax.Array) -> jax.Array:
    """An independent stream for every key of a `[B]` array."""
    return jax.vmap(jax.random.fold_in, (0, None))(keys, data)


def cheaper(keys: jax.Array) -> jax.Array:
    """Keys that a CPU draws from in two thirds of the time of JAX's default ones.

    Philox is cheaper still, but jax 0.10.2 cannot compile it under `shard_map`.
    """
    words = jax.vmap(lambda key: jax.random.bits(key, (4,), jnp.uint32))(keys)
    return jax.random.wrap_key_data(words, impl="threefry4x32")


def normal_like(keys: jax.Array, x: jax.Array) -> jax.Array:
    """Standard normal noise shaped like `x`, each row from its own key."""
    return _draw(jax.random.normal, keys, x)


def rademacher_like(keys: jax.Array, x: jax.Array) -> jax.Array:
    """Random signs shaped like `x`, each row from its own key."""
    return _draw(jax.random.rademacher, keys, x)


def uniform_like(keys: jax.Array, x: jax.Array) -> jax.Array:
    """Uniform noise in [0, 1) shaped like `x`, each row from its own key."""
    return _draw(jax.random.uniform, keys, x)


def _draw(sample: Callable[..., jax.Array], keys: jax.Array, x: jax.Array) -> jax.Array:
    """Flat rows have the same values, and a CPU draws them faster than rows of three channels."""
    flat = jax.vmap(lambda key: sample(key, (math.prod(x.shape[1:]),), x.dtype))(keys)
    return flat.reshape(len(keys), *x.shape[1:])
