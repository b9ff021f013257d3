"""Gaussian augmentation, the training for a certificate, and two ways to strengthen it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from pdejax._util import checks, keys
from pdejax._util.losses import log_mean_probability
from pdejax._util.options import option
from pdejax.data.scale import NOISE_STD
from pdejax.methods.batch import Batch
from pdejax.methods.method import Context, Method, Outcome
from pdejax.models import Network, Weights
from pdejax.robustness.margins import log_odds
from pdejax.robustness.threats import make_threat


@dataclasses.dataclass(frozen=True)
class Gaussian(Method):
    """Trains on `x + s ε` and predicts on `x` itself.

    With `consistency` it draws two views, and adds that times their mean `KL(mean ‖ view)`
    (Jeong and Shin, 2020). With an `attack_radius`, x first takes one step against the mean
    prediction under the same noise, which is SmoothAdv (Salman et al., 2019).
    """

    noise_std: float = option(
        NOISE_STD[True], "s, the noise, in input units.", check=checks.positive, length=1
    )
    consistency: float = option(
        0.0,
        "The weight of the consistency term, such as 10.",
        check=checks.non_negative,
        static=True,
    )
    attack_radius: float = option(
        0.0,
        "The ℓ2 length of one step of attack through the noise, such as three times --noise_std.",
        check=checks.non_negative,
        static=True,
        length=1,
    )

    hint = "a smaller --noise_std, --consistency, --attack_radius or --learning_rate"

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        return {"noise_std": NOISE_STD[context.images]}

    @property
    def input_noise_std(self) -> float:
        return self.noise_std

    def loss(self, model: Network, weights: Weights, batch: Batch) -> Outcome:
        count = 2 if self.consistency else 1
        noise = [keys.normal_like(keys.fold(batch.keys, view), batch.x) for view in range(count)]

        def views(x: jax.Array) -> jax.Array:
            return jnp.concatenate([x + self.noise_std * draw for draw in noise])

        x, fixed = batch.x, lax.stop_gradient(weights)
        if self.attack_radius:
            x = self._attacked(lambda z: model.logits(fixed, views(z)), batch)
        logits, state = model.apply(*weights, views(x), key=batch.keys_of_views(count), train=True)
        loss = batch.cross_entropy(logits).mean()
        logits = logits.reshape(count, len(batch.x), -1)
        if not self.consistency:
            return Outcome(loss, logits[0], state)
        mean = log_mean_probability(logits)[None]
        divergence = (jnp.exp(mean) * (mean - jax.nn.log_softmax(logits))).sum(-1).mean()
        return Outcome(
            loss + self.consistency * divergence, logits[0], state, {"divergence": divergence}
        )

    def _attacked(self, on_views: Callable[[jax.Array], jax.Array], batch: Batch) -> jax.Array:
        def harm(x: jax.Array) -> jax.Array:
            logits = on_views(x)
            mean = log_mean_probability(logits.reshape(-1, len(x), logits.shape[-1]))
            return log_odds(mean, batch.labels).sum()

        threat = make_threat(self.attack_radius, "l2", batch.bounds, batch.x.shape[1:])
        direction = threat.steepest(jax.grad(harm)(batch.x), batch.x)
        return threat.clip(batch.x + self.attack_radius * direction)
