import jax
import jax.numpy as jnp
import numpy as np

from pdejax.robustness import apgd, suite
from pdejax.robustness.threats import Linf
from pdejax.robustness.victim import Victim
from tests.support import uniform


def test_apgd_reviews_its_step_on_the_papers_schedule():
    intervals = apgd.review_intervals(100)
    assert (np.flatnonzero(intervals) + 1).tolist() == [22, 41, 57, 70, 80, 87, 93, 99]
    assert intervals[intervals > 0].tolist() == [22, 19, 16, 13, 10, 7, 6, 6]


def test_apgd_halves_its_step_down_to_a_peak_inside_the_ball(key):
    peak, x = uniform(0, 4, 20, low=-0.5, high=0.5), jnp.zeros((4, 20))
    victim = Victim(lambda x: jnp.stack([jnp.square(x - peak).sum(1), jnp.full(4, -1.0)], axis=1))
    labels, targets = jnp.zeros(4, int), jnp.ones(4, int)
    found = apgd.Apgd(100)(victim, Linf(1.0, None), x, labels, targets, jax.random.split(key, 4))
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


def standard(norm):
    return suite.rounds(
        "standard", None, 1, norm=norm, num_classes=100, dimension=3072, is_random=False
    )


def test_the_standard_suite_has_autoattacks_budgets():
    planned = standard("linf")
    assert [r.name for r in planned] == ["apgd_ce", *["apgd_dlr"] * 9, *["fab"] * 9, "square"]
    assert {r.search.num_steps for r in planned[:-1]} == {100}
    assert planned[-1].search.num_queries == 5000
    names = [r.name for r in standard("l1")]  # Five restarts and five targets.
    assert names == [*["apgd_ce"] * 5, *["apgd_dlr"] * 25, *["fab"] * 9, "square"]
