"""The `pdejax` command."""

import importlib
import sys
from collections.abc import Sequence

import pdejax

# Each is a module of this package with a docstring, `FLAGS` and `work`.
_COMMANDS = {
    "train": "Train a classifier into a run folder, or resume one.",
    "evaluate": "Measure what a classifier withstands.",
    "compare": "Put the results of finished runs in one table and plot.",
    "predict": "Label new files with a run's classifier.",
    "export": "Write a run's classifier for use without pdejax.",
}


def main(argv: Sequence[str] | None = None) -> int:
    name, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help", "help"):
        print("Usage: pdejax COMMAND [--flag=value ...]\n")
        print("\n".join(f"  {command:10}{about}" for command, about in _COMMANDS.items()))
        print("\n`pdejax COMMAND --help` lists a command's flags.")
        return 0
    if name == "--version":
        print(f"pdejax {pdejax.__version__}")
        return 0
    if name not in _COMMANDS:
        print(f"error: {name!r} is no command; use {', '.join(_COMMANDS)}.", file=sys.stderr)
        return 1
    from pdejax.cli import program  # It imports JAX, which the answers above do not need.

    command = importlib.import_module(f"pdejax.cli.{name}")
    return program.run(command.work, command.__doc__, command.FLAGS, rest)
