"""Against data that tensorflow-datasets really prepared, with no TensorFlow."""

import io
import sys

import numpy as np
import pytest
from PIL import Image

import pdejax

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="array_record is for Linux only")

IMAGES = np.random.default_rng(0).integers(0, 256, (30, 4, 6, 3), np.uint8)


@pytest.fixture(scope="module")
def tfds(tmp_path_factory):
    import tensorflow_datasets as tfds

    class TinyPictures(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")
        label = tfds.features.ClassLabel(names=["cat", "dog", "owl"])

        def _info(self):
            features = {"id": tfds.features.Text(), "image": tfds.features.Image(shape=(4, 6, 3))}
            features = tfds.features.FeaturesDict(features | {"label": self.label})
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, _):
            parts = {"train": range(20), "validation": range(20, 30), "test": range(2)}
            return {name: self._generate_examples(name, rows) for name, rows in parts.items()}

        def _generate_examples(self, name, rows):
            for row in rows:
                png = io.BytesIO()
                Image.fromarray(IMAGES[row]).save(png, "PNG")
                png.seek(0)
                label = -1 if name == "test" else row % 3
                yield row, {"id": f"{row:03}", "image": png, "label": label}

    class TinyNumbers(TinyPictures):
        label = np.float32

    class TinyUnprepared(TinyPictures):
        def _split_generators(self, _):
            raise ModuleNotFoundError("No module named 'tensorflow'")

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TFDS_DATA_DIR", folder := str(tmp_path_factory.mktemp("tfds")))
        # TFDS would look for each set in its public bucket too.
        patch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
        TinyPictures(data_dir=folder, file_format="array_record").download_and_prepare()
        yield


def test_prepared_data_comes_in_its_own_order_and_an_unlabelled_test_gives_way(tfds):
    dataset = pdejax.load_dataset("tfds:tiny_pictures")
    np.testing.assert_array_equal(dataset.train.inputs, IMAGES[:20])
    np.testing.assert_array_equal(dataset.test.labels, np.arange(20, 30) % 3)
    assert dataset.class_names == ("cat", "dog", "owl")
    assert "tensorflow" not in sys.modules
    small = pdejax.load_dataset("tfds:tiny_pictures", image_size=2)
    assert small.test.inputs.shape == (10, 2, 2, 3)


def test_streamed_records_are_those_in_memory(tfds):
    dataset = pdejax.load_dataset("tfds:tiny_pictures", streaming="always", workers=3)
    assert dataset.is_streamed
    np.testing.assert_array_equal(dataset.train.inputs[3:], IMAGES[3:20])
    np.testing.assert_array_equal(dataset.train.labels, np.arange(20) % 3)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("tiny_numbers", "not a set of 8-bit images with one class each"),
        ("tiny_unprepared", "needs TensorFlow to prepare.*tfds build tiny_unprepared"),
    ],
)
def test_what_cannot_be_read_says_why(name, message, tfds):
    with pytest.raises(ValueError, match=message):
        pdejax.load_dataset(f"tfds:{name}")
