"""Chooses the examples that a classifier is measured on, from its own data or from any other."""

import dataclasses

import numpy as np

from pdejax._util import checks
from pdejax._util.text import listed
from pdejax.data import Dataset, Split, lazy
from pdejax.data.dataset import checksum, hold_out_rows, mixed_order, readable
from pdejax.data.facts import DataFacts, Origin
from pdejax.data.imagenet import wordnet_ids
from pdejax.data.tables.features import warn_of_unseen

SPLITS = ("test", "validation", "train", "all")


@dataclasses.dataclass(frozen=True)
class Sample:
    """Examples in an order in which the first few stand for all.

    Attributes:
        name: The split, such as "test". For data that the classifier was not trained on, it also
            names that data, so that results on different data are never confused.
        rows: The place of each example in its source, or in the source's own test part.
        dataset: The whole data set, with its classes numbered as the classifier numbers them.
        trained_on: The classifier's training examples, if this is its own data.
    """

    name: str
    examples: Split
    rows: np.ndarray
    dataset: Dataset
    trained_on: Split | None = None


def select(
    dataset: Dataset, origin: Origin | None, num_classes: int, split: str | None = None
) -> Sample:
    """By default the validation set of a classifier that has one here, and else the test set."""
    crc = checksum(dataset)
    is_own = origin is not None and crc == origin.facts.checksum
    held_out = origin.validation_size if origin and is_own else 0
    split = split or ("validation" if held_out else "test")
    checks.choice("split", split, SPLITS)
    if split == "validation" and not held_out:
        raise ValueError(
            "There is no validation set: only the data of a run with --validation_size has one."
        )
    if not is_own:
        dataset = _aligned(dataset, origin.facts if origin else None, num_classes)
    if origin is not None:
        dataset = origin.facts.measured_as(dataset)

    train, test = dataset.train, dataset.test
    train_rows, test_rows = np.arange(len(train)), np.arange(len(test))
    if dataset.test_rows is not None:
        test_rows = dataset.test_rows
        train_rows = np.setdiff1d(np.arange(len(train) + len(test)), test_rows)
    parts = {"train": (train, train_rows), "test": (test, test_rows)}
    if origin and held_out:
        kept, held = hold_out_rows(train.labels, held_out, origin.reading.data_seed)
        parts["train"] = train[kept], train_rows[kept]
        parts["validation"] = train[held], train_rows[held]
    if split == "all":
        parts["all"] = parts["test"] if test is train else _joined(dataset, train_rows, test_rows)

    (examples, rows), trained_on = parts[split], parts["train"][0]
    order = mixed_order(examples.labels)
    order = order[readable(examples.inputs)[order]]
    if origin and not is_own and not dataset.is_images:
        origin.facts.columns.warn_if_far(dataset.name, examples.inputs)
    is_other = origin is not None and origin.facts.checksum and not is_own
    name = f"{split} of {dataset.name} ({crc})" if is_other else split
    return Sample(name, examples[order], rows[order], dataset, trained_on if is_own else None)


def _joined(
    dataset: Dataset, train_rows: np.ndarray, test_rows: np.ndarray
) -> tuple[Split, np.ndarray]:
    train, test = dataset.train, dataset.test
    offset = len(train) if dataset.test_rows is None else 0
    order = np.argsort(np.concatenate([train_rows, test_rows + offset]))
    inputs = lazy.joined([train.inputs, test.inputs])
    return Split(inputs, np.concatenate([train.labels, test.labels]))[order], np.arange(len(order))


def _aligned(dataset: Dataset, facts: DataFacts | None, num_classes: int) -> Dataset:
    """`dataset` with the classifier's own order of columns and of classes."""
    numbers, columns = _class_numbers(dataset, facts, num_classes), _columns(dataset, facts)
    as_levels = facts and facts.bounds == (0, 255) and dataset.train.inputs.dtype == np.uint8

    def align(split: Split) -> Split:
        inputs = np.asarray(split.inputs, np.float32) if as_levels else split.inputs
        if columns is not None:  # The place -1 is a category that this data lacks.
            inputs = np.pad(inputs, ((0, 0), (0, 1)))[:, columns]
        return Split(inputs, numbers[split.labels])

    names = dict(zip(numbers.tolist(), dataset.class_names, strict=True))
    test = align(dataset.test)
    aligned = dataclasses.replace(
        dataset,
        train=test if dataset.train is dataset.test else align(dataset.train),
        test=test,
        class_names=facts.class_names
        if facts
        else tuple(names.get(i, str(i)) for i in range(num_classes)),
    )
    if facts is None:
        return aligned
    if test.inputs.shape[1:] != facts.input_shape:
        advice = (
            " Resize them with --image_size."
            if len(facts.input_shape) == 3 and dataset.is_images
            else ""
        )
        raise ValueError(
            f"The examples of {dataset.name} have shape {test.inputs.shape[1:]}, but the model "
            f"takes {facts.input_shape}.{advice}"
        )
    if aligned.bounds != facts.bounds:
        raise ValueError(
            f"The images of {dataset.name} have the range {aligned.bounds}, but the model was "
            f"trained on the range {facts.bounds}. Scale them alike."
        )
    return aligned


def _columns(dataset: Dataset, facts: DataFacts | None) -> list[int] | None:
    """Tables with a header are matched by the names of their columns."""
    ours, theirs = facts and facts.feature_names, dataset.feature_names
    if facts and dataset.encoding and not (ours and theirs):
        both = (facts.columns, dataset.encoding)
        if any(column.values for each in both for column in each.columns):  # Categories have names.
            ours, theirs = (tuple(n for c in each.used for n in c.features) for each in both)
    if not ours or not theirs or ours == theirs:
        return None
    assert facts is not None
    here = {c.name: c for c in (dataset.encoding.used if dataset.encoding else ()) if c.values}
    optional = {name for c in facts.columns.used if c.name in here for name in c.features}
    if missing := [name for name in ours if theirs.count(name) != 1 and name not in optional]:
        raise ValueError(f"The model needs one column named {listed(missing)} in {dataset.name}.")
    shared = [(here[c.name], c) for c in facts.columns.used if c.name in here]
    unseen = {new.name: sorted(set(new.values) - set(old.values)) for new, old in shared}
    warn_of_unseen(dataset.name, {name: values for name, values in unseen.items() if values})
    return [theirs.index(name) if name in theirs else -1 for name in ours]


def _class_numbers(dataset: Dataset, facts: DataFacts | None, num_classes: int) -> np.ndarray:
    """The classifier's output for each class of `dataset`: by name, or else by number."""
    names, counting = dataset.class_names, tuple(map(str, range(num_classes)))
    known = facts.class_names if facts else counting
    if known == counting and num_classes == 1000 and set(names) <= set(wordnet_ids()):
        known = wordnet_ids()
    if set(names) <= set(known):
        if twice := [name for name in names if known.count(name) > 1]:
            raise ValueError(f"The model has several classes named {listed(twice)}; rename them.")
        return np.array([known.index(name) for name in names], np.int32)
    if set(names) <= set(counting) and not any(name.isdecimal() for name in known):
        return np.array(names).astype(np.int32)
    if known == counting and len(names) == num_classes and not (facts and names[0].isdecimal()):
        return np.arange(num_classes, dtype=np.int32)
    unknown = [name for name in names if name not in known]
    raise ValueError(
        f"{dataset.name} has the classes {listed(unknown)}, which the model lacks. Its "
        f"{num_classes} classes are {listed(known)}."
        + ("" if facts and facts.checksum else " Name them with --class_names.")
    )
