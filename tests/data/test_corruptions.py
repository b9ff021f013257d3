import colorsys
import csv

import jax
import numpy as np
import pytest
from scipy import ndimage

import pdejax
from pdejax.data import Split
from pdejax.data.corruptions import filters
from pdejax.data.corruptions.constants import CORRUPTIONS
from pdejax.evaluation import scoring

KEY = jax.random.key(0)
DETERMINISTIC = (
    "defocus_blur",
    "zoom_blur",
    "brightness",
    "contrast",
    "pixelate",
    "jpeg_compression",
    "gaussian_blur",
    "saturate",
)


def images(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@pytest.fixture(scope="module")
def reference(shared):
    with (shared / "reference" / "corruption_stats.csv").open() as file:
        return {(row["corruption"], int(row["severity"])): row for row in csv.DictReader(file)}


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_the_change_is_as_large_as_the_benchmarks(name, reference, cifar10):
    clean, share = cifar10.test.inputs[:1000], 0.15 if name in ("frost", "spatter") else 0.05
    for severity in range(1, 6):
        change = pdejax.corrupt(clean, name, severity, key=KEY).astype(np.float32) - clean
        expected = float(reference[name, severity]["rms_change"])
        assert np.sqrt(np.square(change).mean()) == pytest.approx(expected, rel=share, abs=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("name", CORRUPTIONS)
def test_it_is_as_hard_as_the_benchmarks(name, reference, cifar10, reference_resnet):
    test, gaps = cifar10.test[:1000], []
    for severity in range(1, 6):
        corrupted = Split(pdejax.corrupt(test.inputs, name, severity, key=KEY), test.labels)
        accuracy = 100 * scoring.clean(reference_resnet, corrupted)[0].mean()
        gaps.append(accuracy - float(reference[name, severity]["resnet20_accuracy"]))
    print(name, np.round(gaps, 1))
    assert np.abs(gaps).max() <= (8 if name in ("frost", "spatter") else 5)


@pytest.mark.parametrize("name", DETERMINISTIC)
def test_a_deterministic_one_matches_the_benchmarks_images(name, shared, cifar10):
    expected = np.load(shared / "data" / "samples" / "CIFAR-10-C" / f"{name}.npy")
    for severity, wanted in enumerate(expected.reshape(5, 20, 32, 32, 3), start=1):
        found = pdejax.corrupt(cifar10.test.inputs[:20], name, severity, key=KEY)
        assert np.abs(found.astype(int) - wanted).mean() <= 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", CORRUPTIONS)
def test_any_size_grey_too_and_seeded(name):
    for shape in [(2, 64, 70, 3), (2, 9, 20, 1), (1, 1, 1, 3), (0, 8, 8, 3)]:
        for x in (images(*shape), np.zeros(shape, np.uint8)):
            for severity in (1, 5):
                found = pdejax.corrupt(x, name, severity, key=KEY)
                assert (found.shape, found.dtype) == (shape, np.uint8)

    x = np.repeat(images(1, 32, 32, 3), 300, axis=0)
    first, again, other = (pdejax.corrupt(x, name, 3, key=jax.random.key(s)) for s in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert (first != x).any()
    for rival in (other[0], first[1], first[256]):
        assert (abs(first[0].astype(int) - rival).max() <= 1) == (name in DETERMINISTIC)


@pytest.mark.parametrize(("side", "std"), [(32, 0.1), (64, 0.18)])
def test_the_constants_follow_the_size(side, std):
    noisy = pdejax.corrupt(
        np.full((20, side, side, 3), 128, np.uint8), "gaussian_noise", 5, key=KEY
    )
    assert noisy.std() / 255 == pytest.approx(std, rel=0.02)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("brightness", lambda h, s, v: (h, s, min(v + 0.3, 1))),
        ("saturate", lambda h, s, v: (h, min(2.5 * s + 0.2, 1), v)),
    ],
)
def test_colour_changes_equal_a_trip_through_hsv(name, change):
    x = images(1, 8, 8, 3)
    x[0, 0, :2] = [[0, 0, 0], [90, 90, 90]]
    expected = [
        colorsys.hsv_to_rgb(*change(*colorsys.rgb_to_hsv(*p))) for p in x.reshape(-1, 3) / 255
    ]
    found = pdejax.corrupt(x, name, 5, key=KEY).reshape(-1, 3)
    np.testing.assert_allclose(found, 255 * np.array(expected), atol=1.01)


@pytest.mark.parametrize(("ours", "scipys"), [("reflect", "mirror"), ("symmetric", "reflect")])
def test_resampling_equals_scipys(ours, scipys):
    x, places = images(1, 1, 6, 9) / 255, np.random.default_rng(1).uniform(-12, 20, (2, 1, 6, 9))
    expected = ndimage.map_coordinates(x[0, 0], places[:, 0], order=1, mode=scipys)
    np.testing.assert_allclose(filters.sample(x, *places, ours)[0, 0], expected, atol=1e-6)


def test_other_spellings():
    x = images(1, 8, 8, 3)
    for theirs, ours in (("frosted_glass_blur", "glass_blur"), ("elastic", "elastic_transform")):
        np.testing.assert_array_equal(*(pdejax.corrupt(x, n, 2, key=KEY) for n in (theirs, ours)))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"images": images(1, 8, 8, 3) / 255}, TypeError, r"images \* 255"),
        ({"images": images(1, 3, 8, 8)}, ValueError, "channels-first"),
        ({"images": images(8, 8, 3)}, ValueError, r"images\[None\]"),
        ({"severity": 0}, ValueError, "severity must be at least 1"),
        ({"severity": 6}, ValueError, "severity must be at most 5"),
        ({"name": "gausian_noise"}, ValueError, "Did you mean 'gaussian_noise'"),
        ({"key": 0}, TypeError, "jax.random.key"),
    ],
)
def test_bad_input(change, error, message):
    with pytest.raises(error, match=message):
        pdejax.corrupt(
            **{"images": images(1, 8, 8, 3), "name": "fog", "severity": 1, "key": KEY, **change}
        )
