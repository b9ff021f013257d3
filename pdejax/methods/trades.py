"""TRADES (Zhang et al., 2019): the loss of `drift`, with an attack of several steps."""

import dataclasses
from typing import Any

import jax
from jax import lax

from pdejax._util import checks, keys
from pdejax._util.options import option
from pdejax._util.types import PyTree
from pdejax.methods.batch import Batch
from pdejax.methods.drift import Drift, divergence
from pdejax.methods.method import Context
from pdejax.models import Network, Weights
from pdejax.robustness.threats import Threat

_START = 1 / 16  # Of the way to a random point of the ball. At x itself the divergence is flat.


@dataclasses.dataclass(frozen=True)
class Trades(Drift):
    """`CE(u(x), y) + λ KL(u(x) ‖ u(x′))`, where x′ raises that divergence within the ball.

    The attack takes steps 2.5 ε long in all. As the authors' does, it sees the running statistics.
    """

    weight: float = option(6.0, "λ, the weight of the divergence.", check=checks.non_negative)
    num_steps: int = option(10, "Steps of the attack.", check=checks.count)

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        return super().defaults(context) | ({} if context.images else {"weight": 1.0})

    def follow(
        self, model: Network, weights: Weights, batch: Batch, threat: Threat
    ) -> tuple[jax.Array, PyTree, jax.Array]:
        x, fixed, length = batch.x, lax.stop_gradient(weights), 2.5 * self.epsilon / self.num_steps
        here = model.logits(fixed, x)

        def ascend(_: jax.Array, point: jax.Array) -> jax.Array:
            slope = jax.grad(lambda z: divergence(here, model.logits(fixed, z)).sum())(point)
            return threat.project(point + length * threat.uphill(slope, point), x)

        start = x + _START * (threat.sample(keys.fold(batch.keys, 0), x) - x)
        point = lax.stop_gradient(lax.fori_loop(0, self.num_steps, ascend, start))
        return *model.apply(*weights, x, key=batch.keys, train=True), point
