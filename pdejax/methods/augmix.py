"""Training under AugMix, with or without its consistency loss (Hendrycks et al., 2020)."""

import dataclasses
import math

import jax
import jax.numpy as jnp

from pdejax._util import checks
from pdejax._util.losses import log_mean_probability
from pdejax._util.options import option
from pdejax.data.augment import augmix
from pdejax.methods.batch import Batch, Examples
from pdejax.methods.method import Method, Outcome
from pdejax.methods.natural import Natural
from pdejax.models import Network, Weights

_MIXTURE_FLOOR = 1e-7


def _severity(name: str, value: float) -> None:
    if not 0.1 <= value <= 10:
        raise ValueError(f"{name} must be from 0.1 to 10, got {value:g}.")


@dataclasses.dataclass(frozen=True)
class WithAugMix(Method):
    """The options of a method that draws views from AugMix."""

    severity: float = option(3.0, "The strongest level of AugMix's ops, to 10.", check=_severity)
    mixture_width: int = option(3, "The chains of ops that AugMix mixes.", check=checks.count)
    all_ops: bool = option(
        False, "Add colour, contrast, brightness and sharpness, which overlap the corruptions."
    )

    def augmix(self, row_keys: jax.Array, images: jax.Array) -> jax.Array:
        return augmix(
            row_keys, images, severity=self.severity, width=self.mixture_width, all_ops=self.all_ops
        )


@dataclasses.dataclass(frozen=True)
class AugMix(WithAugMix):
    """The clean view's cross-entropy, plus the Jensen–Shannon divergence of it and two others."""

    consistency: float = option(
        12.0,
        "The weight of the Jensen–Shannon term. At 0 it trains on one augmented view alone.",
        check=checks.non_negative,
        static=True,
    )

    needs_images = True
    hint = "a smaller --consistency, or a smaller --learning_rate"

    def views(self, examples: Examples) -> list[jax.Array]:
        count, images = 2 if self.consistency else 1, examples.inputs()
        return [self.augmix(examples.keys(view), images) for view in range(count)]

    def loss(self, model: Network, weights: Weights, batch: Batch) -> Outcome:
        if not self.consistency:
            return Natural().loss(model, weights, batch._replace(x=batch.views[0]))
        x = jnp.concatenate([batch.x, *batch.views])
        logits, state = model.apply(*weights, x, key=batch.keys_of_views(3), train=True)
        logits = logits.reshape(3, len(batch.x), -1)
        mixture = jnp.maximum(log_mean_probability(logits), math.log(_MIXTURE_FLOOR))
        each = jax.nn.log_softmax(logits)
        divergence = (jnp.exp(each) * (each - mixture[None])).sum(-1).mean()
        loss = batch.cross_entropy(logits[0]).mean() + self.consistency * divergence
        return Outcome(loss, logits[0], state, {"divergence": divergence})
