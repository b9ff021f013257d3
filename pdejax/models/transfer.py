"""Starts one network from the weights of another."""

import re
from collections.abc import Mapping

import numpy as np

from pdejax._util import trees
from pdejax.models.model import Weights
from pdejax.models.network import DIFFUSION, HEAD, Network


def transferred(
    network: Network, fresh: Weights, source: Mapping[trees.Path, np.ndarray], new_head: bool
) -> Weights:
    """`fresh` with the arrays of `source`, which holds the leaves of other `Weights` by path.

    Only the head, if it is new, and the diffusion blocks of PDE+ may differ between the two.
    """
    own, taken = trees.by_path(fresh), {}
    for path, leaf in sorted({**source, **own}.items()):
        role = network.role(path[1:], leaf)
        ours, theirs = (side[path].shape if path in side else None for side in (own, source))
        if ours == theirs and not (role == HEAD and new_head):
            taken[path] = source[path].astype(own[path].dtype)
        elif not (role == HEAD and new_head) and not (role == DIFFUSION and None in (ours, theirs)):
            there, here = (
                f"has shape {s}" if s is not None else "is missing" for s in (theirs, ours)
            )
            raise ValueError(f"{'/'.join(path)} {there} there, and {here} here")
    transferred: Weights = trees.updated(fresh, taken)
    return transferred


def copied_out(fresh: Weights, plain: Weights) -> dict[trees.Path, np.ndarray]:
    """The leaves of a plain network, once for each member and each branch that `fresh` has."""
    leaves = trees.by_path(plain)
    originals = {
        path: tuple(re.sub(r"_branch\d+", "", n) for n in path if not n.startswith("members_"))
        for path in trees.by_path(fresh)
    }
    return {path: leaves[original] for path, original in originals.items() if original in leaves}
