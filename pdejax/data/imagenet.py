"""The classes of ImageNet (ILSVRC 2012)."""

import functools
from importlib import resources


@functools.cache
def wordnet_ids() -> tuple[str, ...]:
    """The 1,000 IDs in ascending order, which is the order of every usual model's logits."""
    return tuple(resources.files(__package__).joinpath("imagenet_ids.txt").read_text().split())
