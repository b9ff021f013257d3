import functools
import importlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from benchmarks import pillow_augmix
from pdejax.data.augment import SHIFTS, augmix, autoaugment, ops

recipes = importlib.import_module("pdejax.data.augment.augmix")
policy = importlib.import_module("pdejax.data.augment.autoaugment")

BLENDS = ("color", "contrast", "brightness", "sharpness")
VALUES = {
    "posterize": (1, 4, 8),
    "solarize": (0, 100, 198.3, 256),
    "rotate": (0, -9, 30),
    "shear_x": (-0.3, 0.07),
    "shear_y": (0.3, -0.07),
    "translate_x": (-10, 3),
    "translate_y": (10, -3),
    **dict.fromkeys(BLENDS, (0.1, 0.64, 1.0, 1.9)),
}
apply = jax.jit(ops.apply)


def pictures(count, shape=(24, 40, 3)):
    noise = np.random.default_rng(0).standard_normal((count, *shape))
    return (120 + 150 * ndimage.gaussian_filter(noise, (0, 1, 1, 0))).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("channels", [3, 1])
@pytest.mark.parametrize("name", ops.OPS)
def test_each_op_is_pillows(name, channels):
    images = pictures(4, (24, 40, channels))
    images[0], images[1] = 77, 100 + images[1] // 64  # One level, and a few.
    for image in images:
        for value in VALUES.get(name, (0,)):
            expected = pillow_augmix.OPS[name](Image.fromarray(image.squeeze()), value)
            found = apply(image, ops.OPS.index(name), np.float32(value)).squeeze()
            gap = np.asarray(expected) - np.asarray(found, int)
            assert (abs(gap) > 1).mean() < 0.003  # A pixel whose centre falls on the very edge.
            # Pillow 13.1 rounds a blend to the nearest level, which may be the one above ours.
            assert np.isin(gap, (0, 1) if name in BLENDS else 0).mean() > 0.9


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("brightness", [[7, 15, 22], [75, 75, 75]]),
        ("color", [[12, 19, 27], [101, 101, 101]]),  # The greys are 18 and 101.
        ("contrast", [[22, 30, 37], [90, 90, 90]]),  # Their mean is 60, to the nearest level.
    ],
)
def test_a_blend_rounds_down_whichever_pillow_is_installed(name, expected):
    image = np.uint8([[[10, 20, 30], [101, 101, 101]]])
    assert apply(image, ops.OPS.index(name), np.float32(0.75)).tolist() == [expected]


@pytest.mark.parametrize(("all_ops", "levels"), [(False, 0.1), (True, 0.25)])
def test_augmix_is_pillows_on_the_same_draws_looped_or_batched(key, all_ops, levels):
    images, keys = pictures(40), jax.random.split(key, 40)
    found = jax.jit(functools.partial(augmix, severity=10, all_ops=all_ops))(keys, images)
    drawn = jax.jit(jax.vmap(lambda key: recipes.draw(key, (24, 40), 10, 3, all_ops)))(keys)
    expected = [
        pillow_augmix.mix(
            image,
            [
                [(ops.OPS[op], float(value)) for op, value in zip(o[:d], v, strict=False)]
                for o, v, d in zip(*recipe[:3], strict=True)
            ],
            recipe[3],
        )
        for image, *recipe in zip(images, *jax.device_get(drawn), strict=True)
    ]
    assert 255 * abs(found - np.array(expected)).mean() < levels
    assert 255 * abs(found - images / 255).mean() > 5
    on_an_accelerator = jax.jit(jax.vmap(recipes.mix))(images, drawn)
    assert 255 * abs(found - on_an_accelerator).mean() < 0.01


def test_augmix_draws_as_the_reference_does(key):
    draw = jax.jit(jax.vmap(lambda key: recipes.draw(key, (32, 32), 3, 3, False)))
    drawn = jax.device_get(draw(jax.random.split(key, 20_000)))
    values = {ops.OPS[op]: drawn.values[drawn.ops == op] for op in np.unique(drawn.ops)}
    np.testing.assert_allclose([len(v) for v in values.values()], [20_000] * 9, rtol=0.03)
    assert not set(BLENDS) & set(values)
    assert set(values["posterize"]) == {3, 4}
    assert set(values["rotate"]) == set(range(-8, 9))
    assert set(values["translate_y"]) == set(range(-3, 4))
    assert (values["solarize"].min(), values["solarize"].max()) == (180, 254)
    assert abs(values["shear_x"]).max() == pytest.approx(0.09, abs=1e-3)
    np.testing.assert_allclose(np.bincount(drawn.depths.ravel()), [0, *[20_000] * 3], rtol=0.03)
    blend = drawn.weights.sum(1)
    assert (blend.mean(), blend.var()) == pytest.approx((1 / 2, 1 / 12), abs=0.01)
    assert (drawn.weights / blend[:, None]).var() == pytest.approx(1 / 18, rel=0.03)  # Dirichlet.


def test_autoaugment_applies_a_pair_by_its_chances_and_magnitudes(key, monkeypatch):
    assert len(policy.POLICY) == 25
    assert {op for pair in policy.POLICY for op, _, _ in pair} <= set(ops.OPS)
    monkeypatch.setattr(policy, "POLICY", ((("invert", 0.25, 0), ("brightness", 0.5, 5)),))
    found = jax.jit(autoaugment)(
        jax.random.split(key, 4000), np.full((4000, 1, 1, 1), 101, np.uint8)
    )
    levels, counts = np.unique(np.round(255 * np.asarray(found)), return_counts=True)
    assert levels.tolist() == [50, 77, 101, 151, 154, 231]
    np.testing.assert_allclose(counts / 4000, np.array([3, 1, 6, 3, 2, 1]) / 16, atol=0.02)


@pytest.mark.parametrize("name", SHIFTS)
def test_a_shift_changes_images_and_takes_floats_alike(name, key):
    images, keys, shift = pictures(8), jax.random.split(key, 8), jax.jit(SHIFTS[name])
    found = shift(keys, images)
    assert found.dtype == jnp.float32
    assert 0 <= found.min() < found.max() <= 1
    assert abs(found - images / 255).mean() > 0.02
    np.testing.assert_allclose(shift(keys, np.float32(images / 255)), found, atol=1e-5)
