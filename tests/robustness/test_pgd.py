import functools
import json

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import pdejax
from pdejax._util import devices
from pdejax._util.rows import row_norm
from pdejax.evaluation import scoring
from pdejax.robustness.threats import make_threat
from tests.robustness.linear import NORMS
from tests.support import normal, uniform

W = np.asarray(normal(0, 6))
X, LABELS = np.asarray(uniform(1, 5, 2, 3, low=0.3, high=0.7)), np.arange(5) % 2


def linear(x, scale=1.0):
    score = scale * (x.reshape(len(x), -1) @ W)
    return jnp.stack([-score, score], axis=1)


def optimum(norm, epsilon):
    radii = np.broadcast_to(epsilon, (2, 3)).ravel()
    w = W * radii
    steepest = np.sign(w) * (abs(w) == abs(w).max())
    direction = {"linf": np.sign(w), "l2": w / np.linalg.norm(w), "l1": steepest}[norm]
    return X + (1 - 2 * LABELS)[:, None, None] * (radii * direction).reshape(1, 2, 3)


attack = functools.partial(pdejax.pgd, epsilon=0.1, step_size=0.03, num_steps=10)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize(
    "options", [{}, {"chunk_size": 2}, {"random_start": True, "num_steps": 60}]
)
def test_reaches_the_optimum_of_a_linear_model(norm, options, key):
    found = attack(linear, X, LABELS, norm=norm, key=key, **options)
    np.testing.assert_allclose(found, optimum(norm, 0.1), atol=1e-5)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("scale", [1.0, 1e-20, 1e-30])
def test_fgsm_takes_a_full_step_however_small_the_gradient(norm, scale):
    found = pdejax.fgsm(functools.partial(linear, scale=scale), X, LABELS, epsilon=0.1, norm=norm)
    np.testing.assert_allclose(found, optimum(norm, 0.1), atol=1e-6)


@pytest.mark.parametrize("norm", NORMS)
def test_a_radius_for_each_feature(norm, key):
    epsilon = np.array([[0.1, 0.0, 0.02], [0.0, 0.2, 0.05]])
    options = {"epsilon": epsilon, "norm": norm}
    for found in (
        attack(linear, X, LABELS, **options),
        attack(linear, X, LABELS, step_size=epsilon, random_start=True, key=key, **options),
        pdejax.fgsm(linear, X, LABELS, **options),
    ):
        np.testing.assert_allclose(found, optimum(norm, epsilon), atol=2e-4)
        np.testing.assert_array_equal(np.asarray(found)[:, epsilon == 0], X[:, epsilon == 0])


def test_bounds_for_each_feature():
    bounds = (X.min(0), np.array([0.7, 0.8, 0.75]))
    found = attack(linear, X, LABELS, bounds=bounds)
    np.testing.assert_allclose(found, optimum("linf", 0.1).clip(*bounds), atol=1e-6)


def test_a_confident_model_still_has_a_gradient():
    def fn(x):  # At 0.6 the gap is 20, and float32 rounds the probability to 1.
        return jnp.stack([0 * x[:, 0], 200 * (x[:, 0] - 0.5)], axis=1)

    found = pdejax.fgsm(fn, np.array([[0.6, 0.5]]), np.array([1]), epsilon=0.2)
    np.testing.assert_allclose(found, [[0.4, 0.5]], atol=1e-6)


@pytest.mark.parametrize("target", [2, np.array([2, 1])])
def test_a_target_is_reached_where_a_nearer_class_would_do(target):
    x, labels = np.array([[0.6, 0.55, 0.4]] * 2), np.zeros(2, int)
    found = attack(lambda x: 9 * x, x, labels, epsilon=0.15, target=target, chunk_size=1)
    np.testing.assert_array_equal(found.argmax(1), np.broadcast_to(target, 2))


def test_a_loss_of_the_users():
    def own_logit(logits, labels):
        return jnp.take_along_axis(logits, labels[:, None], axis=1).mean()

    found = attack(linear, X, LABELS, loss=own_logit, chunk_size=2)
    np.testing.assert_allclose(found - X, X - optimum("linf", 0.1), atol=1e-6)


