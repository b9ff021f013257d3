"""Brings an image of any size to the size that a model works at."""

import dataclasses

import numpy as np
from PIL import Image

from pdejax.data.lazy import Crop
from pdejax.data.readers.reading import Reading, is_photograph

Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Framing:
    """Resizes an image so that `shape` is `crop_share` of its tighter side, and keeps the centre.

    A share of 0 stretches the whole image instead.
    """

    shape: Shape
    crop_share: float = 0.0
    interpolation: str = "bilinear"

    @classmethod
    def of(cls, shape: Shape, reading: Reading) -> "Framing":
        share = is_photograph(shape) if reading.crop_share is None else reading.crop_share
        return cls(shape, float(share), reading.interpolation)

    def fit(self, image: Image.Image, crop: Crop | None = None) -> Image.Image:
        """With a `crop`, that part of the image instead of its centre."""
        (height, width, _), method = self.shape, Image.Resampling[self.interpolation.upper()]
        if crop is not None:
            return image.resize((width, height), method, crop(image.height, image.width))
        if not self.crop_share:
            return image.resize((width, height), method)
        # Sizes and places are rounded as torchvision and timm round them.
        least = int(width / self.crop_share), int(height / self.crop_share)
        wide = max(least[0], least[1] * image.width // image.height)
        tall = max(least[1], least[0] * image.height // image.width)
        left, top = round((wide - width) / 2), round((tall - height) / 2)
        return image.resize((wide, tall), method).crop((left, top, left + width, top + height))

    def fit_array(self, image: np.ndarray, crop: Crop | None = None) -> np.ndarray:
        """`fit` for an HWC array, uint8 or float32, with any number of channels."""
        if image.shape[:2] == self.shape[:2] and crop is None and self.crop_share in (0, 1):
            return image
        planes = (Image.fromarray(image[..., channel]) for channel in range(image.shape[2]))
        return np.stack([np.asarray(self.fit(plane, crop)) for plane in planes], -1)


def resize(images: np.ndarray, size: Shape) -> np.ndarray:
    """NHWC images, uint8 or float32, stretched to `(H, W)`."""
    if images.shape[1:3] == size:
        return images
    framing = Framing((*size, images.shape[3]))
    result = np.empty((len(images), *framing.shape), images.dtype)
    for row, image in enumerate(images):
        result[row] = framing.fit_array(image)
    return result
