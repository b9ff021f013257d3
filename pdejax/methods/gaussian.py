"""Gaussian augmentation, with or without a consistency term (Jeong and Shin, 2020)."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from pdejax._util import checks, keys
from pdejax._util.losses import log_mean_probability
from pdejax._util.options import option
from pdejax.data.scale import NOISE_STD
from pdejax.methods.batch import Batch
from pdejax.methods.method import Context, Method, Outcome
from pdejax.models import Network, Weights


@dataclasses.dataclass(frozen=True)
class Gaussian(Method):
    """Trains on `x + s ε` and predicts on `x` itself.

    With `consistency` it draws two views, and adds that times their mean `KL(mean ‖ view)`.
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

    hint = "a smaller --noise_std, --consistency or --learning_rate"

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        return {"noise_std": NOISE_STD[context.images]}

    @property
    def input_noise_std(self) -> float:
        return self.noise_std

    def loss(self, model: Network, weights: Weights, batch: Batch) -> Outcome:
        count = 2 if self.consistency else 1
        noise = [keys.normal_like(keys.fold(batch.keys, view), batch.x) for view in range(count)]
        views = jnp.concatenate([batch.x + self.noise_std * draw for draw in noise])
        logits, state = model.apply(*weights, views, key=batch.keys_of_views(count), train=True)
        loss = batch.cross_entropy(logits).mean()
        logits = logits.reshape(count, len(batch.x), -1)
        if not self.consistency:
            return Outcome(loss, logits[0], state)
        mean = log_mean_probability(logits)[None]
        divergence = (jnp.exp(mean) * (mean - jax.nn.log_softmax(logits))).sum(-1).mean()
        return Outcome(
            loss + self.consistency * divergence, logits[0], state, {"divergence": divergence}
        )
