"""`∂u/∂t` and `Δ̂u` of a model `g(x, t)`, with every point going through one and the same function.

That is free for a model with independent rows. Under batch statistics it is not: separate calls
are different functions, and forward mode in `t` would move the batch mean along with `t`.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from pdejax.ops import checks, chunking
from pdejax.ops.types import PyTree, Scalar
from pdejax.pde.laplacian import second_difference

OUTPUTS = ("probabilities", "logits")

Model = Callable[[jax.Array, jax.Array], jax.Array]
StatefulModel = Callable[[jax.Array, jax.Array], tuple[jax.Array, PyTree]]


class Derivatives(NamedTuple):
    """Each array is `[times, B, C]`. The Laplacians are independent estimates."""

    logits: jax.Array
    rate: jax.Array
    laplacians: list[jax.Array]


@dataclasses.dataclass(frozen=True)
class Stencil:
    """The points around a batch `x`, at each of `times`, which is `[times, B]`.

    Attributes:
        draw: Gives the probes of a given index, shaped like `x`.
        num_estimates: Independent Laplacians, of `num_probes` probes each.
    """

    x: jax.Array
    times: jax.Array
    draw: Callable[[jax.Array], jax.Array]
    step: Scalar
    num_probes: int
    num_estimates: int
    output: str
    time_step: Scalar | None

    def evaluate(self, model: Model, chunk_size: int | None) -> Derivatives:
        """For independent rows: the probes go in chunks."""
        logits, rate = self._centre(model)
        centre = self._u(logits)
        size = chunking.choose_size(chunk_size, self.num_probes, 2 * len(self.times) * self.x.size)

        def laplacian(first: int) -> jax.Array:
            def term(index: jax.Array) -> jax.Array:
                around = self._call(model, self._around(first + index[None]))
                return self._mean_difference(around, centre)

            return chunking.moments(term, self.num_probes, chunk_size=size, like=centre)[0]

        estimates = [laplacian(i * self.num_probes) for i in range(self.num_estimates)]
        return Derivatives(logits, rate, estimates)

    def evaluate_jointly(self, model: StatefulModel) -> tuple[Derivatives, PyTree]:
        """For any batch statistics: one call, in which the centre stands twice."""
        points = jnp.concatenate([self.x[None], self.x[None], self._all_around()])
        delays = jnp.zeros(len(points), self.times.dtype)
        if self.time_step is not None:
            values, state = self._call_stateful(model, points, delays.at[1].set(self.time_step))
            rate = (self._u(values[1]) - self._u(values[0])) / self.time_step
        else:
            # One centre moves forward in time and its twin backward. Their first-order effects
            # on every statistic cancel, so each sees the derivative at constant statistics.
            values, tangents, state = jax.jvp(
                lambda delay: self._call_stateful(model, points, delay),
                (delays,),
                (delays.at[0].set(1).at[1].set(-1),),
                has_aux=True,
            )
            rate = jax.jvp(self._u, (values[0],), (tangents[0],))[1]
        return Derivatives(values[0], rate, self._laplacians(values[2:], values[0])), state

    def evaluate_frozen(
        self, model: StatefulModel, freeze: Callable[[PyTree], Model]
    ) -> tuple[Derivatives, PyTree]:
        """The outer points set the statistics, and the centre is evaluated under them."""
        around, state = self._call_stateful(model, self._all_around())
        logits, rate = self._centre(freeze(state))
        return Derivatives(logits, rate, self._laplacians(around, logits)), state

    def _u(self, logits: jax.Array) -> jax.Array:
        return jax.nn.softmax(logits) if self.output == "probabilities" else logits

    def _centre(self, model: Model) -> tuple[jax.Array, jax.Array]:
        """The logits and `∂u/∂t` at `x`."""

        def delayed(delay: jax.Array) -> tuple[jax.Array, jax.Array]:
            logits = self._call(model, self.x[None], delay)[0]
            return self._u(logits), logits

        zero = jnp.zeros(1, self.times.dtype)
        if self.time_step is None:
            _, rate, logits = jax.jvp(delayed, (zero,), (zero + 1,), has_aux=True)
            return logits, rate
        now, logits = delayed(zero)
        return logits, (delayed(zero + self.time_step)[0] - now) / self.time_step

    def _around(self, indices: jax.Array) -> jax.Array:
        """`x + hε` and `x − hε` for each probe in turn: `[2 · probes, B, ...]`."""
        shifts = self.step * jax.vmap(self.draw)(indices)
        pairs = jnp.stack([self.x[None] + shifts, self.x[None] - shifts], axis=1)
        return pairs.reshape(-1, *self.x.shape)

    def _all_around(self) -> jax.Array:
        return self._around(jnp.arange(self.num_estimates * self.num_probes))

    def _mean_difference(self, around: jax.Array, centre: jax.Array) -> jax.Array:
        u = self._u(around)
        return second_difference(u[::2], u[1::2], centre[None], self.step).mean(0)

    def _laplacians(self, around: jax.Array, logits: jax.Array) -> list[jax.Array]:
        parts = jnp.split(around, self.num_estimates)
        return [self._mean_difference(part, self._u(logits)) for part in parts]

    def _call(self, model: Model, points: jax.Array, delays: jax.Array | None = None) -> jax.Array:
        return self._call_stateful(lambda x, t: (model(x, t), None), points, delays)[0]

    def _call_stateful(
        self, model: StatefulModel, points: jax.Array, delays: jax.Array | None = None
    ) -> tuple[jax.Array, PyTree]:
        """Logits `[P, times, B, C]` of points `[P, B, ...]`, each `delays[p]` after the times."""
        shape = (len(points), *self.times.shape)
        t = jnp.broadcast_to(self.times, shape)
        t = t if delays is None else t + delays[:, None, None]
        rows = jnp.broadcast_to(points[:, None], (*shape, *self.x.shape[1:]))
        returned: Any = model(rows.reshape(t.size, *self.x.shape[1:]), t.reshape(-1))
        if not isinstance(returned, tuple) or len(returned) != 2:
            raise TypeError("With has_state=True, apply_fn must return (logits, new_state).")
        logits, state = returned
        checks.logits(logits, t.size, "apply_fn")
        # The stencil subtracts near-equal numbers, so it never runs in half precision.
        logits = logits.astype(jnp.promote_types(logits.dtype, jnp.float32))
        return logits.reshape(*shape, -1), state
