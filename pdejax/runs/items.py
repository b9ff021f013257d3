"""The items of a checkpoint. docs/runs.md describes them."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pdejax._util import trees
from pdejax._util.types import PyTree
from pdejax.models import Network, Weights
from pdejax.models.classifier import Classifier
from pdejax.models.inspection import sample_inputs
from pdejax.runs.checkpoints import Checkpoints
from pdejax.training.journal import Best
from pdejax.training.step import State


def save_state(checkpoints: Checkpoints, state: State, best: Best | None, probe: bool) -> None:
    items = _training_items(state)
    if best is not None:
        items |= {"best": _item(best.weights), "choice": _choice(best.score, best.step)}
    if probe:
        chosen = state.classifier.weights if best is None else best.weights
        items["probe"] = _probe(state.network, chosen)
    checkpoints.save(int(state.step), items)


def save_classifier(checkpoints: Checkpoints, fn: Classifier, probe: bool) -> None:
    """A network from elsewhere, as step 0."""
    probes = {"probe": _probe(fn.network, fn.weights)} if probe else {}
    checkpoints.save(0, {"weights": _item(fn.weights), **probes})


def restore_state(checkpoints: Checkpoints, step: int, like: State) -> tuple[State, Best | None]:
    chosen = restore_weights(checkpoints, step, like.network)
    items = {k: checkpoints.restore(step, k, v) for k, v in _training_items(like).items()}
    counter: Any = np.int32(step)
    state = dataclasses.replace(
        like,
        step=counter,
        weights=_weights(items["weights"]),
        optimizer=items["optimizer"]["state"],
        method=items["optimizer"]["side"],
        average=items["average"] and _weights(items["average"]),
    )
    if not checkpoints.has(step, "best"):
        return state, None
    choice = checkpoints.restore(step, "choice", _choice(0.0, 0))
    return state, Best(chosen, float(choice["score"]), int(choice["step"]))


def restore_weights(
    checkpoints: Checkpoints, step: int, network: Network, last: bool = False
) -> Weights:
    """The weights that a run classifies by, or with `last` those of its last step."""
    like = _item(jax.eval_shape(network.init, jax.random.key(0)))
    weights = _weights(checkpoints.restore(step, _chosen(checkpoints, step), like))
    if checkpoints.has(step, "probe"):
        then, now = checkpoints.read(step, "probe")["logits",], _probe(network, weights)["logits"]
        if not np.abs(now - then).max() <= 1e-2 * np.abs(then).max() + 1e-5:
            raise ValueError(
                f"With the weights in {checkpoints.folder}, this model gives other logits than the "
                "one that was trained. Give the very model and method of that run."
            )
    return _weights(checkpoints.restore(step, "weights", like)) if last else weights


def read_weights(checkpoints: Checkpoints, step: int) -> dict[trees.Path, np.ndarray]:
    """The leaves of the `Weights` that a run classifies by. It needs no network."""
    leaves = checkpoints.read(step, _chosen(checkpoints, step)).items()
    return {("state" if kind == "stats" else kind, *path): leaf for (kind, *path), leaf in leaves}


def _chosen(checkpoints: Checkpoints, step: int) -> str:
    return next((name for name in ("best", "average") if checkpoints.has(step, name)), "weights")


def _training_items(state: State) -> dict[str, PyTree]:
    return {
        "weights": _item(state.weights),
        "optimizer": {"state": state.optimizer, "side": state.method},
        "average": state.average and _item(state.average),
    }


def _item(weights: Weights) -> dict[str, PyTree]:
    return {"params": weights.params, "stats": weights.state}


def _weights(item: dict[str, PyTree]) -> Weights:
    return Weights(item["params"], item["stats"])


def _choice(score: float, step: int) -> dict[str, np.ndarray]:
    return {"score": np.array(score), "step": np.array(step)}


def _probe(network: Network, weights: Weights) -> dict[str, np.ndarray]:
    """Logits on fixed inputs. They tell whether a model that is given again is the same one."""
    x = jnp.asarray(sample_inputs(network.input_shape, network.bounds))
    return {"logits": np.asarray(Classifier(weights, network)(x))}
