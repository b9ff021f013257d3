"""A classifier as portable StableHLO, which needs JAX alone to run."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from pdejax._util import files
from pdejax.data.facts import DataFacts, Origin
from pdejax.kernels.convolution import with_stock_convolutions
from pdejax.models.classifier import Classifier
from pdejax.runs.folder import output_path, read_json, write_json

PLATFORMS = ("cpu", "cuda", "tpu")

_ABOUT = ("input_shape", "bounds", "class_names", "feature_names")


def serialise(fn: Classifier) -> bytearray:
    """For float32 batches of any size, with the weights inside and a gradient of first order."""
    portable = dataclasses.replace(fn, weights=jax.device_get(fn.weights))
    one = with_stock_convolutions(lambda row: portable(row[None])[0])
    # Row by row under `vmap`, because the classifier's chunks need a known batch size.
    export = jax.export.export(jax.jit(jax.vmap(one)), platforms=PLATFORMS)
    shape = (*jax.export.symbolic_shape("batch"), *fn.network.input_shape)
    return export(jax.ShapeDtypeStruct(shape, jnp.float32)).serialize(vjp_order=1)


def write(fn: Classifier, facts: DataFacts, output: str | os.PathLike[str]) -> Path:
    """Writes the model, and beside it a JSON file with its classes and what its inputs are."""
    path = output_path(output)
    about = output_path(f"{path}.json")
    files.write(path, serialise(fn))
    encoding = {"encoding": dataclasses.asdict(facts.encoding)} if facts.encoding else {}
    time = {} if fn.time is None else {"time": fn.time}
    write_json(about, {name: getattr(facts, name) for name in _ABOUT} | encoding | time)
    return path


def read(path: Path) -> tuple[Callable[[jax.Array], jax.Array], Origin | None]:
    """An exported model, and what the JSON file beside it says, if there is one."""
    try:
        exported = jax.export.deserialize(bytearray(path.read_bytes()))
    except Exception as error:  # FlatBuffers raises whatever the bytes lead it to.
        raise ValueError(
            f"{path} is a file, but no model that `pdejax export` wrote. Give a run folder or an "
            "exported model. To evaluate weights of your own, load them in a function that returns "
            "the classifier, and give --model=package.module:factory."
        ) from error
    beside = Path(f"{path}.json")
    if not beside.exists():
        return exported.call, None
    record = read_json(beside, remedy := "Export the run again")
    try:
        about = {name: record[name] for name in _ABOUT} | {"encoding": record.get("encoding")}
        unknown: dict[str, Any] = {"checksum": "", "train_size": 0, "mean": (0.0,), "std": (1.0,)}
        return exported.call, Origin(DataFacts.from_json({"name": path.name} | about | unknown))
    except (KeyError, TypeError) as error:
        raise ValueError(f"{beside} is damaged: {error!r}. {remedy}.") from error
