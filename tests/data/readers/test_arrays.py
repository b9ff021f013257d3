import io
import zipfile

import numpy as np
import pytest

import pdejax
from pdejax.data import scale
from pdejax.data.dataset import as_float
from pdejax.evaluation.attack_options import Attack
from pdejax.runs.presets import make_config

pytestmark = pytest.mark.filterwarnings("error")

IMAGES = np.random.default_rng(0).integers(0, 256, (10, 5, 6, 3), np.uint8)
LABELS = np.arange(10) % 3
VECTORS = np.random.default_rng(0).standard_normal((10, 4))


@pytest.fixture
def load(tmp_path):
    def load(x=None, y=LABELS, **arrays):
        if x is not None:
            arrays |= {"x_train": x, "y_train": y, "x_test": x[:4], "y_test": y[:4]}
        np.savez(tmp_path / "data.npz", **arrays)
        return pdejax.load_dataset(tmp_path / "data.npz")

    return load


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (IMAGES, IMAGES),
        (IMAGES / 255, IMAGES),
        (IMAGES.astype(float), IMAGES),
        (IMAGES.astype(int).transpose(0, 3, 1, 2), IMAGES),
        (IMAGES.astype(np.uint16) * 257, IMAGES),
        (IMAGES[..., 0], IMAGES[..., :1]),
        (IMAGES[:, None, ..., 0], IMAGES[..., :1]),
    ],
    ids=["uint8", "floats", "floats to 255", "NCHW", "16 bits", "no channels", "one channel first"],
)
def test_each_form_of_images_is_the_same_to_a_model(stored, expected, load):
    dataset = load(stored)
    np.testing.assert_allclose(as_float(dataset.train.inputs), expected / 255, atol=1e-6)
    assert dataset.bounds == (0, 1)


@pytest.mark.parametrize(
    ("stored", "names"),
    [
        (LABELS[:, None], "012"),
        (np.eye(3)[LABELS], "012"),
        (LABELS + 1.0, "123"),
        (np.array(list("abc"))[LABELS], "abc"),
        (np.array([b"a", b"b ", b"c"])[LABELS], "abc"),
        (np.array([-1, 2, 10])[LABELS], ("-1", "2", "10")),
    ],
)
def test_each_form_of_labels_gives_the_same_classes(stored, names, load):
    dataset = load(VECTORS, stored)
    assert (dataset.train.labels.tolist(), dataset.class_names) == (LABELS.tolist(), tuple(names))


def test_other_keys_and_class_names(load):
    for keys in (("X", "Y"), ("images", "labels"), ("data", "target"), ("arr_0", "arr_1")):
        dataset = load(**dict(zip(keys, (IMAGES, LABELS), strict=True)))
        assert (len(dataset.train), len(dataset.test)) == (8, 2)
    parts = {"train_images": IMAGES, "train_labels": LABELS, "valX": IMAGES[:1], "valY": [2]}
    dataset = load(**parts, class_names=["z", "y", "x"])
    assert dataset.class_names[dataset.test.labels[0]] == "x"


def test_bytes_in_a_vector_are_no_pixels(load):
    np.testing.assert_array_equal(as_float(load(IMAGES[:, 0, 0]).train.inputs), IMAGES[:, 0, 0])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.where(LABELS[:, None] == 2, np.nan, VECTORS)}, r"row 2 \(from 0\), holds NaN"),
        ({"x": VECTORS * 1e60}, "too large for float32"),
        ({"x": VECTORS, "y": LABELS[:9]}, "a label for each of the 10"),
        ({"x": VECTORS, "y": LABELS / 2}, "row 1 .* label 0.5"),
        ({"x": VECTORS, "y": np.ones((10, 3))}, "row 0 .* not one-hot"),
        ({"x": VECTORS, "y": LABELS.astype(object)}, "Python objects"),
        ({"x": VECTORS, "y": 0 * LABELS}, "at least two classes"),
        ({"x": IMAGES[:, :3]}, "channels could be first or last"),
        ({"X": VECTORS, "Y": LABELS, "classes": LABELS}, "names must differ"),
        ({"a": VECTORS, "b": LABELS}, "Name them x and y"),
        ({"X": VECTORS, "Y": LABELS, "x_test": VECTORS}, "'x_test' without its labels"),
        ({"X": IMAGES, "Y": LABELS, "x_test": IMAGES / 255, "y_test": LABELS}, "not scaled alike"),
    ],
)
def test_a_mistake_names_the_array_and_the_row(arrays, message, load):
    with pytest.raises(ValueError, match=message):
        load(**arrays)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (
            {"X": VECTORS, "Y": LABELS, "x_test": 255 * VECTORS, "y_test": LABELS},
            "scale them alike",
        ),
        ({"x": IMAGES // 20}, "very dark, with levels up to 12"),
        ({"x": VECTORS, "y": np.array([*"abababab", "nan", "nan"])}, "few examples of 'nan'"),
    ],
)
def test_a_likely_mistake_gets_a_warning(arrays, message, load):
    with pytest.warns(UserWarning, match=message):
        load(**arrays)


def test_the_size_limit_holds_before_anything_is_allocated(tmp_path):
    header, path = io.BytesIO(), tmp_path / "huge.npz"
    shape = {"descr": "<f8", "fortran_order": False, "shape": (10**9, 10**4)}
    np.lib.format.write_array_header_1_0(header, shape)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(ValueError, match=r"1\.2e\+05 GB of memory, past the limit of 8 GB"):
        pdejax.load_dataset(path)
    path.write_bytes(b"not a zip")
    with pytest.raises(ValueError, match=r"huge\.npz is damaged"):
        pdejax.load_dataset(path)


def test_default_lengths_follow_the_scale_of_the_data(load):
    def lengths(dataset):
        flat = make_config(dataset, data="x", method="heat", units="raw").flat()
        threat = Attack(units="raw").pgd(dataset).threat
        return threat.epsilon, flat["step"], flat["diffusion"] ** 0.5

    vectors = load(VECTORS)
    np.testing.assert_allclose(lengths(load(1000 * VECTORS)), np.multiply(1000, lengths(vectors)))
    radii = Attack().pgd(vectors).threat.epsilon
    np.testing.assert_allclose(radii, vectors.train.inputs.std(0) / 4, rtol=1e-3)
    signed, standard = load(IMAGES / 127.5 - 1), load((IMAGES - 100.0) / 50)
    assert (signed.bounds, standard.bounds) == ((-1, 1), None)
    np.testing.assert_allclose(lengths(signed), np.multiply(2, lengths(load(IMAGES))), rtol=0.01)
    assert scale.scale(standard) == 6
    assert make_config(signed, data="x", method="heat", step=0.1).method.step == 0.1
    with pytest.warns(UserWarning, match="add --units=deviations"):
        scale.warn_if_uneven(load(VECTORS * [1, 1, 1, 1000]))
