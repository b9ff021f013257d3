"""A trained network as a plain function."""

import dataclasses
import functools
import os
import warnings
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from pdejax._util import checks, chunking, keys
from pdejax._util.losses import log_mean_probability
from pdejax._util.types import AnyArray, Bounds
from pdejax.data.dataset import as_float
from pdejax.models import Network, Weights
from pdejax.training.run_folder import Run


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Classifier:
    """`fn(x) -> logits`. It is a pytree, so `jit` can take it as an argument.

    A random network gives the log of its mean probability over `num_draws` fixed draws, which
    are the same for every row and every call. With no draws its noise is off.
    """

    weights: Weights = dataclasses.field(repr=False)
    network: Network = dataclasses.field(metadata={"static": True})
    bounds: Bounds = dataclasses.field(metadata={"static": True})
    num_draws: int = dataclasses.field(default=0, metadata={"static": True})

    def __call__(self, x: AnyArray) -> jax.Array:
        return _predict(self.network, self.num_draws, self.weights, self._checked(x))

    @property
    def is_random(self) -> bool:
        return self.network.noise is not None and self.num_draws > 0

    def at_time(self, time: float) -> "Classifier":
        network = dataclasses.replace(self.network, final_time=float(time))
        return dataclasses.replace(self, network=network)

    def random(self) -> Callable[..., jax.Array]:
        """The random network itself, `fn(x, *, key)`, with fresh noise for each row."""
        return jax.tree_util.Partial(Classifier._draw, self)

    def noiseless(self) -> Callable[..., jax.Array]:
        return jax.tree_util.Partial(Classifier._draw, self, key=None)

    def diffusion(self, x: AnyArray) -> tuple[list[jax.Array], list[jax.Array]]:
        """For PDE+: the features that reach each diffusion block, and its noise scale there."""
        return self.network.diffusion(*self.weights, self._checked(x))

    def _draw(self, x: AnyArray, *, key: jax.Array | None) -> jax.Array:
        x = self._checked(x)
        return _apply(
            self.network, self.weights, x, None if key is None else keys.per_example(key, len(x))
        )

    def _checked(self, x: AnyArray) -> jax.Array:
        x = x if isinstance(x, jax.Array) else np.asarray(x)
        expected = self.network.input_shape
        if x.shape[1:] != expected:
            raise ValueError(
                f"This model takes a batch of shape [B, {', '.join(map(str, expected))}], "
                f"got {list(x.shape)}." + (" Channels go last." if len(expected) == 3 else "")
            )
        if x.dtype == np.uint8 and len(expected) == 3:
            if self.bounds not in ((0, 1), (0, 255)):
                raise TypeError("This model takes floats, scaled as its training images were.")
            x = as_float(x) if self.bounds == (0, 1) else x.astype(np.float32)
        x = checks.inputs(x)
        known = checks.concrete(x) if self.bounds == (0, 1) else None
        # Noise and stencils step outside [0, 1] by design, but never this far.
        if known is not None and known.min() >= 0 and known.max() > 16:
            raise ValueError(
                f"x reaches {known.max():g}, but this model takes floats in [0, 1] or uint8. "
                "Divide by 255."
            )
        return x


@functools.partial(jax.jit, static_argnums=0)
def _apply(
    network: Network, weights: Weights, x: jax.Array, row_keys: jax.Array | None
) -> jax.Array:
    size = chunking.choose_size(None, len(x), x.size // len(x))
    logits: jax.Array = chunking.map_rows(
        lambda x, key: network.apply(*weights, x, key=key), x, row_keys, chunk_size=size
    )
    return logits


@functools.partial(jax.jit, static_argnums=(0, 1))
def _predict(network: Network, num_draws: int, weights: Weights, x: jax.Array) -> jax.Array:
    if network.noise is None or num_draws == 0:
        return _apply(network, weights, x, None)
    draws = jax.lax.map(
        lambda key: _apply(network, weights, x, jnp.broadcast_to(key, len(x))),
        jax.random.split(jax.random.key(0), num_draws),
    )
    return log_mean_probability(draws)


def restore(run: Run, stage_name: str = "main", num_draws: int | None = None) -> Classifier:
    """The network of a stage, at its last checkpoint. The method has the default `num_draws`."""
    num_draws = run.config.method.num_draws if num_draws is None else num_draws
    checks.count("num_draws", num_draws, minimum=0)
    network = run.network if stage_name == "main" else run.base_network
    checkpoints = run.checkpoints(stage_name)
    step = checkpoints.latest_step()
    if step is None:
        raise ValueError(
            f"{run.folder} has no checkpoint of its {stage_name} stage. "
            "If its training was stopped, repeat the command to resume it."
        )
    if not run.is_finished(stage_name):
        warnings.warn(
            f"{run.folder} is unfinished: this is its {stage_name} stage at step {step}.",
            stacklevel=3,
        )
    weights = checkpoints.restore_weights(step, jax.eval_shape(network.init, jax.random.key(0)))
    return Classifier(jax.tree.map(jnp.asarray, weights), network, run.data.bounds, num_draws)


def load_model(
    workdir: str | os.PathLike[str],
    *,
    stage: str = "main",
    time: float | None = None,
    random: bool = False,
    num_draws: int | None = None,
) -> Callable[..., jax.Array]:
    """The final classifier of a run, as `fn(x) -> logits`. It needs no data set.

    `fn` takes floats in input units, or uint8 images, and works under every JAX transformation.
    For a random network it is the log of the mean probability over fixed draws.

    Args:
        workdir: The run folder.
        stage: "main", or "base" for the natural network that a two-stage run began with.
        time: For a network with a time input, gives `g(·, time)` instead of `g(·, T)`.
        random: Gives a random network itself, `fn(x, *, key)`, for attacks and certificates.
        num_draws: The number of fixed draws; 0 turns the noise off. The default is 0 for PDE+,
            as in its paper, and 20 for the other random networks.
    """
    checks.choice("stage", stage, ("main", "base"))
    run = Run.open(workdir)
    if stage == "base" and not run.config.method.needs_base:
        raise ValueError(f"{run.folder} was trained in one stage; leave out stage='base'.")
    fn = restore(run, stage, num_draws)
    if time is not None:
        checks.non_negative("time", time)
        if fn.network.final_time is None:
            raise ValueError(
                f"The {stage} network of {run.folder} has no time input; leave out time."
            )
        fn = fn.at_time(time)
    if random and fn.network.noise is None:
        raise ValueError(f"The network of {run.folder} has no noise; leave out random=True.")
    return fn.random() if random else fn
