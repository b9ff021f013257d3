"""A fused program computes what the program does, and its convolutions take over the rest."""

import functools

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

from pdejax._util import devices
from pdejax.kernels import conv_kernels
from pdejax.kernels.convolution import conv3x3
from pdejax.kernels.foreign_convs import with_fast_convolutions
from pdejax.kernels.fusion import fused
from tests.support import normal

pytestmark = pytest.mark.usefixtures("native_kernels", "rank_promotion")

X, KERNEL, SHIFT = normal(0, 4, 5, 6, 10), normal(1, 3, 3, 10, 10) / 9, normal(2, 10)

close = functools.partial(chex.assert_trees_all_close, rtol=1e-4, atol=1e-4)

# What may follow the convolution `y` of `x`.
FOLLOWING = {
    "a block": lambda y, x: jax.nn.relu(y + SHIFT + x),
    "a normalisation": lambda y, x: (y - SHIFT) / (1 + SHIFT**2) * 3 + 1,
    "a factor after the shortcut": lambda y, x: (y + x) * SHIFT,
    "a bias after the ReLU": lambda y, x: jax.nn.relu(y) + SHIFT,
    "two shortcuts": lambda y, x: y + x + x**2,
    "the other way round": lambda y, x: SHIFT - y + 1 / (50 + 2 * y),
    "a second use": lambda y, x: jax.nn.relu(y + SHIFT) * y,
    "itself": lambda y, x: y + y,
    "a value for each row": lambda y, x: (y + x[:, :1, :1]) * x[:, :1, :1, :1],
    "a floor that is not zero": lambda y, x: jnp.maximum(y, 0.5),
    "a gate": lambda y, x: jnp.where(x > 0, y, 0) + x,
    "the opposite gate": lambda y, x: jnp.where(x > 0, 0, y),
    "batch statistics": lambda y, x: (y - y.mean((0, 1, 2))) / y.reshape(-1, 10).std(0) * SHIFT,
    "moments": lambda y, x: y * jnp.square(y).mean((0, 1, 2)) + (y * x).mean((0, 1, 2)),
    "a later partner": lambda y, x: y + (y * jnp.sin(x)).mean((0, 1, 2)) + (y * 2).mean((0, 1, 2)),
    "other sums": lambda y, x: y + y.mean((1, 2), keepdims=True) + y.reshape(-1, 20).mean(0)[::2],
    "all pairs": lambda y, x: y + (y.reshape(-1, 1, 10) * y.reshape(1, -1, 10)).mean((0, 1)),
    "a sum with a scale": lambda y, x: y + (y * SHIFT).mean((0, 1, 2)) + y.mean(),
    "a leaky ReLU": lambda y, x: jax.nn.leaky_relu(y + SHIFT),
}


def layer(name, conv=conv3x3):
    return lambda x, kernel: FOLLOWING[name](conv(x, kernel, stride=1), x)


def with_gradients(fn):
    def both(*args):
        value, pull_back = jax.vjp(fn, *args)
        return value, pull_back(jnp.cos(value))

    return both


@pytest.mark.parametrize("name", FOLLOWING)
def test_a_layer_and_its_gradients_are_unchanged(name):
    def twice(conv):
        one = layer(name, conv)
        return with_gradients(lambda x, kernel: one(one(x, kernel) / 4, kernel) / 4)

    close(jax.jit(fused(twice(conv3x3)))(X, KERNEL), jax.jit(twice(conv_kernels.stock))(X, KERNEL))


class Foreign(nn.Module):
    @nn.compact
    def __call__(self, x):
        for _ in range(2):
            norm = nn.BatchNorm(True, scale_init=nn.initializers.normal(1.0))
            x = nn.relu(norm(nn.Conv(10, (3, 3), bias_init=nn.initializers.normal(1.0))(x)) + x)
        return x


def test_a_flax_network_is_left_with_its_convolutions_alone(key):
    fn = functools.partial(Foreign().apply, Foreign().init(key, X))
    fast = jax.jit(fused(with_fast_convolutions(fn)))
    close(fast(X), fn(X))
    text = fast.lower(X).compile().as_text()
    assert text.count("rectify = true") == text.count("custom-call(") == 2
    assert " maximum(" not in text


def test_batch_statistics_take_no_pass_of_their_own(key):
    def fn(x):
        norm, y = nn.BatchNorm(use_running_average=False), conv3x3(x, KERNEL)
        return norm.init_with_output(key, y)[0]

    def passes(fn):
        lines = jax.jit(fn).lower(X).as_text().splitlines()
        return sum("stablehlo.reduce" in line and "4x5x6x10" in line for line in lines)

    close(jax.jit(fused(fn))(X), fn(X))
    assert (passes(fn), passes(fused(fn))) == (2, 0)


@pytest.mark.parametrize(
    "transform",
    [
        with_gradients,
        lambda fn: lambda *at: jax.jvp(lambda x: fn(x, at[1]), at[:1], at[:1]),
        lambda fn: lambda x, kernel: jax.vmap(fn, (0, None))(jnp.stack([x, -x]), kernel),
        lambda fn: lambda x, kernel: lax.scan(lambda x, _: (fn(x, kernel), None), x, length=2)[0],
        lambda fn: jax.shard_map(
            fn, mesh=devices.mesh(2), in_specs=(P(devices.AXIS), P()), out_specs=P(devices.AXIS)
        ),
    ],
    ids=["vjp", "jvp", "vmap", "scan", "shard_map"],
)
def test_a_fused_function_can_be_transformed(transform):
    found = jax.jit(transform(fused(layer("a block"))))(X, KERNEL)
    close(found, jax.jit(transform(layer("a block", conv_kernels.stock)))(X, KERNEL))


def test_a_custom_derivative_is_kept():
    blind = jax.custom_jvp(lambda y: jnp.maximum(y, 0))
    blind.defjvps(lambda tangent, *_: 0 * tangent)
    fn = fused(lambda x: blind(conv3x3(x, KERNEL)).sum())
    assert not jax.jit(jax.grad(fn))(X).any()


def test_a_nan_survives_the_relu():
    found = jax.jit(fused(layer("a block")))(X.at[1, 2, 2].set(np.nan), KERNEL)
    assert np.isnan(found).any((1, 2, 3)).tolist() == [False, True, False, False]
