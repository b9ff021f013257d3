import chex
import jax.numpy as jnp
import numpy as np
import pytest

from pdejax._util import binomial, chunking, devices
from tests.support import normal


@pytest.mark.parametrize("chunk_size", [1, 3, 7, 10])
def test_moments_equal_numpy_at_any_chunk_size(float64, chunk_size):
    terms = 1e6 + normal(0, 7, 2)  # A sum of plain squares would lose the spread.
    mean, squares = chunking.moments(lambda i: terms[i], 7, chunk_size=chunk_size, like=terms[0])
    np.testing.assert_allclose(mean, terms.mean(0), rtol=1e-14)
    np.testing.assert_allclose(squares, 7 * terms.var(0), rtol=1e-8)


@pytest.mark.parametrize("chunk_size", [1, 3, 8])
def test_map_rows_keeps_order_and_length(chunk_size):
    x = jnp.arange(7.0)
    np.testing.assert_array_equal(chunking.map_rows(jnp.add, x, x, chunk_size=chunk_size), 2 * x)


def test_chunks_are_even_and_never_above_the_request():
    assert chunking.choose_size(8, 9, 1) == 5
    assert chunking.choose_size(8, 3, 1) == 3


def test_batches_of_any_length_compile_once():
    chex.clear_trace_counter()
    kernel = chex.assert_max_traces(lambda scale, x: scale * x, n=1)
    for total in (1, 8, 21):
        done, x = [], np.arange(total, dtype=np.float32)
        result = devices.run_in_batches(kernel, 2.0, x, per_device=2, on_batch=done.append)
        np.testing.assert_array_equal(result, 2 * x)
        assert sum(done) == total


@pytest.mark.parametrize("successes", [0, 1, 37, 50])
def test_interval_equals_scipy(successes):
    from scipy.stats import binomtest

    expected = binomtest(successes, 50).proportion_ci()
    np.testing.assert_allclose(binomial.interval(successes, 50), expected, atol=1e-9)
