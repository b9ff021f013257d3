"""Projected gradient ascent on the cross-entropy, and its one-step case."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from pdejax._util import checks, chunking, keys
from pdejax._util.losses import cross_entropy, in_range
from pdejax._util.rows import per_row
from pdejax._util.types import AnyArray, Bounds, Scalar
from pdejax.robustness.threat import Threat
from pdejax.robustness.victim import Victim


def pgd(
    fn: Callable[..., jax.Array],
    x: AnyArray,
    labels: AnyArray,
    *,
    epsilon: Scalar,
    step_size: Scalar,
    num_steps: int,
    norm: str = "linf",
    bounds: Bounds = (0.0, 1.0),
    random_start: bool = False,
    key: jax.Array | None = None,
    noise_samples: int | None = None,
    chunk_size: int | None = None,
) -> jax.Array:
    """The attack of Madry et al. (2018): `x ← project(x + step_size · steepest(∇ CE))`.

    It is one `lax.scan`, compiled at each call; put it under `jax.jit` to call it often.

    Args:
        fn: Maps `[B, ...]` inputs to `[B, C]` logits, each row on its own.
        x: The clean inputs, as floats.
        labels: Their `[B]` class numbers. Under `jit`, one out of range gives a row of NaN.
        epsilon: The radius of the ball, in input units: 8/255, not 8.
        step_size: The length of each step, in the same norm and units.
        num_steps: The number of steps.
        norm: "linf" or "l2".
        bounds: The lowest and highest valid input value, or None.
        random_start: Whether to start at a uniform point of the ball instead of at `x`.
        key: For a random start or a random model: one key, or one for each example.
        noise_samples: For a random model `fn(x, *, key)`, the draws averaged at each step.
        chunk_size: Examples attacked at once. The default suits the device.

    Returns:
        The last iterate, shaped like `x`.

    >>> x, labels = jnp.array([[0.5, 0.25]]), jnp.array([0])
    >>> pgd(lambda x: x, x, labels, epsilon=0.25, step_size=0.125, num_steps=5).tolist()
    [[0.25, 0.5]]
    """
    x = checks.inputs(x, bounds)
    threat, victim = Threat(epsilon, norm, bounds), Victim(fn, noise_samples)
    threat.validate()
    checks.non_negative("step_size", step_size)
    checks.count("num_steps", num_steps, minimum=0)
    num_classes = victim.num_classes(x)
    labels = checks.labels(labels, len(x), num_classes)
    if key is None and (random_start or noise_samples is not None):
        raise ValueError("A random start or a random model needs key=jax.random.key(seed).")
    row_keys = None if key is None else keys.per_example(key, len(x))

    def attack(x: jax.Array, labels: jax.Array, row_keys: jax.Array | None) -> jax.Array:
        def ascend(point: jax.Array, index: jax.Array) -> tuple[jax.Array, None]:
            noise_key = None if row_keys is None else jax.random.fold_in(row_keys[0], index)
            *_, gradient = victim.gradient(lambda z: cross_entropy(z, labels), point, noise_key)
            point += jnp.asarray(step_size, x.dtype) * threat.steepest(gradient)
            return threat.project(point, x), None

        start = x
        if random_start and row_keys is not None:
            start = threat.sample(keys.fold(row_keys, 0), x)
        return lax.scan(ascend, start, jnp.arange(1, num_steps + 1))[0]

    size = chunking.choose_size(
        chunk_size, len(x), x.size // len(x), by_cores=noise_samples is None
    )
    adversarial = chunking.map_rows(attack, x, labels, row_keys, chunk_size=size)
    return jnp.where(per_row(in_range(labels, num_classes), x), adversarial, jnp.nan)


def fgsm(
    fn: Callable[..., jax.Array],
    x: AnyArray,
    labels: AnyArray,
    *,
    epsilon: Scalar,
    norm: str = "linf",
    bounds: Bounds = (0.0, 1.0),
    key: jax.Array | None = None,
    noise_samples: int | None = None,
) -> jax.Array:
    """The attack of Goodfellow et al. (2015): one `pgd` step of length `epsilon`.

    >>> fgsm(lambda x: x, jnp.array([[0.5, 0.25]]), jnp.array([0]), epsilon=0.25).tolist()
    [[0.25, 0.5]]
    """
    return pgd(
        fn,
        x,
        labels,
        epsilon=epsilon,
        step_size=epsilon,
        num_steps=1,
        norm=norm,
        bounds=bounds,
        key=key,
        noise_samples=noise_samples,
    )
