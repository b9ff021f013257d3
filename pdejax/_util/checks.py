"""Argument checks. Shapes and types are always checked, values wherever they are concrete."""

import difflib
import numbers
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pdejax._util.types import AnyArray, FeatureBounds, PerFeature, Scalar


def concrete(value: Any) -> np.ndarray | None:
    """The value on the host, or None while it is being traced."""
    return None if isinstance(value, jax.core.Tracer) else np.asarray(value)


def all_concrete(tree: Any) -> bool:
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def _number(name: str, value: Scalar) -> float | None:
    if np.ndim(value) != 0:
        raise ValueError(f"{name} must be one number, got an array of shape {np.shape(value)}.")
    known = concrete(value)
    if known is None:
        return None
    if not jnp.issubdtype(known.dtype, jnp.number):
        raise TypeError(f"{name} must be a number, got {value!r}.")
    return float(known)


def positive(name: str, value: Scalar) -> None:
    number = _number(name, value)
    if number is not None and not 0 < number < np.inf:
        raise ValueError(f"{name} must be positive and finite, got {number:g}.")


def non_negative(name: str, value: Scalar) -> None:
    number = _number(name, value)
    if number is not None and not 0 <= number < np.inf:
        raise ValueError(f"{name} must be finite and not negative, got {number:g}.")


def _per_feature(name: str, value: PerFeature, shape: tuple[int, ...]) -> PerFeature:
    """One number as it is, or else an array that broadcasts against an example of this `shape`."""
    if np.ndim(value) == 0 or not shape:
        _number(name, value)  # type: ignore[arg-type]
        return value
    array = value if isinstance(value, jax.Array) else np.asarray(value)
    if not jnp.issubdtype(array.dtype, jnp.number):
        raise TypeError(f"{name} must hold numbers, got {array.dtype}.")
    sizes = zip(reversed(array.shape), reversed(shape), strict=False)
    if array.ndim > len(shape) or any(given not in (1, size) for given, size in sizes):
        raise ValueError(
            f"{name} has shape {array.shape}, which does not broadcast against one example, of "
            f"shape {shape}. Give one number, or one for each feature, with no batch axis."
        )
    return array


def lengths(name: str, value: PerFeature, shape: tuple[int, ...]) -> PerFeature:
    """Returns one length, or lengths that broadcast against an example of this `shape`."""
    value = _per_feature(name, value, shape)
    known = concrete(value)
    if known is not None and not (valid := (known >= 0) & (known < np.inf)).all():
        place = f" at {np.argwhere(~valid)[0].tolist()}" if known.ndim else ""
        raise ValueError(
            f"{name} must be finite and not negative, got {float(known[~valid][0]):g}{place}."
        )
    return value


def limits(bounds: FeatureBounds, shape: tuple[int, ...]) -> FeatureBounds:
    """Returns bounds that broadcast against an example of this `shape`."""
    if bounds is None:
        return None
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise ValueError(f"bounds must be a pair (low, high) or None, got {bounds!r}.")
    low, high = (_per_feature("Each of the bounds", bound, shape) for bound in bounds)
    if all_concrete((low, high)):
        lows, highs = np.broadcast_arrays(low, high)
        if not lows.ndim and not lows < highs:
            raise ValueError(f"bounds must have low < high, got {bounds!r}.")
        if not (ordered := lows <= highs).all():  # One feature may well be constant.
            raise ValueError(
                f"bounds must have low < high, but at {np.argwhere(~ordered)[0].tolist()} the "
                f"lower bound is {lows[~ordered][0]:g} and the upper bound {highs[~ordered][0]:g}."
            )
    return low, high