def test_fgsm_from_a_random_start_steps_one_and_a_quarter_radii(key):
    x, labels = np.full((4000, 2), 0.5), np.zeros(4000, int)
    found = pdejax.fgsm(lambda x: x, x, labels, epsilon=0.1, random_start=True, key=key)
    shift = (found[:, 1] - 0.5) / 0.1  # min(U(−1, 1) + 1.25, 1)
    assert shift.min() == pytest.approx(0.25, abs=0.01)
    assert (shift > 0.999).mean() == pytest.approx(0.625, abs=0.03)


def test_with_a_key_for_each_example_the_chunks_change_no_noise(key):
    def noisy(x, *, key):
        return linear(x * jax.random.normal(key, x.shape))

    options = {"key": jax.random.split(key, 5), "noise_samples": 2}
    whole, cut = (attack(noisy, X, LABELS, chunk_size=n, **options) for n in (5, 2))
    np.testing.assert_array_equal(whole, cut)


@pytest.mark.parametrize("norm", NORMS)
def test_no_radius_or_no_gradient_returns_the_input(norm, key):
    nowhere = attack(linear, X, LABELS, epsilon=0, norm=norm, random_start=True, key=key)
    np.testing.assert_array_equal(nowhere, X)
    for scale in (0.0, np.nan):
        flat = functools.partial(linear, scale=scale)
        np.testing.assert_array_equal(attack(flat, X[:1], LABELS[:1], norm=norm), X[:1])


@pytest.mark.parametrize("norm", NORMS)
def test_stays_in_the_ball_and_the_bounds(norm):
    @jax.jit
    def run(x, weights, epsilon, key):
        options = {"epsilon": epsilon, "step_size": epsilon, "norm": norm, "random_start": True}
        return attack(lambda x: jnp.sin(x @ weights), x, jnp.zeros(20, int), key=key, **options)

    for seed, epsilon in enumerate(np.geomspace(1e-3, 1, 10)):
        x = uniform(seed, 20, 4).round(1)
        found = run(x, normal(seed, 4, 3), epsilon, jax.random.key(seed))
        assert 0.9 * epsilon < row_norm(found - x, norm).max() <= epsilon + 1e-6
        assert 0 <= found.min() <= found.max() <= 1


@pytest.mark.parametrize("norm", NORMS)
def test_a_random_start_is_uniform_in_the_ball(norm, key):
    x = jnp.zeros((20_000, 3))
    start = attack(
        lambda x: x,
        x,
        x[:, 0].astype(int),
        num_steps=0,
        norm=norm,
        bounds=None,
        random_start=True,
        key=key,
    )
    assert (row_norm(start, norm) < 0.05).mean() == pytest.approx(1 / 8, abs=0.01)
    np.testing.assert_allclose(start.mean(0), 0, atol=2e-3)


def test_is_one_scan():
    traced = jax.make_jaxpr(lambda x: attack(linear, x, LABELS, num_steps=17))(X)
    assert [e.params["length"] for e in traced.eqns if e.primitive.name == "scan"] == [17]


def test_averages_over_the_noise_of_a_random_model(key):
    def noisy(x, *, key):
        noise = (x - X).reshape(5, 6) @ jax.random.normal(key, (6,))
        return linear(x, 0.1) + 0.1 * jnp.stack([-noise, noise], axis=1)

    def hits(draws):
        found = pdejax.fgsm(noisy, X, LABELS, epsilon=0.1, key=key, noise_samples=draws)
        return np.isclose(found, optimum("linf", 0.1), atol=1e-6).mean()

    assert hits(1) < hits(2000) == 1
    with pytest.raises(TypeError, match="noise_samples"):
        attack(noisy, X, LABELS)


