"""Data that stays on disk, in training and in evaluation."""

import shutil

import chex
import jax
import numpy as np
import pytest
from PIL import Image

import pdejax
from pdejax.cli import main
from pdejax.data.dataset import checksum
from pdejax.data.readers.images import Files
from pdejax.runs.folder import Run
from tests.support import write_photographs

RUN = {"method": "natural", "model": "mlp", "batch_size": 4, "group_size": 1, "epochs": 2}
RUN |= {"optimizer": "adam", "progress": False}
CROPS = {"image_size": 8, "crop_share": 1.0, "crop_area": 0.3, "streaming": "always"}


@pytest.fixture
def photographs(tmp_path):
    return write_photographs(tmp_path / "photographs")


def weights(trained):
    return jax.device_get(trained.params)


def test_a_stream_trains_and_measures_as_memory_does(photographs, monkeypatch):
    monkeypatch.setattr("pdejax.data.dataset._BLOCK_VALUES", 5 * 8 * 8 * 3)
    held, streamed = (
        pdejax.train(photographs, **RUN, image_size=8, streaming=choice)
        for choice in ("needed", "always")
    )
    chex.assert_trees_all_close(weights(held), weights(streamed), atol=1e-5)
    options = {"epsilon": 0.25, "corruption_names": ("contrast",), "progress": False}
    first, second = (
        pdejax.evaluate(held.classifier, photographs, streaming=choice, **options)
        for choice in ("needed", "always")
    )
    assert first.audited_accuracy < first.clean_accuracy
    np.testing.assert_array_equal(first.adversarial, second.adversarial)
    assert first.measurements[-1]["accuracy"] == second.measurements[-1]["accuracy"]


def test_the_number_of_workers_changes_no_bit(photographs):
    one, five = (pdejax.train(photographs, **RUN, **CROPS, workers=count) for count in (1, 5))
    chex.assert_trees_all_equal(weights(one), weights(five))


def test_an_epoch_crops_each_image_once(photographs, monkeypatch):
    read, cropped = Files.read, []

    def watched(files, row, crop=None):
        cropped.extend([(row, crop(80, 100))] if crop else [])
        return read(files, row, crop)

    monkeypatch.setattr(Files, "read", watched)
    pdejax.train(photographs, **RUN, **CROPS)
    rows, boxes = zip(*cropped, strict=True)
    assert (sorted(rows), len(set(boxes))) == (sorted([*range(36)] * 2), 72)


def test_opening_a_stream_decodes_few_images(tmp_path, monkeypatch):
    write_photographs(tmp_path, per_class=200, size=(8, 8))
    read, rows = Files.read, []
    monkeypatch.setattr(Files, "read", lambda files, row: rows.append(row) or read(files, row))
    checksum(pdejax.load_dataset(tmp_path, streaming="always"))
    assert len(rows) < 50


def test_data_past_the_limit_streams_and_says_so(photographs):
    with pytest.warns(UserWarning, match="would take 2 MB, and are streamed"):
        dataset = pdejax.load_dataset(photographs, max_gigabytes=1e-3)
    held = pdejax.load_dataset(photographs)
    assert (dataset.is_streamed, held.is_streamed) == (True, False)
    np.testing.assert_array_equal(dataset.test.inputs, held.test.inputs)


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_mapped_arrays_stream_in_either_layout(dtype, tmp_path):
    x = np.random.default_rng(0).integers(0, 256, (20, 3, 6, 6)).astype(dtype)
    np.save(tmp_path / "images.npy", x)
    np.save(tmp_path / "labels.npy", np.arange(20) % 2)
    pair = np.load(tmp_path / "images.npy", mmap_mode="r"), np.arange(20) % 2
    for source in (tmp_path, pair):
        dataset = pdejax.load_dataset(source, streaming="always")
        assert dataset.is_streamed
        np.testing.assert_array_equal(
            dataset.test.inputs, x.transpose(0, 2, 3, 1)[dataset.test_rows]
        )


