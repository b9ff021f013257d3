import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax, rel_entr, softmax

from pdejax.methods import METHODS, Batch
from pdejax.models import Builtin, Weights
from tests.support import Linear, approx, normal, uniform

Drift = METHODS["drift"]


@pytest.mark.parametrize("bounds", [None, (0.0, 1.0)])
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_a_linear_model_drifts_to_its_worst_point(norm, bounds, key):
    w, x, labels = np.asarray(normal(0, 3, 2)), np.asarray(uniform(1, 6, 3)), np.arange(6) % 2
    harm = np.where(labels[:, None], -1, 1) * (w[:, 1] - w[:, 0])[None]
    direction = np.sign(harm) if norm == "linf" else harm / np.linalg.norm(harm[0])
    moved = np.clip(x + 0.3 * direction, *(bounds or (-np.inf, np.inf)))
    residual = rel_entr(softmax(x @ w, axis=1), softmax(moved @ w, axis=1)).sum(1).mean()
    fit = -log_softmax(x @ w, axis=1)[np.arange(6), labels].mean()

    batch = Batch(jnp.asarray(x), jnp.asarray(labels), jax.random.split(key, 6), bounds)
    found = Drift(2.0, 0.3, norm).loss(Linear(), Weights(w, {}), batch)
    assert found.metrics["residual"] == approx(residual, rel=1e-3)
    assert found.loss == approx(fit + 2 * residual, rel=1e-4)


def test_without_a_velocity_or_a_weight_it_is_natural_training(key):
    """With no velocity the residual vanishes only if both passes share their batch statistics."""
    network = Builtin("compact8", (8, 8, 3), 3)
    params, stats = network.init(key)
    batch = Batch(uniform(0, 8, 8, 8, 3), jnp.arange(8) % 3, jax.random.split(key, 8), (0.0, 1.0))

    @jax.jit
    def gradient(method):
        return jax.grad(lambda p: method.loss(network, Weights(p, stats), batch).loss)(params)

    expected = gradient(METHODS["natural"]())
    for method in (Drift(weight=0.0), Drift(epsilon=0.0)):
        chex.assert_trees_all_close(gradient(method), expected, atol=2e-3)
    assert abs(gradient(Drift())["stem"]["kernel"] - expected["stem"]["kernel"]).max() > 0.02


@pytest.mark.parametrize("norm", ["linf", "l2", "l1"])
def test_trades_finds_the_largest_divergence_of_a_linear_model(norm, key):
    """On the boundary, moving the gap of the logits by δ gives a divergence of log cosh(δ / 2)."""
    w = np.asarray(normal(0, 3, 2))
    batch = Batch(jnp.zeros((40, 3)), jnp.zeros(40, int), jax.random.split(key, 40), None)
    found = METHODS["trades"](6.0, 0.3, norm).loss(Linear(), Weights(w, {}), batch)
    gap = 0.3 * np.linalg.norm(w[:, 1] - w[:, 0], {"linf": 1, "l2": 2, "l1": np.inf}[norm])
    assert found.metrics["residual"] == approx(np.log(np.cosh(gap / 2)), rel=0.01)
    assert found.loss == approx(np.log(2) + 6 * found.metrics["residual"], rel=1e-5)