def count(name: str, value: int, minimum: int = 1) -> None:
    """A count decides shapes and loop lengths, so it cannot be traced."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a Python integer (static under jit), got {value!r}.")
    if value < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {value}.")


def choice(name: str, value: Any, options: Collection[str]) -> None:
    if isinstance(value, str) and value in options:
        return
    hint = suggestion(str(value), options)
    raise ValueError(f"{name} must be one of {', '.join(options)}; got {value!r}.{hint}")


def suggestion(text: str, options: Collection[str]) -> str:
    """A sentence that offers the nearest option, if any is near."""
    nearest = difflib.get_close_matches(text.lower(), options, n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def inputs(x: AnyArray, bounds: FeatureBounds = None) -> jax.Array:
    """Returns a batch of finite floats within `bounds`, in float32 or better."""
    x = x if isinstance(x, jax.Array) else np.asarray(x)
    if not jnp.issubdtype(x.dtype, jnp.floating):
        raise TypeError(
            f"x must hold floats, got {x.dtype}. Convert 8-bit images with x / 255, "
            "and other data with x.astype('float32')."
        )
    if x.ndim < 2:
        raise ValueError(
            f"x must be a batch of shape [B, ...], got {x.shape}. "
            "Use x[None] for one example, or x[:, None] for a batch of scalars."
        )
    if x.size == 0:
        raise ValueError(f"x is empty (shape {x.shape}); pass at least one example.")
    known = concrete(x)
    if known is not None and not np.isfinite(known).all():
        row = np.argwhere(~np.isfinite(known))[0, 0]
        raise ValueError(f"x holds NaN or infinity, first in example {row}.")
    bounds = limits(bounds, x.shape[1:])
    if known is not None and bounds is not None and all_concrete(bounds):
        _within(known, *map(np.asarray, bounds))
    return jnp.asarray(x).astype(jnp.promote_types(jnp.result_type(x), jnp.float32))


def _within(x: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
    # In float32, as the attacks clip: float32(0.1) is above 0.1, yet within bounds of 0.1.
    least, most, low, high = (
        np.broadcast_to(array, x.shape[1:]).astype(np.float32)
        for array in (x.min(0), x.max(0), low, high)
    )
    outside = (least < low) | (most > high)
    if not outside.any():
        return
    if low.min() < low.max() or high.min() < high.max():
        at = tuple(np.argwhere(outside)[0].tolist())
        raise ValueError(
            f"Feature {list(at)} of x spans [{least[at]:g}, {most[at]:g}], outside its "
            f"bounds=({low[at]:g}, {high[at]:g})."
        )
    raise ValueError(
        f"x spans [{least.min():g}, {most.max():g}], outside bounds=({low.min():g}, "
        f"{high.max():g}). Scale it (x / 255 for 8-bit images) and normalise inside the model, "
        "or pass the true bounds, or bounds=None."
    )


def logits(output: Any, num_rows: int, name: str = "fn") -> int:
    """Checks that a classifier returned `[num_rows, C]` scores, and returns C."""
    shape = getattr(output, "shape", None)
    if shape is None or len(shape) != 2 or shape[0] != num_rows:
        got = f"a {type(output).__name__}" if shape is None else f"shape {shape}"
        raise ValueError(f"{name} must return logits of shape [{num_rows}, C], got {got}.")
    if shape[1] < 2:
        raise ValueError(
            f"{name} must return one logit for each class, got shape {shape}. "
            "For a single binary logit z, return jnp.concatenate([0 * z, z], axis=1)."
        )
    return int(shape[1])


def labels(y: AnyArray, num_rows: int, num_classes: int, name: str = "labels") -> jax.Array:
    """Returns `[num_rows]` class numbers."""
    y = y if isinstance(y, jax.Array) else np.asarray(y)
    if y.shape == (num_rows, num_classes):
        raise ValueError(
            f"{name} of shape {y.shape} look one-hot; pass class numbers: {name}.argmax(axis=1)."
        )
    if y.shape != (num_rows,):
        raise ValueError(f"{name} must have shape ({num_rows},), one per example, got {y.shape}.")
    if not jnp.issubdtype(y.dtype, jnp.integer):
        raise TypeError(f"{name} must be integers, got {y.dtype}. Use {name}.astype(int).")
    known = concrete(y)
    if known is not None and (known.min() < 0 or known.max() >= num_classes):
        raise ValueError(
            f"{name} span [{known.min()}, {known.max()}], out of range for a model with "
            f"{num_classes} classes; number them from 0 to {num_classes - 1}."
        )
    return jnp.asarray(y).astype(jnp.int32)


def probabilities(name: str, value: AnyArray) -> jax.Array:
    """Returns `[B, C]` rows that sum to 1. Under `jit`, any other row becomes NaN."""
    if np.ndim(value) != 2 or np.shape(value)[1] < 2:
        raise ValueError(f"{name} must have shape [B, C], with C ≥ 2, got {np.shape(value)}.")
    each = np if all_concrete(value) else jnp
    rows = each.asarray(value).astype(np.float32)
    valid = (rows >= 0).all(1) & (abs(rows.sum(1) - 1) <= 1e-2)
    if each is jnp:
        return jnp.where(valid[:, None], value, jnp.nan)
    if not valid.all():
        raise ValueError(
            f"Each row of {name} must be probabilities that sum to 1. "
            "If they are logits, pass jax.nn.softmax(logits)."
        )
    return jnp.asarray(value)
