"""The heat equation's paths from an AugMix view, each stopped at a time of its own."""

import dataclasses
from typing import Any

import jax

from pdejax._util import checks, keys
from pdejax._util.options import option
from pdejax._util.rows import per_row
from pdejax.methods.augmix import WithAugMix
from pdejax.methods.batch import Batch, Examples
from pdejax.methods.method import Context, Outcome
from pdejax.methods.natural import Natural
from pdejax.models import Network, Weights


@dataclasses.dataclass(frozen=True)
class DiffusedAugMix(WithAugMix):
    """`CE(f(a + r s ε), y)`, for an AugMix view a, normal ε, and r uniform in [0, 1].

    By Jensen's inequality its mean bounds the cross-entropy of the solution of `∂u/∂t = Δu`,
    `u(·, 0) = softmax f`, at the time `t = (r s)² / 2`.
    """

    noise_std: float = option(
        0.08, "s, the noise at the last time, in input units.", check=checks.non_negative, length=1
    )

    needs_images = True
    hint = "a smaller --noise_std, or a smaller --learning_rate"

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        return {"severity": 8} | (
            {"epochs": 12} if context.preset == "quick" and not context.fine_tunes else {}
        )

    def views(self, examples: Examples) -> jax.Array:
        return self.augmix(examples.keys(0), examples.inputs())

    def loss(self, model: Network, weights: Weights, batch: Batch) -> Outcome:
        shares = jax.vmap(jax.random.uniform)(keys.fold(batch.keys, 0))
        noise = keys.normal_like(keys.cheaper(keys.fold(batch.keys, 1)), batch.views)
        x = batch.views + self.noise_std * per_row(shares, noise) * noise
        return Natural().loss(model, weights, batch._replace(x=x))
