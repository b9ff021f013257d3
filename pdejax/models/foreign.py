"""A user's model as a `Network`: with a time input, and with its diffusion blocks under control."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from pdejax._util import keys
from pdejax._util.rows import per_row
from pdejax._util.trees import Path
from pdejax._util.types import PyTree
from pdejax.kernels.foreign_convs import with_fast_convolutions
from pdejax.models.adapters import Adapter
from pdejax.models.diffusion import DiffusionBlock
from pdejax.models.model import Weights
from pdejax.models.network import DIFFUSION, HEAD, KERNEL, OTHER, Network, Watched
from pdejax.models.noise import Noise


@dataclasses.dataclass(frozen=True)
class Foreign(Network):
    """`inspection.network_of` makes one, once it has checked the model.

    Under a heat method, a model that takes no time becomes `model(x + t·b)`. Its parameters are
    then `{"model": ..., "time_shift": b}`, where b is shaped like one input and starts at zero.

    Attributes:
        takes_time: Whether the model's logits depend on its own argument `t`.
        head: The paths of the last layer's parameters.
        blocks: The paths of its `DiffusionBlock`s.
        always_noisy: Whether a training pass gives each row its own noise, even without a key.
    """

    model: Adapter
    takes_time: bool = False
    head: frozenset[Path] = frozenset()
    blocks: tuple[Path, ...] = ()
    always_noisy: bool = False

    noise_by_row = False

    def init(self, key: jax.Array) -> Weights:
        x = jnp.zeros((2, *self.input_shape), jnp.float32)
        return self.warm_start(jax.tree.map(jnp.asarray, self.model.init(key, x)))

    def warm_start(self, base: Weights) -> Weights:
        if not self._shifts:
            return base
        shift = jnp.zeros(self.input_shape, jnp.float32)
        return Weights({"model": base.params, "time_shift": shift}, base.state)

    def _forward(
        self, weights: Weights, x: jax.Array, t: Any, row_keys: Any, train: bool
    ) -> tuple[jax.Array, PyTree]:
        if train and t is not None and self.always_noisy:
            raise ValueError(
                "The heat methods compare nearby points of one function, but this model's dropout "
                "gives each row its own noise. Declare key=None in its signature and leave the "
                "noise out when key is None, or pass freeze_statistics=True."
            )
        key = jax.random.fold_in(row_keys[0], 1) if train and row_keys is not None else None
        forward = with_fast_convolutions(lambda x: self._call(weights, x, t, key, train))
        with diffusion_blocks(row_keys if self._diffuses else None):
            logits, state = forward(x)
        return logits, state

    def diffusion(
        self, weights: Weights, x: jax.Array, *, key: Any = None, train: bool = False
    ) -> Watched:
        if not self._diffuses:
            return super().diffusion(weights, x)

        def watch(x: jax.Array) -> Watched:
            with diffusion_blocks(key, watch=True) as seen:
                _, state = self._call(weights, x, None, None, train and not self.frozen)
            return Watched([call.features for call in seen], [call.scale for call in seen], state)

        return Watched(*with_fast_convolutions(watch)(self.to_raw(x)))

    def with_noise(self, noise: Noise) -> Self:
        if noise.needs_blocks:
            raise ValueError(
                "This method puts its noise inside the residual blocks of pdejax's own networks, "
                "so it cannot train a model of your own. Use model='resnet20' or 'mlp', or a "
                "method such as smoothing, gaussian or pde_plus."
            )
        if noise.has_layers and not self.blocks:
            raise ValueError(
                "PDE+ trains the pdejax.DiffusionBlock layers of a model, and this model calls "
                "none. In a Linen module, add `h, _ = pdejax.DiffusionBlock()(h)` after each stage."
            )
        return super().with_noise(noise)

    def role(self, path: Path, leaf: jax.Array) -> str:
        if self._shifts:
            wrapper, path = path[0], path[1:]
            if wrapper == "time_shift":
                return OTHER
        if any(
            path[i : i + len(block)] == block for block in self.blocks for i in range(len(path))
        ):
            return DIFFUSION
        if path in self.head:
            return HEAD
        return KERNEL if sum(size > 1 for size in leaf.shape) > 1 else OTHER

    def output_axis(self, kernel: jax.Array) -> int:
        return 0 if self.model.outputs_first else kernel.ndim - 1

    @property
    def _shifts(self) -> bool:
        return self.final_time is not None and not self.takes_time

    @property
    def _diffuses(self) -> bool:
        return self.noise is not None and self.noise.has_layers

    def _call(
        self, weights: Weights, x: jax.Array, t: Any, key: Any, train: bool
    ) -> tuple[jax.Array, PyTree]:
        if self._shifts:
            x = x + per_row(self._time_input(t), x) * weights.params["time_shift"][None]
            weights = Weights(weights.params["model"], weights.state)
        t = jnp.zeros(len(x), x.dtype) if t is None else t
        logits, state = self.model.apply(weights, x, t, key, train)
        return logits.astype(jnp.promote_types(logits.dtype, jnp.float32)), state


@dataclasses.dataclass(frozen=True)
class Call:
    """One call of a `DiffusionBlock`."""

    path: Path
    features: jax.Array
    scale: jax.Array


@contextlib.contextmanager
def diffusion_blocks(row_keys: Any, watch: bool = False) -> Iterator[list[Call]]:
    """Gives each `DiffusionBlock` that the body calls its keys, and lists the calls.

    Without keys the blocks add no noise. With `watch`, no gradient flows back from a block's
    input, so that each block answers for its own coverage.
    """
    calls: list[Call] = []

    def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        if not isinstance(context.module, DiffusionBlock) or context.method_name != "__call__":
            return call(*args, **kwargs)
        features = jax.lax.stop_gradient(args[0]) if watch else args[0]
        key = None if row_keys is None else keys.fold(row_keys, 2**16 + len(calls))
        noisy, scale = call(features, **{**kwargs, "key": key})
        calls.append(Call(context.module.path, features, scale))
        return noisy, scale

    with nn.intercept_methods(intercept):
        yield calls
