import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import pdejax
from tests.support import approx, normal, uniform


def test_it_is_the_gaussian_likelihood_with_stages_weighted_equally():
    shapes = [(4, 50), (4, 2, 3)]
    h, other = ([normal(seed + i, *s) for i, s in enumerate(shapes)] for seed in (0, 2))
    variance = [uniform(i, *shape, low=0.2) for i, shape in enumerate(shapes)]
    expected = np.mean(
        [
            -stats.norm.logpdf(b, a, np.sqrt(v)).mean()
            for a, b, v in zip(h, other, variance, strict=True)
        ]
    )
    found = pdejax.coverage_loss(h, other, variance)
    assert found == approx(expected - np.log(2 * np.pi) / 2, rel=1e-5)
    moved = jax.grad(pdejax.coverage_loss, (0, 1, 2))(h, other, variance)
    assert [bool(gradient[0].any()) for gradient in moved] == [False, False, True]


def test_a_block_recovers_a_known_noise_scale_that_depends_on_the_features(key):
    h = jnp.sign(normal(0, 4000, 2))
    truth = jnp.where(h[:, :1] > 0, jnp.array([[0.2, 1.0]]), jnp.array([[0.6, 0.05]]))
    other, block, adam = h + truth * normal(1, 4000, 2), pdejax.DiffusionBlock(), optax.adam(0.02)

    def step(_, carry):
        gradient = jax.grad(lambda p: pdejax.coverage_loss(h, other, block.apply(p, h)[1] ** 2))
        updates, state = adam.update(gradient(carry[0]), carry[1])
        return optax.apply_updates(carry[0], updates), state

    start = block.init(key, h)
    params, _ = jax.lax.fori_loop(0, 1500, step, (start, adam.init(start)))
    noisy, scale = block.apply(params, h, key=key)
    np.testing.assert_allclose(scale, truth, rtol=0.06)
    assert stats.kstest(np.ravel((noisy - h) / scale), "norm").pvalue > 0.01


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.float16])
def test_a_zero_variance_gives_no_nan(dtype):
    h, other = jnp.zeros(2, dtype), jnp.array([0, 1], dtype)
    value, gradient = jax.value_and_grad(pdejax.coverage_loss, 2)(h, other, jnp.zeros(2, dtype))
    assert value == approx((np.log(1e-6) + 0.5e6) / 2, rel=1e-5)
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones(3), np.ones((3, 1)), np.ones(3)), "shaped like the features"),
        (([np.ones(3)], [np.ones(3)], [np.ones(3)] * 2), "the same stages"),
        (([], [], []), "at least one"),
        ((np.ones(3), np.ones(3), -1.0), "must not be negative"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        pdejax.coverage_loss(*arguments)


def test_the_papers_block_keeps_running_statistics_as_flax_does(key):
    h, block = normal(0, 4, 6, 6, 2), pdejax.DiffusionBlock("paper")
    variables = block.init(key, h)
    (same, scale), kept = block.apply(variables, h, train=True, mutable="batch_stats")
    (_, other), batch = block.clone(momentum=0).apply(
        variables, h, train=True, mutable="batch_stats"
    )
    np.testing.assert_array_equal(same, h)
    np.testing.assert_allclose(scale, other, atol=1e-6)
    running, own = (found["batch_stats"]["hidden"]["var"] for found in (kept, batch))
    np.testing.assert_allclose(running, 0.9 + 0.1 * own, rtol=1e-5)
