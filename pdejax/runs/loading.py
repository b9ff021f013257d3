"""The classifier of a run folder."""

import os
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from pdejax._util import checks
from pdejax.methods import Method
from pdejax.models.classifier import Classifier
from pdejax.runs import items
from pdejax.runs.folder import Run


def last_step(run: Run, stage_name: str = "main") -> int:
    """The step of a stage's last checkpoint, with a warning if the stage is unfinished."""
    step = run.checkpoints(stage_name).latest_step()
    if step is None:
        raise ValueError(
            f"{run.folder} has no checkpoint of its {stage_name} stage. "
            "If its training was stopped, repeat the command to resume it."
        )
    if not run.is_finished(stage_name):
        warnings.warn(
            f"{run.folder} is unfinished: this is its {stage_name} stage at step {step}.",
            stacklevel=4,
        )
    return step


def restore(
    run: Run, stage_name: str = "main", num_draws: int | None = None, last: bool = False
) -> Classifier:
    """The network of a stage, at its last checkpoint. The method has the default `num_draws`."""
    num_draws = run.config.method.num_draws if num_draws is None else num_draws
    checks.count("num_draws", num_draws, minimum=0)
    network, step = run.config.network(run.data, stage_name), last_step(run, stage_name)
    weights = items.restore_weights(run.checkpoints(stage_name), step, network, last)
    origin = run.config.origin(run.data, stage_name)
    return Classifier(jax.tree.map(jnp.asarray, weights), network, num_draws, origin)


def load_model(
    workdir: str | os.PathLike[str],
    *,
    stage: str = "main",
    time: float | None = None,
    random: bool = False,
    num_draws: int | None = None,
    model: Any = None,
    method: Method | None = None,
    last: bool = False,
) -> Callable[..., jax.Array]:
    """The final classifier of a run, as `fn(x) -> logits`. It needs no data set.

    `fn` takes floats in input units, or uint8 images, and works under every JAX transformation.
    For a random network it is the log of the mean probability over fixed draws.

    Args:
        workdir: The run folder.
        stage: "main", or "base" for the network that a two-stage run began with.
        time: For a network with a time input, gives `g(·, time)` instead of `g(·, T)`.
        random: Gives a random network itself, `fn(x, *, key)`, for attacks and certificates.
        num_draws: The number of fixed draws; 0 turns the noise off. The default is 0 for PDE+,
            as in its paper, and 20 for the other random networks.
        model: The model of your own that the run trained, since a run folder holds no code.
        method: The method of your own that the run used, if its `adapt` changes the network.
        last: Gives the weights of the last step, rather than the best or the averaged ones.
    """
    checks.choice("stage", stage, ("main", "base"))
    run = Run.open(workdir).with_code(model, method)
    if stage == "base" and not run.config.has_base:
        raise ValueError(f"{run.folder} was trained in one stage; leave out stage='base'.")
    fn = restore(run, stage, num_draws, last)
    fn = fn if time is None else fn.at_time(time)
    if random and fn.network.noise is None:
        raise ValueError(f"The network of {run.folder} has no noise; leave out random=True.")
    return fn.random() if random else fn
