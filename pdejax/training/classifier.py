"""A trained network as a plain function."""

import dataclasses
import functools
import os
import warnings

import jax
import jax.numpy as jnp
import numpy as np

from pdejax.data.dataset import as_float
from pdejax.models import Network, Weights
from pdejax.ops import checks, chunking
from pdejax.ops.types import AnyArray, Bounds
from pdejax.training.run_folder import Run


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Classifier:
    """`fn(x) -> logits`. It is a pytree, so `jit` can take it as an argument."""

    weights: Weights = dataclasses.field(repr=False)
    network: Network = dataclasses.field(metadata={"static": True})
    bounds: Bounds = dataclasses.field(metadata={"static": True})

    def __call__(self, x: AnyArray) -> jax.Array:
        x = x if isinstance(x, jax.Array) else np.asarray(x)
        expected = self.network.input_shape
        if x.shape[1:] != expected:
            raise ValueError(
                f"This model takes a batch of shape [B, {', '.join(map(str, expected))}], "
                f"got {list(x.shape)}." + (" Channels go last." if len(expected) == 3 else "")
            )
        x = checks.inputs(as_float(x) if len(expected) == 3 else x)
        known = checks.concrete(x) if self.bounds is not None else None
        # Noise and stencils step outside [0, 1] by design, but never this far.
        if known is not None and known.min() >= 0 and known.max() > 16:
            raise ValueError(
                f"x reaches {known.max():g}, but this model takes floats in [0, 1] or uint8. "
                "Divide by 255."
            )
        return _apply(self.network, self.weights, x)


@functools.partial(jax.jit, static_argnums=0)
def _apply(network: Network, weights: Weights, x: jax.Array) -> jax.Array:
    size = chunking.choose_size(None, len(x), x.size // len(x))
    logits: jax.Array = chunking.map_rows(lambda x: network.apply(*weights, x), x, chunk_size=size)
    return logits


def restore(run: Run, stage_name: str = "main") -> Classifier:
    """The network of a stage, at its last checkpoint."""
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
    return Classifier(jax.tree.map(jnp.asarray, weights), network, run.data.bounds)


def load_model(
    workdir: str | os.PathLike[str], *, stage: str = "main", time: float | None = None
) -> Classifier:
    """The final classifier of a run, as `fn(x) -> logits`. It needs no data set.

    `fn` takes floats in input units, or uint8 images, and works under every JAX transformation.

    Args:
        workdir: The run folder.
        stage: "main", or "base" for the natural network that a two-stage run began with.
        time: For a network with a time input, gives `g(·, time)` instead of `g(·, T)`.
    """
    checks.choice("stage", stage, ("main", "base"))
    run = Run.open(workdir)
    if stage == "base" and not run.config.method.needs_base:
        raise ValueError(f"{run.folder} was trained in one stage; leave out stage='base'.")
    fn = restore(run, stage)
    if time is None:
        return fn
    checks.non_negative("time", time)
    if fn.network.final_time is None:
        raise ValueError(f"The {stage} network of {run.folder} has no time input; leave out time.")
    return dataclasses.replace(fn, network=dataclasses.replace(fn.network, final_time=float(time)))
