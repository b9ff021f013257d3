import itertools
import shutil

import numpy as np
import pytest
from PIL import Image

from pdejax.data import Split
from pdejax.data.corrupted import Generated, corruption_names, read_corrupted

TEST = Split(np.zeros((6, 4, 4, 3), np.uint8), np.array([1, 0, 0, 1, 1, 0]))


@pytest.fixture
def arrays(tmp_path):
    """The first four test images; each holds its row number."""
    rows = np.arange(20, dtype=np.uint8).repeat(48).reshape(20, 4, 4, 3)
    np.save(tmp_path / "fog.npy", rows)
    np.save(tmp_path / "elastic.npy", rows + 100)
    np.save(tmp_path / "labels.npy", np.tile(TEST.labels[:4], 5).astype(np.uint8))
    return tmp_path


def read(folder, names=("fog", "elastic_transform"), limit=None):
    return read_corrupted(folder, names, TEST, ("n01", "n02"), limit)


def only(sets, name, severity):
    (block,) = sets.blocks(name, severity)
    return block


def test_cifar_files_hold_one_severity_after_another(arrays):
    sets = read(arrays, limit=3)
    found = only(sets, "elastic_transform", 2)
    assert (found.inputs[:, 0, 0, 0].tolist(), found.labels.tolist()) == (
        [104, 105, 106],
        [1, 0, 0],
    )
    assert (sets.size, sets.settings["source"], read(arrays).size) == (3, "files", 4)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("fog", None, "lacks 'fog.npy'.*--corruption_names=elastic_transform"),
        ("labels", None, "lacks labels.npy"),
        ("labels", np.zeros(20, int), "label 0 is 0, where the test set has 1"),
        ("labels", np.zeros(4, int), "20 images and labels.npy 4 labels"),
        ("fog", np.zeros((20, 4, 4, 3)), "holds float64"),
        ("fog", np.zeros((20, 3, 4, 4), np.uint8), r"shape \(20, 3, 4, 4\)"),
        ("fog", b"\x93NUM", "fog.npy is truncated"),
    ],
)
def test_a_missing_or_wrong_file_is_named(name, content, message, arrays):
    path = arrays / f"{name}.npy"
    path.unlink()
    if content is not None:
        path.write_bytes(content) if isinstance(content, bytes) else np.save(path, content)
    with pytest.raises(ValueError, match=message):
        read(arrays)


def test_tiny_imagenet_c_is_read_with_its_classes_mixed_and_resized(tmp_path):
    for severity, number in np.ndindex(5, 12):
        folder = tmp_path / "fog" / str(severity + 1) / f"n0{2 - number % 2}"
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), 40 * severity + 3 * number).save(folder / f"test_{number}.JPEG")
    found = only(read(tmp_path, ("fog",), limit=4), "fog", 3)
    assert (found.inputs.shape, found.labels.tolist()) == ((4, 4, 4, 3), [1, 0, 1, 0])
    np.testing.assert_allclose(found.inputs[:, 0, 0, 0], [80, 83, 86, 89], atol=1)

    (tmp_path / "fog" / "5" / "n01" / "test_1.JPEG").unlink()
    with pytest.raises(ValueError, match=r"fog.5 holds 11 images"):
        read(tmp_path, ("fog",))
    shutil.move(tmp_path / "fog" / "2" / "n01", tmp_path / "fog" / "2" / "n99")
    with pytest.raises(ValueError, match="n99 is not named after a class"):
        read(tmp_path, ("fog",))


def test_imagenet_c_is_read_in_the_folders_of_its_archives(tmp_path):
    for severity, name in itertools.product(range(1, 6), ("n01", "n02")):
        folder = tmp_path / "weather" / "fog" / str(severity) / name
        folder.mkdir(parents=True)
        Image.new("RGB", (224, 224), (40 * severity,) * 3).save(folder / f"val_{name}.JPEG")
    test = Split(np.zeros((2, 128, 128, 3), np.uint8), np.array([0, 1]))
    found = only(read_corrupted(tmp_path, ("fog",), test, ("n01", "n02"), None), "fog", 2)
    assert (found.inputs.shape, found.inputs.mean()) == ((2, 128, 128, 3), 80)


def test_the_sample_of_the_official_layout_fits_the_real_test_set(shared, cifar10):
    folder, names = shared / "data" / "samples" / "CIFAR-10-C", corruption_names(["all"])
    sets = read_corrupted(folder, names, cifar10.test, cifar10.class_names, None)
    ours = only(Generated(names, cifar10.test[:20], 0), "contrast", 4)
    assert abs(only(sets, "contrast", 4).inputs.astype(int) - ours.inputs).mean() < 1


def test_names_and_float_images():
    assert corruption_names(["elastic", "fog", "fog"]) == ("fog", "elastic_transform")
    assert len(corruption_names(["benchmark", "spatter"])) == 16
    with pytest.raises(ValueError, match="Did you mean 'snow'"):
        corruption_names(["snwo"])
    floats = Split(np.array([0, 200 / 255], np.float32).reshape(1, 1, 2, 1), np.zeros(1, int))
    assert only(Generated((), floats, 0), "contrast", 2).inputs.ravel().tolist() == [50, 150]
    with pytest.raises(ValueError, match="need grey or colour images"):
        Generated((), Split(np.zeros((2, 2)), np.zeros(2)), 0)
