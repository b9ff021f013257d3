"""Flax Linen networks, called as `module(x, t=None, train=False, row_keys=None)` for logits.

`t` is the time input. `row_keys`, one key for each row, switch a random network's noise on.
"""

from pdejax.models.network import MODELS, Network, Weights

__all__ = ["MODELS", "Network", "Weights"]
