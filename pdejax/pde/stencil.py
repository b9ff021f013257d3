"""The residual of a model `g(x, t)`, with every point going through one and the same function.

That is free for a model with independent rows. Under batch statistics it is not: separate calls
are different functions, and forward mode in `t` would move the batch mean along with `t`.

Arrays here have a row for each time node and example, node by node. A leading axis, where there
is one, runs over the points of the stencil.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from pdejax._util import checks, chunking, keys
from pdejax._util.types import PyTree, Scalar
from pdejax.pde.coefficients import Coefficients, Local, Sampler
from pdejax.pde.operator import exact_diffusion, second_difference

OUTPUTS = ("probabilities", "logits")

Model = Callable[[jax.Array, jax.Array], jax.Array]
StatefulModel = Callable[[jax.Array, jax.Array], tuple[jax.Array, PyTree]]
Points = tuple[jax.Array, jax.Array]  # x and t, for whole batches one after another.


class Derivatives(NamedTuple):
    """At each row: `rate` is `∂u/∂t − v·∇u`, and `spreads` are estimates of `tr(D ∇²u)`.

    Attributes:
        extra_logits: Those of the stencil's `extra` points.
    """

    logits: jax.Array
    rate: jax.Array
    spreads: list[jax.Array]
    extra_logits: jax.Array | None


@dataclasses.dataclass(frozen=True)
class Stencil:
    """The points around `(x, t)`, where the coefficients are `local`.

    Attributes:
        row_keys: Seed the probes.
        num_estimates: Independent estimates, of `num_probes` probes each.
        extra: Further points whose logits are wanted from the same function.
    """

    x: jax.Array
    t: jax.Array
    local: Local
    row_keys: jax.Array
    sample: Sampler
    step: Scalar = 0.1
    num_probes: int = 1
    num_estimates: int = 1
    output: str = "probabilities"
    time_step: Scalar | None = None
    extra: Points | None = None

    def evaluate(self, model: Model, chunk_size: int | None) -> Derivatives:
        """For independent rows: the probes go in chunks."""
        found = self._centre(model)
        centre = self._u(found.logits)
        size = chunking.choose_size(chunk_size, self.num_probes, 2 * self.x.size)

        def spread(first: int) -> jax.Array:
            def term(index: jax.Array) -> jax.Array:
                return self._spread(_call(model, self._around(first + index[None])), centre)

            return chunking.moments(term, self.num_probes, chunk_size=size, like=centre)[0]

        return found._replace(
            spreads=[spread(i * self.num_probes) for i in range(self.num_estimates)]
        )

    def evaluate_exactly(
        self, model: Model, coefficients: Coefficients, chunk_size: int | None
    ) -> Derivatives:
        """For independent rows, with derivatives in place of probes."""
        found = self._centre(model)
        spread = exact_diffusion(
            lambda x: self._u(_call(model, (x, self.t))),
            self.x,
            coefficients,
            self.local,
            found.logits,
            chunk_size,
        )
        return found._replace(spreads=[spread])

    def evaluate_jointly(self, model: StatefulModel) -> tuple[Derivatives, PyTree]:
        """For any batch statistics: one call, in which the centre stands twice."""
        around, extra = self._all_around(), [] if self.extra is None else [self.extra]

        def moved(first: Scalar, second: Scalar) -> tuple[list[jax.Array], PyTree]:
            return _call_together(model, [self._moved(first), self._moved(second), around, *extra])

        if self.time_step is not None:
            parts, state = moved(0.0, self.time_step)
            rate = (self._u(parts[1]) - self._u(parts[0])) / self.time_step
        else:
            # One centre moves forward in time and its twin backward. Their first-order effects
            # on every statistic cancel, so each sees the derivative at constant statistics.
            zero = jnp.zeros_like(self.t, shape=())
            parts, tangents, state = jax.jvp(
                lambda s: moved(s, -s), (zero,), (zero + 1,), has_aux=True
            )
            rate = jax.jvp(self._u, (parts[0],), (tangents[0],))[1]
        spreads = self._spreads(parts[2], parts[0])
        return Derivatives(parts[0], rate, spreads, parts[3] if extra else None), state

    def evaluate_frozen(
        self, model: StatefulModel, freeze: Callable[[PyTree], Model]
    ) -> tuple[Derivatives, PyTree]:
        """The outer points set the statistics, and the centre is evaluated under them."""
        (around,), state = _call_together(model, [self._all_around()])
        found = self._centre(freeze(state))
        return found._replace(spreads=self._spreads(around, found.logits)), state

    def _u(self, logits: jax.Array) -> jax.Array:
        return jax.nn.softmax(logits) if self.output == "probabilities" else logits

    def _moved(self, delay: Scalar) -> Points:
        """Along the characteristic, on which the derivative of u is `∂u/∂t − v·∇u`."""
        velocity = self.local.velocity
        return self.x if velocity is None else self.x - delay * velocity, self.t + delay

    def _centre(self, model: Model) -> Derivatives:
        """All but the spreads."""

        def delayed(delay: Scalar) -> tuple[jax.Array, jax.Array]:
            logits = _call(model, self._moved(delay))
            return self._u(logits), logits

        zero = jnp.zeros_like(self.t, shape=())
        if self.time_step is None:
            _, rate, logits = jax.jvp(delayed, (zero,), (zero + 1,), has_aux=True)
        else:
            now, logits = delayed(zero)
            rate = (delayed(self.time_step)[0] - now) / self.time_step
        return Derivatives(
            logits, rate, [], None if self.extra is None else _call(model, self.extra)
        )

    def _around(self, indices: jax.Array) -> Points:
        """`x + hε` and `x − hε`, for each probe in turn."""

        def pair(index: jax.Array) -> jax.Array:
            probe = self.local.direction(self.sample, keys.fold(self.row_keys, index), self.x)
            return jnp.stack([self.x + self.step * probe, self.x - self.step * probe])

        x = jax.vmap(pair)(indices).reshape(-1, *self.x.shape[1:])
        return x, jnp.tile(self.t, 2 * len(indices))

    def _all_around(self) -> Points:
        return self._around(jnp.arange(self.num_estimates * self.num_probes))

    def _spread(self, around: jax.Array, centre: jax.Array) -> jax.Array:
        u = self._u(around).reshape(-1, 2, *centre.shape)
        mean = second_difference(u[:, 0], u[:, 1], centre[None], self.step).mean(0)
        return self.local.mean_diffusion()[:, None] * mean

    def _spreads(self, around: jax.Array, logits: jax.Array) -> list[jax.Array]:
        return [
            self._spread(part, self._u(logits)) for part in jnp.split(around, self.num_estimates)
        ]


def _call(model: Model, points: Points) -> jax.Array:
    return _call_together(lambda x, t: (model(x, t), None), [points])[0][0]


def _call_together(model: StatefulModel, parts: list[Points]) -> tuple[list[jax.Array], PyTree]:
    """The logits of each part, from one call."""
    xs, ts = zip(*parts, strict=True)
    returned: Any = model(jnp.concatenate(xs), jnp.concatenate(ts))
    if not isinstance(returned, tuple) or len(returned) != 2:
        raise TypeError("With has_state=True, apply_fn must return (logits, new_state).")
    logits, state = returned
    checks.logits(logits, sum(map(len, ts)), "apply_fn")
    # The stencil subtracts near-equal numbers, so it never runs in half precision.
    logits = logits.astype(jnp.promote_types(logits.dtype, jnp.float32))
    return list(jax.lax.split(logits, [len(t) for t in ts])), state
