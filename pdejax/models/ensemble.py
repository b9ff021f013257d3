"""Several networks that predict, and are trained, as one."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from pdejax._util import keys
from pdejax._util.losses import log_mean_probability


class Ensemble(nn.Module):
    """The log of the mean probability of `members`, each with its own weights and noise."""

    members: tuple[nn.Module, ...]

    def __call__(
        self,
        x: jax.Array,
        t: jax.Array | None = None,
        train: bool = False,
        row_keys: jax.Array | None = None,
    ) -> jax.Array:
        logits = [
            member(x, t, train, None if row_keys is None else keys.fold(row_keys, index))
            for index, member in enumerate(self.members)
        ]
        return log_mean_probability(jnp.stack(logits))
