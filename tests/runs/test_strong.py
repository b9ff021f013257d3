import numpy as np
import pytest

import pdejax
from pdejax.methods import METHODS
from pdejax.runs.presets import make_config


def strong(data, method, **given):
    return make_config(pdejax.load_dataset(data), data="x", method=method, preset="strong", **given)


@pytest.mark.parametrize("method", ["fgsm", "drift"])
def test_it_trains_at_the_radii_that_the_field_reports(method, tiny_cifar):
    assert strong(tiny_cifar, method).method.ball == (8 / 255, "linf")
    assert strong(tiny_cifar, method, norm="l2").method.ball == (0.5, "l2")


def test_it_gives_way_to_flags_and_to_an_instance(tiny_cifar):
    config = strong(tiny_cifar, "gaussian", model="resnet8", epochs=2, attack_radius=0)
    assert (config.model, config.stage.epochs) == ("resnet8", 2)
    assert config.method == METHODS["gaussian"](noise_std=0.25)
    config = strong(tiny_cifar, METHODS["fgsm"](epsilon=0.1))
    assert (config.model, config.method) == ("wide8", METHODS["fgsm"](epsilon=0.1))


def test_it_takes_enough_steps_on_a_small_set(tiny_cifar):
    size = len(pdejax.load_dataset(tiny_cifar).train)
    assert strong(tiny_cifar, "augmix").stage.num_steps(size) >= 300


def test_its_lengths_follow_the_scale_of_the_images():
    x = np.random.default_rng(0).normal(size=(20, 8, 8, 3))  # Four times a photograph's deviation.
    method = strong((x, np.arange(20) % 2), "gaussian").method
    assert (method.noise_std, method.attack_radius) == (1.0, 3.0)


def test_it_refuses_vectors_and_pretrained_weights(tiny_cifar):
    with pytest.raises(ValueError, match="--preset=strong is for images, and moons has none"):
        strong("moons", "fgsm")
    with pytest.raises(ValueError, match="would undo pretrained weights"):
        strong(tiny_cifar, "fgsm", init="timm/resnet18.a1_in1k")
