"""The batches of a training set that stays on disk. Each process reads only its own share."""

import collections
import functools
import itertools
from collections.abc import Callable

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from pdejax._util import devices
from pdejax.data import Split, lazy
from pdejax.data.augment.crop import crop_box
from pdejax.data.dataset import warn_of_skipped
from pdejax.training.sharding import Layout

_BATCHES_AHEAD = 4
_MOST_REPLACEMENTS = 100


class Stream:
    """What a step gets follows from the seed and its number, and never from the workers.

    Attributes:
        failure: Why the batch after those that are ready could not be read, if it could not.
    """

    def __init__(
        self,
        train: Split,
        rows: Callable[[int], np.ndarray],
        steps: range,
        seed: tuple[int, ...],
        crop_area: float | None,
        layout: Layout,
        mesh: Mesh,
    ) -> None:
        """`rows` gives those of a step. With a `crop_area`, the workers take random crops."""
        self._train, self._rows, self._steps, self._seed = train, rows, steps, seed
        is_local = [device.process_index == jax.process_index() for device in mesh.devices.flat]
        self._places, self._crop_area = layout.places[is_local].ravel(), crop_area
        self._by_row = NamedSharding(mesh, PartitionSpec(devices.AXIS))
        size, workers = len(self._places), train.inputs.workers
        self._examples = lazy.prefetched(
            self._example, len(steps) * size, workers, _BATCHES_AHEAD * size
        )
        self._ready = collections.deque[tuple[np.ndarray, np.ndarray]]()
        self._whole = np.ones(len(train), bool)
        self.failure: lazy.Broken | None = None

    def wait_for(self, count: int) -> int:
        """How many of the next `count` batches could be read."""
        while len(self._ready) < count and self.failure is None:
            examples = list(itertools.islice(self._examples, len(self._places)))
            self.failure = next((each for each in examples if isinstance(each, lazy.Broken)), None)
            if self.failure is None:
                images, rows, skipped = zip(*examples, strict=True)
                self._ready.append((np.stack(images), self._train.labels[list(rows)]))
                self._whole[list(itertools.chain(*skipped))] = False
        return min(count, len(self._ready))

    def take(self) -> tuple[jax.Array, jax.Array]:
        """The next inputs and labels, with each device's rows on that device."""
        batch: tuple[jax.Array, jax.Array] = jax.make_array_from_process_local_data(
            self._by_row, self._ready.popleft()
        )
        return batch

    def close(self) -> None:
        self._examples.close()
        warn_of_skipped(self._train.inputs, self._whole)

    def _example(self, index: int) -> tuple[np.ndarray, int, list[int]] | lazy.Broken:
        """An image, its row, and the broken rows in whose place it was drawn."""
        number, own = divmod(index, len(self._places))
        step, place, inputs = self._steps[number], self._places[own], self._train.inputs
        rng, crop = np.random.default_rng((*self._seed, step, place)), None
        if self._crop_area is not None:
            aspect = inputs.shape[2] / inputs.shape[1]
            crop = functools.partial(crop_box, rng.random(4), self._crop_area, aspect)
        row, skipped = int(self._rows(step)[place]), list[int]()
        while True:
            try:
                return inputs.source.read(int(inputs.rows[row]), crop), row, skipped
            except lazy.Broken as error:
                if not inputs.skips or len(skipped) == _MOST_REPLACEMENTS:
                    return error
                skipped.append(row)
                row = int(rng.integers(len(inputs)))
