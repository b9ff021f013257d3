"""A network by name, as pure functions of its parameters and batch statistics."""

import dataclasses
import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from pdejax._util.types import PyTree
from pdejax.models.ensemble import Ensemble
from pdejax.models.mlp import ResidualMLP
from pdejax.models.noise import DIFFUSION, Noise
from pdejax.models.resnet import ResNet

_RESNETS: dict[str, dict[str, Any]] = {
    **{f"resnet{6 * n + 2}": {"blocks": n} for n in (1, 2, 3, 5, 7, 9, 18)},
    "resnet18": {"blocks": 2, "widths": (64, 128, 256, 512), "projection": True},
    **{
        f"compact{6 * n + 2}": {"blocks": n, "widths": (32, 64, 128), "stem_stride": 2}
        for n in (1, 2)
    },
}
MODELS = ("mlp", *_RESNETS)


class Weights(NamedTuple):
    params: PyTree
    stats: PyTree


@dataclasses.dataclass(frozen=True)
class Network:
    """An architecture, without its weights. It is hashable, so `jit` takes it as static.

    Attributes:
        final_time: The time T at which a network with a time input classifies, else None.
        noise: What makes it a random network, if anything.
        num_networks: More than one makes it an ensemble.
        freeze_statistics: Whether training keeps the given statistics instead of the batch's.
        axis_name: The mapped axis over which a normalisation group is spread, if any.
    """

    model: str
    input_shape: tuple[int, ...]
    num_classes: int
    activation: str = "relu"
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    final_time: float | None = None
    noise: Noise | None = None
    num_networks: int = 1
    tuned_convolution: bool = True
    bfloat16: bool = False
    freeze_statistics: bool = False
    axis_name: str | None = None

    @property
    def module(self) -> nn.Module:
        members = tuple(self._member() for _ in range(self.num_networks))
        return members[0] if len(members) == 1 else Ensemble(members)

    def _member(self) -> nn.Module:
        shared = {name: getattr(self, name) for name in ("activation", "mean", "std", "noise")}
        if self.model == "mlp":
            return ResidualMLP(self.num_classes, **shared)
        shared |= {"axis_name": self.axis_name, "tuned": self.tuned_convolution}
        return ResNet(self.num_classes, **_RESNETS[self.model], **shared, bfloat16=self.bfloat16)

    @functools.partial(jax.jit, static_argnums=0)
    def init(self, key: jax.Array) -> Weights:
        x = jnp.zeros((1, *self.input_shape), jnp.float32)
        variables = self.module.init(key, x, self._times(x, None))
        return Weights(variables["params"], variables.get("batch_stats", {}))

    def apply(
        self,
        params: PyTree,
        stats: PyTree,
        x: jax.Array,
        t: jax.Array | None = None,
        *,
        key: jax.Array | None = None,
    ) -> jax.Array:
        """Logits under the given statistics, at `t` or else at the final time.

        `key` holds one key for each row. Without it, any noise is off.
        """
        variables = {"params": params, "batch_stats": stats}
        logits: Any = self.module.apply(variables, x, self._times(x, t), row_keys=key)
        return logits

    def apply_train(
        self,
        params: PyTree,
        stats: PyTree,
        x: jax.Array,
        t: jax.Array | None = None,
        *,
        key: jax.Array | None = None,
    ) -> tuple[jax.Array, PyTree]:
        """Logits under the statistics of this batch, and those statistics."""
        if self.freeze_statistics:
            return self.apply(params, stats, x, t, key=key), stats
        variables = {"params": params, "batch_stats": stats}
        logits, updated = self.module.apply(
            variables, x, self._times(x, t), train=True, row_keys=key, mutable="batch_stats"
        )
        return logits, updated.get("batch_stats", {})

    def diffusion(
        self,
        params: PyTree,
        stats: PyTree,
        x: jax.Array,
        *,
        key: jax.Array | None = None,
        train: bool = False,
    ) -> tuple[list[jax.Array], list[jax.Array]]:
        """The features that reach each diffusion block, and the noise scale that it gives them."""
        _, seen = self.module.apply(
            {"params": params, "batch_stats": stats},
            x,
            self._times(x, None),
            train=train and not self.freeze_statistics,
            row_keys=key,
            mutable=["batch_stats", DIFFUSION],
        )
        if DIFFUSION not in seen:
            raise ValueError("This network has no learned diffusion; only PDE+ has.")
        features, scales = zip(*seen[DIFFUSION]["blocks"], strict=True)
        return list(features), list(scales)

    def _times(self, x: jax.Array, t: jax.Array | None) -> jax.Array | None:
        if t is None and self.final_time is not None:
            return jnp.full(len(x), self.final_time, x.dtype)
        return t


def warm_start(fresh: Weights, base: Weights) -> Weights:
    """The base network's function, in a network that may have a time input, with zero weights."""

    def widen(target: jax.Array, source: jax.Array) -> jax.Array:
        return jnp.pad(
            source, [(0, n - m) for n, m in zip(target.shape, source.shape, strict=True)]
        )

    widened: Weights = jax.tree.map(widen, fresh, base)
    return widened
