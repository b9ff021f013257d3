"""Our own architectures, by name."""

import dataclasses
import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from pdejax._util.trees import Path
from pdejax._util.types import PyTree
from pdejax.models.ensemble import Ensemble
from pdejax.models.imagenet_resnet import ImageNetResNet
from pdejax.models.layers import ImageNetwork
from pdejax.models.mlp import ResidualMLP
from pdejax.models.model import Weights
from pdejax.models.network import DIFFUSION, HEAD, KERNEL, OTHER, Network, Watched
from pdejax.models.noise import WATCHED
from pdejax.models.preactivation import PreActResNet
from pdejax.models.resnet import ResNet
from pdejax.models.vit import VisionTransformer, check_size

# Each name's module, and its sizes.
ARCHITECTURES: dict[str, tuple[type[ImageNetwork], dict[str, Any]]] = {
    **{f"resnet{6 * n + 2}": (ResNet, {"blocks": n}) for n in (1, 2, 3, 5, 7, 9, 18)},
    "resnet18": (ResNet, {"blocks": 2, "widths": (64, 128, 256, 512), "projection": True}),
    **{
        f"compact{6 * n + 2}": (ResNet, {"blocks": n, "widths": (32, 64, 128), "stem_stride": 2})
        for n in (1, 2)
    },
    "wide8": (
        ResNet,
        {"blocks": 1, "widths": (64, 128, 256), "stem_stride": 2, "averages": True, "head_grid": 4},
    ),
    "preact_resnet18": (PreActResNet, {"blocks": 2, "widths": (64, 64, 128, 256, 512)}),
    **{
        f"wrn{6 * n + 4}_{k}": (PreActResNet, {"blocks": n, "widths": (16, 16 * k, 32 * k, 64 * k)})
        for n, k in ((2, 4), (4, 4), (4, 10), (5, 10), (11, 16))
    },
    "imagenet_resnet18": (ImageNetResNet, {"blocks": (2, 2, 2, 2)}),
    "imagenet_resnet34": (ImageNetResNet, {"blocks": (3, 4, 6, 3)}),
    "imagenet_resnet50": (ImageNetResNet, {"blocks": (3, 4, 6, 3), "bottleneck": True}),
    **{
        f"vit_{size}16": (VisionTransformer, {"width": width})
        for size, width in (("tiny", 192), ("small", 384), ("base", 768))
    },
}
MODELS = ("mlp", *ARCHITECTURES)


@dataclasses.dataclass(frozen=True)
class Builtin(Network):
    """One of `MODELS`. It normalises its own input by `mean` and `std`.

    Attributes:
        num_networks: More than one makes it an ensemble.
    """

    model: str
    activation: str = "relu"
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    num_networks: int = 1
    tuned_convolution: bool = True
    bfloat16: bool = False

    returns_moments = spans_devices = True

    def __post_init__(self) -> None:
        if self.model != "mlp" and len(self.input_shape) != 3:
            raise ValueError(f"--model={self.model} needs images; use --model=mlp for vectors.")
        if self.model.startswith("vit"):
            check_size(*self.input_shape[:2])

    @property
    def module(self) -> nn.Module:
        members = tuple(self._member() for _ in range(self.num_networks))
        return members[0] if len(members) == 1 else Ensemble(members)

    def _member(self) -> nn.Module:
        shared = {name: getattr(self, name) for name in ("activation", "mean", "std", "noise")}
        if self.model == "mlp":
            return ResidualMLP(self.num_classes, **shared)
        shared |= {"axis_name": self.axis_name, "tuned": self.tuned_convolution}
        kind, sizes = ARCHITECTURES[self.model]
        return kind(self.num_classes, **sizes, **shared, bfloat16=self.bfloat16)

    @functools.partial(jax.jit, static_argnums=0)
    def init(self, key: jax.Array) -> Weights:
        x = jnp.zeros((1, *self.input_shape), jnp.float32)
        variables = self.module.init(key, x, self._times(x, None))
        return Weights(variables["params"], variables.get("batch_stats", {}))

    def _forward(
        self, weights: Weights, x: jax.Array, t: Any, row_keys: Any, train: bool
    ) -> tuple[jax.Array, PyTree]:
        logits, changed = self._call(weights, x, t, row_keys, train, ["batch_stats"])
        return logits, changed.get("batch_stats", {})

    def diffusion(
        self, weights: Weights, x: jax.Array, *, key: Any = None, train: bool = False
    ) -> Watched:
        t, train = self._times(x, None), train and not self.frozen
        _, seen = self._call(weights, self.to_raw(x), t, key, train, ["batch_stats", WATCHED])
        if WATCHED not in seen:
            return super().diffusion(weights, x)
        features, scales = zip(*seen[WATCHED]["blocks"], strict=True)
        return Watched(list(features), list(scales), seen.get("batch_stats", {}))

    def role(self, path: Path, leaf: jax.Array) -> str:
        if any(name.startswith("diffusion") for name in path):
            return DIFFUSION
        return HEAD if "head" in path else KERNEL if path[-1] == "kernel" else OTHER

    def warm_start(self, base: Weights) -> Weights:
        """The time is one more input channel, which gets zero weights."""

        def widen(target: jax.Array, source: jax.Array) -> jax.Array:
            missing = zip(target.shape, source.shape, strict=True)
            return jnp.pad(source, [(0, wanted - size) for wanted, size in missing])

        widened: Weights = jax.tree.map(widen, jax.eval_shape(self.init, jax.random.key(0)), base)
        return widened

    def _call(
        self, weights: Weights, x: jax.Array, t: Any, keys: Any, train: bool, mutable: list[str]
    ) -> tuple[jax.Array, Any]:
        variables = {"params": weights.params, "batch_stats": weights.state}
        return self.module.apply(variables, x, self._time_input(t), train, keys, mutable=mutable)
