"""The steady convection equation, with a velocity that climbs the loss."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from pdejax._util import checks
from pdejax._util.losses import cross_entropy
from pdejax._util.options import option
from pdejax._util.types import PyTree
from pdejax.data.scale import default_epsilon
from pdejax.methods.batch import Batch
from pdejax.methods.method import Context, Method, Outcome
from pdejax.models import Network, Weights
from pdejax.robustness.threats import NORMS, Threat, make_threat


@dataclasses.dataclass(frozen=True)
class Drift(Method):
    """`v·∇u = 0`, where v is the steepest ascent of the cross-entropy, ε long.

    A solution is constant along the characteristics, so the residual is `KL(u(x) ‖ u(x + v))`.
    That is the loss of `trades`, with one step in place of its inner attack.
    """

    weight: float = option(4.0, "λ, the weight of the residual.", check=checks.non_negative)
    epsilon: float = option(
        4 / 255, "The length of the velocity.", check=checks.non_negative, length=1
    )
    norm: str = option("linf", "The norm of that length.", choices=NORMS)

    hint = "a smaller --epsilon, --weight or --learning_rate"

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        radius = {"epsilon": default_epsilon(context.images, context.given.get("norm", "linf"))}
        if not context.images:
            return radius | {"weight": 0.7, "epochs": 100}
        is_quick = context.preset == "quick" and not context.fine_tunes
        return radius | ({"epochs": 6} if is_quick else context.hardening)

    @property
    def ball(self) -> tuple[float, str]:
        return self.epsilon, self.norm

    def adapt(self, model: Network) -> Network:
        make_threat(self.epsilon, self.norm, model.bounds)
        return model

    def loss(self, model: Network, weights: Weights, batch: Batch) -> Outcome:
        threat = make_threat(self.epsilon, self.norm, batch.bounds, batch.x.shape[1:])
        logits, state, point = self.follow(model, weights, batch, threat)
        # With the same noise and, if the model returns them, the moments of the first pass, so
        # that both points meet one function.
        train = not model.returns_moments
        moved, _ = model.apply(weights.params, state, point, key=batch.keys, train=train)
        residual = divergence(logits, moved).mean()
        loss = batch.cross_entropy(logits).mean() + self.weight * residual
        return Outcome(loss, logits, state, {"residual": residual})

    def follow(
        self, model: Network, weights: Weights, batch: Batch, threat: Threat
    ) -> tuple[jax.Array, PyTree, jax.Array]:
        """The logits and the new state at x, and the far end of the characteristic from x."""

        def fit(x: jax.Array) -> tuple[jax.Array, Any]:
            logits, state = model.apply(*weights, x, key=batch.keys, train=True)
            return cross_entropy(logits, batch.labels).mean(), (logits, state)

        slope, (logits, state) = jax.grad(fit, has_aux=True)(batch.x)
        velocity = self.epsilon * threat.steepest(jax.lax.stop_gradient(slope), batch.x)
        return logits, state, threat.clip(batch.x + velocity)


def divergence(logits: jax.Array, others: jax.Array) -> jax.Array:
    """`KL(softmax logits ‖ softmax others)`, for each row."""
    here, there = jax.nn.log_softmax(logits), jax.nn.log_softmax(others)
    return (jnp.exp(here) * (here - there)).sum(-1)
