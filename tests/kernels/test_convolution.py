import functools

import chex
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
from tests.support import normal

pytestmark = pytest.mark.usefixtures("float64")

close = functools.partial(chex.assert_trees_all_close, rtol=1e-9, atol=1e-9)


def both(derive, stride, *args):
    """`derive(conv)(*args)`, compiled, for the tuned and for the stock convolution."""
    convs = (functools.partial(conv, stride=stride) for conv in (conv3x3, conv_kernels.stock))
    return [jax.jit(derive(conv))(*args) for conv in convs]


def energy(conv):
    return lambda x, kernel: jnp.sin(conv(x, kernel)).sum()


@pytest.mark.optimised
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("outputs", [16, 64])
def test_a_kernel_gradient_in_parts_equals_stock(stride, outputs):
    args = normal(0, 12, 32, 31, 3), normal(1, 3, 3, 3, outputs)
    close(*both(lambda conv: jax.grad(energy(conv), 1), stride, *args))


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(
    ("height", "width", "inputs", "outputs"),
    [(8, 8, 3, 16), (5, 7, 2, 3), (6, 4, 4, 40), (1, 1, 1, 1)],
)
def test_equals_stock_in_value_and_two_derivatives(stride, height, width, inputs, outputs):
    args = normal(0, 2, height, width, inputs), normal(1, 3, 3, inputs, outputs)
    tangents = normal(2, *args[0].shape), normal(3, *args[1].shape)

    def derive(conv):
        gradient = jax.grad(energy(conv), (0, 1))

        def rate(*at):
            return jax.jvp(energy(conv), at, tangents)[1]

        return lambda *at: {
            "value": conv(*at),
            "reverse, and forward over it": jax.jvp(gradient, at, tangents),
            "forward, and forward over it": jax.jvp(rate, at, tangents),
            "reverse over forward": jax.grad(rate, (0, 1))(*at),
            "reverse over reverse": jax.grad(
                lambda *at: sum((g**2).sum() for g in gradient(*at)), (0, 1)
            )(*at),
        }

    close(*both(derive, stride, *args))


@pytest.mark.parametrize("axes", [(0, None), (3, None), (None, 1), (0, 0)])
def test_vmap_of_value_and_gradient(axes):
    args = [normal(0, 2, 4, 4, 3), normal(1, 3, 3, 3, 5)]
    args = [a if i is None else jnp.stack([a, a**2], i) for a, i in zip(args, axes, strict=True)]
    close(*both(lambda conv: jax.vmap(jax.value_and_grad(energy(conv), (0, 1)), axes), 2, *args))


def test_works_outside_jit():
    args = normal(0, 2, 4, 4, 3), normal(1, 3, 3, 3, 5)
    close(
        jax.grad(energy(conv3x3), (0, 1))(*args),
        both(lambda c: jax.grad(energy(c), (0, 1)), 1, *args)[1],
    )


def test_shard_map_sums_the_gradient_of_a_replicated_kernel():
    def derive(conv):
        total = jax.grad(lambda x, kernel: lax.psum(energy(conv)(x, kernel), devices.AXIS), 1)
        specs = {"in_specs": (P(devices.AXIS), P()), "out_specs": P()}
        return jax.shard_map(total, mesh=devices.mesh(4), **specs)

    close(*both(derive, 1, normal(0, 8, 4, 4, 3), normal(1, 3, 3, 3, 5)))


def lowered(fn, platform, *args):
    return jax.jit(fn).trace(*args).lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("precision", [None, "highest"])
def test_an_accelerator_gets_stock_convolutions_at_the_precision_of_the_trace(platform, precision):
    args = jnp.ones((2, 4, 4, 3), jnp.float32), jnp.ones((3, 3, 3, 5), jnp.float32)
    gradient = jax.grad(jax.default_matmul_precision(precision)(energy(conv3x3)), (0, 1))
    text = lowered(gradient, platform, *args)
    lines = [line for line in text.splitlines() if "stablehlo.convolution" in line]
    assert ["HIGHEST" in line for line in lines] == [precision is not None] * 3
    assert "custom_call" not in text


def test_a_batch_that_jit_shards_stays_sharded():
    x = jax.device_put(
        jnp.ones((8, 4, 4, 8), jnp.float32), jax.NamedSharding(devices.mesh(4), P(devices.AXIS))
    )
    found = jax.jit(conv3x3)(x, jnp.ones((3, 3, 8, 8), jnp.float32))
    assert {shard.data.shape for shard in found.addressable_shards} == {(2, 4, 4, 8)}
    assert (found[:, 1:3, 1:3] == 72).all()


def test_refuses_channels_first():
    with pytest.raises(ValueError, match="Channels go last"):
        conv3x3(jnp.ones((2, 3, 8, 8)), jnp.ones((3, 3, 3, 5)))


@pytest.mark.parametrize(
    ("image", "kernel", "options"),
    [
        ((2, 3, 6, 6), (4, 3, 5, 5), {}),
        ((2, 3, 6, 5), (4, 3, 3, 3), {"window_strides": (2, 1)}),
        ((2, 4, 6, 6), (4, 1, 3, 3), {"feature_group_count": 4}),
        ((2, 3, 7, 7), (4, 3, 3, 3), {"rhs_dilation": (2, 2)}),
        ((2, 3, 9), (4, 3, 5), {"window_strides": (1,)}),
        ((2, 6, 6, 3), (1, 3, 3, 4), {"dimension_numbers": ("NHWC", "HWIO", "CHNW")}),
    ],
)
def test_other_foreign_convolutions_go_channels_last_and_are_unchanged(image, kernel, options):
    options = {"window_strides": (1, 1), "padding": "SAME", **options}
    conv = jax.checkpoint(jax.jit(lambda x, w: lax.conv_general_dilated(x, w, **options)))
    gradient = jax.grad(lambda x: energy(conv)(x, normal(1, *kernel)))
    rewritten, x = jax.jit(with_fast_convolutions(gradient)), normal(0, *image)

    np.testing.assert_allclose(rewritten(x), gradient(x), atol=1e-10)
    lines = [line for line in rewritten.lower(x).as_text().splitlines() if "dim_numbers" in line]
    layout = "[b, 0, f]x[0, i, o]" if len(image) == 3 else "[b, 0, 1, f]x[0, 1, i, o]"
    assert len(lines) >= 2
    assert all(layout in line for line in lines)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("size", [(6, 7), (3, 4)])
@pytest.mark.parametrize("padding", ["SAME", "VALID", ((1, 1), (1, 1)), ((1, 0), (0, 1))])
def test_a_foreign_3x3_convolution_takes_the_primitive_and_is_unchanged(stride, size, padding):
    def conv(x, kernel):
        return lax.conv_general_dilated(x, kernel, (stride, stride), padding)

    def derive(conv):
        return jax.jit(lambda *at: (conv(*at), jax.grad(energy(conv), (0, 1))(*at)))

    args, rewritten = (normal(0, 2, 3, *size), normal(1, 4, 3, 3, 3)), with_fast_convolutions(conv)
    close(derive(rewritten)(*args), derive(conv)(*args))
    assert "conv_general_dilated" not in str(derive(rewritten).trace(*args).jaxpr)
