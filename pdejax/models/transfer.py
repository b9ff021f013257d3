"""Starts one network from the weights of another."""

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
