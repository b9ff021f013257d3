"""What every command and experiment does around its work: help, errors, JAX's options."""

import re
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from pdejax._util import devices, files
from pdejax.cli import flags
from pdejax.cli.flags import Flag
from pdejax.data import Dataset, sources
from pdejax.data.readers.reading import Reading
from pdejax.training.signals import Stopped

_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|Out of memory")
_SIZES = ("group_size", "batch_size", "num_examples", "num_draws", "image_size")
_DEBUG = {"Debugging": [Flag("traceback", bool, "Show an error with its whole traceback.")]}


def run(
    work: Callable[[dict[str, Any]], None],
    about: str | None,
    groups: Mapping[str, Sequence[Flag]],
    argv: Sequence[str] | None = None,
) -> int:
    """Calls `work` with the flags given, and returns the exit status."""
    argv = sys.argv[1:] if argv is None else argv
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # A console without λ or ℓ must not lose the results.
            stream.reconfigure(errors="backslashreplace")
    groups = {**groups, **_DEBUG}
    if {"-h", "--help", "--helpfull"} & set(argv):
        print(flags.help_text(about or "", groups))
        return 0
    traceback = False
    try:
        given = flags.parse(argv, groups)
        traceback = given.pop("traceback", False)
        _cache_compilations()
        if ":" in given.get("model", "") and "" not in sys.path:
            sys.path.insert(0, "")  # A factory may be in the working folder, as under `python -m`.
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            work(given)
    except (ValueError, OSError, FloatingPointError) as error:
        if traceback:
            raise
        _say("error", error)
        return 1
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if traceback or not (isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error))):
            raise
        _say("error", _out_of_memory(error, groups))
        return 1
    except Stopped as stop:
        _say("stopped", f"{stop}; the same command goes on from there.")
        return 128 + stop.number
    except KeyboardInterrupt:
        _say("interrupted", "the same command goes on from what is saved.")
        return 130
    return 0


def open_data(given: Mapping[str, Any]) -> Dataset:
    """Loads `--data` and, before JAX starts, chooses the CPU devices that suit it."""
    dataset = sources.read(given["data"], flags.take(Reading, dict(given)))
    if dataset.is_images:  # A small MLP would spend its time in keeping the devices in step.
        devices.use_cores_as_devices()
    return dataset


def _out_of_memory(error: Exception, groups: Mapping[str, Sequence[Flag]]) -> str:
    names = {flag.name for group in groups.values() for flag in group}
    lower = " or ".join(f"--{name}" for name in _SIZES if name in names)
    cause = str(error).strip().partition("\n")[0].rstrip(".")
    return f"Out of memory{f' ({cause})' if cause else ''}. " + (
        f"Lower {lower}." if lower else "Give fewer inputs at once."
    )


def _say(kind: str, message: object) -> None:
    print(f"{kind}: {' '.join(str(message).split())}", file=sys.stderr)


def _cache_compilations() -> None:
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    try:
        folder = files.cache_folder() / "xla"
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):  # No home to write in: compile each time.
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
