"""The heat loss through BatchNorm in training mode."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pdejax
from pdejax.models import Builtin
from pdejax.pde import probes
from pdejax.pde.coefficients import Coefficients
from pdejax.pde.stencil import Stencil
from tests.support import approx, normal, uniform

pytestmark = pytest.mark.usefixtures("float64")


class Normalised(nn.Module):
    momentum: float = 0.0

    @nn.compact
    def __call__(self, x, t, train):
        h = jnp.column_stack([x, t])
        for _ in range(2):
            norm = nn.BatchNorm(
                not train, momentum=self.momentum, param_dtype=float, force_float32_reductions=False
            )
            h = jnp.tanh(norm(nn.Dense(6, param_dtype=float)(h)))
        return nn.Dense(2, param_dtype=float)(h)


def functions(momentum=0.0):
    model = Normalised(momentum)
    variables = model.init(jax.random.key(1), jnp.ones((1, 3)), jnp.ones(1), False)

    def train(params, state, x, t):
        return model.apply({"params": params, **state}, x, t, True, mutable="batch_stats")

    def frozen(params, state, x, t):
        return model.apply({"params": params, **state}, x, t, False)

    return train, frozen, variables.pop("params"), variables


def data(size=8):
    return normal(0, size, 3), jnp.arange(size) % 2, jnp.full((size, 2), 0.5)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"time_step": 0.01, "unbiased": True, "num_probes": 2},
        {"velocity": lambda x, t: x * t[:, None], "random_times": True},
    ],
)
@pytest.mark.parametrize("shortcut", [False, True])
def test_every_point_goes_through_the_function_of_the_shared_statistics(shortcut, options, key):
    train, frozen, params, state = functions()
    options = {"weight": 1.0, "diffusion": 0.1, **options}
    frozen_fn = frozen if shortcut else None
    stateful = pdejax.convection_diffusion_loss(
        train, has_state=True, frozen_fn=frozen_fn, **options
    )
    _, aux = jax.jit(stateful)(params, *data(), key=key, state=state)
    stateless = pdejax.convection_diffusion_loss(
        lambda p, x, t: frozen(p, aux.state, x, t), **options
    )
    _, expected = jax.jit(stateless)(params, *data(), key=key)

    assert abs(expected.residual) > 1e-3
    for part in ("initial", "terminal", "residual"):
        assert getattr(aux, part) == approx(getattr(expected, part), rel=1e-6)


@pytest.mark.parametrize("shortcut", [False, True])
def test_gradient_flows_through_the_statistics(shortcut, key):
    train, frozen, params, state = functions()
    loss_fn = pdejax.heat_loss(
        train, weight=1.0, diffusion=0.1, has_state=True, frozen_fn=frozen if shortcut else None
    )

    @jax.jit
    def loss(shift):
        return loss_fn(jax.tree.map(lambda w: w + shift, params), *data(), key=key, state=state)[0]

    assert jax.jit(jax.grad(loss))(0.0) == approx((loss(1e-6) - loss(-1e-6)) / 2e-6, rel=1e-4)


def test_a_running_average_is_updated_once(key):
    states = []
    for momentum in (0.0, 0.9):
        train, _, params, state = functions(momentum)
        loss_fn = pdejax.heat_loss(train, weight=1.0, diffusion=0.1, has_state=True)
        states.append(jax.jit(loss_fn)(params, *data(1), key=key, state=state)[1].state)
    expected = jax.tree.map(lambda old, new: 0.9 * old + 0.1 * new, state, states[0])
    chex.assert_trees_all_close(states[1], expected, atol=1e-6)


@pytest.mark.parametrize("kind", ["linen", "resnet"])
def test_time_derivative_equals_moving_one_examples_time(kind, key):
    if kind == "linen":
        (train, _, params, state), x = functions(momentum=0.9), data(100)[0]
    else:
        network = Builtin("resnet8", (8, 8, 1), 2, "silu", final_time=1.0)
        train = lambda params, state, x, t: network.apply(params, state, x, t=t, train=True)  # noqa: E731
        (params, state), x = network.init(key), uniform(0, 100, 8, 8, 1)
    x, times = jnp.concatenate([x, x]), jnp.repeat(jnp.array([0.0, 1.0]), 100)
    local, row_keys = Coefficients(1.0).at(x, times), jax.random.split(key, 200)
    stencil = Stencil(x, times, local, row_keys, probes.sampler("gaussian"), 1e-3, output="logits")
    model = jax.jit(lambda x, t: train(params, state, x, t))
    if kind == "linen":
        rate = stencil.evaluate_jointly(model)[0].rate
    else:
        freeze = lambda stats: jax.jit(lambda x, t: network.logits((params, stats), x, t))  # noqa: E731
        rate = stencil.evaluate_frozen(model, freeze)[0].rate

    def moved(delta):  # The first example moves; the statistics follow it by one part in 200.
        return model(x, times.at[0].add(delta))[0][0]

    expected = (moved(1e-4) - moved(-1e-4)) / 2e-4
    assert np.linalg.norm(expected) > 0.05
    assert np.linalg.norm(rate[0] - expected) < 0.15 * np.linalg.norm(expected)


def test_a_model_that_returns_no_state_is_named(key):
    _, frozen, params, state = functions()
    loss_fn = pdejax.heat_loss(frozen, weight=1.0, diffusion=0.1, has_state=True)
    with pytest.raises(TypeError, match=r"\(logits, new_state\)"):
        loss_fn(params, *data(), key=key, state=state)
