"""No device's faster arithmetic decides a verdict or a vote."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pdejax
from pdejax.data.dataset import as_float
from pdejax.robustness.margins import CLEAR_LEAD
from pdejax.robustness.verdicts import decisive_logits, precise_logits


def sloppy(error):
    """Class 0 leads by the first pixel, and by `error` less at a device's usual precision."""

    def fn(x):
        precise = jax.config.values["jax_default_matmul_precision"] == "highest"
        lead = x.reshape(len(x), -1)[:, 0] - (0 if precise else error)
        return jnp.stack([10 + lead, jnp.full_like(lead, 10)], 1)

    return fn


def test_a_close_call_on_images_is_computed_again_and_a_clear_one_is_not():
    x = jnp.array([1e-4, 0.5]).reshape(2, 1, 1, 1)
    found = decisive_logits(sloppy(2e-4), x)
    np.testing.assert_allclose(found[:, 0], [10.0001, 10.4998], atol=2e-6)


def test_the_audit_counts_no_error_that_rounding_made(key):
    x, labels = np.float32([[0.3], [0.05]]), np.zeros(2, int)
    found = pdejax.audit(sloppy(0.25), x, labels, key=key, epsilon=0.1, bounds=None, level="quick")
    assert found.correct.tolist() == [True, True]
    assert found.robust[0]


def test_votes_are_precise(key):
    found = pdejax.certify(sloppy(2.0), np.ones((1, 1)), key=key, noise_std=0.1, num_samples=100)
    assert found.prediction.tolist() == [0]


@pytest.mark.optimised
def test_the_fast_convolution_rounds_far_less_than_a_clear_lead(reference_resnet, cifar10):
    x = as_float(cifar10.test.inputs[:256])
    fast, precise = reference_resnet(x), precise_logits(reference_resnet, x)
    assert (abs(fast - precise).max(1) / abs(precise).max(1)).max() < CLEAR_LEAD / 10
