"""How the examples of a batch are shared among normalisation groups and devices."""

import warnings
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from pdejax._util import devices
from pdejax.models import Network
from pdejax.training.stage import Stage


class Layout(NamedTuple):
    """Each device takes whole groups if it can, and otherwise a part of every group.

    Attributes:
        places: `[devices, groups, examples]`: the place in the batch of each example.
    """

    places: np.ndarray
    splits_groups: bool

    def own_places(self, axis_name: str | None) -> jax.Array:
        return jnp.asarray(self.places)[0 if axis_name is None else lax.axis_index(axis_name)]

    def following(self, rows: jax.Array, axis_name: str | None) -> jax.Array:
        """For each of this device's rows, the row at the next place of the batch."""
        whole = rows if axis_name is None else lax.all_gather(rows, axis_name, tiled=True)
        positions = jnp.asarray(np.argsort(self.places.ravel()))
        return whole[positions[(self.own_places(axis_name).ravel() + 1) % len(whole)]]


def layout(batch_size: int, group_size: int | None, num_devices: int, network: Network) -> Layout:
    """A user's model cannot normalise over devices, so its default group is one device's share."""
    whole = batch_size if network.spans_devices else batch_size // num_devices
    size = min(group_size or whole, batch_size)
    if batch_size % size:
        raise ValueError(f"The batch of {batch_size} must be a multiple of group_size={size}.")
    groups = np.arange(batch_size).reshape(-1, size)
    if len(groups) % num_devices == 0:
        return Layout(groups.reshape(num_devices, -1, size), False)
    if size % num_devices == 0 and network.spans_devices:
        return Layout(groups.reshape(len(groups), num_devices, -1).swapaxes(0, 1), True)
    raise ValueError(
        f"{num_devices} devices cannot share {len(groups)} groups of {size} examples equally. "
        "Change batch_size or group_size."
    )


def usable_devices(stage: Stage, network: Network, available: int) -> int:
    """The most devices that can share the batch equally, and give one device's result."""
    size = stage.examples_per_group
    counts = [stage.batch_size // size, *([size] if network.spans_devices else [])]
    return max(n for n in range(1, available + 1) if any(count % n == 0 for count in counts))


def num_devices(stage: Stage, network: Network) -> int:
    """The devices to train on, of all that JAX has."""
    usable, available = usable_devices(stage, network, jax.device_count()), jax.device_count()
    cause = f"{available} devices cannot share this batch_size and group_size equally"
    if usable < available and jax.process_count() > 1:
        raise ValueError(f"The processes' {cause}; change either.")
    if usable < available and not devices.on_cpu():
        warnings.warn(f"Using {usable} devices, as {cause}.", stacklevel=2)
    return usable
