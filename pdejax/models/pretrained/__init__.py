"""Networks that others trained, read from their weights alone."""

from pdejax.models.pretrained.loading import Pretrained, load_pretrained
from pdejax.models.pretrained.locating import is_pretrained, located

__all__ = ["Pretrained", "is_pretrained", "load_pretrained", "located"]
