"""pdejax's sides of `benchmarks.audit`."""

import dataclasses
from typing import Any

import jax
import numpy as np

import pdejax
from benchmarks import hardened, reference
from benchmarks.harness import Work
from benchmarks.problems import Problem
from pdejax._util import devices
from pdejax.data.dataset import as_float
from pdejax.models import Weights
from pdejax.models.classifier import Classifier


def examples(problem: Problem) -> tuple[Any, jax.Array, np.ndarray]:
    devices.use_cores_as_devices()
    if "layers" in problem:
        fn: Any = hardened.in_jax(problem["layers"])
    else:
        facts = {name: problem[name] for name in ("model", "mean", "std") if name in problem}
        network = dataclasses.replace(reference.NETWORK, **facts)
        fn = Classifier(jax.device_put(Weights(*problem["weights"])), network)
    return fn, as_float(problem["images"]), problem["labels"]


def audit(problem: Problem, level: str, seed: int) -> Work:
    """Every row that goes through the model counts as a pass, padding included."""
    (fn, x, labels), rows = examples(problem), ([0], [0])

    def counted(x: jax.Array, direction: int = 0) -> jax.Array:
        jax.debug.callback(lambda _: rows[direction].append(len(x)), x.ravel()[0])
        return x

    counter = jax.custom_vjp(lambda x: counted(x))
    counter.defvjp(lambda x: (counted(x), None), lambda _, weights: (counted(weights, 1),))
    model = jax.tree_util.Partial(lambda fn, x: counter(fn(x)), fn)

    def run() -> list[int]:
        ball = {name: problem[name] for name in ("epsilon", "norm")}
        found = pdejax.audit(model, x, labels, key=jax.random.key(seed), level=level, **ball)
        return [found.correct.sum(), found.robust.sum(), *map(sum, rows)]

    return Work(run, None)


def distances(problem: Problem) -> Work:
    arguments, norm = examples(problem), problem["norm"]
    return Work(
        lambda: pdejax.min_distance(*arguments, key=jax.random.key(0), norm=norm).distance, None
    )


def certificates(problem: Problem, stops_early: bool) -> Work:
    (fn, x, labels), radius = examples(problem), problem["radius"]
    options = {"noise_std": problem["noise_std"], "radius": radius if stops_early else None}

    def run() -> list[Any]:
        found = pdejax.certify(fn, x, key=jax.random.key(0), **options)
        certified = (found.prediction == labels) & (found.radius >= radius)
        return [certified.sum(), found.num_samples.mean()]

    return Work(run, None)
