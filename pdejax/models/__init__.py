"""The interface of a model, the adapters for the libraries' modules, and our own architectures."""

from pdejax.models.builtin import MODELS, Builtin
from pdejax.models.model import Model, Weights
from pdejax.models.network import Network

__all__ = ["MODELS", "Builtin", "Model", "Network", "Weights"]
