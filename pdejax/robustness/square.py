"""Square Attack (Andriushchenko et al., 2020): random search that needs no gradient."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from pdejax._util import keys
from pdejax._util.rows import per_row, row_norm, unit_rows
from pdejax.robustness.margins import Best
from pdejax.robustness.threats import Threat
from pdejax.robustness.victim import Victim

_FIRST_SHARE = 0.8  # p: the share of the pixels in the first windows.
_HALVED_AFTER = np.array([10, 50, 200, 500, 1000, 2000, 4000])  # Of 5,000 queries.

_L1_EXCESS = 3  # In ℓ1 a proposal is this many radii long, so that its projection is sparse.

_Pair = tuple[jax.Array | int, jax.Array | int]


@dataclasses.dataclass(frozen=True)
class Square:
    """Changes one random window at a time, and keeps the change if it raises the margin."""

    num_queries: int

    def __call__(
        self,
        victim: Victim,
        threat: Threat,
        x: jax.Array,
        labels: jax.Array,
        targets: jax.Array,
        row_keys: jax.Array,
    ) -> jax.Array:
        first, last = jnp.zeros(len(x), jnp.int32), jnp.full(len(x), self.num_queries, jnp.int32)
        return self.resume(victim, threat, x, labels, Best.start(x), first, last, row_keys).point

    def resume(
        self,
        victim: Victim,
        threat: Threat,
        x: jax.Array,
        labels: jax.Array,
        best: Best,
        first: jax.Array,
        last: jax.Array,
        row_keys: jax.Array,
    ) -> Best:
        """The queries from `first` up to `last`, which are the same in all rows."""
        canvas = _Canvas(x.shape[1:])
        start, change = _MOVES[threat.norm]
        windows = jnp.asarray(canvas.windows(self.num_queries, has_bumps=start is _tiles))
        radius = jnp.asarray(threat.radius, x.dtype)
        opening = jax.vmap(start)(keys.fold(row_keys, 0), canvas.view(x))

        def query(state: tuple[jax.Array, Best]) -> tuple[jax.Array, Best]:
            step, best = state
            shift = threat.unstretch(best.point - x) / jnp.where(radius > 0, radius, 1)
            unit = canvas.view(unit_rows(shift) if threat.norm == "l1" else shift)
            size = (windows[step, 0], windows[step, 1])
            unit = jax.vmap(change, (0, 0, None))(keys.fold(row_keys, step), unit, size)
            shift = canvas.restore(jnp.where(step == 0, opening, unit)).astype(x.dtype)
            if threat.norm == "l1":
                shift *= _L1_EXCESS / per_row(row_norm(shift, "l1").clip(1e-30), x)
            point = threat.project(x + radius * threat.stretch(shift), x)
            # One noise for all points, so that a random model's margins can be compared.
            return step + 1, best.offer(victim, point, victim.logits(point, row_keys), labels)

        return lax.while_loop(
            lambda s: (s[0] < last[0]) & ~s[1].done.all(), query, (first[0], best)
        )[1]


@dataclasses.dataclass(frozen=True)
class _Canvas:
    """An input of any shape, seen as `[H, W, C]`. A feature vector is one row of pixels."""

    shape: tuple[int, ...]

    @property
    def channels_first(self) -> bool:
        return len(self.shape) == 3 and self.shape[0] <= 4 < self.shape[2]

    @property
    def size(self) -> tuple[int, int, int]:
        if self.channels_first:
            return self.shape[1], self.shape[2], self.shape[0]
        *rows, width, channels = self.shape if len(self.shape) > 2 else (*self.shape, 1)
        return math.prod(rows), width, channels

    def view(self, x: jax.Array) -> jax.Array:
        return jnp.moveaxis(x, 1, -1) if self.channels_first else x.reshape(-1, *self.size)

    def restore(self, x: jax.Array) -> jax.Array:
        return jnp.moveaxis(x, -1, 1) if self.channels_first else x.reshape(-1, *self.shape)

    def windows(self, num_queries: int, has_bumps: bool) -> np.ndarray:
        """The height and width of the window at each query: square wherever the input allows."""
        height, width, _ = self.size
        progress = np.arange(num_queries) * max(1, 5000 / num_queries)
        area = _FIRST_SHARE * height * width / 2.0 ** np.searchsorted(_HALVED_AFTER, progress)
        side = np.maximum(np.round(np.sqrt(area)), 1)
        if has_bumps and min(height, width) >= 8:  # The bump needs a centre and a rim.
            side = np.maximum(side + 1 - side % 2, 3)
        tall = np.where(side > width, np.ceil(area / width), side)
        wide = np.where(side > height, np.ceil(area / height), side)
        return np.stack([tall.clip(1, height), wide.clip(1, width)], axis=1).astype(np.int32)


def _place(draw: jax.Array, unit: jax.Array, size: _Pair) -> tuple[jax.Array, _Pair]:
    """A window placed by two uniform numbers: its mask, and each pixel's row and column in it."""
    row, column = (
        lax.broadcasted_iota(jnp.int32, (*unit.shape[:2], 1), axis)
        - (draw[axis] * (unit.shape[axis] - size[axis] + 1)).astype(jnp.int32)
        for axis in (0, 1)
    )
    return (row >= 0) & (row < size[0]) & (column >= 0) & (column < size[1]), (row, column)


