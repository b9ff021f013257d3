import math

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import pdejax


def test_theorem_2s_radius_is_not_a_certificate(key):
    std = math.sqrt(2 * 5)

    def solution(x):  # u(x, T) for f = sigmoid and DT = 5.
        return stats.norm(x, std).expect(special.expit)

    p = solution(1.0)
    claimed = pdejax.theorem2_radius([[p, 1 - p]], diffusion=5, dimension=1, c1_norm=1.25)
    assert p == pytest.approx(0.6089, abs=1e-4)
    assert claimed[0] > 12.9
    assert solution(-0.01) < 0.5  # Yet the class changes at distance 1.

    sound = pdejax.certify(
        lambda x: jnp.hstack([x, 0 * x]), jnp.ones((1, 1)), key=key, noise_std=std
    )
    assert 0.9 < sound.radius[0] < 1


def test_the_formulas_by_hand():
    options = {"diffusion": 2.0, "dimension": 9, "c1_norm": 4.0, "final_time": 0.5, "gamma": 1.0}
    for norm, spread in (("l2", 3), ("linf", 9)):
        found = pdejax.theorem2_radius(np.array([[0.2, 0.7, 0.1]]), norm=norm, **options)
        np.testing.assert_allclose(found, math.exp(0.5) * 0.5 / (8 * spread), rtol=1e-6)
    bound = pdejax.theorem3_bound(diffusion=1.0, num_examples=400, c1_norm=math.e, constant=2.0)
    np.testing.assert_allclose(bound, (math.sqrt(math.log(400)) + 1) / 10, rtol=1e-6)
    assert np.isnan(pdejax.theorem3_bound(diffusion=9.0, num_examples=400, c1_norm=1.0))
