"""pdejax's side of each race. A CPU has one device for each core, as in the commands."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import pdejax
from benchmarks.harness import Work
from benchmarks.problems import Problem, method_of
from benchmarks.reference import NETWORK
from pdejax._util import devices
from pdejax._util.losses import cross_entropy
from pdejax.data.augment import augmix as device_augmix
from pdejax.data.dataset import as_float
from pdejax.methods.method import with_options
from pdejax.models import Builtin, Weights
from pdejax.models.classifier import Classifier
from pdejax.training.runner import run_steps
from pdejax.training.stage import Stage
from pdejax.training.step import Trainer


def waited(fn: Callable[[], Any], summary: Callable[[Any], Any] = np.asarray) -> Work:
    return Work(lambda: summary(fn()), lambda: jax.block_until_ready(fn()))


def compiled(fn: Callable[[jax.Array], jax.Array], x: jax.Array) -> Work:
    """It also says what XLA allocates for the call, which a process's peak would drown."""
    jitted = jax.jit(fn)

    def first() -> jax.Array:
        memory: Any = jitted.lower(x).compile().memory_analysis()
        print(f"    working memory: {memory.temp_size_in_bytes / 1e6:,.1f} MB")
        return jitted(x)

    return Work(first, lambda: jitted(x).block_until_ready())


def change(before: Any, after: Any) -> np.ndarray:
    """What a step did to the first and the last layer."""
    return np.concatenate(
        [np.ravel(after[n]["kernel"] - before[n]["kernel"]) for n in ("stem", "head")]
    )


def step(problem: Problem, bfloat16: bool = False) -> Work:
    devices.use_cores_as_devices()
    method, plain = method_of(problem), dataclasses.replace(NETWORK, model=problem["model"])
    stage = Stage(
        batch_size=problem["batch_size"], group_size=problem["group_size"], schedule="constant"
    )
    network = method.adapt(dataclasses.replace(plain, bfloat16=bfloat16))
    if problem["base"]:
        method = with_options(method, base=Classifier(Weights(*problem["base"]), plain).at_once())
    trainer = Trainer.of(network, method, stage)
    mesh, steps = devices.mesh(None if jax.default_backend() == "cpu" else 1), problem["steps"]
    state = jax.device_get(trainer.start(Weights(*problem["weights"])))
    trainer, state, data, key = devices.replicate(
        (trainer, state, (problem["images"], problem["labels"]), jax.random.key(0)), mesh
    )
    rows = np.random.default_rng(0).integers(0, len(problem["labels"]), (steps, stage.batch_size))
    rows[0] = np.arange(stage.batch_size)

    def run(count: int) -> Any:
        nonlocal state
        state, _ = run_steps(mesh, trainer, state, data, key, rows.astype(np.int32), count)
        return jax.block_until_ready(state).weights.params

    device = jax.devices()[0].device_kind
    return Work(lambda: change(problem["weights"][0], run(1)), lambda: run(steps), device)


def classifier(problem: Problem) -> Classifier:
    return Classifier(jax.device_put(Weights(*problem["weights"])), NETWORK)


def foreign_model(problem: Problem) -> Callable[[jax.Array], jax.Array]:
    """The same network as a plain function with stock convolutions."""
    network = dataclasses.replace(NETWORK, tuned_convolution=False)
    params, stats = jax.device_put(problem["weights"])
    return lambda x: network.apply(params, stats, x)[0]


def attack_work(problem: Problem, attack: Callable[[Any, Any], Any]) -> Work:
    """Sides are compared by the loss that their attack reaches on each example."""
    x, labels, fn = as_float(problem["images"]), problem["labels"], jax.jit(foreign_model(problem))
    return waited(lambda: attack(x, labels), lambda found: cross_entropy(fn(found), labels))


def _pgd(fn: Any, x: jax.Array, labels: jax.Array, epsilon: float) -> jax.Array:
    return pdejax.pgd(fn, x, labels, epsilon=epsilon, step_size=epsilon / 4, num_steps=20)


def pgd(problem: Problem) -> Work:
    devices.use_cores_as_devices()
    fn, kernel = classifier(problem), functools.partial(_pgd, epsilon=problem["epsilon"])
    return attack_work(problem, functools.partial(devices.run_in_batches, kernel, fn, per_device=8))


def foreign_pgd(problem: Problem) -> Work:
    attack = functools.partial(_pgd, foreign_model(problem), epsilon=problem["epsilon"])
    return attack_work(problem, jax.jit(attack))


def certify(problem: Problem) -> Work:
    devices.use_cores_as_devices()
    options = {name: problem[name] for name in ("noise_std", "num_samples")}
    fn, x = classifier(problem), as_float(problem["images"])
    return waited(lambda: pdejax.certify(fn, x, key=jax.random.key(0), **options).radius)


def smooth_model(problem: Problem) -> tuple[Callable[[jax.Array], jax.Array], jax.Array]:
    """A function of a batch with SiLU activations, and that batch."""
    x = jax.random.uniform(jax.random.key(1), problem["shape"])
    network = Builtin(problem["model"], x.shape[1:], 10, "silu")
    params, stats = network.init(jax.random.key(0))
    return lambda x: network.apply(params, stats, x)[0][:, : problem["outputs"]], x


def laplacian(problem: Problem) -> Work:
    fn, x = smooth_model(problem)
    return compiled(functools.partial(pdejax.exact_laplacian, fn), x)


def augmix(problem: Problem) -> Work:
    """The draws differ between the sides, so they are compared by the mean change of a pixel."""
    images = jax.device_put(problem["images"])
    run = functools.partial(
        jax.jit(device_augmix), jax.random.split(jax.random.key(0), len(images))
    )
    return waited(lambda: run(images), lambda found: [abs(found - as_float(images)).mean()])


def matrix_product(problem: Problem) -> Work:
    return waited(functools.partial(jax.jit(lambda a: a @ a), jax.device_put(problem["matrix"])))
