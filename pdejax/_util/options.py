"""Fields of config dataclasses that carry their help and their check. Flags derive from them."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from pdejax._util import checks


def option(
    default: Any,
    help: str,
    *,
    check: Callable[[str, Any], None] | None = None,
    choices: Collection[str] | None = None,
    static: bool | None = None,
    length: int = 0,
    builtin: bool = False,
) -> Any:
    """A field. In a pytree, floats are traced and the rest static, unless `static` says.

    `length` is the power of input units in the value. Its default grows so with the data's scale.
    A `builtin` option is about our own architectures, and has no effect on a user's model.
    """
    static = not isinstance(default, float) if static is None else static
    metadata = {
        "help": help,
        "check": check,
        "choices": choices,
        "static": static,
        "length": length,
        "builtin": builtin,
    }
    return dataclasses.field(default=default, metadata=metadata)


def fields(config: Any) -> list[dataclasses.Field[Any]]:
    """The fields of a dataclass, or of an instance, that `option` made."""
    every = dataclasses.fields(config) if dataclasses.is_dataclass(config) else ()
    return [field for field in every if "help" in field.metadata]


def names(config: Any) -> list[str]:
    return [field.name for field in fields(config)]


def pick(config: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """The values that are options of `config`, as the plain Python types that it declares."""
    picked = {}
    for field in (field for field in fields(config) if field.name in values):
        value = values[field.name]
        if getattr(value, "shape", None) == () and checks.all_concrete(value):
            value = value.item()
        if field.type in (float, float | None) and type(value) is int:
            value = float(value)
        if field.type is bool and not isinstance(value, bool):
            raise TypeError(f"{field.name} must be True or False, got {value!r}.")
        picked[field.name] = value
    return picked


def refuse_duplicates(names: Sequence[str]) -> None:
    """Options become flags by their names, so one must not hide another."""
    if twice := sorted({name for name in names if names.count(name) > 1}):
        raise TypeError(f"Two options are named {twice[0]!r}; rename one.")


def refuse_unknown(given: Iterable[str], known: Collection[str], where: str) -> None:
    for name in given:
        if name not in known:
            raise TypeError(f"{where} has no option {name!r}.{checks.suggestion(name, known)}")


def validate(config: Any, prefix: str = "") -> None:
    for field in fields(config):
        name, value = prefix + field.name, getattr(config, field.name)
        if value is None and field.default is None:
            continue
        if field.metadata["choices"] is not None:
            checks.choice(name, value, field.metadata["choices"])
        if field.metadata["check"] is not None:
            field.metadata["check"](name, value)


def natural_number(name: str, value: int) -> None:
    checks.count(name, value, minimum=0)


def seed(name: str, value: int) -> None:
    natural_number(name, value)
    if value >= 2**32:
        raise ValueError(f"{name} must be below 2**32, got {value}.")


def fraction(name: str, value: float) -> None:
    checks.non_negative(name, value)
    if value >= 1:
        raise ValueError(f"{name} must be below 1, got {value:g}.")


def rate(name: str, value: float) -> None:
    if not 0 < value <= 1:
        raise ValueError(f"{name} must be above 0 and at most 1, got {value:g}.")
