"""Certificates by randomized smoothing (Cohen, Rosenfeld and Kolter, 2019)."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtri

from pdejax._util import binomial, checks, chunking, devices, keys
from pdejax._util.callbacks import on_host
from pdejax._util.progress import progress_bar
from pdejax._util.rows import per_feature
from pdejax._util.types import AnyArray, PerFeature
from pdejax.robustness import diagnosis, sequential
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
        num_samples: `[B]`: the votes that were counted, after the 100 that picked the class.
    """

    prediction: jax.Array
    radius: jax.Array
    num_samples: jax.Array


def certify(
    fn: Callable[..., jax.Array],
    x: AnyArray,
    *,
    key: jax.Array,
    noise_std: PerFeature,
    radius: float | None = None,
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

    Given a `radius`, it asks only whether that one holds, and stops as soon as the votes tell. The
    result is then that radius, or else an abstention.

    Args:
        fn: Maps `[B, ...]` inputs to `[B, C]` logits, each row on its own.
        x: The inputs, as floats.
        key: One key, or one for each example.
        noise_std: In input units. The heat solution at time T has `sqrt(2 D T)`. An array that
            broadcasts against one example gives each feature its own noise. Radii are then those of
            the smallest positive noise, and along each feature the certificate reaches farther in
            proportion to its noise. A feature without noise may not change.
        radius: The one ℓ2 radius to decide, by a test that is valid whenever it stops.
        num_samples: Votes for each example; with a `radius`, the most. No radius can be above
            `noise_std · Φ⁻¹(alpha^(1/n))`.
        alpha: The chance that an example's certificate is false.
        noise_samples: For a random model `fn(x, *, key)`, its own draws in each vote; 1 will do.
        chunk_size: Votes taken at once. It changes memory and speed, never the draws.
        progress: Whether to show a progress bar on stderr.

    Examples:
        >>> x = jnp.array([[1.0, 0.0]])
        >>> found = certify(lambda x: x, x, key=jax.random.key(0), noise_std=0.5)
        >>> print(found.prediction[0], f"{found.radius[0]:.1f}")  # The boundary is 0.707 away.
        0 0.7
    """
    x = checks.inputs(x)
    noise_std = checks.lengths("noise_std", noise_std, x.shape[1:])
    least_noise = _least(noise_std)
    check_budget(num_samples, alpha)
    looks = sequential.Looks(*np.array([[num_samples], [0], [0]], np.int32))
    if radius is not None:
        looks = _looks(radius, least_noise, num_samples, alpha)
    victim = Victim.of(fn, noise_samples)
    most = chunk_size or 2 * chunking.most_rows()
    size = chunking.choose_size(chunk_size, min(num_samples, most), x[0].size, by_cores=True)
    count_votes = _Votes(size, victim.num_classes(x))
    shared, row_keys = (victim, noise_std, looks), keys.fold(keys.per_example(key, len(x)), 0)
    for note in diagnosis.examine_batches(victim, x, size):
        warnings.warn(note, stacklevel=2)

    if checks.all_concrete((shared, x, row_keys)):
        with progress_bar("certify", len(x), "example", show=progress) as bar:
            chosen, votes, look = devices.run_in_batches(
                count_votes, shared, np.asarray(x), row_keys, per_device=1, on_batch=bar.update
            )
    else:
        chosen, votes, look = count_votes(shared, x, row_keys)

    if radius is None:
        # The share of the other votes is bounded from above: near 1, float32 would round p up.
        rest = on_host(
            functools.partial(_rest_at_most, num_samples=num_samples, alpha=alpha),
            jax.ShapeDtypeStruct(votes.shape, jnp.float32),
            votes,
            vmap_method="expand_dims",
        )
        sure, radii = rest < 0.5, -least_noise * ndtri(rest)
    else:
        sure, radii = votes >= jnp.asarray(looks.enough)[look], jnp.float32(radius)
    return Certificate(
        jnp.where(sure, chosen, -1), jnp.where(sure, radii, 0), jnp.asarray(looks.totals)[look]
    )


def largest_radius(noise_std: float, num_samples: int, alpha: float) -> float:
    """What unanimous votes certify, when all are counted."""
    return noise_std * NormalDist().inv_cdf(alpha ** (1 / num_samples))


def _least(noise_std: PerFeature) -> PerFeature:
    """The smallest positive noise."""
    each = np if checks.all_concrete(noise_std) else jnp
    checks.positive("noise_std", each.max(noise_std))
    return each.where(noise_std > 0, noise_std, np.inf).min() if np.ndim(noise_std) else noise_std


def _looks(
    radius: float, noise_std: PerFeature, num_samples: int, alpha: float
) -> sequential.Looks:
    if not checks.all_concrete((radius, noise_std)):
        raise TypeError("radius and noise_std decide when the votes stop; neither can be traced.")
    checks.non_negative("radius", radius)
    radius, noise_std = float(radius), float(noise_std)
    share, highest = (
        NormalDist().cdf(radius / noise_std),
        sequential.highest_share(num_samples, alpha),
    )
    if not share < highest:
        reach = (
            f"at most {noise_std * NormalDist().inv_cdf(highest):.3g}" if highest > 0.5 else "none"
        )
        raise ValueError(
            f"radius={radius:g} can never be certified with num_samples={num_samples} at "
            f"noise_std={noise_std:g} and alpha={alpha:g}: even unanimous votes give {reach}. "
            "Allow more votes or more noise, or ask for a smaller radius."
        )
    return sequential.looks(num_samples, share, alpha)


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


class _Tally(NamedTuple):
    drawn: jax.Array
    counts: jax.Array  # `[2, C]`: the votes of the first 100 samples, and of those after them.
    look: jax.Array  # The one that decided, or -1.
    votes: jax.Array  # For the chosen class, at that look.


@dataclasses.dataclass(frozen=True)
class _Votes:
    """A kernel that gives each example's chosen class, its votes, and the look that ended them."""

    chunk_size: int
    num_classes: int

    def __call__(
        self, shared: tuple[Victim, PerFeature, sequential.Looks], x: jax.Array, row_keys: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        return lax.map(lambda example: self._count(*shared, *example), (x, row_keys))

    def _count(
        self,
        victim: Victim,
        noise_std: PerFeature,
        looks: sequential.Looks,
        x: jax.Array,
        key: jax.Array,
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        def add_chunk(tally: _Tally) -> _Tally:
            index = tally.drawn + jnp.arange(self.chunk_size, dtype=jnp.int32)
            sample_keys = jax.vmap(jax.random.fold_in, (None, 0))(key, index)
            points = jnp.broadcast_to(x, (self.chunk_size, *x.shape))
            points += per_feature(noise_std, points) * keys.normal_like(sample_keys, points)
            # With a key for each vote, so that a random model's votes are independent.
            logits = decisive_logits(lambda x: victim.logits(x, keys.fold(sample_keys, 1)), points)
            classes, valid = logits.argmax(1), ~jnp.isnan(logits).any(1)
            counted = index >= _SELECTION_SAMPLES
            counts = tally.counts.at[counted.astype(jnp.int32), classes].add(
                valid.astype(jnp.int32)
            )

            chosen = counts[0].argmax()
            hits = jnp.cumsum(valid & counted & (classes == chosen), dtype=jnp.int32)
            place = jnp.asarray(looks.totals) + _SELECTION_SAMPLES - 1 - tally.drawn
            votes = tally.counts[1, chosen] + hits[place.clip(0, self.chunk_size - 1)]
            decides = (votes >= looks.enough) | (votes <= looks.hopeless)
            decides &= (place >= 0) & (place < self.chunk_size)
            look = jnp.where(decides.any(), decides.argmax(), -1).astype(jnp.int32)
            return _Tally(tally.drawn + self.chunk_size, counts, look, votes[look])

        counts = jnp.zeros_like(x, jnp.int32, (2, self.num_classes))
        zero = counts[0, 0]
        tally = lax.while_loop(
            lambda t: t.look < 0, add_chunk, _Tally(zero, counts, zero - 1, zero)
        )
        return tally.counts[0].argmax(), tally.votes, tally.look
