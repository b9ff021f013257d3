"""Pytrees by the paths of their leaves, whatever their containers are."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from pdejax._util.types import PyTree

Path = tuple[str, ...]


def map_by_path(fn: Callable[[Path, Any], Any], tree: PyTree) -> PyTree:
    return jax.tree.map_with_path(lambda path, leaf: fn(_names(path), leaf), tree)


def by_path(tree: PyTree) -> dict[Path, Any]:
    return {_names(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def nested(leaves: Mapping[Path, Any]) -> dict[str, Any]:
    """Plain dictionaries that hold each leaf at its path."""
    tree: dict[str, Any] = {}
    for (*parents, name), leaf in leaves.items():
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[name] = leaf
    return tree


def updated(tree: PyTree, leaves: Mapping[Path, Any]) -> PyTree:
    """`tree` with `leaves` in place of its own at their paths."""
    return map_by_path(leaves.get, tree)


def cast_like(tree: PyTree, like: PyTree) -> PyTree:
    """Undoes the promotion of a mean, which turns counters and flags into floats."""

    def cast(leaf: jax.Array, model: jax.Array) -> jax.Array:
        dtype = jnp.result_type(model)
        return (leaf if jnp.issubdtype(dtype, jnp.inexact) else jnp.round(1.0 * leaf)).astype(dtype)

    return jax.tree.map(cast, tree, like)


def _names(path: Any) -> Path:
    return tuple(jax.tree_util.keystr((part,), simple=True) for part in path)
