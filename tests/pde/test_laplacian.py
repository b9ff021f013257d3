import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pdejax
from pdejax.models import Builtin
from tests.support import approx, normal, slope, uniform

pytestmark = pytest.mark.usefixtures("float64")

FREQUENCIES = np.array([[1.0, -2.0, 0.5], [0.3, 0.7, 1.5]])


def sines(x):
    return jnp.sin(x @ FREQUENCIES.T)


def laplacian_of_sines(x):
    return -(FREQUENCIES**2).sum(1)[None] * sines(x)


def quadratic(matrices):
    def fn(x):
        flat = x.reshape(len(x), -1)
        return jnp.einsum("bi,cij,bj->bc", flat, matrices, flat)

    return fn


EXACT = [
    pdejax.hessian_laplacian,
    pdejax.exact_laplacian,
    functools.partial(pdejax.exact_laplacian, chunk_size=2),
]
RANDOM = [pdejax.stochastic_laplacian, pdejax.hutchinson_laplacian]


@pytest.mark.parametrize("laplacian", EXACT)
def test_exact_forms_on_quadratics_and_sines(laplacian):
    matrices, x = normal(0, 4, 15, 15), normal(1, 2, 3, 5)
    expected = np.tile(2 * np.trace(matrices, axis1=1, axis2=2), (2, 1))
    np.testing.assert_allclose(laplacian(quadratic(matrices), x), expected, rtol=1e-12)
    x = normal(2, 1, 3)
    np.testing.assert_allclose(laplacian(sines, x), laplacian_of_sines(x), rtol=1e-12)


@pytest.mark.parametrize("laplacian", RANDOM)
@pytest.mark.parametrize("probe", ["gaussian", "rademacher"])
def test_standard_error_is_the_closed_form(laplacian, probe, key):
    half = np.asarray(normal(0, 4, 4))
    hessian, count = half + half.T, 20_000
    kept = hessian if probe == "gaussian" else hessian - np.diag(np.diag(hessian))
    found = laplacian(
        quadratic(half[None]),
        normal(1, 3, 4),
        key=key,
        num_probes=count,
        probe=probe,
        return_error=True,
    )
    np.testing.assert_allclose(
        found.standard_error, np.sqrt(2 * (kept**2).sum() / count), rtol=0.06
    )
    assert (abs(found.value - np.trace(hessian)) < 4 * found.standard_error).all()


def test_bias_is_of_second_order_in_the_step(key):
    # In one dimension a random sign leaves no sampling error, only the bias.
    x, steps = normal(0, 5, 1), np.geomspace(0.01, 0.3, 5)
    estimate = functools.partial(
        pdejax.stochastic_laplacian, jnp.sin, x, key=key, probe="rademacher"
    )
    errors = [abs(estimate(step=h) + jnp.sin(x)).mean() for h in steps]
    assert slope(steps, errors) == approx(2, abs=0.01)


def test_gaussian_stencil_has_its_closed_form_mean_at_a_long_step(key):
    x, h = normal(0, 4, 3), 0.7
    expected = 2 * (np.exp(-(h**2) * (FREQUENCIES**2).sum(1) / 2) - 1)[None] / h**2 * sines(x)
    found = pdejax.stochastic_laplacian(
        sines, x, key=key, step=h, num_probes=20_000, return_error=True
    )
    assert (abs(found.value - expected) < 4 * found.standard_error).all()
    assert (abs(found.value - laplacian_of_sines(x)) > 4 * found.standard_error).all()


@pytest.mark.parametrize("laplacian", [functools.partial(RANDOM[0], step=1e-3), RANDOM[1]])
def test_error_falls_as_the_root_of_the_probes(laplacian, key):
    x, counts = normal(0, 500, 3), [4, 32, 256]
    errors = [laplacian(sines, x, key=key, num_probes=m) - laplacian_of_sines(x) for m in counts]
    assert slope(counts, [np.sqrt((e**2).mean()) for e in errors]) == approx(-0.5, abs=0.05)


@pytest.mark.parametrize("laplacian", RANDOM)
def test_draws_depend_neither_on_chunks_nor_on_the_rest_of_the_batch(laplacian, key):
    x, keys = normal(0, 4, 3), jax.random.split(key, 4)
    whole = laplacian(sines, x, key=key, num_probes=7)
    part = laplacian(sines, x[2:], key=keys[2:], num_probes=7, chunk_size=3)
    np.testing.assert_allclose(part, whole[2:], rtol=1e-9)
    np.testing.assert_allclose(laplacian(sines, x, key=jax.random.PRNGKey(0), num_probes=7), whole)


