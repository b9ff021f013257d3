"""Runs that share their base stage, which is then a run of its own."""

import dataclasses
import json
import zlib
from pathlib import Path

from pdejax.data import Dataset
from pdejax.data.facts import DataFacts
from pdejax.data.readers.reading import COLUMN_LISTS
from pdejax.runs.config import Config
from pdejax.runs.folder import Run
from pdejax.runs.train import train
from pdejax.training.loop import BASE_HINT, Diverged

# Options that format 1 lacked count only if they are set, so that its folders keep their names.
_LATER_OPTIONS = {
    **dict.fromkeys(("custom_method", "init", "class_weights", "keep_best")),
    **dict.fromkeys(("crop_share", "crop_area")),
    **dict.fromkeys(COLUMN_LISTS, ()),
    "units": "raw",
    "interpolation": "bilinear",
    "label_smoothing": 0.0,
    "robust_checks": 10,
    "ema_decay": 0.0,
}


def train_on_shared_base(config: Config, dataset: Dataset, workdir: Path) -> Run:
    """As `train`, with the base stage in a folder beside `workdir`."""
    if config.base_stage is None:
        return train(config, dataset, workdir)
    natural = natural_twin(config)
    base_dir = natural_folder(natural, workdir.parent)
    config = dataclasses.replace(config, base_stage=None, base_run=str(base_dir.absolute()))

    # A used folder is refused now, not after hours of training the base.
    stored = Run(workdir, config, DataFacts.of(dataset, dataset.train)).stored()
    if stored and Path(stored.config.base_run or "").name != base_dir.name:
        raise ValueError(f"{workdir} has another base stage; choose another --workdir.")
    try:
        train(natural, dataset, base_dir)
    except Diverged as error:
        raise dataclasses.replace(error, hint=BASE_HINT) from error
    return train(config, dataset, workdir)


def natural_twin(config: Config) -> Config:
    """The run that trains the same network as the base stage of `config`."""
    assert config.base_stage is not None
    return dataclasses.replace(
        config,
        method=config.method_of("base"),
        stage=config.base_stage,
        base_stage=None,
        warm_start=False,
        keep_best=None,
    )


def natural_folder(natural: Config, parent: Path) -> Path:
    """Named by the run's settings, so that just those that agree on them share it."""
    flat = natural.flat() | {"data": None}
    flat = {k: v for k, v in flat.items() if k not in ("streaming", "workers", "skip_broken")}
    settings = json.dumps({k: v for k, v in flat.items() if _LATER_OPTIONS.get(k, ...) != v})
    return parent / f"natural_{flat['model']}_{zlib.crc32(settings.encode()):08x}"
