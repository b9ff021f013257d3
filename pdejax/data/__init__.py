"""Data sets on the host, and augmentation on the device."""

from pdejax.data.dataset import Dataset, Split
from pdejax.data.sources import load_dataset

__all__ = ["Dataset", "Split", "load_dataset"]
