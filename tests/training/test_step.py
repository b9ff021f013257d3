import chex
import jax
import numpy as np
import pytest

from pdejax._util import devices
from pdejax._util.losses import cross_entropy
from pdejax.methods.heat import Heat
from pdejax.methods.natural import Natural
from pdejax.models import Network
from pdejax.training.config import Stage
from pdejax.training.step import Context, Plan, initial_state, make_step, run_steps, usable_devices

INPUTS = np.random.default_rng(0).integers(0, 256, (12, 8, 8, 3), np.uint8)
LABELS, ROWS, RATE = np.arange(12) % 3, np.arange(8)[::-1] + 2, np.float32(0.1)
BASE = Network("resnet8", (8, 8, 3), 3, "silu")


def setup(method, **stage):
    stage, network, key = Stage(batch_size=8, **stage), method.adapt(BASE), jax.random.key(0)
    context = Context(method, key, INPUTS, LABELS, BASE.init(key) if method.needs_base else None)
    state = jax.device_get(initial_state(stage, method, network.init(key)))
    return Plan(network, BASE, stage, (0.0, 1.0)), state, context


@pytest.mark.parametrize(
    ("method", "group_size"),
    [(Heat(), None), (Natural(), 2), (Natural(), 4)],
    ids=["one group over all devices", "a group on each device", "each group over all devices"],
)
def test_four_devices_give_one_devices_update(method, group_size):
    plan, state, context = setup(method, group_size=group_size)
    expected = jax.device_get(jax.jit(make_step(plan))(state, context, ROWS, RATE))

    sharded, logs = run_steps(plan, devices.mesh(4), state, context, ROWS[None], RATE[None], 1)
    step = jax.pmap(make_step(plan, "i"), "i", in_axes=(None, None, 0, None))
    mapped = jax.device_get(step(state, context, np.stack([ROWS] * 4), RATE))

    results = [(sharded, {name: log[0] for name, log in logs.items()})]
    results += [jax.tree.map(lambda a, i=i: a[i], mapped) for i in (0, 3)]
    for found in results:
        chex.assert_trees_all_close(jax.device_get(found), expected, rtol=1e-3, atol=5e-5)
    assert abs(expected[0].optimizer[-1][0].trace["stem"]["kernel"]).max() > 1e-2


def test_a_step_is_sgd_on_the_mean_over_groups():
    plan, state, context = setup(Natural(), group_size=4, augment=False, weight_decay=0.01)
    (params, stats), x, labels = state.weights, INPUTS[ROWS] / np.float32(255), LABELS[ROWS]

    def loss(params):
        logits, moments = jax.vmap(BASE.apply_train, (None, None, 0))(
            params, stats, x.reshape(2, 4, 8, 8, 3)
        )
        return cross_entropy(logits.reshape(8, 3), labels).mean(), moments

    gradient, moments = jax.jit(jax.grad(loss, has_aux=True))(params)
    found = jax.jit(make_step(plan))(state, context, ROWS, RATE)[0].weights
    expected = jax.tree.map(lambda w, g: w - 0.1 * (g + 0.01 * w), params, gradient)
    averaged = jax.tree.map(lambda old, new: 0.9 * old + 0.1 * new.mean(0), stats, moments)
    chex.assert_trees_all_close(tuple(found), (expected, averaged), atol=1e-5)


def test_frozen_statistics_stay_and_make_groups_irrelevant():
    found = []
    for group_size in (1, None):
        plan, state, context = setup(Natural(), group_size=group_size, freeze_statistics=True)
        found.append(jax.jit(make_step(plan))(state, context, ROWS, RATE)[0].weights)
    chex.assert_trees_all_close(*found, atol=1e-5)
    chex.assert_trees_all_equal(found[0].stats, state.weights.stats)


def test_devices_must_share_the_batch_equally():
    assert usable_devices(Stage(batch_size=100), 8) == 5
    assert usable_devices(Stage(batch_size=128, group_size=8), 16) == 16
    assert usable_devices(Stage(batch_size=1), 4) == 1
    plan, state, context = setup(Natural())
    step = jax.pmap(make_step(plan, "i"), "i", in_axes=(None, None, 0, None))
    with pytest.raises(ValueError, match="3 devices can share neither"):
        step(state, context, np.stack([ROWS] * 3), RATE)
