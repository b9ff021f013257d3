import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

import pdejax
from pdejax._util import devices
from tests.support import approx, normal, slope

pytestmark = pytest.mark.usefixtures("float64")


def batch(size, dimension, classes=2):
    labels = jnp.arange(size) % classes
    return normal(0, size, dimension), labels, jax.nn.softmax(normal(1, size, classes))


def mlp(params, x, t):
    return jnp.tanh(jnp.column_stack([x, t]) @ params[0]) @ params[1]


def mlp_params():
    return normal(2, 4, 8), normal(3, 8, 2)


def decaying_sine(diffusion, x, t):
    """Logits whose softmax solves the heat equation."""
    p = 0.5 + 0.4 * jnp.exp(-diffusion * 4 * t) * jnp.sin(2 * x[:, 0])
    return jnp.log(jnp.stack([p, 1 - p], axis=1))


def sine_residual(key, diffusion, **options):
    options = {"step": 1e-4, "probe": "rademacher", **options}
    loss_fn = pdejax.heat_loss(decaying_sine, weight=1.0, diffusion=diffusion, **options)
    return loss_fn(0.3, *batch(16, 1), key=key)[1].residual


def test_an_exact_solution_has_no_residual(key):
    assert sine_residual(key, 0.3) < 1e-13


@pytest.mark.parametrize("final_time", [1.0, 0.25])
def test_the_wrong_diffusion_leaves_its_closed_form_residual(final_time, key):
    wave = (0.4 * 4 * jnp.sin(2 * batch(16, 1)[0])) ** 2
    expected = (0.5 - 0.3) ** 2 * wave.mean() * (1 + np.exp(-2 * 0.3 * 4 * final_time))
    assert sine_residual(key, 0.5, final_time=final_time) == approx(expected, rel=1e-5)


def test_a_difference_in_time_is_of_first_order(key):
    steps = [0.003, 0.01, 0.03]
    residuals = [sine_residual(key, 0.3, time_step=step) for step in steps]
    assert slope(steps, np.sqrt(residuals)) == approx(1, abs=0.02)


@pytest.mark.parametrize("num_probes", [1, 4])
def test_squaring_adds_the_variance_and_the_product_does_not(num_probes, key):
    hessian, diffusion = np.array([[2.0, 1.0], [1.0, -0.5]]), 0.3

    def logits(excess, x, t):  # ∂u/∂t − DΔu = excess.
        u = 0.5 * ((x @ hessian) * x).sum(1) + (diffusion * np.trace(hessian) + excess) * t
        return jnp.stack([u, -u], axis=1)

    def residual(excess, unbiased):
        options = {"num_probes": num_probes, "output": "logits", "unbiased": unbiased}
        loss_fn = pdejax.heat_loss(logits, weight=1.0, diffusion=diffusion, **options)
        compiled, data = jax.jit(loss_fn), batch(5000, 2)
        found = [compiled(excess, *data, key=k)[1].residual for k in jax.random.split(key, 20)]
        return np.mean(found) / 2

    bias = diffusion**2 * 2 * (hessian**2).sum() / num_probes
    assert residual(0.5, unbiased=False) == approx(0.25 + bias, abs=0.05 * bias)
    assert residual(0.5, unbiased=True) == approx(0.25, abs=0.05 * bias)


def test_the_loss_is_its_three_terms(key):
    params, (x, labels, probs) = mlp_params(), batch(6, 3)
    loss_fn = pdejax.heat_loss(mlp, weight=0.7, diffusion=0.2, final_time=2.0)
    loss, aux = loss_fn(params, x, labels, probs, key=key)
    first, last = (mlp(params, x, jnp.full(6, t)) for t in (0.0, 2.0))
    terminal = optax.softmax_cross_entropy_with_integer_labels(last, labels).mean()
    assert aux.initial == approx(optax.softmax_cross_entropy(first, probs).mean())
    assert aux.terminal == approx(terminal)
    assert loss == approx(aux.initial + aux.terminal + 0.7 * aux.residual)
    np.testing.assert_allclose(aux.logits, last)
    assert not jax.grad(lambda p: loss_fn(params, x, labels, p, key=key)[0])(probs).any()


@pytest.mark.parametrize(
    "options", [{}, {"unbiased": True, "num_probes": 3, "chunk_size": 2}, {"time_step": 0.1}]
)
def test_gradient_equals_a_finite_difference(options, key):
    loss_fn = pdejax.heat_loss(mlp, weight=2.0, diffusion=0.5, **options)

    @jax.jit
    def loss(scale):
        return loss_fn([scale * w for w in mlp_params()], *batch(4, 3), key=key)[0]

    assert jax.grad(loss)(1.0) == approx((loss(1 + 1e-6) - loss(1 - 1e-6)) / 2e-6, rel=1e-5)


