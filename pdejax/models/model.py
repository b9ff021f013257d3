"""A model as two plain functions, and its weights."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from pdejax._util.types import PyTree


class Weights(NamedTuple):
    """The trained parameters, and the rest of a model's arrays, such as batch statistics."""

    params: PyTree
    state: PyTree

    @property
    def stats(self) -> PyTree:
        """Another name for `state`."""
        return self.state


@dataclasses.dataclass(frozen=True)
class Model:
    """A classifier of your own, as two pure functions of a batch `x`.

    Without state, `init(key, x) -> params` and `apply(params, x) -> logits`. With state, such as
    batch statistics, `init(key, x) -> (params, state)` and
    `apply(params, state, x) -> (logits, new_state)`.

    `apply` also gets each of these keywords that its signature names:

    - `train`: whether this is a training pass. If it is false, each row's logits must depend on
      that row alone.
    - `key`: one random key, for dropout.
    - `t`: the `[B]` times, for the heat methods. A model without `t` is given a time input.

    Examples:
        >>> import jax.numpy as jnp
        >>> linear = Model(lambda key, x: jnp.zeros((x.shape[1], 2)), lambda w, x: x @ w)
    """

    init: Callable[..., Any]
    apply: Callable[..., Any]

    def __post_init__(self) -> None:
        if not (callable(self.init) and callable(self.apply)):
            raise TypeError("Model takes two functions: init(key, x) and apply(params, x).")
