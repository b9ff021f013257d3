import gzip
import struct

import numpy as np
import pytest

import pdejax

IMAGES = np.random.default_rng(0).integers(0, 256, (10, 3, 5), np.uint8)


@pytest.fixture
def folder(tmp_path):
    for part, rows in (("train", slice(6)), ("t10k", slice(6, 10))):
        count, labels = len(IMAGES[rows]), bytes(range(2)) * (len(IMAGES[rows]) // 2)
        images = struct.pack(">4i", 2051, count, 3, 5) + IMAGES[rows].tobytes()
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        (tmp_path / f"{part}-labels.idx1-ubyte").write_bytes(
            struct.pack(">2i", 2049, count) + labels
        )
    return tmp_path


def test_packed_and_unpacked_files_are_read(folder):
    dataset = pdejax.load_dataset(folder)
    np.testing.assert_array_equal(dataset.test.inputs[..., 0], IMAGES[6:])
    assert dataset.train.labels.tolist() == [0, 1] * 3


def test_a_cut_or_missing_file_is_named(folder):
    path = folder / "train-labels.idx1-ubyte"
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"train-labels.idx1-ubyte cannot be read"):
        pdejax.load_dataset(folder)
    path.unlink()
    with pytest.raises(ValueError, match="lacks the idx file of its train labels"):
        pdejax.load_dataset(folder)


def test_mnists_test_set_alone_is_split(shared):
    dataset = pdejax.load_dataset(shared / "data" / "samples" / "mnist")
    counts = np.bincount(dataset.train.labels) + np.bincount(dataset.test.labels)
    assert counts.tolist() == [980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009]
    assert dataset.test.inputs.shape == (2000, 28, 28, 1)