@pytest.mark.parametrize("options", [{}, {"num_probes": 3, "chunk_size": 1}])
@pytest.mark.parametrize("transform", ["vmap", "pmap", "shard_map"])
def test_a_split_batch_gives_the_whole_batch_gradient(transform, options, key):
    loss_fn = pdejax.heat_loss(mlp, weight=2.0, diffusion=0.5, **options)
    params, data, keys = mlp_params(), batch(8, 3), jax.random.split(key, 8)
    expected = jax.jit(jax.grad(lambda p: loss_fn(p, *data, key=key)[0]))(params)

    def gradient(params, data, keys):
        mean = jax.grad(lambda p: lax.pmean(loss_fn(p, *data, key=keys)[0], devices.AXIS))(params)
        return lax.pmean(mean, devices.AXIS)

    if transform == "shard_map":
        specs = {"in_specs": (P(), P(devices.AXIS), P(devices.AXIS)), "out_specs": P()}
        found = jax.jit(jax.shard_map(gradient, mesh=devices.mesh(4), **specs))(params, data, keys)
    else:
        shards = jax.tree.map(lambda a: a.reshape(4, 2, *a.shape[1:]), (data, keys))
        mapped = getattr(jax, transform)(gradient, in_axes=(None, 0, 0), axis_name=devices.AXIS)
        found = jax.tree.map(lambda a: np.asarray(a)[0], mapped(params, *shards))
    chex.assert_trees_all_close(jax.device_get(found), expected, rtol=1e-8, atol=1e-10)


def test_traced_logits_in_place_of_base_probabilities_give_nan(key):
    loss_fn, (x, labels, probabilities) = (
        jax.jit(pdejax.heat_loss(mlp, weight=1.0, diffusion=0.1)),
        batch(4, 3),
    )
    assert np.isfinite(loss_fn(mlp_params(), x, labels, probabilities, key=key)[0])
    assert np.isnan(loss_fn(mlp_params(), x, labels, jnp.log(probabilities), key=key)[0])


def test_a_sweep_compiles_once(key):
    def loss(weight, diffusion, step):
        loss_fn = pdejax.heat_loss(mlp, weight=weight, diffusion=diffusion, step=step)
        return loss_fn(mlp_params(), *batch(1, 3), key=key)[0]

    chex.clear_trace_counter()
    compiled = jax.jit(chex.assert_max_traces(loss, n=1))
    for values in [(0.1, 0.1, 0.1), (1.0, 0.5, 0.2)]:
        assert compiled(*values) == approx(loss(*values))


def test_a_random_model_has_one_noise_for_each_example(key):
    def noisy(_, x, t, *, key):
        return jax.vmap(lambda k: jax.random.normal(k, (2,)))(key)

    loss_fn = pdejax.heat_loss(noisy, weight=1.0, diffusion=1.0, num_probes=2, has_key=True)
    _, aux = loss_fn(None, *batch(5, 3), key=key)
    assert aux.residual == 0
    assert len(np.unique(aux.logits)) == 10


def test_half_precision_logits_get_a_float32_stencil(key):
    loss_fn = pdejax.heat_loss(lambda *a: mlp(*a).astype(jnp.bfloat16), weight=1.0, diffusion=1.0)
    assert loss_fn(mlp_params(), *batch(2, 3), key=key)[1].logits.dtype == jnp.float32


@pytest.mark.parametrize("label", [-1, 2])
def test_a_traced_label_out_of_range_gives_nan(label, key):
    x, labels, probs = batch(4, 3)
    loss_fn = jax.jit(pdejax.heat_loss(mlp, weight=1.0, diffusion=1.0))
    assert np.isnan(loss_fn(mlp_params(), x, labels.at[0].set(label), probs, key=key)[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weight": -1.0}, "weight must be finite and not negative"),
        ({"diffusion": float("nan")}, "diffusion must be finite"),
        ({"diffusion": np.ones(3)}, "diffusion must be one number"),
        ({"step": 0}, "step must be positive"),
        ({"time_step": 0.0}, "time_step must be positive"),
        ({"output": "probs"}, "output must be one of"),
        ({"frozen_fn": mlp}, "has_state=True"),
    ],
)
def test_bad_options(change, message):
    with pytest.raises(ValueError, match=message):
        pdejax.heat_loss(mlp, **{"weight": 1.0, "diffusion": 1.0, **change})


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"labels": np.array([0, 1, 2])}, ValueError, "out of range"),
        ({"labels": np.array([0, 1, -1])}, ValueError, "out of range"),
        ({"labels": np.eye(3, 2)}, ValueError, "one-hot"),
        ({"labels": np.zeros(3)}, TypeError, "labels must be integers"),
        ({"labels": np.zeros((3, 1), int)}, ValueError, r"shape \(3,\)"),
        ({"base_probs": np.full((3, 2), 2.0)}, ValueError, "softmax"),
        ({"base_probs": np.ones((3, 1))}, ValueError, "shape of the logits"),
        ({"state": {}}, TypeError, "has_state"),
    ],
)
def test_bad_batch(change, error, message, key):
    arguments = dict(zip(("x", "labels", "base_probs"), batch(3, 3), strict=True))
    loss_fn = functools.partial(pdejax.heat_loss(mlp, weight=1.0, diffusion=1.0), mlp_params())
    with pytest.raises(error, match=message):
        loss_fn(**arguments | change, key=key)
