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

GENERAL = {**SOLUTIONS[solutions.moving_target], "diffusion_factor": solutions.FACTOR}


def solve(fn, x, seed=0, **options):
    options = {"key": jax.random.key(seed), "time": 1.0, **options}
    return jax.jit(functools.partial(pdejax.feynman_kac, fn, **options))(x)


@pytest.mark.parametrize("solution", SOLUTIONS, ids=lambda s: s.__name__)
def test_the_sampler_converges_to_the_closed_form(solution):
    x = normal(0, 3, 3)
    found = solve(at(solution, 0), x, num_samples=4000, num_steps=200, **SOLUTIONS[solution])
    assert (abs(found.value - at(solution, 1)(x)) < 4 * found.standard_error).all()
    assert abs(found.value - at(solution, 0)(x)).max() > 6 * found.standard_error.min()


def test_the_error_falls_as_the_root_of_the_samples_and_the_standard_error_says_so():
    solution, x, counts = solutions.drifting_gaussian, normal(0, 400, 3), [16, 1024]
    found = [solve(at(solution, 0), x, num_samples=n, **SOLUTIONS[solution]) for n in counts]
    errors = [np.sqrt(((f.value - at(solution, 1)(x)) ** 2).mean()) for f in found]
    assert slope(counts, errors) == approx(-0.5, abs=0.05)
    assert np.sqrt((found[1].standard_error ** 2).mean()) == approx(errors[1], rel=0.15)


def test_the_bias_is_of_first_order_in_the_time_step():
    x, steps = normal(0, 3, 3), [20, 200]
    exact = np.exp(-1) * x + 2 * (1 - 2 * np.exp(-1))  # Along dX = (2(1 − s) − X) ds.
    found = [
        solve(lambda x: x, x, num_samples=2, num_steps=n, velocity=GENERAL["velocity"])
        for n in steps
    ]
    assert slope(steps, [abs(f.value - exact).mean() for f in found]) == approx(-1, abs=0.03)


def test_comparison_additivity_and_constants():
    def fn(x):
        f, g = jnp.sin(x[:, 0]), x[:, 1] ** 2
        return jnp.stack([f, g, f + g, 3 * f, 0 * f + 7], axis=1)

    found = solve(fn, normal(0, 50, 3), num_samples=20, num_steps=5, **GENERAL)
    f, g, total, scaled, constant = found.value.T
    assert (total > f).all()
    np.testing.assert_allclose([total, scaled], [f + g, 3 * f], atol=1e-12)
    np.testing.assert_allclose(constant, 7, rtol=1e-14)
    assert found.standard_error[:, -1].max() < 1e-12


def test_the_markov_property():
    fn, x = at(solutions.moving_target, 0), normal(0, 3, 3)

    def halfway(y):  # Its noise is independent for each point, because it is seeded by the point.
        seeds = jax.vmap(jax.random.key)((y[:, 0] * 1e8).astype(int))
        options = {"time": 0.4, "num_samples": 2, "num_steps": 4}
        return pdejax.feynman_kac(fn, y, key=seeds, **options, **GENERAL).value

    direct = solve(fn, x, num_samples=20_000, num_steps=10, **GENERAL)
    composed = solve(halfway, x, seed=1, start_time=0.4, num_samples=20_000, num_steps=6, **GENERAL)
    error = np.hypot(direct.standard_error, composed.standard_error)
    assert (abs(direct.value - composed.value) < 4 * error).all()


def test_no_time_is_the_identity_and_none_runs_backwards():
    x = normal(0, 2, 3)
    np.testing.assert_allclose(solve(jnp.sin, x, time=0.0, diffusion=1.0).value, jnp.sin(x))
    with pytest.raises(ValueError, match="time − start_time"):
        solve(jnp.sin, x, start_time=2.0)


def test_the_distance_leaves_out_the_sampling_noise():
    def exact(x, time):
        p = 0.5 + 0.4 * np.exp(-time) * jnp.sin(x[:, 0])
        return jnp.stack([p, 1 - p], axis=1)

    x = normal(0, 20_000, 1)
    sampled = solve(lambda x: exact(x, 0), x, diffusion=1.0, num_samples=10)
    right, wrong = (pdejax.solution_distance(exact(x, time), sampled) for time in (1, 0))
    assert right.distance < 0.2 * right.sampling_error
    true = np.sqrt(((exact(x, 0) - exact(x, 1)) ** 2).sum(1).mean())
    assert wrong.distance == approx(true, rel=0.02)
