"""The inputs that all sides of a race get, as plain dictionaries of NumPy arrays."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.reference import NETWORK
from pdejax._util import keys
from pdejax.data import Split
from pdejax.data.dataset import as_float
from pdejax.methods import METHODS, Method
from pdejax.methods.batch import Examples
from pdejax.models import Weights

Problem = dict[str, Any]

# The coverage update comes at every step, so that all steps cost the same.
_OPTIONS: dict[str, dict[str, Any]] = {"pde_plus": {"coverage_every": 1}}


def method_of(problem: Problem) -> Method:
    return METHODS[problem["method"]](**_OPTIONS.get(problem["method"], {}))


def classification(split: Split, weights: Weights, **settings: Any) -> Problem:
    """`weights` are those of a ResNet that normalises as the reference does."""
    plain = {
        "images": split.inputs,
        "labels": split.labels,
        "weights": tuple(jax.device_get(weights)),
    }
    return plain | {"mean": NETWORK.mean, "std": NETWORK.std, **settings}


def training(
    split: Split,
    method: str,
    group_size: int | None,
    *,
    model: str = "resnet20",
    batch_size: int = 128,
    steps: int = 1,
) -> Problem:
    """`draws` has what pdejax draws at its first step, so that a peer can take that very step."""
    settings = {"method": method, "model": model, "batch_size": batch_size, "steps": steps}
    plain, key, chosen = (
        dataclasses.replace(NETWORK, model=model),
        jax.random.key(0),
        method_of(settings),
    )
    step_keys = jax.random.split(jax.random.fold_in(key, 0), batch_size)
    first = split[:batch_size]
    examples = Examples(jnp.asarray(first.inputs), jnp.asarray(first.labels), step_keys, 4)
    draws, row_keys = {"x": as_float(examples.inputs())}, examples.loss_keys()
    if method == "heat":
        draws["probe"] = keys.normal_like(keys.fold(keys.fold(row_keys, 0), 0), draws["x"])
    if method == "pde_plus":
        draws["view"] = chosen.views(examples)[:, 1]
        for stage, block in enumerate((2, 5, 8)):
            noise_keys = keys.cheaper(keys.fold(keys.fold(row_keys, 1), 2**16 + block))
            like = jnp.zeros((batch_size, 32 >> stage, 32 >> stage, 16 << stage))
            draws[f"noise{block}"] = keys.normal_like(noise_keys, like)
    return classification(
        split,
        chosen.adapt(plain).init(key),
        **settings,
        group_size=group_size or batch_size,
        base=tuple(jax.device_get(plain.init(key))) if method == "heat" else None,
        draws=jax.device_get(draws),
    )


def random_images(count: int) -> Split:
    """A step takes the same time on any pixels."""
    rng = np.random.default_rng(0)
    return Split(
        rng.integers(0, 256, (count, 32, 32, 3), np.uint8), rng.integers(0, 10, count, np.int32)
    )


def step_gigaflops(problem: Problem) -> float:
    """Of the ResNet's convolutions, with a gradient as three passes."""
    passes = {"natural": 3, "heat": 8 * 3 + 1, "pde_plus": 3 + 2}[problem["method"]]
    kernels = [layer["kernel"] for layer in problem["weights"][0].values() if "scale" in layer]
    narrowest = min(kernel.shape[-1] for kernel in kernels)  # Twice the width has half the side.
    products = sum(kernel.size * (32 * narrowest // kernel.shape[-1]) ** 2 for kernel in kernels)
    return float(2e-9 * products * passes * problem["batch_size"])