def test_a_broken_image_is_named_and_the_run_goes_on_without_it(photographs, tmp_path):
    broken, folder = photographs / "train" / "n02102040" / "3.jpg", tmp_path / "run"
    broken.write_bytes(broken.read_bytes()[:700])
    with pytest.raises(ValueError, match=r"3\.jpg cannot be read.*--skip_broken"):
        pdejax.train(photographs, **RUN, **CROPS, workdir=folder)
    assert 0 < Run.open(folder).checkpoints("main").latest_step() < 9
    with pytest.warns(UserWarning, match=r"Skipped 1 broken image\(s\): .*3\.jpg"):
        resumed = pdejax.train(photographs, **RUN, workdir=folder, skip_broken=True)
        whole = pdejax.train(photographs, **RUN, **CROPS, skip_broken=True)
    chex.assert_trees_all_equal(weights(resumed), weights(whole))


@pytest.mark.parametrize("streaming", ["needed", "always"])
def test_a_skipped_image_counts_in_no_figure(streaming, photographs):
    (photographs / "val" / "n01440764" / "0.jpg").write_text("<html>")

    def colours(x):
        return x.mean((1, 2))

    options = {"streaming": streaming, "audit": "none", "progress": False}
    options["class_names"] = sorted(path.name for path in (photographs / "val").iterdir())
    with pytest.raises(ValueError, match=r"0\.jpg cannot be read"):
        pdejax.evaluate(colours, photographs, **options)
    with pytest.warns(UserWarning, match="Skipped 1 broken"):
        report = pdejax.evaluate(colours, photographs, skip_broken=True, **options)
    assert (len(report.labels), report.clean_accuracy) == (11, 1)


@pytest.mark.parametrize("change", ["added", "removed", "moved", "replaced"])
def test_a_changed_folder_has_another_fingerprint(change, photographs, tmp_path):
    def fingerprint(folder):
        return checksum(pdejax.load_dataset(folder, streaming="always"))

    copy = shutil.copytree(photographs, tmp_path / "copy")
    assert fingerprint(copy) == fingerprint(photographs)
    path = copy / "train" / "n01440764" / "9.jpg"
    {
        "added": lambda: shutil.copy(path, path.with_stem("new")),
        "removed": path.unlink,
        "moved": lambda: path.rename(copy / "train" / "n02102040" / "00.jpg"),
        "replaced": lambda: Image.new("RGB", (100, 80)).save(path),
    }[change]()
    assert fingerprint(copy) != fingerprint(photographs)


def test_a_run_notices_a_changed_folder_and_predicts_from_a_stream(photographs, tmp_path, capsys):
    pdejax.train(photographs, **RUN, **CROPS, workdir=tmp_path / "run")
    command = ["predict", f"--workdir={tmp_path / 'run'}", str(photographs / "val")]
    assert main(command) == 0
    held = capsys.readouterr().out
    assert main([*command, "--max_gigabytes=1e-9"]) == 0
    assert (capsys.readouterr().out, held.count("\n")) == (held, 13)

    (photographs / "train" / "n01440764" / "9.jpg").unlink()
    with pytest.raises(ValueError, match="36 training examples then and 35 now"):
        pdejax.train(photographs, **RUN, workdir=tmp_path / "run")


def test_a_file_that_changes_under_a_stream_is_named(photographs):
    dataset = pdejax.load_dataset(photographs, streaming="always")
    Image.new("RGB", (100, 80)).save(photographs / "val" / "n01440764" / "0.jpg")
    with pytest.raises(ValueError, match=r"0\.jpg .*has changed since"):
        np.asarray(dataset.test.inputs)


@pytest.mark.parametrize(("flags", "attacked"), [([], 100), (["--num_examples=7"], 7)])
def test_training_on_photographs_ends_with_an_attack_on_few(flags, attacked, tmp_path):
    x, y = np.zeros((120, 65, 65, 1), np.uint8), np.arange(120) % 2
    x[y == 1] = 255
    np.savez(tmp_path / "x.npz", x_train=x[:8], y_train=y[:8], x_test=x, y_test=y)
    command = ["train", f"--data={tmp_path / 'x.npz'}", "--method=natural", "--model=mlp"]
    options = ["--epochs=4", "--optimizer=adam", "--noaugment", "--audit=none"]
    assert main([*command, *options, *flags, f"--workdir={tmp_path / 'run'}"]) == 0
    assert Run.open(tmp_path / "run").results()["pgd"]["num_examples"] == attacked
