"""Auto-PGD in ℓ1 (Croce and Hein, 2021, "Mind the box: ℓ1-APGD for sparse adversarial ...")."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from pdejax._util import keys
from pdejax._util.rows import per_row, row_sum
from pdejax.robustness.apgd import Iterate, choose, loss
from pdejax.robustness.margins import Best
from pdejax.robustness.threats import L1
from pdejax.robustness.victim import Victim

_RADII, _STEP_SHARES = (3, 2, 1), (0.3, 0.3, 0.4)  # Of the three stages.
_FIRST_DENSITY = 0.2  # The share of the features that the first steps change.
_THINNING = 1.5  # Both the steps' density and their length fall by this factor.


class _State(NamedTuple):
    step: jax.Array
    current: Iterate
    highest: Iterate
    step_size: jax.Array
    num_changed: jax.Array  # By each step.
    support: jax.Array  # The features that the highest point had changed at the last review.
    best: Best


@dataclasses.dataclass(frozen=True)
class ApgdL1:
    """Sparse steps that grow sparser with the best point, in balls that shrink to the true one."""

    num_steps: int

    def __call__(
        self,
        victim: Victim,
        threat: L1,
        x: jax.Array,
        labels: jax.Array,
        targets: jax.Array,
        row_keys: jax.Array,
    ) -> jax.Array:
        zeros, size = jnp.zeros(len(x), x.dtype), x[0].size

        def stage(
            carry: tuple[jax.Array, Best], plan: tuple[jax.Array, jax.Array]
        ) -> tuple[tuple[jax.Array, Best], None]:
            (start, _), (times, num_steps) = carry, plan
            radius, stage_keys = zeros + times * threat.radius, keys.fold(row_keys, times)
            interval = jnp.maximum(num_steps * 4 // 100, 1)

            def visit(state: _State) -> _State:
                point, noise_keys = state.current.point, keys.fold(stage_keys, state.step)
                logits, value, gradient = victim.gradient(
                    lambda z: loss(z, labels, targets), point, noise_keys
                )
                current = Iterate(point, value.astype(x.dtype), gradient)
                highest = choose(current.value > state.highest.value, current, state.highest)

                due = (state.step > 0) & (state.step % interval == 0)
                support = jnp.where(due, row_sum(highest.point != x), state.support)
                thinner = support < 0.95 * state.support
                shorter = jnp.where(due, state.step_size / _THINNING, state.step_size)
                step_size = jnp.where(thinner, radius, jnp.maximum(shorter, radius / 10))
                num_changed = jnp.where(due, support / _THINNING, state.num_changed)
                current = choose(thinner, highest, current)

                direction = threat.sparse(current.gradient, jnp.ceil(num_changed).clip(1))
                moved = threat.nearest(current.point + per_row(step_size, x) * direction, x, radius)
                best = state.best.offer(victim, point, logits, labels)
                return _State(
                    step=state.step + 1,
                    current=current._replace(point=moved),
                    highest=highest,
                    step_size=step_size,
                    num_changed=num_changed.astype(x.dtype),
                    support=support,
                    best=best,
                )

            first = Iterate(threat.nearest(start, x, radius), zeros - jnp.inf, jnp.zeros_like(x))
            state = _State(
                step=jnp.zeros((), jnp.int32),
                current=first,
                highest=first,
                step_size=radius,
                num_changed=zeros + _FIRST_DENSITY * size,
                support=zeros + size,
                best=Best.start(x),
            )
            # An error in a wider ball ends nothing.
            state = lax.while_loop(
                lambda s: (s.step <= num_steps) & ~(s.best.done.all() & (times == 1)), visit, state
            )
            return (state.highest.point, state.best), None

        # The paper adds standard normal noise to an image, at a radius of 12.
        noise = threat.radius / 12 * threat.stretch(keys.normal_like(keys.fold(row_keys, 0), x))
        steps = [round(share * self.num_steps) for share in _STEP_SHARES]
        plans = jnp.array(_RADII, jnp.int32), jnp.array(steps, jnp.int32)
        return lax.scan(stage, (x + noise.astype(x.dtype), Best.start(x)), plans)[0][1].point
