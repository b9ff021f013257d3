import dataclasses
import functools

import chex
import jax
import numpy as np
import pytest

from pdejax._util import devices
from pdejax._util.losses import cross_entropy
from pdejax.methods.heat import Heat
from pdejax.methods.natural import Natural
from pdejax.models import Builtin
from pdejax.models.classifier import Classifier
from pdejax.training import sharding
from pdejax.training.runner import run_steps
from pdejax.training.stage import Stage
from pdejax.training.step import Trainer

INPUTS = np.random.default_rng(0).integers(0, 256, (12, 8, 8, 3), np.uint8)
LABELS, ROWS = np.arange(12) % 3, np.arange(8)[::-1] + 2
BASE = Builtin("resnet8", (8, 8, 3), 3, "silu", bounds=(0.0, 1.0))


def setup(method, **stage):
    network, key = method.adapt(BASE), jax.random.key(0)
    if isinstance(method, Heat):
        method = dataclasses.replace(method, base=Classifier(BASE.init(key), BASE).at_once())
    trainer = Trainer.of(network, method, Stage(batch_size=8, schedule="constant", **stage))
    return trainer, jax.device_get(trainer.start(network.init(key)))


def one_step(trainer, state):
    return jax.jit(trainer.step)(state, INPUTS[ROWS], LABELS[ROWS], jax.random.key(0))


@pytest.mark.parametrize(
    ("method", "group_size"),
    [(Heat(), None), (Natural(), 2), (Natural(), 4)],
    ids=["one group over all devices", "a group on each device", "each group over all devices"],
)
def test_four_devices_give_one_devices_update(method, group_size, key):
    trainer, state = setup(method, group_size=group_size)
    expected = jax.device_get(one_step(trainer, state))

    sharded, logs = run_steps(devices.mesh(4), trainer, state, (INPUTS, LABELS), key, ROWS[None], 1)
    results = [(sharded, {name: log[0] for name, log in logs.items()})]
    if group_size == 2:
        step = jax.pmap(
            functools.partial(trainer.step, axis_name="i"), "i", in_axes=(None, 0, 0, None)
        )
        shares = ROWS.reshape(4, 2)
        mapped = jax.device_get(step(state, INPUTS[shares], LABELS[shares], key))
        results += [jax.tree.map(lambda a, i=i: a[i], mapped) for i in (0, 3)]
    for found in results:
        chex.assert_trees_all_close(jax.device_get(found), expected, rtol=1e-3, atol=5e-5)
    assert abs(expected[0].optimizer[-1][0].trace["stem"]["kernel"]).max() > 1e-2


def test_a_step_is_sgd_on_the_mean_over_groups():
    trainer, state = setup(Natural(), group_size=4, augment=False, weight_decay=0.01)
    (params, stats), x, labels = state.weights, INPUTS[ROWS] / np.float32(255), LABELS[ROWS]

    def loss(params):
        apply = functools.partial(BASE.apply, params, stats, train=True)
        logits, moments = jax.vmap(apply)(x.reshape(2, 4, 8, 8, 3))
        return cross_entropy(logits.reshape(8, 3), labels).mean(), moments

    gradient, moments = jax.jit(jax.grad(loss, has_aux=True))(params)
    found = one_step(trainer, state)[0].weights
    expected = jax.tree.map(lambda w, g: w - 0.1 * (g + 0.01 * w), params, gradient)
    averaged = jax.tree.map(lambda old, new: 0.9 * old + 0.1 * new.mean(0), stats, moments)
    chex.assert_trees_all_close(tuple(found), (expected, averaged), atol=1e-5)


def test_frozen_statistics_stay_and_make_groups_irrelevant():
    found = []
    for group_size in (1, None):
        trainer, state = setup(Natural(), group_size=group_size, freeze_statistics=True)
        found.append(one_step(trainer, state)[0].weights)
    chex.assert_trees_all_close(*found, atol=1e-5)
    chex.assert_trees_all_equal(found[0].state, state.weights.state)


def test_devices_must_share_the_batch_equally():
    assert sharding.usable_devices(Stage(batch_size=100), BASE, 8) == 5
    assert sharding.usable_devices(Stage(batch_size=128, group_size=8), BASE, 16) == 16
    assert sharding.usable_devices(Stage(batch_size=1), BASE, 4) == 1
    with pytest.raises(ValueError, match="3 devices cannot share 2 groups of 4"):
        sharding.layout(8, 4, 3, BASE)
