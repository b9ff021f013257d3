"""Names for the callables and values that every layer shares."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import numpy as np

PyTree: TypeAlias = Any

# An array on the host or on a device.
AnyArray: TypeAlias = jax.Array | np.ndarray

# A number that may be traced, so that a ramp or a sweep compiles once.
Scalar: TypeAlias = float | jax.Array

# One number for all features, or an array that broadcasts against one example.
PerFeature: TypeAlias = float | jax.Array | np.ndarray

# `fn(x) -> [B, C]`: pure, and each output row depends on its own input row alone.
BatchedFn: TypeAlias = Callable[[jax.Array], jax.Array]

# The lowest and highest value of an input, or None if there are none.
Bounds: TypeAlias = tuple[float, float] | None
FeatureBounds: TypeAlias = tuple[PerFeature, PerFeature] | None
