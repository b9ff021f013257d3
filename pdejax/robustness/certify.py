"""Certificates by randomized smoothing (Cohen, Rosenfeld and Kolter, 2019)."""

import dataclasses
import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtri

from pdejax._util import binomial, checks, chunking, devices, keys
from pdejax._util.progress import progress_bar
from pdejax._util.types import AnyArray, Scalar
from pdejax.robustness.verdicts import decisive_logits
from pdejax.robustness.victim import Victim

_SELECTION_SAMPLES = 100


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Certificate:
    """What holds of the smoothed classifier, for each example with probability `1 − alpha`.

    Attributes:
        prediction: `[B]`: its class, or -1 where the votes were too close to tell.
        radius: `[B]`: it predicts that class within this ℓ2 distance. 0 where it abstains.
    """

    prediction: jax.Array
    radius: jax.Array


def certify(
    fn: Callable[..., jax.Array],
    x: AnyArray,
    *,
    key: jax.Array,
    noise_std: Scalar,
    num_samples: int = 100_000,
    alpha: float = 0.001,
    noise_samples: int | None = None,
    chunk_size: int | None = None,
    progress: bool = False,
) -> Certificate:
    """Certifies the majority vote of `fn` under Gaussian noise. That is never `fn` itself.

    It picks a class on 100 draws, and bounds that class's share of `num_samples` fresh votes from
    below (one-sided Clopper–Pearson). If the bound p is above ½ the radius is `noise_std · Φ⁻¹(p)`.
    Noise is not clipped, a NaN votes for no class, and memory does not grow with `num_samples`.

    Args:
        fn: Maps `[B, ...]` inputs to `[B, C]` logits, each row on its own.
        x: The inputs, as floats.
        key: One key, or one for each example.
        noise_std: In input units. The heat solution at time T has `sqrt(2 D T)`.
        num_samples: Votes for each example. The radius is at most `noise_std · Φ⁻¹(alpha^(1/n))`.
        alpha: The chance that an example's certificate is false.
        noise_samples: For a random model `fn(x, *, key)`, its own draws in each vote; 1 will do.
        chunk_size: Votes taken at once. It changes memory and speed, never the draws.
        progress: Whether to show a progress bar on stderr.

    >>> found = certify(lambda x: x, jnp.array([[1.0, 0.0]]), key=jax.random.key(0), noise_std=0.5)
    >>> print(found.prediction[0], f"{found.radius[0]:.1f}")  # The boundary is 0.707 away.
    0 0.7
    """
    x = checks.inputs(x)
    checks.positive("noise_std", noise_std)
    check_budget(num_samples, alpha)
    victim = Victim.of(fn, noise_samples)
    most = chunk_size or 2 * chunking.most_rows()
    size = chunking.choose_size(chunk_size, min(num_samples, most), x[0].size, by_cores=True)
    count_votes = _Votes(num_samples, size, victim.num_classes(x))
    shared, row_keys = (victim, noise_std), keys.fold(keys.per_example(key, len(x)), 0)

    if checks.all_concrete((shared, x, row_keys)):
        with progress_bar("certify", len(x), "example", show=progress) as bar:
            chosen, votes = devices.run_in_batches(
                count_votes, shared, np.asarray(x), row_keys, per_device=1, on_batch=bar.update
            )
    else:
        chosen, votes = count_votes(shared, x, row_keys)

    # The share of the other votes is bounded from above: near 1, float32 would round p up.
    rest = jax.pure_callback(
        functools.partial(_rest_at_most, num_samples=num_samples, alpha=alpha),
        jax.ShapeDtypeStruct(votes.shape, jnp.float32),
        votes,
        vmap_method="expand_dims",
    )
    sure = rest < 0.5
    return Certificate(jnp.where(sure, chosen, -1), jnp.where(sure, -noise_std * ndtri(rest), 0))


def check_budget(num_samples: int, alpha: float) -> None:
    checks.count("num_samples", num_samples)
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must be between 0 and 1, got {alpha}.")
    least = math.floor(-math.log2(alpha)) + 1  # n unanimous votes give the bound alpha^(1/n).
    if num_samples < least:
        raise ValueError(
            f"num_samples={num_samples} can never certify at alpha={alpha:g}, even if all votes "
            f"agree. The least that can is {least}."
        )
    if num_samples > 2**30:
        raise ValueError(f"num_samples can be at most 2**30, got {num_samples}.")


def _rest_at_most(votes: AnyArray, *, num_samples: int, alpha: float) -> np.ndarray:
    return (1 - binomial.lower_bound(votes, num_samples, alpha)).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class _Votes:
    """A kernel that gives each example's chosen class, and its votes among fresh samples."""

    num_samples: int
    chunk_size: int
    num_classes: int

    def __call__(
        self, shared: tuple[Victim, Scalar], x: jax.Array, row_keys: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        def one(example: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            selection, votes = self._count(*shared, *example)
            return selection.argmax(), votes[selection.argmax()]

        return lax.map(one, (x, row_keys))

    def _count(self, victim: Victim, noise_std: Scalar, x: jax.Array, key: jax.Array) -> jax.Array:
        """`[2, C]`: the votes of the first 100 samples, and of those after them."""
        total = _SELECTION_SAMPLES + self.num_samples

        def add_chunk(chunk: jax.Array, counts: jax.Array) -> jax.Array:
            index = chunk * self.chunk_size + jnp.arange(self.chunk_size)
            sample_keys = jax.vmap(jax.random.fold_in, (None, 0))(key, index)
            points = jnp.broadcast_to(x, (self.chunk_size, *x.shape))
            points += jnp.asarray(noise_std, x.dtype) * keys.normal_like(sample_keys, points)
            logits = decisive_logits(functools.partial(_logits, victim, sample_keys), points)
            valid = (index < total) & ~jnp.isnan(logits).any(1)
            part = (index >= _SELECTION_SAMPLES).astype(jnp.int32)
            return counts.at[part, logits.argmax(1)].add(valid.astype(jnp.int32))

        counts = jnp.zeros_like(x, jnp.int32, (2, self.num_classes))
        return lax.fori_loop(0, -(-total // self.chunk_size), add_chunk, counts)


def _logits(victim: Victim, sample_keys: jax.Array, points: jax.Array) -> jax.Array:
    if victim.noise_samples is None:
        return victim.logits(points, None)
    # Votes must be independent, and one call might share its noise between rows.
    each = jax.vmap(lambda point, key: victim.logits(point[None], key)[0])
    return each(points, keys.fold(sample_keys, 1))
