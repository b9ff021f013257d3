"""Fields of config dataclasses that carry their help and their check. Flags derive from them."""

import dataclasses
from collections.abc import Callable, Collection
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
) -> Any:
    """A field. In a pytree, floats are traced and the rest static, unless `static` says.

    `length` is the power of input units in the value. Its default grows so with the data's scale.
    """
    static = not isinstance(default, float) if static is None else static
    metadata = {
        "help": help,
        "check": check,
        "choices": choices,
        "static": static,
        "length": length,
    }
    return dataclasses.field(default=default, metadata=metadata)


def fields(config: Any) -> list[dataclasses.Field[Any]]:
    """The fields of a dataclass, or of an instance, that `option` made."""
    return [field for field in dataclasses.fields(config) if "help" in field.metadata]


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
