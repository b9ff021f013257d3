"""A trained network as a plain function."""

import dataclasses
import functools
import warnings
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from pdejax._util import checks, chunking, keys
from pdejax._util.losses import log_mean_probability
from pdejax._util.types import AnyArray, Bounds
from pdejax.data.dataset import as_float
from pdejax.data.facts import Origin
from pdejax.data.tables.cells import is_frame
from pdejax.data.tables.matching import read_features
from pdejax.models.model import Weights
from pdejax.models.network import Network


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["weights", "time"],
    meta_fields=["network", "num_draws"],
    drop_fields=["origin"],  # So that the classifiers of a sweep share their compiled attacks.
)
@dataclasses.dataclass(frozen=True, eq=False)
class Classifier:
    """`fn(x) -> logits`. It is a pytree, so `jit` can take it as an argument.

    A random network gives the log of its mean probability over `num_draws` fixed draws, which
    are the same for every row and every call. With no draws its noise is off.

    Attributes:
        origin: What it was trained on, if that is known.
        time: The t of a network with a time input, if it is not the final time.
    """

    weights: Weights = dataclasses.field(repr=False)
    network: Network
    num_draws: int = 0
    origin: Origin | None = dataclasses.field(default=None, repr=False)
    time: float | None = None

    def __call__(self, x: AnyArray) -> jax.Array:
        return _predict(self, self._checked(x))

    @property
    def bounds(self) -> Bounds:
        return self.network.bounds

    @property
    def is_random(self) -> bool:
        return self.network.noise is not None and self.num_draws > 0

    def at_time(self, time: float) -> "Classifier":
        checks.non_negative("time", time)
        if (final_time := self.network.final_time) is None:
            raise ValueError(
                "This network has no time input, so leave out the time. The main network of "
                "feynman_kac, heat or anisotropic has one."
            )
        if time > final_time:
            warnings.warn(
                f"The network was trained up to t = {final_time:g}, so at t = {time:g} it "
                "extrapolates. Train with a larger --final_time.",
                stacklevel=2,
            )
        return dataclasses.replace(self, time=float(time))

    def random(self) -> Callable[..., jax.Array]:
        """The random network itself, `fn(x, *, key)`, with fresh noise for each row."""
        return jax.tree_util.Partial(Classifier._draw, self)

    def noiseless(self) -> Callable[..., jax.Array]:
        return jax.tree_util.Partial(Classifier._draw, self, key=None)

    def at_once(self) -> Callable[[jax.Array], jax.Array]:
        """For use inside a step: it takes a batch whole, in the network's units, without noise."""
        return jax.tree_util.Partial(Classifier._at_once, self)

    def diffusion(self, x: AnyArray) -> tuple[list[jax.Array], list[jax.Array]]:
        """For PDE+: the features that reach each diffusion block, and its noise scale there."""
        return self.network.diffusion(self.weights, self.network.to_units(self._checked(x)))[:2]

    def _at_once(self, x: jax.Array, key: jax.Array | None = None) -> jax.Array:
        t = None if self.time is None else jnp.full(len(x), self.time, x.dtype)
        return self.network.logits(self.weights, x, t, key)

    def _draw(self, x: AnyArray, *, key: jax.Array | None) -> jax.Array:
        x = self._checked(x)
        return _apply(self, x, None if key is None else keys.per_example(key, len(x)))

    def _checked(self, x: AnyArray) -> jax.Array:
        if is_frame(x) and self.origin is not None and self.origin.facts.encoding is not None:
            facts = self.origin.facts
            _, x = read_features(x, self.origin.reading, facts.columns, facts.class_names)
        x = x if isinstance(x, jax.Array) else np.asarray(x)
        expected = self.network.input_shape
        is_image = x.ndim == 4 and x.shape[3] in (1, 3)
        if x.shape[1:] != expected and not (self.network.any_size and is_image):
            raise ValueError(
                f"This model takes a batch of shape [B, {', '.join(map(str, expected))}], "
                f"got {list(x.shape)}." + (" Channels go last." if len(expected) == 3 else "")
            )
        if x.dtype == np.uint8 and len(expected) == 3:
            if self.bounds not in ((0, 1), (0, 255)):
                raise TypeError("This model takes floats, scaled as its training images were.")
            x = as_float(x) if self.bounds == (0, 1) else x.astype(np.float32)
        known = checks.concrete(x) if self.bounds == (0, 1) else None
        x = checks.inputs(x)
        # Noise and stencils step outside [0, 1] by design, but never this far.
        if known is not None and known.min() >= 0 and known.max() > 16:
            raise ValueError(
                f"x reaches {known.max():g}, but this model takes floats in [0, 1] or uint8. "
                "Divide by 255."
            )
        return x


@jax.jit
def _apply(fn: Classifier, x: jax.Array, row_keys: jax.Array | None) -> jax.Array:
    size = chunking.choose_size(None, len(x), x.size // len(x))
    x = fn.network.to_units(x)
    logits: jax.Array = chunking.map_rows(fn._at_once, x, row_keys, chunk_size=size)
    return logits


@jax.jit
def _predict(fn: Classifier, x: jax.Array) -> jax.Array:
    if not fn.is_random:
        return _apply(fn, x, None)
    draws = jax.lax.map(
        lambda key: _apply(fn, x, jnp.broadcast_to(key, len(x))),
        jax.random.split(jax.random.key(0), fn.num_draws),
    )
    return log_mean_probability(draws)
