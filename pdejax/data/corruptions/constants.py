"""Each corruption's function, and its arguments at severities 1 to 5 for 32, 64 and 224 pixels."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pdejax.data.corruptions import blur, digital, noise, weather


class Corruption(NamedTuple):
    """`small` (CIFAR) and `large` (Tiny-ImageNet) hold five values for each argument of `apply`."""

    apply: Callable[..., np.ndarray]
    small: Sequence[Sequence[Any]]
    large: Sequence[Sequence[Any]]


_ZOOMS = [(7, 12, 16, 21, 26), (1,) * 5]
_FLAKES = [
    (0.1, 0.1, 0.15, 0.25, 0.3),
    (0.2, 0.2, 0.3, 0.3, 0.3),
    (1, 1, 1.75, 2.25, 1.25),
    (0.6, 0.5, 0.55, 0.6, 0.65),
    (8, 10, 10, 12, 14),
    (3, 4, 4, 6, 12),
]
_FOG_DECAY = (3, 3, 2.5, 2, 1.75)
_LIQUID = [(0.62, 0.65, 0.65, 0.65, 0.65), (0.1, 0.1, 0.3, 0.1, 0.1), (0.7, 0.8, 1, 0.7, 0.5)]
_MUD = (False, False, False, True, True)

# The benchmark's fifteen, in its order, and then its four extras.
CORRUPTIONS = {
    "gaussian_noise": Corruption(
        noise.gaussian_noise, [(0.04, 0.06, 0.08, 0.09, 0.1)], [(0.04, 0.08, 0.12, 0.15, 0.18)]
    ),
    "shot_noise": Corruption(noise.shot_noise, [(500, 250, 100, 75, 50)], [(250, 100, 50, 30, 15)]),
    "impulse_noise": Corruption(
        noise.impulse_noise, [(0.01, 0.02, 0.03, 0.05, 0.07)], [(0.01, 0.02, 0.05, 0.08, 0.14)]
    ),
    "defocus_blur": Corruption(
        blur.defocus_blur,
        [(0.3, 0.4, 0.5, 1, 1.5), (0.4, 0.5, 0.6, 0.2, 0.1)],
        [(0.5, 1, 1.5, 2.5, 3), (0.6, 0.1, 0.1, 0.01, 0.1)],
    ),
    "glass_blur": Corruption(
        blur.glass_blur,
        [(0.05, 0.25, 0.4, 0.25, 0.4), (1, 1, 1, 1, 1), (1, 1, 1, 2, 2)],
        [(0.1, 0.5, 0.6, 0.7, 0.9), (1, 1, 1, 2, 2), (1, 1, 2, 1, 2)],
    ),
    "motion_blur": Corruption(
        blur.motion_blur,
        [(6, 6, 6, 8, 9), (1, 1.5, 2, 2, 2.5)],
        [(10, 10, 10, 10, 12), (1, 1.5, 2, 2.5, 3)],
    ),
    "zoom_blur": Corruption(blur.zoom_blur, _ZOOMS, _ZOOMS),
    "snow": Corruption(
        weather.snow,
        [*_FLAKES, (0.95, 0.9, 0.9, 0.85, 0.8)],
        [*_FLAKES, (0.8, 0.8, 0.7, 0.65, 0.6)],
    ),
    "frost": Corruption(
        weather.frost,
        [(1, 1, 0.9, 0.85, 0.75), (0.2, 0.3, 0.4, 0.4, 0.45), (0.2,) * 5],
        [(1, 0.9, 0.8, 0.75, 0.7), (0.3, 0.4, 0.45, 0.5, 0.55), (0.3,) * 5],
    ),
    "fog": Corruption(
        weather.fog, [(0.2, 0.5, 0.75, 1, 1.5), _FOG_DECAY], [(0.4, 0.7, 1, 1.5, 2), _FOG_DECAY]
    ),
    "brightness": Corruption(
        digital.brightness, [(0.05, 0.1, 0.15, 0.2, 0.3)], [(0.1, 0.2, 0.3, 0.4, 0.5)]
    ),
    "contrast": Corruption(
        digital.contrast, [(0.75, 0.5, 0.4, 0.3, 0.15)], [(0.4, 0.3, 0.2, 0.1, 0.05)]
    ),
    "elastic_transform": Corruption(
        digital.elastic_transform,
        [(0, 0.05, 0.08, 0.1, 0.1), (0, 0.2, 0.06, 0.04, 0.03), (0.08, 0.07, 0.06, 0.05, 0.03)],
        [(0, 0.05, 0.1, 0.1, 0.16), (0, 0.3, 0.08, 0.03, 0.03), (0.08, 0.06, 0.06, 0.03, 0.02)],
    ),
    "pixelate": Corruption(
        digital.pixelate, [(0.95, 0.9, 0.85, 0.75, 0.65)], [(0.9, 0.8, 0.7, 0.6, 0.5)]
    ),
    "jpeg_compression": Corruption(
        digital.jpeg_compression, [(80, 65, 58, 50, 40)], [(65, 58, 50, 40, 25)]
    ),
    "speckle_noise": Corruption(
        noise.speckle_noise, [(0.06, 0.1, 0.12, 0.16, 0.2)], [(0.15, 0.2, 0.25, 0.3, 0.35)]
    ),
    "gaussian_blur": Corruption(
        blur.gaussian_blur, [(0.4, 0.6, 0.7, 0.8, 1)], [(0.5, 0.75, 1, 1.25, 1.5)]
    ),
    "spatter": Corruption(
        weather.spatter,
        [*_LIQUID, (0.7, 0.7, 0.69, 0.69, 0.68), (0.5, 0.5, 0.5, 0.6, 0.6), _MUD],
        [*_LIQUID, (0.7, 0.7, 0.69, 0.68, 0.67), (0.6,) * 5, _MUD],
    ),
    "saturate": Corruption(
        digital.saturate,
        [(0.3, 0.1, 1.5, 2, 2.5), (0, 0, 0, 0.1, 0.2)],
        [(0.3, 0.1, 2, 5, 30), (0, 0, 0, 0.1, 0.2)],
    ),
}
BENCHMARK = tuple(CORRUPTIONS)[:15]

# The arguments of ImageNet-C. Its elastic transform takes its shares of 244 pixels, not of 224.
_ELASTIC = [(2, 2, 0.05, 0.07, 0.12), (0.7, 0.08, 0.01, 0.01, 0.01), (0.1, 0.2, 0.02, 0.02, 0.02)]
IMAGENET: dict[str, Sequence[Sequence[Any]]] = {
    "gaussian_noise": [(0.08, 0.12, 0.18, 0.26, 0.38)],
    "shot_noise": [(60, 25, 12, 5, 3)],
    "impulse_noise": [(0.03, 0.06, 0.09, 0.17, 0.27)],
    "defocus_blur": [(3, 4, 6, 8, 10), (0.1, 0.5, 0.5, 0.5, 0.5)],
    "glass_blur": [(0.7, 0.9, 1, 1.1, 1.5), (1, 2, 2, 3, 4), (2, 1, 3, 2, 2)],
    "motion_blur": [(10, 15, 15, 15, 20), (3, 5, 8, 12, 15)],
    "zoom_blur": [(12, 16, 11, 13, 11), (1, 1, 2, 2, 3)],
    "snow": [
        (0.1, 0.2, 0.55, 0.55, 0.55),
        (0.3,) * 5,
        (3, 2, 4, 4.5, 2.5),
        (0.5, 0.5, 0.9, 0.85, 0.85),
        (10, 12, 12, 12, 12),
        (4, 4, 8, 8, 12),
        (0.8, 0.7, 0.7, 0.65, 0.55),
    ],
    "frost": [(1, 0.8, 0.7, 0.65, 0.6), (0.4, 0.6, 0.7, 0.7, 0.75), (1,) * 5],
    "fog": [(1.5, 2, 2.5, 2.5, 3), (2, 2, 1.7, 1.5, 1.4)],
    "brightness": [(0.1, 0.2, 0.3, 0.4, 0.5)],
    "contrast": [(0.4, 0.3, 0.2, 0.1, 0.05)],
    "elastic_transform": [[share * 244 / 224 for share in row] for row in _ELASTIC],
    "pixelate": [(0.6, 0.5, 0.4, 0.3, 0.25)],
    "jpeg_compression": [(25, 18, 15, 10, 7)],
    "speckle_noise": [(0.15, 0.2, 0.35, 0.45, 0.6)],
    "gaussian_blur": [(1, 2, 3, 4, 6)],
    "spatter": [
        (0.65, 0.65, 0.65, 0.65, 0.67),
        (0.3, 0.3, 0.3, 0.3, 0.4),
        (4, 3, 2, 1, 1),
        (0.69, 0.68, 0.68, 0.65, 0.65),
        (0.6, 0.6, 0.5, 1.5, 1.5),
        _MUD,
    ],
    "saturate": [(0.3, 0.1, 2, 5, 20), (0, 0, 0, 0.1, 0.2)],
}

# Other spellings, among them those of tensorflow-datasets.
ALIASES = {
    "frosted_glass_blur": "glass_blur",
    "elastic": "elastic_transform",
    "jpeg": "jpeg_compression",
}
