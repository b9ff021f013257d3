import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import linprog

import pdejax
from tests.robustness.linear import NORMS, ORDERS, linear_problem

min_distance = functools.partial(pdejax.min_distance, key=jax.random.key(0))


@pytest.mark.parametrize(
    ("shape", "classes", "scale", "norm"),
    [((3, 5, 2), 40, 1.0, "linf"), *(((4,), 3, np.array([2, 0, 0.5, 1]), norm) for norm in NORMS)],
)
def test_is_within_a_percent_above_the_distance_of_a_linear_model(shape, classes, scale, norm):
    steepness = np.geomspace(0.2, 3, classes)
    fn, x, labels, distance, _ = linear_problem(shape, classes, norm, 100, scale, steepness)
    found = min_distance(fn, x, labels, norm=norm, scale=scale, bounds=None)
    assert 1 <= (found.distance / distance).min() <= (found.distance / distance).max() < 1.01
    assert (fn(found.adversarial).argmax(1) != labels).all()
    shift = ((found.adversarial.astype(float) - x) / np.maximum(scale, 1e-9)).reshape(100, -1)
    np.testing.assert_allclose(np.linalg.norm(shift, ORDERS[norm], axis=1), found.distance)


def test_within_bounds_it_agrees_with_a_linear_program():
    fn, x, labels, *_ = linear_problem((12,), 2, "l1", size=10)
    found = min_distance(fn, x, labels, norm="l1", bounds=(0.4, 0.6))
    for row, label, distance in zip(x, labels, found.distance, strict=True):
        w = fn.args[0][:, 1 - label] - fn.args[0][:, label]
        room = np.where(w > 0, 0.6 - row, row - 0.4)
        exact = linprog(np.ones(12), [-abs(w)], [(row - 0.5) @ w], bounds=[(0, r) for r in room])
        assert distance == pytest.approx(exact.fun, rel=0.01)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.slow
def test_follows_a_curved_boundary(norm):
    """From the centre's side of a sphere, the nearest error is a closed form in each norm."""

    def fn(x):
        return jnp.stack([jnp.ones(len(x)), jnp.square(x).sum(1)], axis=1)

    x = np.array([[0.3, 0.2, 0.1]], np.float32)
    exact = {"l2": 1 - 0.14**0.5, "l1": 0.95**0.5 - 0.3, "linf": max(np.roots([3, 1.2, -0.86]))}
    found = min_distance(fn, x, np.zeros(1, int), norm=norm, bounds=None)
    assert found.distance[0] == pytest.approx(exact[norm], rel=0.005)


def test_in_two_dimensions_it_finds_an_island_that_no_gradient_points_to():
    def fn(x):
        island = jnp.abs(x - jnp.array([[0.4, 0.4]])).max(1) < 0.02
        return jnp.stack([0.8 - x[:, 1], 5.0 * island], axis=1)

    found = min_distance(fn, np.array([[0.5, 0.5]]), np.zeros(1, int))
    assert found.distance[0] == pytest.approx(0.08, rel=0.01)


def test_wrong_examples_are_at_zero_and_unbreakable_ones_at_infinity():
    x, labels = np.full((2, 3), 0.5, np.float32), np.array([0, 1])
    found = min_distance(lambda x: jnp.stack([2 + x[:, 0], x[:, 1]], axis=1), x, labels)
    assert found.distance.tolist() == [np.inf, 0]
    np.testing.assert_array_equal(found.adversarial, x)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"norm": "l0"}, ValueError, "norm must be one of"),
        ({"scale": np.zeros(3)}, ValueError, "scale must be positive"),
        ({"scale": np.ones(2)}, ValueError, "does not broadcast"),
        ({"fn": lambda x: jax.pure_callback(np.asarray, x, x)}, TypeError, "needs gradients"),
    ],
)
def test_bad_input(change, error, message):
    with pytest.raises(error, match=message):
        min_distance(**{"fn": lambda x: x, "x": np.eye(3), "labels": np.arange(3), **change})
