"""A classifier under attack: deterministic or random, behind one interface."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from pdejax._util import checks
from pdejax._util.losses import log_mean_probability
from pdejax._util.types import AnyArray
from pdejax.kernels.foreign_convs import with_fast_convolutions
from pdejax.kernels.fusion import fused
from pdejax.kernels.rewriting import rewrite

# Maps `[B, C]` logits to `[B]` values that an attack tries to raise.
Objective = Callable[[jax.Array], jax.Array]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Victim:
    """`fn(x)`, or `fn(x, key=key)` if `noise_samples` gives a number of draws to average.

    A random model predicts by its mean probability, so that is what attacks go after. Its methods
    take one `key` for the batch, or one for each row. Then no row's noise depends on its batch.

    Attributes:
        returns_probabilities: Take the logarithm of the outputs, which gives logits.
        straight_through: Differentiate rounding and `stop_gradient` as the identity, leaving
            their values alone (Athalye et al., 2018).
    """

    fn: Callable[..., jax.Array]
    noise_samples: int | None = dataclasses.field(default=None, metadata={"static": True})
    returns_probabilities: bool = dataclasses.field(default=False, metadata={"static": True})
    straight_through: bool = dataclasses.field(default=False, metadata={"static": True})

    @classmethod
    def of(cls, fn: Callable[..., jax.Array], noise_samples: int | None) -> "Victim":
        """A victim that `jit` can take as an argument, whatever `fn` is.

        A callable pytree of arrays shares compiled code with others of its shape. Anything else
        is compiled anew, since it may close over weights that have changed.
        """
        if not all(isinstance(leaf, jax.Array | np.ndarray) for leaf in jax.tree.leaves(fn)):
            opaque = fn
            fn = jax.tree_util.Partial(lambda x, **key: opaque(x, **key))
        return cls(fn, noise_samples)

    def num_classes(self, x: jax.Array) -> int:
        """Checks the classifier's output on a batch like `x`, without running it.

        The classifier sees `x` itself, so any check of its own, such as of the range, applies.
        """
        if self.noise_samples is not None:
            checks.count("noise_samples", self.noise_samples)
        try:
            output = jax.eval_shape(lambda: self._call(x, jax.random.key(0)))
        except TypeError as error:
            if "'key'" not in str(error):
                raise
            raise TypeError(
                f"{error}. Pass noise_samples=N for a random model fn(x, *, key), and only then."
            ) from error
        return checks.logits(output, len(x))

    def is_differentiable(self, x: AnyArray) -> bool:
        """False for a host callback or a `while_loop`, through which JAX has no gradient."""
        like = jax.ShapeDtypeStruct(x.shape, x.dtype)
        try:
            jax.eval_shape(jax.grad(lambda x: self._logits(x, jax.random.key(0)).sum()), like)
        except (ValueError, NotImplementedError):
            return False
        return True

    def logits(self, x: jax.Array, key: Any) -> jax.Array:
        """The logits; for a random model, the log of the mean probability over fresh draws."""
        return fused(with_fast_convolutions(self._logits))(x, key)

    def gradient(
        self, objective: Objective, x: jax.Array, key: Any
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The logits, the objective, and its gradient in `x`."""

        def evaluate(x: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
            logits, pull_back = jax.vjp(lambda x: with_fast_convolutions(self._logits)(x, key), x)
            values, pull_values = jax.vjp(objective, logits)
            return logits, values, pull_back(*pull_values(jnp.ones_like(values)))[0]

        return fused(with_fast_convolutions(evaluate))(x)

    def _call(self, x: jax.Array, key: Any) -> jax.Array:
        return self.fn(x) if self.noise_samples is None else self.fn(x, key=key)

    def _logits(self, x: jax.Array, key: Any) -> jax.Array:
        def draw(key: Any) -> jax.Array:
            call = rewrite(self._call, _pass_through) if self.straight_through else self._call
            output = call(x, key)
            output = output.astype(jnp.promote_types(output.dtype, jnp.float32))
            if self.returns_probabilities:
                return jnp.log(jnp.maximum(output, jnp.finfo(output.dtype).tiny))
            return output

        if self.noise_samples is None:
            return draw(None)
        if jnp.ndim(key):
            return jax.vmap(lambda row, key: self._logits(row[None], key)[0])(x, key)
        draws = lax.map(jax.checkpoint(draw), jax.random.split(key, self.noise_samples))
        return log_mean_probability(draws)


def _pass_through(name: str, params: dict[str, Any]) -> Callable[..., jax.Array] | None:
    if name == "stop_gradient":
        return lambda x: x
    if name not in ("round", "floor", "ceil"):
        return None
    rounded = jax.custom_jvp(lambda x: getattr(lax, name)(x, **params))
    rounded.defjvps(lambda tangent, *_: tangent)
    return rounded
