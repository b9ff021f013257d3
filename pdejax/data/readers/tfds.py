"""Image classification sets of tensorflow-datasets, read without TensorFlow."""

import contextlib
import io
import os
import sys
from typing import Any

import numpy as np

from pdejax._util import files
from pdejax._util.progress import progress_bar
from pdejax.data import lazy
from pdejax.data.dataset import Dataset
from pdejax.data.readers.framing import Framing
from pdejax.data.readers.reading import Reading, assemble, part_name, parts_to_read

_FORMAT = "array_record"
_RECORDS_SAMPLED = 16


class Records(lazy.Source):
    """The images of one split, in the order of their `id` if they have one.

    Attributes:
        labels: Their class numbers.
    """

    def __init__(
        self, where: str, builder: Any, split: str, keys: tuple[str, str], framing: Framing
    ) -> None:
        from tensorflow_datasets.core.decode import DeserializeMethod, SkipDecoding

        self._where, self._key, self._framing = where, keys[0], framing
        self.shape, self.crops = framing.shape, framing.crop_share > 0
        self._decoded = builder.as_data_source(split)
        raw = builder.as_data_source(split, deserialize_method=DeserializeMethod.RAW_BYTES)
        parsed = builder.as_data_source(split, decoders={keys[0]: SkipDecoding()})
        some = range(len(raw))[lazy.spread(len(raw), _RECORDS_SAMPLED)]
        size = builder.info.splits[split].num_bytes
        self._contents = lazy.crc([len(raw), size, keys, *(raw[row] for row in some)])
        self._order, self.labels = self._index(parsed, keys[1])
        if self.labels.min() < 0:
            raise ValueError(f"Example {self.labels.argmin()} in {where} has no label.")

    def __len__(self) -> int:
        return len(self._order)

    def name(self, row: int) -> str:
        return f"example {row} in {self._where}"

    def read(self, row: int, crop: lazy.Crop | None = None) -> np.ndarray:
        try:
            image = self._decoded[int(self._order[row])][self._key]
        except Exception as error:  # TFDS raises whatever its decoder does.
            raise lazy.Broken(self.name(row), str(error).partition("\n")[0]) from error
        return np.broadcast_to(self._framing.fit_array(image, crop), self.shape)

    @property
    def fingerprint(self) -> int:
        return lazy.crc([self._contents, tuple(vars(self._framing).values())])

    def _index(self, parsed: Any, label_key: str) -> np.ndarray:
        """The order and the labels. They take a pass over the records, so the cache keeps them."""
        path = files.cache_folder() / "tfds" / f"{len(parsed)}-{self._contents:08x}.npy"
        if path.exists():
            return np.load(path)
        labels, ids = [], []
        with progress_bar(self._where, len(parsed), "label", leave=False) as bar:
            for row, example in enumerate(parsed):
                labels.append(int(example[label_key]))
                ids.append(example.get("id", row))
                bar.update()
        # TFDS shuffles, and "the first N" means the source's.
        order = np.argsort(ids, kind="stable")
        index, content = np.stack([order, np.array(labels)[order]]), io.BytesIO()
        with contextlib.suppress(OSError):
            np.save(content, index)
            path.parent.mkdir(parents=True, exist_ok=True)
            files.write(path, content.getvalue())
        return index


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
    labelled = [part for part, (_, source) in sources.items() if source[0][keys[1]] >= 0]
    chosen = parts_to_read(f"tfds:{name}", labelled or list(sources))
    framing, parts = Framing.of(shape, reading), {}
    for part in chosen:
        records = Records(f"{part} of tfds:{name}", builder, sources[part][0], keys, framing)
        parts[part] = reading.lazy(records), records.labels
    streams = reading.streams((sum(len(x) for x, _ in parts.values()), *shape), from_files=True)
    names = tuple(builder.info.features[keys[1]].names)
    benchmark = builder.name if builder.name in ("cifar10", "cifar100") else None
    return assemble(builder.name, parts, reading, streams, class_names=names, benchmark=benchmark)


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


def _sources(name: str, builder: Any) -> dict[str, tuple[str, Any]]:
    """The name and the data source of each part."""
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
    found = {part: (str(k), source) for k, source in sources.items() if (part := part_name(str(k)))}
    if not found:
        raise ValueError(f"tfds:{name} has no train split, only {', '.join(map(str, sources))}.")
    return found
