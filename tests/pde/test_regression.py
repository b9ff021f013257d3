import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.stats import kstest, norm

import pdejax
from tests.support import approx, normal

W = np.array([1.5, -1.0])


def probit(z):
    """Logits whose softmax is (Φ(z), Φ(−z))."""
    return jax.scipy.stats.norm.logcdf(jnp.stack([z, -z], axis=1))


def base(x):
    return probit(x @ W)


def family(params, x, t):
    """With D and v constant, the solution is this at (2 wᵀDw, v·w)."""
    return probit((x @ W + params[1] * t) / jnp.sqrt(1 + params[0] * t))


def least(loss_fn, x, key):
    """By Newton's method, on one large draw."""

    def loss(params):
        return loss_fn(params, x, key=key)[0]

    params = jnp.array([0.3, 0.0])
    step = jax.jit(lambda p: p - jnp.linalg.solve(jax.hessian(loss)(p), jax.grad(loss)(p)))
    for _ in range(8):
        params = step(params)
    return params


@pytest.mark.parametrize(
    ("equation", "expected"),
    [
        ({"diffusion": 0.2}, (1.3, 0)),
        (
            {"diffusion": [0.1, 0], "diffusion_factor": [[0.2], [-0.3]], "velocity": [0.4, 0.1]},
            (0.45 + 2 * 0.6**2, 0.5),
        ),
    ],
)
def test_the_minimiser_is_the_solution_in_closed_form(equation, expected, key):
    loss_fn = pdejax.feynman_kac_loss(family, base, **equation, final_time=2.0, spread=0.3)
    np.testing.assert_allclose(least(loss_fn, normal(0, 40_000, 2), key), expected, atol=0.05)


def test_a_path_reads_a_varying_velocity_backwards_from_its_own_time(key):
    # Along dX = (t − s) X ds, a path ends at x exp(t² / 2), less Euler's error.
    def solution(_, x, t):
        return x * jnp.exp(t**2 / 2)[:, None]

    def divergence(apply_fn):
        velocity = lambda x, t: t[:, None] * x  # noqa: E731
        loss_fn = pdejax.feynman_kac_loss(apply_fn, lambda x: x, velocity=velocity, num_steps=200)
        return loss_fn(None, normal(0, 200, 3), key=key)[1].divergence

    assert divergence(solution) < 1e-6
    assert divergence(lambda _, x, t: x) > 1e-3


def test_the_points_are_scattered_and_the_root_of_the_time_is_uniform(key):
    loss_fn = pdejax.feynman_kac_loss(lambda _, x, t: x, base, final_time=4.0, spread=0.5)
    _, aux = loss_fn(None, jnp.zeros((3000, 2)), key=key)
    assert kstest(np.sqrt(aux.times) / 2, "uniform").pvalue > 0.01
    assert kstest(np.ravel(aux.logits), norm(0, 0.5).cdf).pvalue > 0.01


def test_mirrored_paths_cancel_at_the_boundary(key):
    loss_fn = pdejax.feynman_kac_loss(lambda _, x, t: x, base, diffusion=3.0, num_paths=4)
    assert loss_fn(None, jnp.zeros((50, 2)), key=key)[1].divergence == approx(0, abs=1e-6)


def test_the_loss_does_not_depend_on_how_a_batch_is_split(key):
    loss_fn = pdejax.feynman_kac_loss(family, base, diffusion=0.3, spread=0.1, num_paths=3)
    x, row_keys, params = normal(0, 8, 2), jax.random.split(key, 8), jnp.array([0.3, 0.1])
    halves = [loss_fn(params, x[part], key=row_keys[part])[0] for part in (np.s_[:4], np.s_[4:])]
    assert loss_fn(params, x, key=row_keys)[0] == approx(np.mean(halves), rel=1e-5)


def test_the_base_gets_no_gradient_and_the_state_comes_back(key):
    def loss(scale):
        def apply_fn(params, state, x, t, *, key):
            assert key.shape == t.shape == (len(x),)
            return x, state + 1

        options = {"diffusion": 0.1, "has_state": True, "has_key": True}
        loss_fn = pdejax.feynman_kac_loss(apply_fn, lambda x: scale * x, **options)
        return loss_fn(None, normal(0, 4, 2), key=key, state=4)

    slope, aux = jax.grad(loss, has_aux=True)(2.0)
    assert (slope, aux.state) == (0, 5)


def test_the_method_needs_a_base_in_a_loop_of_ones_own(key):
    x, labels = normal(0, 8, 2), np.zeros(8, int)
    init, step = pdejax.trainer("mlp", "feynman_kac", optax.sgd(0.1), num_classes=2)
    with pytest.raises(TypeError, match="pass it as base="):
        step(init(key, x), x, labels, key)


@pytest.mark.parametrize(
    ("base_fn", "options", "message"),
    [
        (base, {"spread": -1.0}, "spread"),
        (base, {"num_paths": 0}, "num_paths"),
        (base, {"velocity": [1.0, 2.0, 3.0]}, "velocity must be of shape"),
        (lambda x: jnp.tile(x, 2), {}, "2 classes, and base_fn 4"),
        (np.eye(2), {}, "base_fn must be a function"),
    ],
)
def test_a_mistake_is_named(base_fn, options, message, key):
    with pytest.raises((TypeError, ValueError), match=message):
        pdejax.feynman_kac_loss(lambda _, x, t: x, base_fn, **options)(None, jnp.eye(2), key=key)
