import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import linprog, minimize

from pdejax._util.rows import row_norm
from pdejax.robustness import apgd, fab, suite
from pdejax.robustness.threat import Threat
from pdejax.robustness.victim import Victim
from tests.support import normal, uniform


def test_apgd_reviews_its_step_on_the_papers_schedule():
    intervals = apgd.review_intervals(100)
    assert (np.flatnonzero(intervals) + 1).tolist() == [22, 41, 57, 70, 80, 87, 93, 99]
    assert intervals[intervals > 0].tolist() == [22, 19, 16, 13, 10, 7, 6, 6]


def test_apgd_halves_its_step_down_to_a_peak_inside_the_ball(key):
    peak, x = uniform(0, 4, 20, low=-0.5, high=0.5), jnp.zeros((4, 20))
    victim = Victim(lambda x: jnp.stack([jnp.square(x - peak).sum(1), jnp.full(4, -1.0)], axis=1))
    labels, targets = jnp.zeros(4, int), jnp.ones(4, int)
    found = apgd.Apgd(100)(
        victim, Threat(1.0, "linf", None), x, labels, targets, jax.random.split(key, 4)
    )
    assert abs(found - peak).max() < 0.05


def test_dlr_is_the_papers_ratio_and_a_margin_below_four_classes():
    logits, label, target = jnp.array([[5.0, 1.0, 3.0, 0.0, -2.0]]), jnp.array([0]), jnp.array([1])
    for scale, shift in ((1, 0), (1e4, 7)):
        np.testing.assert_allclose(
            apgd.loss(scale * logits + shift, label, target), -4 / 4.5, rtol=1e-5
        )
    assert apgd.loss(logits, label, jnp.array([apgd.ANY_CLASS])) == -2 / 4
    assert apgd.loss(logits[:, :3], label, target) == -4
    assert apgd.loss(logits[:, :3], label, jnp.array([apgd.ANY_CLASS])) == -2


@pytest.mark.parametrize("seed", range(5))
def test_fab_projects_as_a_general_solver_does(seed, float64):
    point, w = np.asarray(uniform(seed, 12)), np.asarray(normal(seed + 10, 12))
    gain = (
        w @ (np.asarray(uniform(seed + 20, 12)) * 0.3 + 0.7 * (w > 0) - point) * (-1) ** seed * 0.5
    )
    box = list(zip(-point, 1 - point, strict=True))
    cube = np.block([[np.eye(12), -np.ones((12, 1))], [-np.eye(12), -np.ones((12, 1))]])
    plane = {"type": "eq", "fun": lambda move: w @ move - gain}
    shortest = {
        "linf": linprog(
            np.eye(13)[-1], cube, np.zeros(24), [[*w, 0]], [gain], [*box, (0, None)]
        ).fun,
        "l2": minimize(lambda m: m @ m, 0 * w, bounds=box, constraints=plane, tol=1e-12).fun ** 0.5,
    }
    for norm, expected in shortest.items():
        move = fab.to_hyperplane(Threat(1.0, norm, (0.0, 1.0)), point[None], w[None], gain[None])
        np.testing.assert_allclose(move @ w, gain, rtol=1e-6)
        np.testing.assert_allclose(row_norm(move, norm), expected, rtol=1e-4)


def test_the_standard_suite_has_autoattacks_budgets():
    planned = suite.rounds("standard", None, 1, num_classes=100, dimension=3072, is_random=False)
    assert [r.name for r in planned] == ["apgd_ce", *["apgd_dlr"] * 9, *["fab"] * 9, "square"]
    assert {r.search.num_steps for r in planned[:-1]} == {100}
    assert planned[-1].search.num_queries == 5000
