"""The rows of a comparison: methods with settings of their own, as `name:flag=value:flag=value`."""

import dataclasses
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

from experiments.shared_base import natural_folder, train_on_shared_base
from pdejax.cli import flags, training_flags
from pdejax.data import Dataset
from pdejax.methods.natural import Natural
from pdejax.runs.config import Config
from pdejax.runs.folder import Run
from pdejax.runs.presets import make_config

# PDE+ with the same views, label smoothing and schedule, and no diffusion.
CONTROL = "pde_plus:placement=none"

TRAINING_FLAGS = training_flags.groups(without=("seed", *training_flags.LENDERS))
_COMMON = ("seed", *training_flags.LENDERS, "validation_size", *training_flags.READING)
_ROW_FLAGS = training_flags.groups(without=_COMMON)


def configure(
    dataset: Dataset, rows: list[str], given: dict[str, Any], defaults: dict[str, Any] | None = None
) -> dict[str, Config]:
    """Every row's config, so that a mistake in the last shows before the first is trained.

    Each of `given` and `defaults` goes to the methods that have it. A given one must reach some.
    """
    configs, unused = {}, set(given)
    for row in rows:
        method, *own = re.sub("^control", CONTROL, row).split(":")
        plain = make_config(dataset, data=given["data"], method=method)
        usable = plain.flat().keys() - plain.idle_options().keys()
        shared = {
            name: value for name, value in ((defaults or {}) | given).items() if name in usable
        }
        unused -= set(shared)
        settings = shared | flags.parse([f"--{flag}" for flag in own], _ROW_FLAGS)
        configs[row] = make_config(dataset, method=method, **settings)
    if unused:
        raise ValueError(f"--{min(unused)} has no effect on any of {', '.join(rows)}; drop it.")
    return configs


def cost(run: Run) -> dict[str, float | None]:
    """The training time, base stage included, and what 200 epochs of the main stage would take.

    The estimate is for 50,000 examples, at the pace of the fastest stretch between two logs. A run
    with one log has none, as its only stretch includes compiling.
    """
    base = Run.open(run.config.base_run).metrics() if run.config.base_run else []
    own = run.metrics()
    lines = [line for line in own if line["stage"] == "main"]
    steps = np.diff([0, *(line["step"] for line in lines)])
    pace = min([line["seconds"] for line in lines] / steps) / run.config.stage.batch_size
    hours = float(pace) * 200 * 50_000 / 3600
    return {
        "Minutes": sum(line["seconds"] for line in (*base, *own)) / 60,
        "Hours for 200 epochs": hours if len(lines) > 1 else None,
    }


def train_row(row: str, config: Config, seed: int, dataset: Dataset, folder: Path) -> Run:
    print(f"{row}, seed {seed}", file=sys.stderr)
    seeded, parent = dataclasses.replace(config, seed=seed), folder / f"seed{seed}"
    workdir = parent / re.sub(r"[^\w.=-]", "_", row)
    if isinstance(config.method, Natural):  # It is also the base stage of other rows.
        workdir = natural_folder(seeded, parent)
    return train_on_shared_base(seeded, dataset, workdir)
