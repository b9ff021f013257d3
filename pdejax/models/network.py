"""A model as the methods and the trainer see it, whichever library it was written in."""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from pdejax._util import keys
from pdejax._util.trees import Path
from pdejax._util.types import Bounds, PyTree
from pdejax.models.model import Weights
from pdejax.models.noise import Noise

# The roles of parameters. Muon treats each in its own way, `--init` replaces the head, and the
# coverage loss of PDE+ trains the diffusion.
KERNEL, HEAD, DIFFUSION, OTHER = "kernel", "head", "diffusion", "other"


class Watched(NamedTuple):
    """The features that reach each diffusion block, its noise scale there, and the new state."""

    features: list[jax.Array]
    scales: list[jax.Array]
    state: PyTree


@dataclasses.dataclass(frozen=True)
class Network(abc.ABC):
    """An architecture for one kind of input, without its weights. `jit` takes it as static.

    Attributes:
        bounds: The range of valid inputs.
        final_time: The time T at which a network with a time input classifies, else None.
        root_time: Whether a time input that pdejax supplies carries √t, rather than t.
        noise: What makes it a random network, if anything.
        frozen: Whether training keeps the state that it is given.
        axis_name: The mapped axis over which a normalisation group is spread, if any.
        any_size: Whether it takes grey or colour images of any size, not only `input_shape`.
        unit_sizes: For a table, the raw size of one unit of each feature. The network takes its
            inputs in these units, so that a method's one radius or noise suits every column.
    """

    model: Any
    input_shape: tuple[int, ...]
    num_classes: int
    _: dataclasses.KW_ONLY
    bounds: Bounds = None
    final_time: float | None = None
    root_time: bool = False
    noise: Noise | None = None
    frozen: bool = False
    axis_name: str | None = None
    any_size: bool = False
    unit_sizes: tuple[float, ...] | None = None

    # Whether a training pass returns the moments of its batch, rather than a running average. An
    # evaluation under those moments is then the very same function, and the step averages them.
    returns_moments: ClassVar[bool] = False
    # Whether each row's noise follows from that row's key alone.
    noise_by_row: ClassVar[bool] = True
    # Whether one normalisation group can be spread over several devices.
    spans_devices: ClassVar[bool] = False

    @abc.abstractmethod
    def init(self, key: jax.Array) -> Weights: ...

    @abc.abstractmethod
    def _forward(
        self, weights: Weights, x: jax.Array, t: Any, row_keys: Any, train: bool
    ) -> tuple[jax.Array, PyTree]: ...

    def apply(
        self,
        params: PyTree,
        state: PyTree,
        x: jax.Array,
        *,
        t: jax.Array | None = None,
        key: jax.Array | None = None,
        train: bool = False,
    ) -> tuple[jax.Array, PyTree]:
        """The logits, at the times `t` or else at the final time, and the new state.

        `key` is one key or one for each row. Without it, all noise is off.
        """
        row_keys = None if key is None else keys.per_example(key, len(x))
        if self.noise is not None and row_keys is not None:
            x = self.noise.perturb(keys.fold(row_keys, 0), x)
        x, train = self.to_raw(x), train and not self.frozen
        logits, new = self._forward(Weights(params, state), x, self._times(x, t), row_keys, train)
        return logits, new if train else state

    def to_units(self, x: Any) -> Any:
        return x if self.unit_sizes is None else x / np.array([self.unit_sizes], x.dtype)

    def to_raw(self, x: Any) -> Any:
        return x if self.unit_sizes is None else x * np.array([self.unit_sizes], x.dtype)

    def logits(
        self, weights: Weights, x: jax.Array, t: jax.Array | None = None, key: Any = None
    ) -> jax.Array:
        """The logits in evaluation mode."""
        return self.apply(*weights, x, t=t, key=key)[0]

    def diffusion(
        self, weights: Weights, x: jax.Array, *, key: Any = None, train: bool = False
    ) -> Watched:
        """One pass, as the diffusion blocks see it."""
        raise ValueError("This network has no learned diffusion; only PDE+ has.")

    def role(self, path: Path, leaf: jax.Array) -> str:
        """The role of the parameter at `path`."""
        return OTHER

    def output_axis(self, kernel: jax.Array) -> int:
        """The axis of a kernel that runs over its output features."""
        return kernel.ndim - 1

    def with_noise(self, noise: Noise) -> Self:
        return dataclasses.replace(self, noise=noise)

    def with_time(self, final_time: float) -> Self:
        return dataclasses.replace(self, final_time=float(final_time))

    def warm_start(self, base: Weights) -> Weights:
        """Weights that give, at every time, the function of the timeless network with `base`."""
        return base

    def _time_input(self, t: jax.Array | None) -> Any:
        return jnp.sqrt(t) if self.root_time and t is not None else t

    def _times(self, x: jax.Array, t: jax.Array | None) -> jax.Array | None:
        if t is None and self.final_time is not None:
            return jnp.full(len(x), self.final_time, x.dtype)
        return t
