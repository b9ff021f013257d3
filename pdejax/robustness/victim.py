"""A classifier under attack: deterministic or random, behind one interface."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from pdejax.ops import checks
from pdejax.ops.foreign_convs import fast_in_loops

# Maps `[B, C]` logits to `[B]` values that an attack tries to raise.
Objective = Callable[[jax.Array], jax.Array]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Victim:
    """`fn(x)`, or `fn(x, key=key)` if `noise_samples` gives a number of draws to average.

    A random model predicts by its mean probability, so that is what attacks go after.
    """

    fn: Callable[..., jax.Array]
    noise_samples: int | None = dataclasses.field(default=None, metadata={"static": True})

    def num_classes(self, x: jax.Array) -> int:
        """Checks the classifier's output on a batch like `x`, without running it."""
        if self.noise_samples is not None:
            checks.count("noise_samples", self.noise_samples)
        shape = jax.ShapeDtypeStruct(x.shape, x.dtype)
        try:
            output = jax.eval_shape(lambda x: self._call(x, jax.random.key(0)), shape)
        except TypeError as error:
            if "'key'" not in str(error):
                raise
            raise TypeError(
                f"{error}. Pass noise_samples=N for a random model fn(x, *, key), and only then."
            ) from error
        return checks.logits(output, len(x))

    def logits(self, x: jax.Array, key: Any) -> jax.Array:
        """The logits; for a random model, the log of the mean probability over fresh draws."""
        return fast_in_loops(self._logits)(x, key)

    def gradient(
        self, objective: Objective, x: jax.Array, key: Any
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The logits, the objective, and its gradient in `x`."""

        def evaluate(x: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
            logits, pull_back = jax.vjp(lambda x: self._logits(x, key), x)
            values, pull_values = jax.vjp(objective, logits)
            return logits, values, pull_back(*pull_values(jnp.ones_like(values)))[0]

        return fast_in_loops(evaluate)(x)

    def _call(self, x: jax.Array, key: Any) -> jax.Array:
        return self.fn(x) if self.noise_samples is None else self.fn(x, key=key)

    def _logits(self, x: jax.Array, key: Any) -> jax.Array:
        def draw(key: Any) -> jax.Array:
            logits = self._call(x, key)
            return logits.astype(jnp.promote_types(logits.dtype, jnp.float32))

        if self.noise_samples is None:
            return draw(key)
        draws = lax.map(jax.checkpoint(draw), jax.random.split(key, self.noise_samples))
        return jax.nn.logsumexp(jax.nn.log_softmax(draws), axis=0) - math.log(self.noise_samples)
