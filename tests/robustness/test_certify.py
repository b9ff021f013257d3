import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import pdejax
from pdejax.robustness import sequential

NORMAL = np.array([0.6, 0.8], np.float32)


def linear(x):
    return jnp.stack([-x @ NORMAL, x @ NORMAL], axis=1)


def at_distance(*distances):
    return np.float32(distances)[:, None] * NORMAL[None]


certify = functools.partial(pdejax.certify, key=jax.random.key(0), noise_std=0.5)


def test_the_radius_is_too_long_in_a_share_alpha_of_trials():
    found = certify(linear, at_distance(*[0.3] * 2000), num_samples=1000, alpha=0.1)
    too_long = int((found.radius > 0.3).sum())
    print(f"{too_long} of 2,000 at alpha = 0.1")
    assert stats.binom.ppf(0.001, 2000, 0.08) < too_long <= stats.binom.ppf(0.999, 2000, 0.1)
    assert (found.prediction == 1).all()


def test_the_radius_approaches_the_distance_from_below():
    distances = np.array([0.2, -0.5, 1.0])
    found = [certify(linear, at_distance(*distances), num_samples=n) for n in (1000, 30_000, 10**6)]
    shortfalls = np.array([abs(distances) - result.radius for result in found])
    assert (shortfalls > 0).all()
    assert (np.diff(shortfalls, axis=0) < 0).all()
    assert shortfalls[-1].max() < 0.01
    assert found[-1].prediction.tolist() == [1, 0, 1]


@pytest.mark.parametrize("num_samples", [10, 100_000])
def test_unanimous_votes_give_the_closed_form(num_samples):
    found = certify(linear, at_distance(50), num_samples=num_samples)
    expected = 0.5 * stats.norm.ppf(0.001 ** (1 / num_samples))
    np.testing.assert_allclose(found.radius, expected, rtol=2e-5)


def test_it_abstains_on_the_boundary_and_on_nan():
    for fn, distance in ((linear, 0), (lambda x: linear(x) * jnp.nan, -9)):
        found = certify(fn, at_distance(distance), num_samples=1000)
        assert (found.prediction.tolist(), found.radius.tolist()) == ([-1], [0])


def test_chunks_and_jit_change_no_draw():
    x, run = at_distance(0.1, 0.4, 0.7), functools.partial(certify, linear, num_samples=1000)
    np.testing.assert_array_equal(run(x, chunk_size=37).radius, run(x).radius)
    np.testing.assert_allclose(jax.jit(run)(x, noise_std=0.5).radius, run(x).radius, rtol=1e-5)


def test_noise_that_a_model_shares_between_rows_still_gives_independent_votes():
    def noisy(x, *, key):
        return linear(x + 1.2 * jax.random.normal(key, (1, 2)))

    found = certify(noisy, at_distance(*[1.3] * 20), num_samples=1000, noise_samples=1)
    assert 0.35 < found.radius.min() <= found.radius.max() < 0.5  # 0.5 · 1.3 / √(0.5² + 1.2²)


def test_one_radius_is_decided_early_unless_it_is_close():
    x = at_distance(2.0, -0.6, 0.5, 0.48, 0.1)
    found = certify(linear, x, radius=0.48)
    assert found.radius.tolist() == pytest.approx([0.48, 0.48, 0.48, 0, 0])
    assert found.prediction.tolist() == [1, 0, 1, -1, -1]
    easy, near, close, too_close, hopeless = found.num_samples.tolist()
    assert max(easy, hopeless) < 200 < near < 3000 < close < too_close

    again = jax.jit(lambda x: certify(linear, x, radius=0.48, chunk_size=37))(x[:3])
    np.testing.assert_array_equal(again.num_samples, found.num_samples[:3])


@pytest.mark.parametrize(("share", "alpha"), [(0.5, 0.2), (0.84, 0.001), (0.99, 0.05)])
def test_the_exact_chance_of_a_false_certificate_is_below_alpha(share, alpha):
    """The law of the votes at the boundary is carried from look to look, without sampling."""
    law, seen, passed = np.ones(1), 0, 0.0
    for total, enough, hopeless in zip(*sequential.looks(5000, share, alpha), strict=True):
        law = np.convolve(law, stats.binom.pmf(np.arange(total - seen + 1), total - seen, share))
        seen, passed = total, passed + law[enough:].sum()
        law[enough:], law[: hopeless + 1] = 0, 0
    assert alpha / 50 < passed <= alpha
    assert law.sum() == 0


def test_at_the_boundary_few_radii_are_certified():
    found = certify(linear, at_distance(*[0.3] * 1000), radius=0.3, num_samples=2000, alpha=0.2)
    print(f"{(found.radius > 0).sum()} of 1,000 at alpha = 0.2")
    assert 0 < (found.radius > 0).mean() <= 0.2


@pytest.mark.parametrize("noise_std", [[0.2, 0.6], [0.0, 0.6]])
def test_a_noise_for_each_feature_certifies_an_ellipsoid(noise_std):
    found = certify(linear, at_distance(0.5), noise_std=noise_std, num_samples=10**6)
    exact = min(filter(None, noise_std)) * 0.5 / np.linalg.norm(NORMAL * noise_std)
    assert 0.98 * exact < found.radius[0] < exact


def test_a_runs_model_refuses_floats_up_to_255(cifar10, reference_resnet):
    with pytest.raises(ValueError, match="Divide by 255"):
        certify(lambda x: reference_resnet(x), cifar10.test.inputs[:2].astype(np.float32))


def test_compiled_memory_does_not_depend_on_the_number_of_samples():
    def memory(num_samples):
        run = jax.jit(functools.partial(certify, linear, num_samples=num_samples, chunk_size=100))
        return run.lower(at_distance(1)).compile().memory_analysis().temp_size_in_bytes

    assert memory(10**7) == memory(1000) > 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_samples": 9}, "The least that can is 10"),
        ({"num_samples": 2, "alpha": 0.25}, "The least that can is 3"),
        ({"alpha": 0}, "alpha must be between"),
        ({"alpha": float("nan")}, "alpha must be between"),
        ({"noise_std": 0}, "noise_std must be positive"),
        ({"noise_std": [0.1, -1]}, "not negative"),
        ({"noise_std": [0.1, 0.1, 0.1]}, "does not broadcast"),
        ({"radius": 1.0, "num_samples": 100}, "never be certified .* at most 0.6"),
        ({"radius": 50.0}, "never be certified"),
        ({"radius": -1}, "radius must be finite and not negative"),
        ({"x": np.zeros((0, 2))}, "empty"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        certify(**{"fn": linear, "x": at_distance(1), **change})
