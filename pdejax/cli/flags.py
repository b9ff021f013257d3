"""absl flags, derived from the `option` fields of config dataclasses."""

import dataclasses
import shutil
import textwrap
import types
import typing
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from absl import flags

from pdejax._util import checks, options


@dataclasses.dataclass(frozen=True)
class Flag:
    """`kind` is the type hint of the value. `default` is only shown.

    A `list` may be repeated, and also takes the bare arguments.
    """

    name: str
    kind: Any
    help: str
    choices: Collection[str] | None = None
    default: Any = None


def flags_of(config: type, *, prefix: str = "", show_defaults: bool = True) -> list[Flag]:
    hints = typing.get_type_hints(config)
    return [
        Flag(
            prefix + field.name,
            str if hints[field.name] is Any else hints[field.name],  # Objects are for Python.
            field.metadata["help"],
            field.metadata["choices"],
            field.default if show_defaults else None,
        )
        for field in options.fields(config)
    ]


def take(config: type, given: dict[str, Any]) -> Any:
    """Builds `config` from its own flags, which leave `given`."""
    names = [field.name for field in options.fields(config) if field.name in given]
    built = config(**{name: given.pop(name) for name in names})
    options.validate(built)
    return built


def parse(argv: Sequence[str], groups: Mapping[str, Sequence[Flag]]) -> dict[str, Any]:
    """The flags that `argv` gives, and no others.

    Each call has its own registry, so that any two programs can be imported side by side.
    """
    known: dict[str, Flag] = {}
    for flag in (flag for group in groups.values() for flag in group):
        other = known.setdefault(
            flag.name, flag
        )  # Methods may share a flag, if they read it alike.
        if (other.kind, other.choices) != (flag.kind, flag.choices):
            raise TypeError(f"Two flags of different kinds are named --{flag.name}; rename one.")
    registry = flags.FlagValues()
    for name, flag in known.items():
        special: Any = {bool: flags.DEFINE_boolean, list: flags.DEFINE_multi_string}
        define = special.get(flag.kind, flags.DEFINE_string)
        define(name, None, flag.help, flag_values=registry, module_name=__name__)
    try:
        _, *rest = registry(["", *argv])
    except flags.Error as error:
        raise ValueError(f"{str(error).rstrip('.')} (see --help)") from error
    bare = next((name for name, flag in known.items() if flag.kind is list), None)
    if rest and bare is not None:
        registry[bare].parse(rest)
    elif rest:
        raise ValueError(f"Unexpected argument {rest[0]!r}; flags are written --name=value.")

    given = {}
    for name in (name for name in known if registry[name].present):
        try:
            given[name] = _convert(known[name].kind, registry[name].value)
        except (ValueError, ZeroDivisionError) as error:
            wanted = _placeholder(known[name])
            raise ValueError(f"--{name} takes {wanted}, got {registry[name].value!r}.") from error
        if known[name].choices and isinstance(given[name], str):
            checks.choice(f"--{name}", given[name], known[name].choices or ())
    return given


def require(given: Mapping[str, Any], *names: str) -> None:
    missing = [f"--{name}" for name in names if not given.get(name)]
    if missing:
        raise ValueError(f"Missing {' and '.join(missing)} (see --help).")


def help_text(about: str, groups: Mapping[str, Sequence[Flag]]) -> str:
    width = min(shutil.get_terminal_size().columns, 100)
    lines = [about.strip()]
    for title, group in groups.items():
        lines += ["", f"{title}:"]
        for flag in group:
            shown = ",".join(map(str, d)) if isinstance(d := flag.default, tuple) else d
            text = flag.help + ("" if shown in (None, "") else f" Default: {shown}.")
            name = f"[no]{flag.name}" if flag.kind is bool else f"{flag.name}={_placeholder(flag)}"
            lines += [f"  --{name}", *(f"      {line}" for line in textwrap.wrap(text, width - 6))]
    return "\n".join(lines)


def _convert(kind: Any, text: Any) -> Any:
    if isinstance(kind, types.UnionType):
        return None if text.lower() == "none" else _convert(typing.get_args(kind)[0], text)
    if typing.get_origin(kind) is tuple:
        return tuple(_convert(typing.get_args(kind)[0], part.strip()) for part in text.split(","))
    if kind is float and "/" in text:
        numerator, denominator = text.split("/")
        return float(numerator) / float(denominator)
    return kind(text)


def _placeholder(flag: Flag) -> str:
    if flag.choices:
        return "|".join(flag.choices)
    kind = next(iter(typing.get_args(flag.kind)), flag.kind)
    name = {int: "INTEGER", float: "NUMBER"}.get(kind, "TEXT")
    return f"{name},..." if typing.get_origin(flag.kind) is tuple else name
