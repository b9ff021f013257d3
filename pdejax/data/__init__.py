"""Data sets on the host, and augmentation on the device."""

from pdejax.data.dataset import Dataset, Split

__all__ = ["Dataset", "Split"]
