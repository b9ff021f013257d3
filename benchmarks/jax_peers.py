"""The peers that run on JAX."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks import ours
from benchmarks.harness import Work
from benchmarks.problems import Problem, method_of
from benchmarks.reference import NETWORK
from pdejax._util import devices, keys
from pdejax._util.losses import cross_entropy
from pdejax.methods import Batch
from pdejax.methods.method import outcome, with_options
from pdejax.models import Weights

_CHUNK = 16


def stock_step(problem: Problem) -> Work:
    """Stock convolutions are five times slower inside a compiled loop, so Python does the looping.

    It has a device for each core too, and is spared the augmentation and the running statistics.
    """
    devices.use_cores_as_devices()
    method, plain = method_of(problem), dataclasses.replace(NETWORK, tuned_convolution=False)
    method = with_options(method, base=functools.partial(plain.logits, Weights(*problem["base"])))
    (params, stats), size = problem["weights"], problem["batch_size"]
    row_keys = keys.fold(jax.random.split(jax.random.fold_in(jax.random.key(0), 0), size), 1)
    shape = (-1, jax.local_device_count(), problem["group_size"])
    arrays = (
        problem["draws"]["x"],
        problem["labels"][:size],
        np.asarray(jax.random.key_data(row_keys)),
    )
    groups = list(zip(*(array.reshape(*shape, *array.shape[1:]) for array in arrays), strict=True))
    sgd = optax.chain(optax.add_decayed_weights(1e-4), optax.sgd(0.1, 0.9))

    def loss(params: Any, x: jax.Array, labels: jax.Array, row_keys: jax.Array) -> jax.Array:
        batch = Batch(x, labels, row_keys, (0.0, 1.0))
        return outcome(method, method.adapt(plain), Weights(params, stats), batch).loss

    @functools.partial(jax.pmap, axis_name="cores")
    def update(params: Any, state: Any, total: Any) -> Any:
        gradient = optax.tree.scale(1 / len(groups), jax.lax.pmean(total, "cores"))
        updates, state = sgd.update(gradient, state, params)
        return optax.apply_updates(params, updates), state

    add = jax.pmap(lambda total, *rest: optax.tree.add(total, jax.grad(loss)(*rest)))
    zeros_like, state = jax.pmap(optax.tree.zeros_like), (params, sgd.init(params))
    state = jax.pmap(lambda _: state)(np.arange(shape[1]))

    def run() -> Any:
        nonlocal state
        total = zeros_like(state[0])
        for group in groups:
            total = add(total, state[0], *group)
        state = update(*state, total)
        return state[0]

    return ours.waited(run, lambda new: ours.change(params, jax.tree.map(lambda a: a[0], new)))


def _chunks(attack: Any) -> Any:
    def run(x: np.ndarray, labels: np.ndarray) -> jax.Array:
        pieces = (np.split(array, len(x) // _CHUNK) for array in (x, labels))
        return jnp.concatenate(
            [attack(*map(jnp.asarray, pair)) for pair in zip(*pieces, strict=True)]
        )

    return run


def foolbox_pgd(problem: Problem) -> Work:
    import foolbox

    model = foolbox.JAXModel(
        jax.jit(ours.foreign_model(problem)), (0, 1), data_format="channels_last"
    )
    attack = foolbox.attacks.LinfPGD(rel_stepsize=0.25, steps=20, random_start=False)
    return ours.attack_work(
        problem, _chunks(lambda x, y: attack.run(model, x, y, epsilon=problem["epsilon"]))
    )


def looped_pgd(problem: Problem) -> Work:
    fn, epsilon = ours.foreign_model(problem), problem["epsilon"]

    @jax.jit
    def step(point: jax.Array, x: jax.Array, labels: jax.Array) -> jax.Array:
        gradient = jax.grad(lambda point: cross_entropy(fn(point), labels).sum())(point)
        return (point + epsilon / 4 * jnp.sign(gradient)).clip(x - epsilon, x + epsilon).clip(0, 1)

    def attack(x: jax.Array, labels: jax.Array) -> jax.Array:
        return functools.reduce(lambda point, _: step(point, x, labels), range(20), x)

    return ours.attack_work(problem, _chunks(attack))


def hessian_trace(problem: Problem) -> Work:
    fn, x = ours.smooth_model(problem)
    hessian = jax.hessian(lambda flat: fn(flat.reshape(1, *x.shape[1:]))[0])
    return ours.compiled(lambda x: jnp.trace(hessian(x.ravel()), axis1=1, axis2=2)[None], x)


def folx_laplacian(problem: Problem, sparsity: int) -> Work:
    import folx

    fn, x = ours.smooth_model(problem)
    one = folx.forward_laplacian(lambda row: fn(row[None])[0], sparsity_threshold=sparsity)
    return ours.compiled(jax.vmap(lambda row: one(row).laplacian), x)
