"""What a method is given in each step: the examples, cut into normalisation groups."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from pdejax._util import devices, keys
from pdejax._util.losses import cross_entropy
from pdejax._util.types import Bounds, PyTree, Scalar
from pdejax.data.augment import crop_and_flip, resized_crop_and_flip


class Examples(NamedTuple):
    """One device's share of a batch, before it is augmented and cut into groups.

    Attributes:
        stored: The inputs as they were given: floats, or 8-bit images.
        crop_padding: None if the stage neither crops nor flips.
        following: Maps an array with a row for each example to the rows of the next examples.
        crop_area: The least area of a random resized crop, if that replaces the shift.
    """

    stored: jax.Array
    labels: jax.Array
    row_keys: jax.Array
    crop_padding: int | None = None
    following: Callable[[jax.Array], jax.Array] = lambda rows: jnp.roll(rows, -1, 0)
    crop_area: float | None = None

    def inputs(self, view: int = 0) -> jax.Array:
        """As stored. If the stage augments, each view has its own crop and flip."""
        if self.crop_padding is None or self.stored.ndim != 4:
            return self.stored
        crop_keys = keys.fold(self.row_keys, 3 * view)
        if self.crop_area is not None:
            return resized_crop_and_flip(crop_keys, self.stored, self.crop_area)
        return crop_and_flip(crop_keys, self.stored, self.crop_padding)

    def keys(self, view: int) -> jax.Array:
        """One for each example, for a method's own augmentation of that view."""
        return keys.fold(self.row_keys, 3 * view + 2)

    def loss_keys(self) -> jax.Array:
        return keys.fold(self.row_keys, 1)

    def neighbours(self) -> "Examples":
        """The next example of the batch for each, whichever device it is on."""
        words = self.following(jax.random.key_data(self.row_keys))
        return self._replace(
            stored=self.following(self.stored),
            labels=self.following(self.labels),
            row_keys=jax.random.wrap_key_data(words, impl=jax.random.key_impl(self.row_keys)),
        )


class Batch(NamedTuple):
    """One normalisation group, or one device's share of it.

    Attributes:
        x: The inputs as floats, after any crop and flip.
        keys: One for each example. Draw from these alone, and the devices do not matter.
        bounds: The range of valid inputs.
        views: These examples' rows of what the method's `views` returned.
        progress: The share of the stage's steps that are done, from 0 to 1.
    """

    x: jax.Array
    labels: jax.Array
    keys: jax.Array
    bounds: Bounds
    views: PyTree = None
    progress: Scalar = 1.0
    label_smoothing: Scalar | None = None
    class_weights: Any = None

    def keys_of_views(self, count: int) -> jax.Array:
        """A key for each row of `count` views of the batch, one view after another."""
        return jnp.concatenate([keys.fold(self.keys, 2**20 + view) for view in range(count)])

    def cross_entropy(self, logits: jax.Array, labels: jax.Array | None = None) -> jax.Array:
        """The loss of each row, with the run's label smoothing and class weights.

        `logits` may hold several views of the batch, one after another.
        """
        if labels is None:
            labels = jnp.tile(self.labels, len(logits) // len(self.labels))
        losses = cross_entropy(logits, labels, self.label_smoothing)
        if self.class_weights is None:
            return losses
        if len(self.class_weights) != logits.shape[-1]:
            raise ValueError(
                f"class_weights has {len(self.class_weights)} numbers, but there are "
                f"{logits.shape[-1]} classes."
            )
        return losses * jnp.asarray(self.class_weights, losses.dtype)[labels]


@dataclasses.dataclass(frozen=True)
class Groups:
    """All the groups of a step on this device.

    Attributes:
        stacked: A batch whose `x`, `labels`, `keys` and `views` have a leading axis of groups.
        step: The number of steps before this one.
        axis_name: The mapped axis of the devices, if any.
        tuning: Rewrites the work on one group, without changing its result.
    """

    stacked: Batch
    step: jax.Array
    axis_name: str | None = None
    tuning: Callable[[Callable[..., PyTree]], Callable[..., PyTree]] = lambda fn: fn

    def mean(self, fn: Callable[[Batch], PyTree]) -> PyTree:
        """The mean of `fn` over the groups of all devices.

        A CPU takes one group at a time, which stays in its cache. Other devices take all at once.
        """
        return self._over_devices(self._local_mean(fn))

    def gradient(
        self, loss: Callable[[PyTree, Batch], tuple[jax.Array, PyTree]], params: PyTree
    ) -> tuple[PyTree, PyTree]:
        """For `loss(params, batch) -> (value, more)`: the means of its gradient and of `more`."""
        if devices.on_cpu():
            gradient, more = self.mean(lambda batch: jax.grad(loss, has_aux=True)(params, batch))
        else:  # The gradient of the mean, so that no group gets a kernel gradient of its own.
            slope = jax.grad(lambda at: self._local_mean(functools.partial(loss, at)), has_aux=True)
            gradient, more = self._over_devices(slope(params))
        return gradient, more

    def _local_mean(self, fn: Callable[[Batch], PyTree]) -> PyTree:
        rows = {name: getattr(self.stacked, name) for name in ("x", "labels", "keys", "views")}
        count, first = len(self.stacked.x), jax.tree.map(lambda array: array[0], rows)

        def on_group(group: dict[str, Any]) -> PyTree:
            found = fn(self.stacked._replace(**group))
            return jax.tree.map(lambda leaf: leaf * 1.0, found)  # Counters and flags too.

        if count == 1:
            return self.tuning(on_group)(first)
        if not devices.on_cpu():
            return jax.tree.map(lambda each: each.mean(0), jax.vmap(on_group)(rows))
        traced = jax.jit(self.tuning(on_group))  # `eval_shape` and the scan share one trace.
        zeros = optax.tree.zeros_like(jax.eval_shape(traced, first))
        total, _ = lax.scan(
            lambda total, group: (optax.tree.add(total, traced(group)), None), zeros, rows
        )
        return optax.tree.scale(1 / count, total)

    def _over_devices(self, means: PyTree) -> PyTree:
        return means if self.axis_name is None else lax.pmean(means, self.axis_name)
