"""Training on blends of two examples and of their labels (Zhang et al., 2018)."""

import dataclasses

import jax
import jax.numpy as jnp

from pdejax._util import checks
from pdejax._util.options import option
from pdejax._util.rows import per_row
from pdejax.data.dataset import as_float
from pdejax.methods.batch import Batch, Examples
from pdejax.methods.method import Method, Outcome
from pdejax.models import Network, Weights


@dataclasses.dataclass(frozen=True)
class Mixup(Method):
    """Each example is blended with the next of the shuffled batch, by a share of its own."""

    concentration: float = option(1.0, "α: shares are Beta(α, α).", check=checks.positive)

    def views(self, examples: Examples) -> tuple[jax.Array, jax.Array, jax.Array]:
        alpha, partners = self.concentration, examples.neighbours()
        share = jax.vmap(lambda key: jax.random.beta(key, alpha, alpha))(examples.keys(0))
        # The larger share is the example's own, so that the logged accuracy has a meaning.
        return as_float(partners.inputs()), partners.labels, jnp.maximum(share, 1 - share)

    def loss(self, model: Network, weights: Weights, batch: Batch) -> Outcome:
        other, other_labels, share = batch.views
        blend = other + per_row(share, other).astype(other.dtype) * (batch.x - other)
        logits, state = model.apply(*weights, blend, key=batch.keys, train=True)
        own, theirs = (
            batch.cross_entropy(logits, labels) for labels in (batch.labels, other_labels)
        )
        return Outcome((share * own + (1 - share) * theirs).mean(), logits, state)
