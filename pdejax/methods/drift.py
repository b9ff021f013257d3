"""The steady convection–diffusion equation, with a velocity that climbs the loss."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from pdejax.data.scale import default_epsilon
from pdejax.methods.augmix import WithAugMix
from pdejax.methods.method import Batch, Examples, Outcome, Situation
from pdejax.models import Network, Weights
from pdejax.ops import checks, keys
from pdejax.ops.losses import cross_entropy
from pdejax.ops.options import option
from pdejax.ops.types import Bounds
from pdejax.robustness.threat import NORMS, Threat


@dataclasses.dataclass(frozen=True)
class Drift(WithAugMix):
    """`v·∇u + D Δu = 0`, as `u(x) = E u(x + v + √(2D) ξ)`."""

    weight: float = option(3.0, "λ, the weight of the residual.", check=checks.non_negative)
    epsilon: float = option(4 / 255, "The length of v.", check=checks.non_negative, length=1)
    norm: str = option("linf", "The norm of that length.", choices=NORMS)
    noise_std: float = option(0.0, "√(2D), in input units.", check=checks.non_negative, length=1)
    spread: float = option(0.0, "Noise on the collocation points.", check=checks.non_negative)
    label_share: float = option(0.0, "The share of the label loss on the moved point.")
    residual: str = option("kl", "How u(x) and u(X) are compared.", choices=("kl", "square"))
    two_sided: bool = option(False, "Diffuse along v instead of drifting along it.")
    fixed_centre: bool = option(False, "No gradient through u(x).")
    ramp: float = option(0.0, "The share of the steps over which v grows.")
    view: str = option("plain", "The collocation points.", choices=("plain", "augmix"))

    mend = "a smaller --epsilon, --weight or --learning_rate"

    @classmethod
    def defaults(cls, situation: Situation) -> dict[str, Any]:
        return {"epsilon": default_epsilon(situation.images, situation.given.get("norm", "linf"))}

    def check(self, bounds: Bounds) -> None:
        Threat(self.epsilon, self.norm, bounds).validate()

    def views(self, examples: Examples) -> jax.Array | None:
        return self.augmix(examples.keys(0), examples.inputs()) if self.view == "augmix" else None

    def loss(self, network: Network, weights: Weights, batch: Batch) -> Outcome:
        x = batch.x if batch.views is None else batch.views
        threat, noise = (
            Threat(self.epsilon, self.norm, batch.bounds),
            keys.normal_like(batch.keys, x),
        )
        x = x + self.spread * noise
        logits, pull_back, stats = jax.vjp(
            lambda x: network.apply_train(*weights, x), x, has_aux=True
        )
        slope = jax.grad(lambda z: cross_entropy(z, batch.labels).sum())(logits)
        grown = jnp.minimum(1, (batch.progress + 1e-6) / (self.ramp + 1e-6))
        v = grown * self.epsilon * threat.steepest(lax.stop_gradient(pull_back(slope)[0]))
        moved = network.apply(weights.params, stats, threat.clip(x + v + self.noise_std * noise))
        centre = lax.stop_gradient(logits) if self.fixed_centre else logits
        here, there = jax.nn.log_softmax(centre), jax.nn.log_softmax(moved)
        if self.two_sided:
            other = jax.nn.log_softmax(network.apply(weights.params, stats, threat.clip(x - v)))
            there = jnp.logaddexp(there, other) - jnp.log(2)
        if self.residual == "kl":
            residual = (jnp.exp(here) * (here - there)).sum(-1).mean()
        else:
            residual = jnp.square(jnp.exp(here) - jnp.exp(there)).sum(-1).mean()
        fits = [cross_entropy(z, batch.labels).mean() for z in (centre, moved)]
        fit = (1 - self.label_share) * fits[0] + self.label_share * fits[1]
        return Outcome(fit + self.weight * residual, logits, stats, {"residual": residual})
