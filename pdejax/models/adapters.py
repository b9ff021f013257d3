"""Linen, NNX and Equinox modules and `Model`s, each behind the same two functions."""

import abc
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from pdejax._util.types import PyTree
from pdejax.models.model import Model, Weights

# The usual names of the argument that tells training from evaluation, and its value in training.
_MODES = {
    **dict.fromkeys(("train", "training", "is_training"), True),
    **dict.fromkeys(("deterministic", "use_running_average", "inference"), False),
}


class Adapter(abc.ABC):
    """A model of any library. Two adapters are equal if they hold the same object.

    Attributes:
        source: The user's own object.
        has_weights: Whether `init` gives weights that the object came with.
        outputs_first: Whether a kernel's first axis runs over its outputs, rather than its last.
    """

    has_weights = True
    outputs_first = False

    def __init__(self, source: Any) -> None:
        self.source = source

    @abc.abstractmethod
    def init(self, key: jax.Array, x: jax.Array) -> Weights: ...

    @abc.abstractmethod
    def apply(
        self, weights: Weights, x: jax.Array, t: jax.Array, key: Any, train: bool
    ) -> tuple[Any, PyTree]:
        """The output and the new state. Without a key, dropout is off even in training."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Adapter) and self.source is other.source

    def __hash__(self) -> int:
        return id(self.source)

    def __repr__(self) -> str:
        return type(self.source).__name__


def adapter(model: Any) -> Adapter | None:
    """The adapter of `model`, or None if it is no model. It imports no library to find out."""

    def is_module(value: Any, library: str) -> bool:
        return library in sys.modules and isinstance(value, sys.modules[library].Module)

    if isinstance(model, Model):
        return _Functions(model)
    if isinstance(model, nn.Module):
        return _Linen(model)
    if is_module(model, "flax.nnx"):
        return _Nnx(model)
    if is_module(model[0] if isinstance(model, tuple) and len(model) == 2 else model, "equinox"):
        return _Equinox(model)
    return None


def _keywords(fn: Callable[..., Any], t: Any, key: Any, train: bool) -> dict[str, Any]:
    """Those of the time, the key and the mode that `fn` names."""
    names = inspect.signature(fn).parameters
    if key is None and "key" in names and names["key"].default is not None:
        key = jax.random.key(0)
    offered = {"t": t, "key": key} | {name: train == value for name, value in _MODES.items()}
    return {name: value for name, value in offered.items() if name in names}


class _Functions(Adapter):
    has_weights = False

    def __init__(self, source: Model) -> None:
        super().__init__(source)
        positional = [
            each
            for each in inspect.signature(source.apply).parameters.values()
            if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
            and each.default is each.empty
            and each.name not in ("t", "key", *_MODES)
        ]
        self._has_state = len(positional) > 2

    def init(self, key: jax.Array, x: jax.Array) -> Weights:
        made = self.source.init(key, x)
        return (
            Weights(*_pair(made, "init", "(params, state)"))
            if self._has_state
            else Weights(made, {})
        )

    def apply(
        self, weights: Weights, x: jax.Array, t: jax.Array, key: Any, train: bool
    ) -> tuple[Any, PyTree]:
        apply = functools.partial(self.source.apply, **_keywords(self.source.apply, t, key, train))
        if self._has_state:
            return _pair(apply(*weights, x), "apply", "(logits, new_state)")
        return apply(weights.params, x), {}


def _pair(value: Any, name: str, wanted: str) -> tuple[Any, Any]:
    if not isinstance(value, tuple) or len(value) != 2:
        raise TypeError(f"This Model's apply takes a state, so its {name} must return {wanted}.")
    return value


class _Linen(Adapter):
    """The state is every collection but `params`. A bound module brings its own variables."""

    def __init__(self, source: nn.Module) -> None:
        super().__init__(source)
        self.has_weights = source.scope is not None
        unbound: tuple[Any, Any] = source.unbind() if self.has_weights else (source, None)
        self._module, self._variables = unbound

    def init(self, key: jax.Array, x: jax.Array) -> Weights:
        def init(key: jax.Array, x: jax.Array) -> Any:
            keywords = _keywords(self._module.__call__, jnp.zeros(len(x)), None, train=False)
            return self._in_mode(False).init(key, x, **keywords)

        variables = dict(self._variables or jax.jit(init)(key, x))
        return Weights(variables.pop("params", {}), variables)

    def apply(
        self, weights: Weights, x: jax.Array, t: jax.Array, key: Any, train: bool
    ) -> tuple[Any, PyTree]:
        def skip_dropout(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            is_dropout = (
                isinstance(context.module, nn.Dropout) and context.method_name == "__call__"
            )
            return args[0] if is_dropout and key is None else call(*args, **kwargs)

        with nn.intercept_methods(skip_dropout):
            output, changed = self._in_mode(train).apply(
                {"params": weights.params, **weights.state},
                x,
                **_keywords(self._module.__call__, t, key, train),
                rngs=jax.random.key(0) if key is None else key,  # Every stream falls back on it.
                mutable=list(weights.state),
            )
        return output, dict(changed)

    def _in_mode(self, train: bool) -> Any:
        """For a module that has its mode as an attribute."""
        names = _MODES.keys() & self._module.__dataclass_fields__.keys()
        return self._module.clone(**{name: train == _MODES[name] for name in names})


class _Nnx(Adapter):
    """The weights are pure dictionaries, which `nnx.update` takes. The module is never changed."""

    def __init__(self, source: Any) -> None:
        from flax import nnx

        super().__init__(source)
        parts: Any = nnx.split(nnx.clone(source), nnx.Param, nnx.RngState, ...)
        self._graph, self._params, self._rngs, self._rest = parts

    def init(self, key: jax.Array, x: jax.Array) -> Weights:
        from flax import nnx

        return Weights(nnx.to_pure_dict(self._params), nnx.to_pure_dict(self._rest))

    def apply(
        self, weights: Weights, x: jax.Array, t: jax.Array, key: Any, train: bool
    ) -> tuple[Any, PyTree]:
        from flax import nnx

        module = nnx.merge(self._graph, self._params, self._rngs, self._rest, copy=True)
        nnx.update(module, *weights)
        (module.train if train else module.eval)()
        if key is None:
            module.set_attributes(deterministic=True, raise_if_not_found=False)
        else:
            for index, stream in enumerate(nnx.to_flat_state(nnx.state(module, nnx.RngKey)).leaves):
                fresh = jax.random.split(jax.random.fold_in(key, index), stream.shape)
                stream[...] = fresh
        output = module(x, **_keywords(module.__call__, t, key, train))
        rest = nnx.state(module, nnx.Not(nnx.Any(nnx.Param, nnx.RngState, nnx.Intermediate)))
        return output, nnx.to_pure_dict(rest)

    # An NNX module can be changed in place, so the same object need not be the same model.
    __eq__, __hash__ = object.__eq__, object.__hash__


class _Equinox(Adapter):
    """A module of one example, or the pair that `eqx.nn.make_with_state` gives."""

    outputs_first = True

    def __init__(self, source: Any) -> None:
        import equinox as eqx

        super().__init__(source)
        module, self._state = source if isinstance(source, tuple) else (source, None)
        self._params, self._static = eqx.partition(module, eqx.is_inexact_array)
        norms = self._layers(module, eqx.nn.BatchNorm)
        if norms and self._state is None:
            raise TypeError(
                "An Equinox model with BatchNorm needs its state: pass the pair "
                "model=eqx.nn.make_with_state(Net)(...)."
            )
        self._axis_name = norms[0].axis_name if norms else "batch"

    def init(self, key: jax.Array, x: jax.Array) -> Weights:
        return Weights(self._params, {} if self._state is None else self._state)

    def apply(
        self, weights: Weights, x: jax.Array, t: jax.Array, key: Any, train: bool
    ) -> tuple[Any, PyTree]:
        import equinox as eqx

        module = eqx.nn.inference_mode(eqx.combine(weights.params, self._static), not train)
        if key is None and self._layers(module, eqx.nn.Dropout):
            flags = lambda m: [layer.inference for layer in self._layers(m, eqx.nn.Dropout)]  # noqa: E731
            module = eqx.tree_at(flags, module, replace_fn=lambda _: True)

        def one(x: jax.Array, t: jax.Array, key: jax.Array) -> tuple[Any, PyTree]:
            keywords = _keywords(module.__call__, t, key, train)
            if self._state is None:
                return module(x, **keywords), {}
            state = jax.tree.map(lambda leaf: leaf, weights.state)  # Each use spends a State.
            return module(x, state, **keywords)

        row_keys = jax.random.split(jax.random.key(0) if key is None else key, len(x))
        return jax.vmap(one, out_axes=(0, None), axis_name=self._axis_name)(x, t, row_keys)

    @staticmethod
    def _layers(module: Any, kind: type) -> list[Any]:
        nodes = jax.tree.leaves(module, is_leaf=lambda node: isinstance(node, kind))
        return [node for node in nodes if isinstance(node, kind)]
