"""`pdejax.load_pretrained`."""

import dataclasses
import functools
import os
import warnings
from collections.abc import Sequence

import jax
import numpy as np

from pdejax._util import options
from pdejax.data.facts import DataFacts, Origin, class_names_of
from pdejax.data.imagenet import wordnet_ids
from pdejax.data.readers.reading import Reading
from pdejax.models.builtin import Builtin
from pdejax.models.classifier import Classifier
from pdejax.models.model import Weights
from pdejax.models.pretrained import configs, locating
from pdejax.models.pretrained.conversion import converted

_BOUNDS = (0.0, 1.0)


@dataclasses.dataclass(frozen=True, eq=False)
class Pretrained:
    """A network with its weights. `train` takes it as `model`, and `evaluate` as the classifier.

    Attributes:
        source: Where the weights are from.
        model: The name of the architecture, as `--model` takes it.
        mean, std: The normalisation, which the network applies itself.
        image_size, crop_share, interpolation: How image files are read for it.
        class_names: What its logits stand for. ImageNet's classes are named by WordNet ID.
    """

    source: str
    model: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    image_size: int
    crop_share: float
    interpolation: str
    class_names: tuple[str, ...] = dataclasses.field(repr=False)
    weights: Weights = dataclasses.field(repr=False)

    @functools.cached_property
    def classifier(self) -> Classifier:
        """`fn(x) -> logits`, for NHWC images of any size: floats in [0, 1], or uint8."""
        shape = (self.image_size, self.image_size, 3)
        network = Builtin(
            self.model, shape, len(self.class_names), "relu", self.mean, self.std, bounds=_BOUNDS
        )
        facts = DataFacts(self.source, "", shape, self.class_names, _BOUNDS, 0, self.mean, self.std)
        flexible = dataclasses.replace(network, any_size=True)
        return Classifier(
            jax.device_put(self.weights), flexible, 0, Origin(facts, None, self.reading)
        )

    @property
    def reading(self) -> Reading:
        return Reading(
            image_size=self.image_size, crop_share=self.crop_share, interpolation=self.interpolation
        )


def load_pretrained(
    source: str | os.PathLike[str],
    *,
    class_names: str | Sequence[str] | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> Pretrained:
    """Loads a ResNet or a vision transformer from PyTorch's tensors. It runs no code from them.

    Args:
        source: A name on Hugging Face, such as "timm/resnet18.a1_in1k"; a `.safetensors` or
            `.npz` file; or a folder with `model.safetensors`. The normalisation and the resizing
            come from the config files beside the weights. docs/photographs.md lists the networks.
        class_names: What the logits stand for, in order: a list, or a file with one on each line.
            By default the config's, or ImageNet's WordNet IDs if there are 1,000, or else numbers.
        mean, std: The normalisation of each colour, for images in [0, 1], if no config gives it.

    Returns:
        A `Pretrained`, whose `.classifier` is `fn(x) -> logits`.
    """
    place = locating.located(source)
    where = place.removeprefix(locating.HUB)
    tensors, config = locating.read(place)
    naming, weights = converted(where, tensors)
    found = configs.settings(where, naming, config)
    if (mean is None or std is None) and not configs.has_normalisation(config):
        warnings.warn(
            f"No config gives the normalisation of {where}, so the usual mean {found['mean']} and "
            f"deviation {found['std']} are assumed. docs/photographs.md says how to give others.",
            stacklevel=2,
        )
    found["mean"] = _colours("mean", found["mean"] if mean is None else mean, -np.inf)
    found["std"] = _colours("std", found["std"] if std is None else std, 0)

    count, named = len(weights.params["head"]["bias"]), found.pop("class_names", None)
    usual = wordnet_ids() if count == len(wordnet_ids()) else map(str, range(count))
    names = class_names_of((named or tuple(usual)) if class_names is None else class_names, count)
    made = Pretrained(place, naming.model, **found, class_names=names, weights=weights)
    options.validate(made.reading)
    return made


def _colours(name: str, values: Sequence[float], above: float) -> tuple[float, ...]:
    array = np.asarray(values, float)
    if array.shape != (3,) or not ((above < array) & (array <= 1)).all():
        raise ValueError(
            f"{name} must be three numbers, one for each colour of images in [0, 1]; got {values}."
        )
    return tuple(array.tolist())