def _signs(draws: jax.Array) -> jax.Array:
    return jnp.where(draws < 0.5, -1.0, 1.0)[None, None]


def _stripes(key: jax.Array, like: jax.Array) -> jax.Array:
    signs = jax.random.rademacher(key, (1, *like.shape[1:]), like.dtype)
    return jnp.broadcast_to(signs, like.shape)


def _recolour(key: jax.Array, unit: jax.Array, size: _Pair) -> jax.Array:
    """ℓ∞: the window goes to one corner of the cube, and never to the one where it is."""
    draws = jax.random.uniform(key, (2 + unit.shape[2],))
    inside, signs = _place(draws, unit, size)[0], _signs(draws[2:])
    unchanged = ~(inside & (unit * signs < 0)).any()
    return jnp.where(inside, jnp.where(unchanged, -signs, signs), unit)


def _bump(place: _Pair, size: _Pair, turn: jax.Array, longest: int) -> jax.Array:
    """ℓ2: two peaks of opposite sign, one above the other or, if `turn`, side by side."""
    along, across = jnp.where(turn, place[1], place[0]), jnp.where(turn, place[0], place[1])
    length, breadth = jnp.where(turn, size[1], size[0]), jnp.where(turn, size[0], size[1])
    first = along < length // 2
    half = jnp.where(first, length // 2, length - length // 2)
    along = jnp.where(first, along, along - length // 2)
    ring = jnp.maximum(jnp.abs(along - half // 2), jnp.abs(across - breadth // 2))
    sums = jnp.asarray(np.cumsum([0, *(1 / np.arange(1, longest + 2) ** 2)]))  # Of 1 / j².
    outermost = jnp.maximum(half, breadth) // 2 + 1
    return jnp.where(first, 1, -1) * (sums[outermost] - sums[jnp.minimum(ring, outermost)])


def _tiles(key: jax.Array, like: jax.Array) -> jax.Array:
    """ℓ2: about five bumps along each side, with random signs."""
    height, width, channels = like.shape
    size = (max(1, height // 5), max(1, width // 5))
    row, column = np.indices((height, width))
    draws = jax.random.uniform(key, (-(-height // size[0]), -(-width // size[1]), channels + 1))
    draws = draws[row // size[0], column // size[1]]
    place = (jnp.asarray(row[..., None] % size[0]), jnp.asarray(column[..., None] % size[1]))
    bumps = _bump(place, size, draws[..., :1] < 0.5, max(size))
    return _normalised(jnp.where(draws[..., 1:] < 0.5, -bumps, bumps), axes=(0, 1, 2))


def _move_mass(key: jax.Array, unit: jax.Array, size: _Pair) -> jax.Array:
    """ℓ2: empties one window, and spends that and any unused budget on a bump in another."""
    draws = jax.random.uniform(key, (5 + unit.shape[2],))
    (filled, place), (emptied, _) = _place(draws, unit, size), _place(draws[2:], unit, size)
    bump = _normalised(filled * _bump(place, size, draws[4] < 0.5, max(unit.shape[:2])))
    bump = bump * _signs(draws[5:])
    shape = bump + _normalised(filled * unit)
    shape = jnp.where(_squares(shape) > 1e-6, shape, bump)  # The two may cancel.
    unused = jnp.maximum(1 - jnp.square(unit).sum(), 0) / unit.shape[2]
    budget = jnp.sqrt(unused + _squares((filled | emptied) * unit))
    unit = jnp.where(filled, budget * _normalised(shape), jnp.where(emptied, 0, unit))
    return _normalised(unit, axes=(0, 1, 2))


def _squares(x: jax.Array, axes: tuple[int, ...] = (0, 1)) -> jax.Array:
    return jnp.square(x).sum(axes, keepdims=True)


def _normalised(x: jax.Array, axes: tuple[int, ...] = (0, 1)) -> jax.Array:
    return x * lax.rsqrt(_squares(x, axes) + 1e-24)


# By norm: how to start, and how to change a point.
_MOVES = {"linf": (_stripes, _recolour), "l2": (_tiles, _move_mass), "l1": (_tiles, _move_mass)}
