"""What all norms share."""

import abc
import dataclasses
from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from pdejax._util.rows import per_feature, per_row, row_norm, row_sum
from pdejax._util.types import FeatureBounds, PerFeature, Scalar

# Maps a positive `[B, 1, ...]` multiple to how far each feature moves. No entry ever shrinks.
Path = Callable[[jax.Array], jax.Array]

_FAR = 1e30  # The room where there are no bounds. Sums of it stay finite in float32.
_OCTAVES, _HALVINGS = 60.0, 22


@dataclasses.dataclass(frozen=True)
class Threat(abc.ABC):
    """The points within `bounds` whose change δ from an input has `‖δ / epsilon‖ ≤ 1`.

    With a radius for each feature, the ball is a round one of the largest radius that is squeezed
    along the other features. Every length is measured in that round ball.

    A subclass describes its norm in the round ball, by the methods that start with `_`. Wherever a
    method takes a `radius`, that is one number or `[B]` of them, and by default the ball's own.
    """

    epsilon: PerFeature
    bounds: FeatureBounds

    norm: ClassVar[str]
    order: ClassVar[float]  # The p of ℓp.
    dual: ClassVar[str]

    @property
    def radius(self) -> Scalar:
        return jnp.max(self.epsilon) if np.ndim(self.epsilon) else self.epsilon  # type: ignore[return-value]

    def validate(self) -> None:
        """Refuses a ball that can only be a mistake."""
        return

    def stretch(self, move: jax.Array) -> jax.Array:
        """A move in the round ball, in input units."""
        return move * self._scale(move) if np.ndim(self.epsilon) else move

    def unstretch(self, move: jax.Array) -> jax.Array:
        """A move in input units, in the round ball. Frozen features are dropped."""
        if not np.ndim(self.epsilon):
            return move
        scale = self._scale(move)
        return jnp.where(scale > 0, move / jnp.where(scale > 0, scale, 1), 0)

    def distance(self, point: jax.Array, x: jax.Array) -> jax.Array:
        return row_norm(self.unstretch(point - x), self.norm)

    def slope(self, gradient: jax.Array) -> jax.Array:
        """The most that a move of length 1 gains along `gradient`, if no bound stops it."""
        return row_norm(self.stretch(finite(gradient)), self.dual)

    def clip(self, x: jax.Array) -> jax.Array:
        if self.bounds is None:
            return x
        return jnp.clip(x, *(per_feature(bound, x) for bound in self.bounds))

    def nearest(self, point: jax.Array, x: jax.Array, radius: Scalar | None = None) -> jax.Array:
        """The allowed point that is nearest to `point`, by Euclid's distance in the round ball."""
        shift = self.unstretch(point - x)
        sizes = self._shrink(jnp.abs(shift), self._room(x, shift), self._radii(radius, x))
        return self.clip(x + self.stretch(jnp.sign(shift) * sizes))

    def project(self, point: jax.Array, x: jax.Array) -> jax.Array:
        """The projection of the published attacks in this norm."""
        return self.nearest(point, x)

    def steepest(self, gradient: jax.Array, x: jax.Array) -> jax.Array:
        """The move of length 1 to take from `x` if it is the only one. NaN counts as zero."""
        return self.stretch(self._steepest(self.stretch(finite(gradient)), x))

    def uphill(self, gradient: jax.Array, point: jax.Array) -> jax.Array:
        """The move of length 1 to take from `point` if it is one of many."""
        return self.steepest(gradient, point)

    def to_plane(self, point: jax.Array, normal: jax.Array, gain: jax.Array) -> jax.Array:
        """The shortest move within the bounds with `⟨normal, move⟩ = gain`, or nearest to that."""
        normal = self.stretch(finite(normal)) * per_row(jnp.sign(gain), point)
        path = self._cheapest(relative(normal), self._room(point, normal))
        sizes = follow(path, lambda sizes: row_sum(jnp.abs(normal) * sizes), jnp.abs(gain), point)
        return self.stretch(jnp.sign(normal) * sizes)

    def sample(self, row_keys: jax.Array, x: jax.Array) -> jax.Array:
        """A uniform point of the ball around each row of `x`, clipped to the bounds."""
        return self.project(x + per_feature(self.epsilon, x) * self._uniform(row_keys, x), x)

    def confine(self, points: np.ndarray, x: np.ndarray) -> np.ndarray:
        """`points` moved into the ball and the bounds, in float64 and then rounded toward `x`."""
        centre, epsilon = x.astype(np.float64), np.asarray(self.epsilon, np.float64)
        points = np.where(np.isfinite(points), points, x)
        if self.bounds is not None:
            points = points.clip(*(np.asarray(bound, x.dtype) for bound in self.bounds))
        shift = (points - centre).clip(-epsilon, epsilon)
        shares = (shift / np.where(epsilon > 0, epsilon, 1)).reshape(len(x), -1)
        excess = np.maximum(np.linalg.norm(shares, self.order, axis=1), 1)
        shift /= excess.reshape(-1, *(1,) * (x.ndim - 1))
        rounded = (centre + shift).astype(x.dtype)
        too_far = np.abs(rounded - centre) > np.abs(shift)
        return np.where(too_far, np.nextafter(rounded, x), rounded)

    @abc.abstractmethod
    def _shrink(self, sizes: jax.Array, room: jax.Array, radius: jax.Array) -> jax.Array:
        """The nearest sizes that are within `room` and no longer than `radius`."""

    @abc.abstractmethod
    def _steepest(self, gradient: jax.Array, x: jax.Array) -> jax.Array:
        """As `steepest`."""

    @abc.abstractmethod
    def _cheapest(self, weights: jax.Array, room: jax.Array) -> Path:
        """The moves within `room` that gain most for their length, at these gains from 0 to 1."""

    @abc.abstractmethod
    def _uniform(self, row_keys: jax.Array, x: jax.Array) -> jax.Array:
        """Uniform points of the unit ball."""

    def _scale(self, x: jax.Array) -> jax.Array:
        epsilon = per_feature(self.epsilon, x)
        return epsilon / jnp.where(epsilon.max() > 0, epsilon.max(), 1)

    def _radii(self, radius: Scalar | None, x: jax.Array) -> jax.Array:
        chosen = jnp.asarray(self.radius if radius is None else radius, x.dtype)
        return jnp.broadcast_to(chosen, len(x))

    def _room(self, point: jax.Array, direction: jax.Array) -> jax.Array:
        """How far each feature can go in `direction` before it meets a bound."""
        room = jnp.full_like(point, _FAR)
        if self.bounds is not None:
            low, high = (per_feature(bound, point) for bound in self.bounds)
            room = jnp.where(direction > 0, high - point, point - low)
        return self.unstretch(room.clip(0, _FAR)).clip(max=_FAR)


