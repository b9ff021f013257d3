import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pdejax
from pdejax.data import Split, moons
from pdejax.data.augment import crop_and_flip
from pdejax.data.dataset import as_float, checksum, hold_out
from tests.support import write_cifar10


def test_real_cifar10(cifar10):
    assert cifar10.train.inputs.shape == (50_000, 32, 32, 3)
    assert cifar10.test.inputs.dtype == np.uint8
    assert np.bincount(cifar10.train.labels).tolist() == [5000] * 10
    assert [cifar10.class_names[i] for i in cifar10.test.labels[:4]] == [
        "cat",
        "ship",
        "ship",
        "airplane",
    ]


def test_real_cifar100_has_fine_labels(shared):
    dataset = pdejax.load_dataset(shared / "data" / "samples" / "cifar-100-binary")
    assert (len(dataset.train), len(dataset.test), dataset.class_names[0]) == (5000, 1000, "apple")
    assert set(dataset.train.labels) == set(range(100))


def test_planes_become_channels(tmp_path):
    record = np.zeros(3074, np.uint8)
    record[:2] = 3, 42
    record[2 + 1024 * 2 + 32 * 5 + 7] = 200  # Blue, row 5, column 7.
    for name in ("train.bin", "test.bin"):
        record.tofile(tmp_path / name)
    split = pdejax.load_dataset(tmp_path).train
    assert split.labels.tolist() == [42]
    assert np.argwhere(split.inputs).tolist() == [[0, 5, 7, 2]]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-5], "data_batch_3.bin is truncated"),
        (lambda data: b"", "data_batch_3.bin is truncated"),
        (lambda data: data[:-3073], "data_batch_3.bin is truncated: it holds 19 images where 20"),
        (lambda data: b"\x0a" + data[1:], "data_batch_3.bin is damaged: record 0 has label 10"),
        (None, "lacks data_batch_3.bin"),
    ],
)
def test_a_damaged_file_is_named(damage, message, tmp_path):
    path = write_cifar10(tmp_path) / "data_batch_3.bin"
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(ValueError, match=message):
        pdejax.load_dataset(tmp_path)


def test_an_unknown_source_says_what_is_accepted(tmp_path):
    for source in ("moon", tmp_path, ""):
        with pytest.raises(ValueError, match="Give moons, cifar10"):
            pdejax.load_dataset(source)


def test_moons_are_seeded_and_balanced():
    dataset = pdejax.load_dataset("moons")
    assert np.bincount(dataset.train.labels).tolist() == [250, 250]
    assert len(dataset.test) == 1000
    assert checksum(dataset) == checksum(pdejax.load_dataset("moons"))
    assert checksum(dataset) != checksum(pdejax.load_dataset("moons", seed=1))


def test_moons_have_their_moments_and_bayes_accuracy():
    points = moons.sample(100_000, np.random.default_rng(0))
    mean, std = pdejax.load_dataset("moons").moments
    np.testing.assert_allclose(points.inputs.mean(0), mean, atol=0.01)
    np.testing.assert_allclose(points.inputs.std(0), std, atol=0.01)
    predicted = jax.jit(moons.bayes_logits)(points.inputs).argmax(1)
    assert (predicted == points.labels).mean() == pytest.approx(0.912, abs=0.003)


def test_hold_out_is_a_seeded_stratified_partition():
    split = Split(np.arange(100), np.repeat([0, 1, 2], [60, 30, 10]))
    rest, held = hold_out(split, 20, seed=0)
    assert np.bincount(held.labels).tolist() == [12, 6, 2]
    assert sorted([*rest.inputs, *held.inputs]) == list(range(100))
    assert held.inputs.tolist() == hold_out(split, 20, seed=0)[1].inputs.tolist()
    assert set(held.inputs) != set(hold_out(split, 20, seed=1)[1].inputs)
    with pytest.raises(ValueError, match="validation_size"):
        hold_out(split, 100, seed=0)


def test_pixels_scale_alike_on_host_and_device():
    levels = np.arange(256, dtype=np.uint8)
    np.testing.assert_array_equal(as_float(levels), jax.jit(as_float)(levels))
    assert as_float(levels)[[0, -1]].tolist() == [0, 1]


def test_crop_and_flip_reaches_every_shift_and_mirror(key):
    images = jnp.zeros((3000, 10, 20, 1), jnp.uint8).at[:, 5, 4].set(255)
    moved = crop_and_flip(jax.random.split(key, 3000), images)
    assert moved.dtype == jnp.uint8
    places = {(row, column) for _, row, column, _ in np.argwhere(moved)}
    assert places == {(r, c) for r in range(1, 10) for c in [*range(9), *range(11, 20)]}
