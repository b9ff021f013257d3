"""The Orbax checkpoints of one stage."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from pdejax.models import Weights
from pdejax.ops.types import PyTree
from pdejax.training.step import State

_KEPT = 2


class Checkpoints:
    """Folders named by step, each with the items `weights` and `optimizer`.

    Both hold host arrays, so they open on any number and kind of devices.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()  # Orbax fails in the background on a relative path.

    def latest_step(self) -> int | None:
        """A save is renamed to its step only once it is whole."""
        names = (path.name for path in self._folder.glob("*"))
        return max((int(name) for name in names if name.isdecimal()), default=None)

    def save(self, step: int, weights: Weights, optimizer: PyTree = None) -> None:
        items = {"weights": ocp.args.StandardSave(jax.device_get(weights._asdict()))}
        if optimizer is not None:
            items["optimizer"] = ocp.args.StandardSave(jax.device_get({"state": optimizer}))
        options = ocp.CheckpointManagerOptions(
            preservation_policy=ocp.checkpoint_managers.LatestN(_KEPT),
            enable_async_checkpointing=False,
            cleanup_tmp_directories=True,
        )
        with ocp.CheckpointManager(self._folder, options=options) as manager:
            if not manager.save(step, args=ocp.args.Composite(**items)):
                raise OSError(f"Step {step} was not saved: {self._folder} holds a later one.")

    def restore_weights(self, step: int, like: Weights) -> Weights:
        return Weights(**self._restore(step, weights=like._asdict())["weights"])

    def restore_state(self, step: int, like: State) -> State:
        items = self._restore(
            step, weights=like.weights._asdict(), optimizer={"state": like.optimizer}
        )
        counter: Any = np.int32(step)
        return State(counter, Weights(**items["weights"]), items["optimizer"]["state"])

    def _restore(self, step: int, **likes: PyTree) -> Any:
        targets = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), likes)
        args = {name: ocp.args.StandardRestore(target) for name, target in targets.items()}
        try:
            with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as reader:
                return reader.restore(self._folder / str(step), args=ocp.args.Composite(**args))
        except Exception as error:  # Orbax and TensorStore raise many kinds.
            raise ValueError(
                f"The checkpoint {self._folder / str(step)} is damaged or does not fit config.json "
                f"({type(error).__name__}). Move it away to go on from the one before."
            ) from error
