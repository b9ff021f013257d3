"""The data and the classifiers that `train` and `evaluate` accept."""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from pdejax._util import files, options
from pdejax.data import Dataset, Split, sources
from pdejax.data.dataset import checksum
from pdejax.data.encoding import Encoding
from pdejax.data.facts import Origin
from pdejax.data.readers import arrays
from pdejax.data.readers.reading import Reading
from pdejax.data.units import RULES
from pdejax.evaluation import scoring
from pdejax.models.adapters import adapter
from pdejax.models.classifier import Classifier
from pdejax.models.inspection import from_factory, network_of
from pdejax.models.pretrained import Pretrained, is_pretrained, load_pretrained
from pdejax.runs import export

Data = Dataset | sources.Source


def reading_options(given: dict[str, Any]) -> dict[str, Any]:
    picked = options.pick(Reading, given)
    reading = Reading(**picked)
    return {name: getattr(reading, name) for name in picked}


def open_dataset(
    data: Data, given: dict[str, Any], usual: Reading | None = None, known: Encoding | None = None
) -> Dataset:
    """Reads `data` with the options `given`, and with the `usual` ones for the rest."""
    if not isinstance(data, Dataset):
        return sources.read(data, dataclasses.replace(usual or Reading(), **given), known)
    reading = data.reading or Reading(**given)
    for name, value in given.items():
        if getattr(reading, name) != value and name not in ("max_gigabytes", "workers", *RULES):
            raise ValueError(
                f"This data set is read already, with {name}={getattr(reading, name)}. Give that "
                "option to load_dataset, or pass the source itself."
            )
    rules = {name: given.get(name, getattr(usual or reading, name)) for name in RULES}
    return dataclasses.replace(data, reading=dataclasses.replace(reading, **rules))


def evaluation_data(data: Data | None, given: dict[str, Any], origin: Origin | None) -> Dataset:
    """`data`, or without it the classifier's own. Arrays `(x, y)` that are new to it stay whole."""
    if data is None:
        return _own_data(origin, given)
    usual = origin.reading if origin else Reading()
    known = origin.facts.columns if origin and len(origin.facts.input_shape) == 1 else None
    if not sources.has_table(data):
        usual = dataclasses.replace(usual, label_column=None, drop_columns=(), keep_columns=())
    if isinstance(data, tuple | list) and not any(isinstance(part, tuple) for part in data):
        reading = dataclasses.replace(usual, **given)
        return _own_arrays(data, reading, origin) or _whole(data, reading)
    return open_dataset(data, given, usual, known)


def _own_data(origin: Origin | None, given: dict[str, Any]) -> Dataset:
    if origin is None or origin.source is None:
        raise ValueError("This classifier does not know where its data is; give --data, or data=.")
    source = origin.source
    if isinstance(source, str) and Path(source).is_absolute() and not Path(source).exists():
        raise ValueError(f"The run's data is no longer at {source}; give its place with --data.")
    dataset = open_dataset(source, given, origin.reading)
    if checksum(dataset) != origin.facts.checksum:
        raise ValueError(
            f"This {dataset.name} is not the data that the classifier was trained on. To measure "
            "the classifier on it all the same, name it with --data."
        )
    return dataset


def _own_arrays(data: Any, reading: Reading, origin: Origin | None) -> Dataset | None:
    """The data set that `train` made of these arrays, if it did."""
    with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
        dataset = sources.read(data, reading) if origin else None
        if origin and dataset and checksum(dataset) == origin.facts.checksum:
            return dataset
    return None


def _whole(data: Any, reading: Reading) -> Dataset:
    """A data set whose two parts are one and the same."""
    ((inputs, labels),) = arrays.labelled(reading, data)
    names, numbers = np.unique(labels, return_inverse=True)
    split = Split(inputs, numbers.astype(np.int32))
    dataset = Dataset("arrays", split, split, tuple(map(str, names)), reading=reading)
    if reading.image_size is None:
        return sources.with_columns(dataset)
    resized = sources.resized(dataset, reading.image_size, reading)
    return dataclasses.replace(resized, train=resized.test)


def open_classifier(source: Any) -> tuple[Any, Origin | None]:
    """From a file, a name, a module or a function; and its origin, if that is known."""
    if is_pretrained(source):
        source = load_pretrained(source)
    if isinstance(source, Pretrained):
        source = source.classifier
    if isinstance(source, str | os.PathLike):
        if is_factory(source):
            return open_classifier(from_factory(os.fspath(source)))
        return export.read(files.local(source))
    adapted = adapter(source)
    if adapted is not None and not adapted.has_weights:
        raise ValueError(
            "This model has no weights to evaluate. Pass a function such as "
            "lambda x: net.apply(variables, x), or net.bind(variables)."
        )
    if adapted is None and not callable(source):
        raise TypeError(
            "classifier must be a function fn(x) -> logits, a module with its weights, the result "
            f"of train, a run folder or an exported model; got {type(source).__name__}."
        )
    return source, source.origin if isinstance(source, Classifier) else None


def is_factory(source: str | os.PathLike[str]) -> bool:
    module, colon, name = os.fspath(source).partition(":")
    names = f"{module}.{name}".split(".")
    return bool(colon) and all(map(str.isidentifier, names)) and not Path(source).exists()


def as_function(classifier: Any, dataset: Dataset) -> Callable[[jax.Array], jax.Array]:
    """A pytree that `jit` takes. A module is put in evaluation mode, with its own weights."""
    if adapter(classifier) is None:
        return scoring.scorable(classifier)
    network = network_of(classifier, dataset.test.inputs.shape[1:], None, dataset.bounds)
    return Classifier(network.init(jax.random.key(0)), network)
