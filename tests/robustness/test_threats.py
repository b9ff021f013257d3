"""Each norm's geometry, with a radius and bounds for each feature, against general solvers."""

import numpy as np
import pytest
from scipy.optimize import minimize

from pdejax.robustness.threats import make_threat
from tests.robustness.linear import NORMS, ORDERS

SIZE = 8


def problem(seed, norm):
    rng = np.random.default_rng(seed)
    scale = rng.uniform(0.3, 1, SIZE) * (np.arange(SIZE) != 2)
    scale /= scale.max()
    bounds = (-rng.uniform(0, 0.4, SIZE), rng.uniform(0, 0.4, SIZE))
    radius = {"linf": 0.2, "l2": 0.4, "l1": 0.8}[norm]
    return make_threat(radius * scale, norm, bounds, (SIZE,)), scale, rng.standard_normal(SIZE)


def solve(objective, threat, scale, *constraints):
    """Over `(up, down, length)`, where the move in the round ball is `up − down`."""
    low, high = (np.abs(bound) / np.where(scale > 0, scale, np.inf) for bound in threat.bounds)
    within = {
        "linf": lambda v: v[-1] - v[:-1],
        "l2": lambda v: v[-1] ** 2 - v[:-1] @ v[:-1],
        "l1": lambda v: v[-1] - v[:-1].sum(),
    }[threat.norm]

    def of_move(fn):
        return lambda v: fn(v[:SIZE] - v[SIZE:-1], v[-1])

    rules = [{"type": "ineq", "fun": fn} for fn in (within, *map(of_move, constraints))]
    box = [(0, room) for room in (*high, *low, None)]
    start = np.append(np.zeros(2 * SIZE), 0.1)
    return minimize(of_move(objective), start, bounds=box, constraints=rules, tol=1e-13).x


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("norm", NORMS)
def test_the_nearest_allowed_point(norm, seed, float64):
    threat, scale, shift = problem(seed, norm)
    best = solve(
        lambda move, _: np.square(move - 0.4 * shift).sum(),
        threat,
        scale,
        lambda _, length: float(threat.radius) - length,
    )
    found = threat.nearest((0.4 * shift * np.where(scale > 0, scale, 1))[None], np.zeros((1, SIZE)))
    np.testing.assert_allclose(found[0], scale * (best[:SIZE] - best[SIZE:-1]), atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("norm", NORMS)
def test_the_shortest_move_to_a_plane(norm, seed, float64):
    threat, scale, normal = problem(seed, norm)
    sign = (-1) ** seed
    most = np.maximum(*(sign * normal * bound for bound in threat.bounds))[scale > 0].sum()
    best = solve(
        lambda _, length: length,
        threat,
        scale,
        lambda move, _: sign * normal @ (scale * move) - 0.7 * most,
    )
    x = np.zeros((1, SIZE))
    move = threat.to_plane(x, normal[None], np.array([sign * 0.7 * most]))
    np.testing.assert_allclose(move @ normal, sign * 0.7 * most, rtol=1e-6)
    np.testing.assert_allclose(threat.distance(move, x), best[-1], rtol=1e-4)
    np.testing.assert_allclose(threat.clip(move), move, atol=1e-12)


@pytest.mark.parametrize("norm", NORMS)
def test_confined_points_are_allowed_exactly(norm):
    threat, scale, _ = problem(0, norm)
    rng = np.random.default_rng(0)
    x = rng.uniform(*threat.bounds, (500, SIZE)).astype(np.float32)
    found = threat.confine(x + rng.standard_normal(x.shape, np.float32), x)
    shares = (found.astype(float) - x)[:, scale > 0] / threat.epsilon[scale > 0]
    assert 0.999 < np.linalg.norm(shares, ORDERS[norm], axis=1).max() <= 1
    np.testing.assert_array_equal(found[:, 2], x[:, 2])
    np.testing.assert_array_equal(found.clip(*np.float32(threat.bounds)), found)
