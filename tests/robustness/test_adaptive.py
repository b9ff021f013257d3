import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pdejax
from pdejax.robustness import contest
from tests.robustness.linear import NORMS, assert_exact, linear_problem

KEY = jax.random.key(0)


def adaptive(fn, x, labels, **options):
    return pdejax.audit(fn, x, labels, key=KEY, **{"level": "adaptive"} | options)


@pytest.mark.parametrize("level", ["adaptive", pytest.param("standard", marks=pytest.mark.slow)])
@pytest.mark.parametrize("norm", ["linf", "l2", pytest.param("l1", marks=pytest.mark.slow)])
def test_a_radius_for_each_feature_gives_the_exact_answer(norm, level):
    scale = np.array([1.0, 0.0, 0.2, 0.5, 0.0])[:, None]
    fn, x, labels, distance, epsilon = linear_problem((3, 5, 2), 10, norm, size=60, scale=scale)
    found = adaptive(fn, x, labels, epsilon=epsilon * scale, norm=norm, level=level)
    assert_exact(found, distance, epsilon)
    np.testing.assert_array_equal(found.adversarial[:, :, [1, 4]], x[:, :, [1, 4]])


@pytest.mark.slow
@pytest.mark.parametrize("norm", NORMS)
def test_tight_bounds_give_the_exact_answer(norm):
    """`min_distance` is checked against a general solver with such bounds."""
    fn, x, labels, *_ = linear_problem((30,), 4, norm, size=100)
    options = {"norm": norm, "bounds": (0.4, 0.6)}
    distance = pdejax.min_distance(fn, x, labels, key=KEY, **options).distance
    epsilon = np.quantile(distance, 0.7)
    assert_exact(adaptive(fn, x, labels, epsilon=epsilon, **options), distance, epsilon)


def test_a_steep_class_is_found_behind_many_higher_ones():
    """Class 60 has the lowest logit, and only it can be reached."""

    def fn(x):
        decoys = jnp.broadcast_to(-1 + 0.1 * x[:, :1], (len(x), 59))
        return jnp.concatenate([0 * x[:, :1], decoys, -90 + 1000 * (x[:, 1:2] - 0.5)], axis=1)

    x, labels = np.full((1, 3), 0.5), np.zeros(1, int)
    assert adaptive(fn, x, labels, epsilon=0.1, level="quick", attacks="apgd_dlr").robust.all()
    assert fn(adaptive(fn, x, labels, epsilon=0.1).adversarial).argmax() == 60


def test_hopeless_examples_cost_little():
    fn, x, labels, distance, _ = linear_problem((30,), 10, "linf", size=64)
    passes = []

    def counted(x):
        jax.debug.callback(lambda rows: passes.append(len(rows)), x)
        return fn(x)

    found = adaptive(counted, x, labels, epsilon=distance.min() / 4, chunk_size=16)
    assert found.robust.all()
    assert sum(passes) / len(x) < 7800 / 15  # AutoAttack calls the model 7,800 times for each.


@pytest.mark.slow
def test_blocks_and_chunks_change_no_result(monkeypatch):
    fn, x, labels, distance, epsilon = linear_problem((7,), 3, "linf", size=50)
    monkeypatch.setattr(contest, "_VALUES_IN_A_BLOCK", 70)
    found = adaptive(fn, x, labels, epsilon=epsilon, chunk_size=2, restarts=2)
    assert_exact(found, distance, epsilon)
    assert sum(found.counts.values()) == (~found.robust).sum()


def test_an_error_counts_however_small_its_lead_is_beside_the_logits():
    x, labels = np.array([[0.6, 0.5, 0.0]]), np.zeros(1, int)
    assert not adaptive(lambda x: x[:, :2] + 1000, x, labels, epsilon=0.06).robust.any()


def test_nothing_to_attack():
    fn, x, labels, *_ = linear_problem((7,), 3, "linf", size=50)
    assert adaptive(fn, x, labels, epsilon=0).robust.all()
    assert not adaptive(fn, x, labels, epsilon=0.4).robust.any()
    assert not any(adaptive(fn, x, (labels + 1) % 3, epsilon=0.1).counts.values())
