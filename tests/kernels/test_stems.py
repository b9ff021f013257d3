import flax.linen as nn
import jax
import numpy as np
import pytest

from pdejax.kernels.stems import conv7x7, max_pool
from tests.support import normal

SIDES = [(8, 12), (7, 10), (1, 5)]


def assert_alike(ours, theirs, *arguments):
    def value_and_gradient(fn):
        def both(*arguments):
            value, pull = jax.vjp(fn, *arguments)
            return value, *pull(jax.numpy.sin(value))

        return jax.jit(both)(*arguments)

    for found, due in zip(*map(value_and_gradient, (ours, theirs)), strict=True):
        np.testing.assert_allclose(found, due, atol=1e-4 * abs(due).max())


@pytest.mark.parametrize("sides", SIDES)
def test_the_stem_is_xlas_convolution(sides):
    x, kernel = normal(0, 2, *sides, 3), normal(1, 7, 7, 3, 4) / 12
    assert_alike(conv7x7, lambda x, kernel: conv7x7(x, kernel, tuned=False), x, kernel)


@pytest.mark.parametrize("sides", SIDES)
def test_the_pool_is_flaxs(sides):
    x = normal(0, 2, *sides, 3)
    assert_alike(max_pool, lambda x: nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1))), x)
