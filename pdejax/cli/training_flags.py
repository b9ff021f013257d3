"""The flags that change a preset, for `pdejax train` and for the experiments."""

import dataclasses
from collections.abc import Collection

from pdejax.cli.flags import Flag, flags_of
from pdejax.data.readers.reading import Reading
from pdejax.data.sources import ACCEPTED
from pdejax.methods import METHODS
from pdejax.robustness.suite import LEVELS
from pdejax.runs.config import PRESETS, Config
from pdejax.training.stage import Stage

DATA = Flag("data", str, f"One of {ACCEPTED}.")
READING = tuple(flag.name for flag in flags_of(Reading))
# The flags that take weights from another run, which an experiment arranges itself.
LENDERS = ("base_run", "init")
MODEL = Flag("model", str, "The package.module:factory of the run's model, if it is your own.")
NUM_DRAWS = Flag(
    "num_draws",
    int,
    "Draws of a random network in each prediction and gradient; 0 turns its noise off.",
    default="0 for pde_plus, else 20",
)
TIME = Flag("time", float, "The t of a network with a time input.", default="its final time")


def preset(default: str) -> Flag:
    return Flag("preset", str, "Sets every flag below that you leave out.", PRESETS, default)


def audit(default: str) -> Flag:
    about = (
        "The audit's level: 'standard' has AutoAttack's budgets, 'adaptive' is as strong at a "
        "fraction of the cost, and 'quick' is for tuning."
    )
    return Flag("audit", str, about, (*LEVELS, "none"), default)


def groups(
    methods: Collection[str] = tuple(METHODS), without: Collection[str] = ()
) -> dict[str, list[Flag]]:
    """The flags of a run, of its stages and of `methods`, less those that a program sets itself."""
    base = [
        dataclasses.replace(flag, help=f"As --{flag.name.removeprefix('base_')}.")
        for flag in flags_of(Stage, prefix="base_", show_defaults=False)
    ]
    found = {
        "Reading the data": flags_of(Reading),
        "Run": [flag for flag in flags_of(Config, show_defaults=False) if flag.name not in READING],
        **dict(map(_method_group, methods)),
        "The main stage": flags_of(Stage, show_defaults=False),
        "The base stage, for a method that has one": base,
    }
    kept = {title: [f for f in group if f.name not in without] for title, group in found.items()}
    return {title: group for title, group in kept.items() if group}


def _method_group(name: str) -> tuple[str, list[Flag]]:
    """The title and the flags of a method, less those of a method that it extends."""
    kind, title = METHODS[name], f"--method={name}"
    own = flags_of(kind, show_defaults=False)
    for parent_name, parent in METHODS.items():
        if parent is kind.__base__:
            inherited = flags_of(parent, show_defaults=False)
            own = [flag for flag in own if flag not in inherited]
            title += f", besides those of {parent_name}"
    return title, own