@pytest.mark.parametrize(
    "laplacian", [EXACT[2], functools.partial(RANDOM[0], num_probes=5, chunk_size=2)]
)
def test_gradient_through_chunks(laplacian, key):
    x, options = normal(0, 2, 3), ({} if laplacian is EXACT[2] else {"key": key})

    def total(scale):
        return laplacian(lambda x: sines(scale * x), x, **options).sum()

    assert jax.grad(total)(1.0) == approx((total(1 + 1e-5) - total(1 - 1e-5)) / 2e-5, rel=1e-5)


def test_only_the_stencil_sees_a_kink(key):
    x = jnp.full((1, 1), 1e-9)
    assert pdejax.exact_laplacian(jax.nn.relu, x) == 0
    found = pdejax.stochastic_laplacian(jax.nn.relu, x, key=key, step=0.1, probe="rademacher")
    np.testing.assert_allclose(found, 1 / 0.1)


def test_a_custom_vjp_is_refused_by_name_where_forward_mode_is_needed(key):
    square = jax.custom_vjp(lambda x: x**2)
    square.defvjp(lambda x: (x**2, x), lambda x, weights: (2 * x * weights,))
    x = jnp.ones((2, 1))
    for laplacian in (
        pdejax.exact_laplacian,
        functools.partial(pdejax.hutchinson_laplacian, key=key),
    ):
        with pytest.raises(TypeError, match=r"custom_vjp.* Use stochastic_laplacian"):
            laplacian(square, x)
        np.testing.assert_allclose(laplacian(lambda x: square(2.0) * x**2, x), 8)
    found = pdejax.stochastic_laplacian(square, x, key=key, probe="rademacher")
    np.testing.assert_allclose(found, 2, rtol=1e-4)


@pytest.mark.filterwarnings("error")
def test_a_step_that_half_precision_cannot_carry_is_warned_of(key):
    def fn(x):
        return jnp.square(x).sum(1, keepdims=True).astype(jnp.bfloat16)

    with pytest.warns(UserWarning, match="bfloat16, whose precision cannot carry step=0.01"):
        pdejax.stochastic_laplacian(fn, jnp.ones((1, 48)), key=key, step=0.01)
    found = pdejax.stochastic_laplacian(
        fn, jnp.ones((1, 48)), key=key, step=1.0, probe="rademacher"
    )
    assert found[0, 0] == approx(96, rel=0.02)


def test_forms_agree_on_a_smooth_resnet(key):
    network = Builtin("resnet8", (4, 4, 1), 2, "silu")
    fn, x = functools.partial(network.logits, network.init(key)), uniform(0, 1, 4, 4, 1)
    exact = jax.jit(pdejax.exact_laplacian, static_argnums=0)(fn, x)
    np.testing.assert_allclose(
        jax.jit(pdejax.hessian_laplacian, static_argnums=0)(fn, x), exact, rtol=1e-6
    )
    options = {"step": 1e-3, "num_probes": 400, "probe": "rademacher", "return_error": True}
    found = jax.jit(lambda x: pdejax.stochastic_laplacian(fn, x, key=key, **options))(x)
    assert (abs(found.value - exact) < 4 * found.standard_error).all()


def test_a_cifar_sized_input_needs_the_chunked_form():
    x = uniform(0, 4, 32, 32, 3)

    def fn(x):
        return jnp.tile(jnp.sin(x).sum((1, 2, 3))[:, None], (1, 10))

    np.testing.assert_allclose(pdejax.exact_laplacian(fn, x), -fn(x), rtol=1e-10)
    with pytest.raises(ValueError, match="Use exact_laplacian"):
        pdejax.hessian_laplacian(fn, x)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"step": 0.0}, ValueError, "step must be positive"),
        ({"step": -0.1}, ValueError, "step must be positive"),
        ({"step": float("nan")}, ValueError, "step must be positive"),
        ({"num_probes": 0}, ValueError, "num_probes must be at least 1"),
        ({"num_probes": 2.0}, TypeError, "num_probes must be a Python integer"),
        ({"return_error": True}, ValueError, "num_probes of at least 2"),
        ({"probe": "gausian"}, ValueError, "Did you mean 'gaussian'"),
        ({"chunk_size": 0}, ValueError, "chunk_size must be at least 1"),
        ({"key": 0}, TypeError, "jax.random.key"),
        ({"x": np.ones((2, 3), np.uint8)}, TypeError, "x / 255"),
        ({"x": np.ones(3)}, ValueError, r"x\[None\]"),
        ({"x": np.ones((0, 3))}, ValueError, "empty"),
        ({"x": np.array([[0, 0, 0], [0, np.nan, 0]])}, ValueError, "NaN.*example 1"),
        ({"fn": jnp.sum}, ValueError, "jax.vmap"),
    ],
)
def test_bad_input(change, error, message, key):
    with pytest.raises(error, match=message):
        pdejax.stochastic_laplacian(**{"fn": sines, "x": np.ones((2, 3)), "key": key, **change})
