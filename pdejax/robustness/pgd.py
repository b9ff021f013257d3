"""Projected gradient ascent on the cross-entropy, and its one-step case."""

import warnings
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from pdejax._util import checks, chunking, keys
from pdejax._util.losses import in_range
from pdejax._util.rows import per_feature, per_row
from pdejax._util.types import AnyArray, FeatureBounds, PerFeature
from pdejax.robustness import diagnosis
from pdejax.robustness.margins import log_odds
from pdejax.robustness.threats import make_threat
from pdejax.robustness.victim import Victim

Loss = Callable[[jax.Array, jax.Array], jax.Array]


def pgd(
    fn: Callable[..., jax.Array],
    x: AnyArray,
    labels: AnyArray,
    *,
    epsilon: PerFeature,
    step_size: PerFeature,
    num_steps: int,
    norm: str = "linf",
    bounds: FeatureBounds = (0.0, 1.0),
    target: AnyArray | int | None = None,
    loss: Loss | None = None,
    random_start: bool = False,
    key: jax.Array | None = None,
    noise_samples: int | None = None,
    chunk_size: int | None = None,
) -> jax.Array:
    """The attack of Madry et al. (2018): `x ← project(x + step_size · steepest(∇ CE))`.

    In ℓ1 a step is shared by the steepest 3% of the features, unless it is the only step.
    The attack is one `lax.scan`, compiled at each call; put it under `jax.jit` to call it often.

    Args:
        fn: Maps `[B, ...]` inputs to `[B, C]` logits, each row on its own.
        x: The clean inputs, as floats.
        labels: Their `[B]` class numbers. Under `jit`, one out of range gives a row of NaN.
        epsilon: The radius of the ball, in input units: 8/255, not 8. An array that broadcasts
            against one example gives each feature its own radius, and 0 freezes a feature.
        step_size: The length of each step, in the same norm and units. Beside a radius for each
            feature, one number is the step of the largest radius, and the others are in proportion.
        num_steps: The number of steps.
        norm: "linf", "l2" or "l1".
        bounds: The lowest and highest valid input value, or None. Each may be such an array.
        target: The class to aim for, or `[B]` of them. By default any error will do.
        loss: `loss(logits, labels)`, to be raised in place of the cross-entropy. It gets a chunk
            of rows at a time, and returns a value for each row, or their sum or mean.
        random_start: Whether to start at a uniform point of the ball instead of at `x`.
        key: For a random start or a random model: one key, or one for each example. With the
            latter, a random model's noise does not depend on `chunk_size`.
        noise_samples: For a random model `fn(x, *, key)`, the draws averaged at each step.
        chunk_size: Examples attacked at once. The default suits the device.

    Returns:
        The last iterate, shaped like `x`.

    Examples:
        >>> x, labels = jnp.array([[0.5, 0.25]]), jnp.array([0])
        >>> pgd(lambda x: x, x, labels, epsilon=0.25, step_size=0.125, num_steps=5).tolist()
        [[0.25, 0.5]]
    """
    x = checks.inputs(x, bounds)
    threat, victim = make_threat(epsilon, norm, bounds, x.shape[1:]), Victim(fn, noise_samples)
    step_size = checks.lengths("step_size", step_size, x.shape[1:])
    checks.count("num_steps", num_steps, minimum=0)
    num_classes = victim.num_classes(x)
    labels = checks.labels(labels, len(x), num_classes)
    objective, classes, valid = _goal(labels, target, loss, num_classes)
    if key is None and (random_start or noise_samples is not None):
        raise ValueError("A random start or a random model needs key=jax.random.key(seed).")
    row_keys = None if key is None else keys.per_example(key, len(x))
    noise_by_row = key is not None and keys.typed(key).ndim > 0
    size = chunking.choose_size(
        chunk_size, len(x), x.size // len(x), by_cores=noise_samples is None
    )
    for note in diagnosis.examine_batches(victim, x, size):
        warnings.warn(note, stacklevel=2)

    def attack(x: jax.Array, classes: jax.Array, row_keys: jax.Array | None) -> jax.Array:
        length = per_feature(step_size, x)
        length = threat.unstretch(length) if length.ndim else length

        def ascend(point: jax.Array, index: jax.Array) -> tuple[jax.Array, None]:
            noise = None if row_keys is None else keys.fold(row_keys, index)
            noise = noise if noise is None or noise_by_row else noise[0]
            *_, gradient = victim.gradient(lambda z: objective(z, classes), point, noise)
            move = threat.uphill(gradient, point) if num_steps > 1 else threat.steepest(gradient, x)
            return threat.project(point + length * move, x), None

        start = x
        if random_start and row_keys is not None:
            start = threat.sample(keys.fold(row_keys, 0), x)
        return lax.scan(ascend, start, jnp.arange(1, num_steps + 1))[0]

    adversarial = chunking.map_rows(attack, x, classes, row_keys, chunk_size=size)
    return jnp.where(per_row(valid, x), adversarial, jnp.nan)


def _goal(
    labels: jax.Array, target: AnyArray | int | None, loss: Loss | None, num_classes: int
) -> tuple[Loss, jax.Array, jax.Array]:
    """What to raise, the classes that it takes, and the rows for which those make sense."""
    valid = in_range(labels, num_classes)
    if target is None:
        return log_odds if loss is None else loss, labels, valid
    if loss is not None:
        raise ValueError("Give target or loss, not both. To aim a loss, pass the target as labels.")
    each = np if checks.all_concrete(target) else jnp
    targets = each.full(len(labels), target) if np.ndim(target) == 0 else each.asarray(target)
    targets = checks.labels(targets, len(labels), num_classes, "targets")
    same = checks.concrete(targets == labels)
    if same is not None and same.any():
        raise ValueError(
            f"The target equals the label in {same.sum()} of {len(same)} examples, first in "
            f"example {same.argmax()}. Leave those examples out, or give each one a wrong class."
        )
    valid &= in_range(targets, num_classes) & (targets != labels)
    return lambda logits, targets: -log_odds(logits, targets), targets, valid


def fgsm(
    fn: Callable[..., jax.Array],
    x: AnyArray,
    labels: AnyArray,
    *,
    epsilon: PerFeature,
    norm: str = "linf",
    bounds: FeatureBounds = (0.0, 1.0),
    random_start: bool = False,
    step_size: PerFeature | None = None,
    key: jax.Array | None = None,
    noise_samples: int | None = None,
) -> jax.Array:
    """The attack of Goodfellow et al. (2015): one `pgd` step of length `epsilon`.

    From a `random_start`, which needs a `key`, the step is 1.25 times as long (Wong et al., 2020).
    `step_size` sets another length.

    Examples:
        >>> fgsm(lambda x: x, jnp.array([[0.5, 0.25]]), jnp.array([0]), epsilon=0.25).tolist()
        [[0.25, 0.5]]
    """
    if step_size is None:
        step_size = checks.lengths("epsilon", epsilon, np.shape(x)[1:])
        step_size = 1.25 * step_size if random_start else step_size
    return pgd(
        fn,
        x,
        labels,
        epsilon=epsilon,
        step_size=step_size,
        num_steps=1,
        norm=norm,
        bounds=bounds,
        random_start=random_start,
        key=key,
        noise_samples=noise_samples,
    )
