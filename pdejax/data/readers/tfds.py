"""Image classification sets of tensorflow-datasets, read without TensorFlow."""

import contextlib
import math
import os
import sys
from typing import Any

import numpy as np

from pdejax._util.progress import progress_bar
from pdejax.data.dataset import Dataset
from pdejax.data.readers import images
from pdejax.data.readers.reading import Part, Reading, assemble, part_name, parts_to_read

_FORMAT = "array_record"


def read_tfds(name: str, reading: Reading) -> Dataset:
    """From `$TFDS_DATA_DIR`, where TFDS first prepares the set if it has not yet."""
    try:
        import tensorflow_datasets as tfds  # Slow to import, and absent on some machines.
    except ImportError as error:
        raise ValueError(f"tfds:{name} needs tensorflow-datasets ({error}).") from error

    try:
        builder = tfds.builder(name, data_dir=os.environ.get("TFDS_DATA_DIR"))
    except Exception as error:  # TFDS raises many kinds, some with its whole catalogue.
        raise ValueError(f"TFDS cannot open {name!r}: {str(error).splitlines()[0]}") from error
    keys = _keys(name, builder.info, tfds.features)
    shape = builder.info.features[keys[0]].shape
    if reading.image_size is not None:
        shape = (reading.image_size, reading.image_size, shape[2])
    if None in shape[:2]:
        raise ValueError(f"The images of tfds:{name} differ in size; give --image_size.")
    shape = (*shape[:2], shape[2] or 3)

    sources = _sources(name, builder)
    labelled = [part for part, source in sources.items() if source[0][keys[1]] >= 0]
    chosen = parts_to_read(f"tfds:{name}", labelled or list(sources))
    reading.check_size(
        f"tfds:{name}", sum(len(sources[part]) for part in chosen) * math.prod(shape)
    )
    parts = {part: _read(f"{part} of tfds:{name}", sources[part], keys, shape) for part in chosen}
    names = tuple(builder.info.features[keys[1]].names)
    benchmark = builder.name if builder.name in ("cifar10", "cifar100") else None
    return assemble(builder.name, parts, reading, class_names=names, benchmark=benchmark)


def _keys(name: str, info: Any, features: Any) -> tuple[str, str]:
    """The names of the image and of its label."""
    keys = info.supervised_keys or ("image", "label")
    image, label = (
        info.features[k] if isinstance(k, str) and k in info.features else None for k in keys[:2]
    )
    is_image = isinstance(image, features.Image | features.Tensor) and len(image.shape) == 3
    if not (
        is_image
        and getattr(image, "np_dtype", None) == np.uint8
        and isinstance(label, features.ClassLabel)
    ):
        raise ValueError(
            f"tfds:{name} is not a set of 8-bit images with one class each: its features are "
            f"{', '.join(info.features)}."
        )
    return keys[0], keys[1]


def _sources(name: str, builder: Any) -> dict[str, Any]:
    mend = (
        f"Run `tfds build {name} --file_format={_FORMAT}` where TensorFlow and a network are, "
        "and point TFDS_DATA_DIR at the result; reading it needs neither."
    )
    try:
        if not builder.is_prepared():
            with contextlib.redirect_stdout(sys.stderr):
                builder.download_and_prepare(file_format=_FORMAT)
        sources = builder.as_data_source()
    except Exception as error:
        raise ValueError(
            f"TFDS could not prepare or open {name} in {builder.data_dir}: "
            f"{type(error).__name__}: {str(error).strip().splitlines()[0][:200]} "
            f"It needs TensorFlow to prepare most sets, and to read TFRecord files. {mend}"
        ) from error
    found = {part: source for key, source in sources.items() if (part := part_name(str(key)))}
    if not found:
        raise ValueError(f"tfds:{name} has no train split, only {', '.join(map(str, sources))}.")
    return found


def _read(where: str, source: Any, keys: tuple[str, str], shape: tuple[int, ...]) -> Part:
    inputs, labels, ids = np.empty((len(source), *shape), np.uint8), [], []
    with progress_bar(where, len(source), "image", leave=False) as bar:
        for row, example in enumerate(source):
            inputs[row] = images.resize(example[keys[0]][None], shape[:2])[0]
            labels.append(example[keys[1]])
            ids.append(example.get("id", row))
            bar.update()
    if min(labels) < 0:
        raise ValueError(f"Example {np.argmin(labels)} in {where} has no label.")
    order = np.argsort(ids, kind="stable")  # TFDS shuffles; "the first N" means the source's order.
    return inputs[order], np.array(labels)[order]
