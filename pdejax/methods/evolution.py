"""What the methods share whose network `g(x, t)` starts, at t = 0, from a base network."""

import abc
import dataclasses
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np

from pdejax.data import Split
from pdejax.data.dataset import principal_factor
from pdejax.methods.method import Method
from pdejax.methods.natural import Natural


@dataclasses.dataclass(frozen=True)
class Evolution(Method):
    """A method with a base stage before its own.

    Attributes:
        base: The base network, `fn(x) -> logits`, as a pytree.
    """

    base: Any = dataclasses.field(
        default=None, repr=False, compare=False, kw_only=True, metadata={"static": False}
    )

    # The methods whose runs can lend it a base network.
    lenders: ClassVar[tuple[str, ...]] = ("natural", "heat", "anisotropic")

    def base_method(self) -> Method:
        """What trains the base network."""
        return Natural()

    @abc.abstractmethod
    def equation(self, input_shape: tuple[int, ...]) -> dict[str, Any]:
        """The coefficients, as `feynman_kac` takes them."""


def data_factor(train: Split | None, rank: int) -> np.ndarray:
    """L, such that `L Lᵀ` is the data's leading covariance, scaled to the trace of the identity."""
    if train is None:
        raise ValueError("This diffusion follows the covariance of the training set; pass data=.")
    factor = principal_factor(train, rank)
    return np.asarray(factor / np.sqrt(np.square(factor).sum(-1).mean()))


def along_data(diffusion: float, share: float, factor: Any) -> dict[str, Any]:
    """The coefficients of `D = diffusion · ((1 − share) I + share · factor factorᵀ)`."""
    return {
        "diffusion": diffusion * (1 - share),
        "diffusion_factor": jnp.sqrt(diffusion * share) * factor,
    }
