import dataclasses
import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pdejax.methods import METHODS
from pdejax.models import Builtin
from pdejax.models.resnet import ResNet
from tests.support import uniform

X = uniform(0, 4, 8, 8, 3)


@pytest.mark.parametrize(
    ("model", "count"),
    [
        ("compact8", 298_026),
        # Its kernels, a scale and a bias for each channel, and a head on 4×4 cells.
        ("wide8", 1_181_376 + 2 * 960 + 40_970),
        ("resnet20", 269_722),
        ("resnet56", 853_018),
        ("resnet110", 1_727_962),
        ("resnet18", 11_173_962),
        ("preact_resnet18", 11_172_170),
        ("wrn28_10", 36_479_194),
        ("wrn34_10", 46_160_474),
        # torchvision's and timm's counts, less 990 rows of the head.
        ("imagenet_resnet18", 11_689_512 - 990 * 513),
        ("imagenet_resnet34", 21_797_672 - 990 * 513),
        ("imagenet_resnet50", 25_557_032 - 990 * 2049),
        ("vit_base16", 86_567_656 - 990 * 769),
    ],
)
def test_parameter_counts_are_the_known_ones(model, count, key):
    params = jax.eval_shape(Builtin(model, (32, 32, 3), 10).init, key).params
    assert sum(leaf.size for leaf in jax.tree.leaves(params)) == count


@pytest.mark.parametrize("shape", [(28, 28, 1), (5, 9, 3), (224, 160, 3)])
def test_the_weights_of_wide8_suit_images_of_any_size(shape, key):
    weights = jax.eval_shape(Builtin("wide8", (32, 32, shape[-1]), 10).init, key)
    logits = jax.eval_shape(Builtin("wide8", shape, 10).logits, weights, jnp.zeros((2, *shape)))
    assert logits.shape == (2, 10)


def test_an_averaging_shortcut_and_a_head_on_a_grid_keep_each_pixel_and_its_place(key):
    module = ResNet(4, blocks=1, widths=(1, 1), averages=True, head_grid=2)
    x = uniform(0, 1, 3, 4, 1)
    variables = jax.tree.map(np.array, jax.jit(module.init)(key, x))
    params = variables["params"]
    for layer in params.values():
        layer["kernel"][:] = 0  # The blocks are then their shortcuts.
    params["stem"]["kernel"][1, 1], params["head"]["kernel"] = 1, 4 * np.eye(4)
    cells = [x[0, i : i + 2, j : j + 2].mean() for i in (0, 2) for j in (0, 2)]
    np.testing.assert_allclose(jax.jit(module.apply)(variables, x)[0], cells, rtol=1e-4)


@pytest.mark.parametrize("model", ["resnet8", "resnet18"])
def test_returned_statistics_reproduce_the_training_pass(model, float64, key):
    network, x = Builtin(model, (8, 8, 3), 5), X.astype(float)
    params, stats = network.init(key)
    logits, moments = jax.jit(functools.partial(network.apply, train=True))(params, stats, x)
    apply = jax.jit(network.logits)
    np.testing.assert_allclose(apply((params, moments), x[:1]), logits[:1], atol=1e-6)
    assert abs(apply((params, stats), x) - logits).max() > 0.1


@pytest.mark.parametrize("model", ["mlp", "resnet8"])
def test_a_warm_start_is_the_base_function_at_every_time(model, key):
    base = Builtin(model, (8, 8, 3), 5)
    timed = dataclasses.replace(base, final_time=1.0)
    weights, fresh, apply = base.init(key), timed.init(key), jax.jit(timed.logits)
    times, expected = jnp.linspace(0, 1, 4), jax.jit(base.logits)(weights, X)
    np.testing.assert_allclose(apply(timed.warm_start(weights), X, times), expected, atol=1e-5)
    assert abs(apply(fresh, X, times) - apply(fresh, X, 1 - times)).max() > 1e-3


@pytest.mark.parametrize("model", ["mlp", "resnet8"])
def test_the_network_normalises_its_input(model, key):
    plain = Builtin(model, (8, 8, 3), 5)
    mean, std, weights = (0.1, 0.2, 0.3), (0.5, 2.0, 1.0), plain.init(key)
    found = jax.jit(dataclasses.replace(plain, mean=mean, std=std).logits)(weights, X)
    expected = jax.jit(plain.logits)(weights, (np.asarray(X) - mean) / std)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_tuned_and_stock_networks_have_one_gradient(key):
    def gradient(tuned):
        network = Builtin("resnet8", (8, 8, 3), 5, "silu", tuned_convolution=tuned)
        params, stats = network.init(key)
        loss = jax.grad(lambda p: jnp.sin(network.apply(p, stats, X, train=True)[0]).mean())
        assert ("pdejax_conv3x3" in str(jax.make_jaxpr(loss)(params))) == tuned
        return jax.jit(loss)(params)

    chex.assert_trees_all_close(gradient(True), gradient(False), atol=1e-5)


@pytest.mark.parametrize("model", ["imagenet_resnet50", "wrn16_4", "vit_tiny16"])
@pytest.mark.parametrize("method", ["heat", "pde_plus", "shake_shake"])
def test_each_family_takes_a_time_a_diffusion_and_noise(model, method, key):
    network = METHODS[method]().adapt(Builtin(model, (32, 32, 3), 5, bounds=(0, 1)))

    def logits(x, key):
        return network.apply(*network.init(key), x, key=key, train=True)[0]

    assert jax.eval_shape(logits, uniform(0, 2, 32, 32, 3), key).shape == (2, 5)
