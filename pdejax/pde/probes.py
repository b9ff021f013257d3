"""Random directions with identity covariance, and Monte Carlo means over them."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp

from pdejax._util import checks, chunking, keys
from pdejax.pde.coefficients import Sampler

_SAMPLERS = {"gaussian": keys.normal_like, "rademacher": keys.rademacher_like}
PROBES = tuple(_SAMPLERS)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Estimate:
    """A Monte Carlo mean and its standard error, which have the same shape."""

    value: jax.Array
    standard_error: jax.Array


def sampler(probe: str) -> Sampler:
    checks.choice("probe", probe, PROBES)
    return _SAMPLERS[probe]


def average(
    term: Callable[[jax.Array], jax.Array],
    num_probes: int,
    *,
    chunk_size: int,
    like: jax.Array,
    return_error: bool,
) -> jax.Array | Estimate:
    """The mean of `term(index)` over `num_probes` indices, with its error if asked for."""
    if return_error and num_probes < 2:
        raise ValueError("A standard error needs num_probes of at least 2, got 1.")
    mean, squares = chunking.moments(term, num_probes, chunk_size=chunk_size, like=like)
    if not return_error:
        return mean
    return Estimate(mean, jnp.sqrt(squares / float(num_probes * (num_probes - 1))))