def relative(gradient: jax.Array) -> jax.Array:
    """The size of each entry, as a share of its row's largest."""
    largest = per_row(row_norm(gradient, "linf"), gradient)
    return jnp.abs(gradient) / jnp.where(largest > 0, largest, 1)


def follow(
    path: Path, measure: Callable[[jax.Array], jax.Array], goal: jax.Array, like: jax.Array
) -> jax.Array:
    """The place on `path` where its growing `measure` reaches `goal`, or else the path's end.

    It bisects, which needs no sorting, and then blends the two sides. So a path may jump.
    """

    def halve(_: int, bracket: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        middle = (bracket[0] + bracket[1]) / 2
        short = measure(path(per_row(jnp.exp2(middle), like))) < goal
        return jnp.where(short, middle, bracket[0]), jnp.where(short, bracket[1], middle)

    widest = jnp.full_like(row_sum(like), _OCTAVES)
    bracket = lax.fori_loop(0, _HALVINGS, halve, (-widest, widest))
    before, after = (path(per_row(jnp.exp2(end), like)) for end in bracket)
    lacking, step = goal - measure(before), measure(after) - measure(before)
    share = jnp.where(step > 0, lacking / step, 0).clip(0, 1)
    return jnp.where(per_row(goal > 0, like), before + per_row(share, like) * (after - before), 0)


def finite(gradient: jax.Array) -> jax.Array:
    return jnp.nan_to_num(gradient, posinf=_FAR, neginf=-_FAR)