def test_a_foreign_convolutional_model_matches_a_plain_loop_under_shard_map(float64, key):
    model = nn.Sequential(
        [nn.Conv(4, (3, 3)), nn.tanh, nn.Conv(3, (3, 3), 2), lambda h: h.mean((1, 2))]
    )
    x, labels = uniform(0, 4, 6, 6, 2), jnp.arange(4) % 3
    fn = functools.partial(model.apply, model.init(key, x))
    gradient, expected = (
        jax.grad(lambda x: -jax.nn.log_softmax(fn(x))[jnp.arange(4), labels].sum()),
        x,
    )
    for _ in range(10):
        expected = jnp.clip(expected + 0.03 * jnp.sign(gradient(expected)), x - 0.1, x + 0.1).clip(
            0, 1
        )

    specs = {"in_specs": P(devices.AXIS), "out_specs": P(devices.AXIS)}
    sharded = jax.shard_map(lambda x, y: attack(fn, x, y), mesh=devices.mesh(4), **specs)
    np.testing.assert_allclose(jax.jit(sharded)(x, labels), expected, atol=1e-12)


def test_a_traced_label_out_of_range_gives_nan_in_its_row():
    found = jax.jit(lambda labels: attack(linear, X, labels))(jnp.array([0, -1, 2, 1, 0]))
    assert np.isnan(found).all((1, 2)).tolist() == [False, True, True, False, False]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"epsilon": -0.1}, ValueError, "epsilon must be finite and not negative"),
        ({"epsilon": float("nan")}, ValueError, "epsilon must be finite"),
        ({"epsilon": 8}, ValueError, "8/255"),
        ({"epsilon": "8/255"}, TypeError, "epsilon must be a number"),
        ({"epsilon": np.full(5, 0.1)}, ValueError, r"shape \(5,\), .* of shape \(2, 3\)"),
        ({"epsilon": np.full(X.shape, 0.1)}, ValueError, "no batch axis"),
        ({"epsilon": [0.1, -0.1, 0]}, ValueError, r"not negative, got -0.1 at \[1\]"),
        ({"bounds": ([0, 2, 0], 1)}, ValueError, r"at \[1\] the lower bound is 2"),
        ({"bounds": (0, [1, 1, 0.3])}, ValueError, r"Feature \[0, 2\] of x spans"),
        ({"bounds": (0, [1, 1])}, ValueError, "does not broadcast"),
        ({"target": 1}, ValueError, "target equals the label in 2 of 5"),
        ({"target": 2}, ValueError, "targets span"),
        ({"target": 1 - LABELS, "loss": max}, ValueError, "target or loss"),
        ({"step_size": -1}, ValueError, "step_size"),
        ({"norm": np.inf}, ValueError, "Did you mean 'linf'"),
        ({"x": X * 255}, ValueError, "outside bounds"),
        ({"x": X.astype(np.uint8)}, TypeError, "x / 255"),
        ({"bounds": (1, 0)}, ValueError, "low < high"),
        ({"labels": LABELS + 1}, ValueError, "out of range"),
        ({"labels": np.eye(2, dtype=int)[LABELS]}, ValueError, "one-hot"),
        ({"random_start": True}, ValueError, "needs key"),
        ({"fn": lambda x: linear(x)[:, :1]}, ValueError, "one logit for each class"),
        ({"fn": lambda x: (linear(x), None)}, ValueError, "got a tuple"),
    ],
)
def test_bad_input(change, error, message):
    with pytest.raises(error, match=message):
        attack(**{"fn": linear, "x": X, "labels": LABELS, **change})


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.slow
def test_leaves_the_same_images_as_the_reference(norm, shared, cifar10, reference_resnet):
    reference = json.loads((shared / "reference" / "attacks.json").read_text())[norm]
    epsilon = reference["epsilon"]
    settings = scoring.PgdSettings(make_threat(epsilon, norm, (0.0, 1.0)), epsilon / 4, 20)
    robust = scoring.under_pgd(reference_resnet, cifar10.test[:200], settings)
    ours, theirs = set(np.flatnonzero(robust).tolist()), set(reference["pgd20_robust"])
    print(f"{norm}: {len(ours)} robust, against {len(theirs)}")
    # The reference's cross-entropy loses its gradient where the probability rounds to 1.
    top = np.sort(reference_resnet(cifar10.test.inputs[:200]), axis=1)
    unsaturated = set(np.flatnonzero(top[:, -1] - top[:, -2] < 16).tolist())
    assert len((ours - theirs) | ((theirs - ours) & unsaturated)) <= 1
