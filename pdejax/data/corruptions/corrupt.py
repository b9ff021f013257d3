"""The public entry to the corruptions."""

import zlib
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

from pdejax._util import checks, devices, keys
from pdejax._util.types import AnyArray
from pdejax.data.corruptions import filters
from pdejax.data.corruptions.constants import ALIASES, CORRUPTIONS, IMAGENET

_CHUNK_PIXELS = 256 * 32 * 32  # Part of the seeding: another size would give other draws.
_LARGE_FROM, _IMAGENET_FROM = 48, 128


def corrupt(images: AnyArray, name: str, severity: int, *, key: jax.Array) -> np.ndarray:
    """One of the 19 common corruptions (Hendrycks and Dietterich, 2019), on the host.

    Images whose shorter side is under 48 pixels get the constants of CIFAR-10-C, those under 128
    the constants of Tiny-ImageNet-C, and larger ones those of ImageNet-C, which are made for 224.
    The result approximates those sets and is not them: they were made without a seed, and their
    frost is photographs, where ours is drawn by a formula.

    Args:
        images: uint8 `[B, H, W, C]`, with 3 channels or 1, of any size.
        name: Such as "fog". docs/corruptions.md lists them.
        severity: From 1 to 5.
        key: One key. Each name and severity has its own draws from it.

    Returns:
        A uint8 NumPy array of the same shape.

    Examples:
        >>> images = np.array([0, 200], np.uint8).reshape(1, 1, 2, 1)
        >>> corrupt(images, "contrast", 2, key=jax.random.key(0)).ravel().tolist()
        [50, 150]
    """
    if not checks.all_concrete((images, key)):
        raise TypeError("corrupt runs on the host; call it outside jit, grad and vmap.")
    pixels, name = _checked(np.asarray(images)), ALIASES.get(name, name)
    checks.choice("name", name, CORRUPTIONS)
    checks.count("severity", severity)
    if severity > 5:
        raise ValueError(f"severity must be at most 5, got {severity}.")
    _, height, width, _ = pixels.shape
    apply, small, large = CORRUPTIONS[name]
    side = min(height, width)
    table = small if side < _LARGE_FROM else large if side < _IMAGENET_FROM else IMAGENET[name]
    arguments = [row[severity - 1] for row in table]
    seed = [
        *jax.random.key_data(keys.per_example(key, 1))[0].tolist(),
        zlib.crc32(name.encode()),
        severity,
    ]
    result, size = np.empty_like(pixels), max(1, _CHUNK_PIXELS // (height * width))

    def fill(start: int) -> None:
        planes = filters.to_float(np.ascontiguousarray(np.moveaxis(pixels[start:][:size], -1, 1)))
        changed = apply(planes, np.random.default_rng([*seed, start]), *arguments)
        result[start:][:size] = np.moveaxis(filters.quantise(changed), 1, -1)

    with ThreadPoolExecutor(devices.num_cores()) as pool:
        list(pool.map(fill, range(0, len(pixels), size)))
    return result


def _checked(images: np.ndarray) -> np.ndarray:
    if images.dtype != np.uint8:
        raise TypeError(
            f"images must be uint8, got {images.dtype}. "
            "For floats in [0, 1], pass (images * 255).round().astype('uint8')."
        )
    if images.ndim != 4 or 0 in images.shape[1:]:
        raise ValueError(
            f"images must have shape [B, H, W, C], got {images.shape}. "
            "Use images[None] for one image, or images[..., None] for grey ones."
        )
    if images.shape[3] not in (1, 3):
        hint = " They look channels-first: pass images.transpose(0, 2, 3, 1)."
        raise ValueError(
            f"images must have 3 channels or 1, on the last axis; got shape {images.shape}."
            + (hint if images.shape[1] in (1, 3) else "")
        )
    return images
