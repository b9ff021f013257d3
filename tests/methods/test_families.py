"""The network families, as diffusions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pdejax.methods import METHODS
from pdejax.models import Builtin
from pdejax.models.function import Function
from pdejax.models.mlp import ResidualMLP
from tests.support import normal, uniform

P, DRAWS = 0.7, 100_000

# 2 D Δt, from the outputs of a block's branches.
COVARIANCES = {
    "noise_injection": ({"noise_std": 0.3}, lambda f: 0.3**2 * np.eye(len(f))),
    "dropout": ({"keep_rate": P}, lambda f: np.diag((1 - P) * f**2 / P)),
    "stochastic_depth": ({"keep_rate": P}, lambda f: (1 - P) * np.outer(f, f) / P),
    "shake_shake": ({}, lambda f, g: np.outer(f - g, f - g) / 12),
}


def one_block(noise, key):
    """A real one-block network whose stem and head are the identity, at one input."""
    module, x = ResidualMLP(4, blocks=1, width=4, activation="tanh", noise=noise), normal(0, 1, 4)
    params = module.init(key, x)["params"]
    params["stem"]["kernel"] = params["head"]["kernel"] = jnp.eye(4)
    names = sorted(name[:-2] for name in params if name.endswith("_a"))
    branches = [
        np.tanh(x @ params[f"{n}_a"]["kernel"])[0] @ params[f"{n}_b"]["kernel"] for n in names
    ]
    run = jax.jit(lambda x, keys: module.apply({"params": params}, x, row_keys=keys))
    return run(jnp.tile(x, (DRAWS, 1)), jax.random.split(key, DRAWS)), run(x, None)[0], branches


@pytest.mark.parametrize("name", COVARIANCES)
def test_a_blocks_step_has_the_covariance_of_its_diffusion(name, key):
    options, covariance = COVARIANCES[name]
    drawn, noiseless, branches = one_block(METHODS[name](**options), key)
    expected = covariance(*map(np.asarray, branches))
    np.testing.assert_allclose(np.cov(drawn.T), expected, atol=0.02 * expected.max())
    np.testing.assert_allclose(drawn.mean(0), noiseless, atol=0.02 * expected.max() ** 0.5)


def test_smoothing_diffuses_the_input_in_input_units(key):
    identity = Function(lambda _, x: x, (4,), 4)
    drawn = (
        METHODS["smoothing"](0.3)
        .adapt(identity)
        .logits((None, None), jnp.zeros((DRAWS, 4)), key=key)
    )
    np.testing.assert_allclose(np.cov(drawn.T), 0.3**2 * np.eye(4), atol=2e-3)


@pytest.mark.parametrize(
    "method",
    [METHODS["shake_shake"](), METHODS["noise_injection"](num_networks=2)],
    ids=["two branches", "two networks"],
)
def test_a_resnets_noise_follows_each_rows_key(method, key):
    plain = Builtin("resnet8", (4, 4, 1), 3)
    network, x = method.adapt(plain), jnp.tile(uniform(0, 1, 4, 4, 1), (3, 1, 1, 1))
    weights = network.init(key)
    logits = jax.jit(network.logits)(weights, x, key=jax.random.split(key)[np.array([0, 1, 0])])
    np.testing.assert_allclose(logits[0], logits[2], atol=1e-6)
    assert abs(logits[0] - logits[1]).max() > 1e-3
    sizes = [
        sum(a.size for a in jax.tree.leaves(w)) for w in (weights, jax.eval_shape(plain.init, key))
    ]
    assert sizes[0] / sizes[1] == pytest.approx(2, abs=0.02)
