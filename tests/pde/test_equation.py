"""The general operator and its loss."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pdejax
from tests.pde import solutions
from tests.pde.solutions import SOLUTIONS, at
from tests.support import approx, normal, slope

pytestmark = pytest.mark.usefixtures("float64")
each_solution = pytest.mark.parametrize("solution", SOLUTIONS, ids=lambda s: s.__name__)


def loss_parts(u, key, size=6, **options):
    """The loss of the logits `(u, −u)`."""

    def apply_fn(_, x, t):
        return u(x, t)[:, None] * jnp.array([[1, -1]])

    loss_fn = pdejax.convection_diffusion_loss(apply_fn, weight=1.0, output="logits", **options)
    batch = normal(0, size, 3), jnp.zeros(size, int), jnp.full((size, 2), 0.5)
    return jax.jit(loss_fn)(None, *batch, key=key)[1]


@each_solution
def test_both_operators_give_the_time_derivative_of_a_solution(solution, key):
    x, options = normal(0, 4, 3), {"time": 0.6, **SOLUTIONS[solution]}
    rate = jax.jit(jax.jacfwd(lambda t: at(solution, t)(x)))(0.6)
    exact = jax.jit(
        functools.partial(pdejax.exact_operator, at(solution, 0.6), chunk_size=2, **options)
    )
    np.testing.assert_allclose(exact(x), rate, atol=1e-12)

    options |= {"key": key, "step": 1e-3, "num_probes": 20_000, "return_error": True}
    found = jax.jit(functools.partial(pdejax.stochastic_operator, at(solution, 0.6), **options))(x)
    assert (abs(found.value - rate) < 4 * found.standard_error).all()
    assert found.standard_error.max() < 0.03 * abs(rate).max()


@each_solution
def test_a_solution_has_no_residual(solution, key):
    options = {"exact": True, "num_times": 3, "random_times": True, **SOLUTIONS[solution]}
    assert loss_parts(solution, key, **options).residual < 1e-24
    assert loss_parts(lambda x, t: solution(x, 1.2 * t), key, **options).residual > 1e-5


@pytest.mark.parametrize("time_step", [None, 1e-6])
def test_the_stencil_converges_to_no_residual(time_step, key):
    solution, counts = solutions.drifting_gaussian, [2, 200]
    options = {"size": 500, "step": 1e-3, "time_step": time_step, **SOLUTIONS[solution]}
    residuals = [
        loss_parts(solution, key, num_probes=count, **options).residual for count in counts
    ]
    assert slope(counts, residuals) == approx(-1, abs=0.1)


def test_quadratures_of_a_known_residual(key):
    def u(x, t):  # Without diffusion the residual is t², whose mean over [0, 2] is 4/3.
        return t**2 / 2

    run = functools.partial(loss_parts, u, key, final_time=2.0)
    ends = run()
    assert ends.residual == approx(0 + 4)
    assert run(num_times=5).residual == approx(2 * (4 / 3 + 0.5**2 / 6))
    drawn = run(size=20_000, num_times=1, random_times=True)
    assert drawn.residual == approx(2 * 4 / 3, rel=0.03)
    assert (drawn.initial, drawn.terminal) == (approx(ends.initial), approx(ends.terminal))


@pytest.mark.parametrize("diffusion", [np.full(3, 0.3), lambda x, t: 0.3 + 0 * t])
def test_a_constant_diagonal_is_the_heat_loss(diffusion, key):
    found = loss_parts(solutions.moving_target, key, diffusion=diffusion)
    assert found.residual == approx(
        loss_parts(solutions.moving_target, key, diffusion=0.3).residual
    )


def test_a_factor_over_an_image_needs_no_matrix(key):
    factor, x = normal(0, 32, 32, 3, 2) / 50, normal(1, 2, 32, 32, 3)

    def operator(x):
        return pdejax.exact_operator(
            lambda x: (x**2).sum((1, 2, 3))[:, None], x, diffusion_factor=factor
        )

    np.testing.assert_allclose(operator(x), 2 * (factor**2).sum())
    assert "3072,3072" not in str(jax.make_jaxpr(operator)(x))


def test_a_learned_diffusion_has_a_finite_gradient_at_zero(key):
    def total(diagonal):
        return pdejax.stochastic_operator(
            jnp.sin, normal(0, 2, 3), key=key, diffusion=diagonal
        ).sum()

    gradient = jax.jit(jax.grad(total))
    assert np.isfinite([gradient(jnp.zeros(3)), gradient(jnp.array([0.0, 1.0, 2.0]))]).all()


@pytest.mark.parametrize(
    "call",
    [
        lambda **c: pdejax.exact_operator(jnp.sin, np.ones((2, 3)), **c),
        lambda **c: pdejax.feynman_kac(
            jnp.sin, np.ones((2, 3)), key=jax.random.key(0), time=1, **c
        ),
        lambda **c: pdejax.convection_diffusion_loss(lambda _, x, t: x, weight=1, **c)(
            None, np.ones((2, 3)), np.arange(2), np.eye(2, 3), key=jax.random.key(0)
        ),
    ],
    ids=["operator", "solution", "loss"],
)
@pytest.mark.parametrize(
    ("coefficients", "message"),
    [
        ({"diffusion": -0.1}, "diffusion must not be negative"),
        ({"diffusion": np.array([1, -1, 1])}, "diffusion must not be negative"),
        ({"diffusion": lambda x, t: -x}, "diffusion must not be negative"),
        ({"diffusion": np.eye(3)}, "as diffusion_factor=L"),
        ({"diffusion": lambda x, t: 0.1}, "one value for each"),
        ({"diffusion_factor": np.ones((2, 3))}, r"diffusion_factor must be of shape \(3, rank\)"),
        ({"diffusion_factor": np.ones(3)}, "diffusion_factor must be of shape"),
        ({"velocity": np.ones(2)}, r"velocity must be of shape \(3,\)"),
        ({"velocity": lambda x, t: t}, "Each row of velocity must be of shape"),
        ({"velocity": np.full(3, np.nan)}, "velocity must be finite"),
    ],
)
def test_a_bad_coefficient_is_named(call, coefficients, message):
    with pytest.raises(ValueError, match=message):
        call(**coefficients)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_times": 1}, "num_times must be at least 2"),
        ({"exact": True, "has_state": True}, "move the batch"),
    ],
)
def test_an_unsound_loss_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        pdejax.convection_diffusion_loss(None, weight=1.0, **options)
