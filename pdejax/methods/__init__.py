"""Training methods. A new one is a file in this folder and a line in `METHODS`."""

import jax

from pdejax.methods import heat, natural
from pdejax.methods.method import Batch, Method

METHODS: dict[str, type[Method]] = {
    "natural": natural.Natural,
    "heat": heat.Heat,
}

for _method in METHODS.values():
    jax.tree_util.register_dataclass(_method)


def name_of(method: Method) -> str:
    return next(name for name, kind in METHODS.items() if type(method) is kind)


__all__ = ["METHODS", "Batch", "Method", "name_of"]
