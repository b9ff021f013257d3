"""Tries a user's model on a few inputs, so that a mistake in it shows before anything trains."""

import functools
import importlib
import inspect
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pdejax._util import checks, trees
from pdejax._util.types import Bounds
from pdejax.models.adapters import Adapter, adapter
from pdejax.models.builtin import MODELS
from pdejax.models.foreign import Foreign, diffusion_blocks
from pdejax.models.model import Weights

_ROWS = 4


def from_factory(name: str, num_classes: int | None = None) -> Any:
    """What `package.module:factory` makes. The factory gets `num_classes`, if it names it."""
    module, _, attribute = name.partition(":")
    try:
        factory = functools.reduce(getattr, attribute.split("."), importlib.import_module(module))
    except (ImportError, AttributeError) as error:
        raise ValueError(f"Cannot import {name}: {error}.") from error
    if adapter(factory) is not None or not callable(factory):
        return factory
    signature = inspect.signature(factory)
    given = {"num_classes": num_classes} if "num_classes" in signature.parameters else {}
    try:
        signature.bind(**given)
    except TypeError as error:
        raise ValueError(
            f"{name} must make the model from no argument, or from num_classes alone: {error}."
        ) from error
    return factory(**given)


def network_of(
    model: Any, input_shape: tuple[int, ...], num_classes: int | None, bounds: Bounds
) -> Foreign:
    """The network of a user's model. Without `num_classes`, the model's output decides it."""
    adapted = adapter(model)
    if adapted is None:
        advice = f" Pass an instance, {model.__name__}(...)." if isinstance(model, type) else ""
        raise ValueError(
            f"model must be one of {', '.join(MODELS)}, a Linen, NNX or Equinox module, or a "
            f"pdejax.Model(init, apply); got {model!r}.{advice}"
        )
    return _inspected(adapted, input_shape, num_classes, bounds)


def sample_inputs(input_shape: tuple[int, ...], bounds: Bounds) -> np.ndarray:
    """A few inputs, which are the same at every call and in every release."""
    size = _ROWS * int(np.prod(input_shape))
    shares = np.arange(size) ** 2 * (5**0.5 - 1) / 2 % 1
    low, high = bounds or (-1.0, 1.0)
    return (low + (high - low) * shares).reshape(_ROWS, *input_shape).astype(np.float32)


@functools.lru_cache(maxsize=8)
def _inspected(
    model: Adapter, input_shape: tuple[int, ...], num_classes: int | None, bounds: Bounds
) -> Foreign:
    def output(weights: Weights, x: Any, time: Any = 0.0, train: bool = False) -> Any:
        return model.apply(weights, x, jnp.full(len(x), time, x.dtype), None, train)[0]

    # The caller may be under `jit` or `pmap`, and these checks need values.
    with jax.core.eval_context(), diffusion_blocks(None) as calls:
        x = sample_inputs(input_shape, bounds)
        weights = model.init(jax.random.key(0), jnp.asarray(x))
        if not jax.tree.leaves(weights.params):
            raise ValueError("The model has no parameters to train.")
        shape = jax.eval_shape(output, weights, x)
        if isinstance(shape, tuple | list | dict):
            raise ValueError(
                f"The model must return its logits alone, but returns a {type(shape).__name__}. "
                "Wrap it in a model that picks them out."
            )
        found = checks.logits(shape, _ROWS, "The model")
        if num_classes not in (None, found):
            raise ValueError(
                f"The model returns {found} logits, but the data has {num_classes} classes. Give "
                f"its last layer {num_classes} outputs."
            )
        head = _last_layer(lambda params: output(Weights(params, weights.state), x), weights, found)

        # Weights that start at zero would hide what a model does, so the checks move them.
        moved = Weights(jax.tree.map(_nudged, weights.params), weights.state)
        run = jax.jit(output, static_argnames="train")
        logits, later, twins, training = (
            np.asarray(run(moved, rows, time, train=train), np.float32)
            for rows, time, train in (
                (x, 0.0, False),
                (x, 1.0, False),
                (x[[0, 0, 0, 1]], 0.0, False),
                (x[[0, 0, 0, 1]], 0.0, bool(jax.tree.leaves(weights.state))),
            )
        )
    _check_logits(logits, twins)
    return Foreign(
        model,
        input_shape,
        found,
        bounds=bounds,
        takes_time=not np.array_equal(logits, later),
        head=head,
        blocks=tuple(dict.fromkeys(call.path for call in calls if call.path)),
        always_noisy=_differ(training[0], training[1:3]),
    )


def _nudged(leaf: Any) -> Any:
    if not jnp.issubdtype(jnp.result_type(leaf), jnp.floating):
        raise TypeError(f"The model's parameters must be floats, got {jnp.result_type(leaf)}.")
    noise = 0.01 * np.random.default_rng(0).standard_normal(np.shape(leaf))
    return (np.asarray(leaf) + noise).astype(jnp.result_type(leaf))


def _check_logits(logits: np.ndarray, twins: np.ndarray) -> None:
    if not np.isfinite(logits).all():
        raise ValueError("The model returns NaN or infinity before any training.")
    if logits.min() >= 0 and np.allclose(logits.sum(1), 1, atol=5e-3):
        raise ValueError(
            "The model returns probabilities, but the losses and the attacks need logits. Remove "
            "its last softmax."
        )
    if _differ(logits[0], twins[:3]):
        raise ValueError(
            "In evaluation mode, the model's logits for one input depend on its place in the batch "
            "or on the other rows. Give the model an argument `train`, and use it to turn dropout "
            "off and to make BatchNorm use its running average."
        )


def _differ(row: np.ndarray, copies: np.ndarray) -> bool:
    return bool(np.abs(copies - row).max() > 1e-2 * np.abs(row).max() + 1e-6)


def _last_layer(fn: Any, weights: Weights, num_classes: int) -> frozenset[trees.Path]:
    """The last kernel that `fn` uses with an axis of classes, and any such arrays after it."""
    jaxpr, params = jax.make_jaxpr(fn)(weights.params).jaxpr, trees.by_path(weights.params)
    last_use = {id(var): index for index, step in enumerate(jaxpr.eqns) for var in step.invars}
    uses = {
        path: last_use.get(id(var), -1)
        for path, var in zip(params, jaxpr.invars, strict=True)
        if num_classes in np.shape(params[path])
    }
    kernels = [use for path, use in uses.items() if max(params[path].shape) < params[path].size]
    return frozenset(path for path, use in uses.items() if use >= max(kernels, default=0))
