"""Flax Linen networks. Each is called as `module(x, t=None, train=False)` and returns logits."""

from pdejax.models.network import MODELS, Network, Weights

__all__ = ["MODELS", "Network", "Weights"]
