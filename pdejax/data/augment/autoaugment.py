"""The policy that AutoAugment found for CIFAR-10 (Cubuk et al., 2019), without Cutout."""

import jax
import jax.numpy as jnp
import numpy as np

from pdejax.data.augment import ops
from pdejax.data.dataset import as_float

# Pairs of an op, its probability and its magnitude from 0 to 9, where it has one.
POLICY = (
    (("invert", 0.1, 0), ("contrast", 0.2, 6)),
    (("rotate", 0.7, 2), ("translate_x", 0.3, 9)),
    (("sharpness", 0.8, 1), ("sharpness", 0.9, 3)),
    (("shear_y", 0.5, 8), ("translate_y", 0.7, 9)),
    (("autocontrast", 0.5, 0), ("equalize", 0.9, 0)),
    (("shear_y", 0.2, 7), ("posterize", 0.3, 7)),
    (("color", 0.4, 3), ("brightness", 0.6, 7)),
    (("sharpness", 0.3, 9), ("brightness", 0.7, 9)),
    (("equalize", 0.6, 0), ("equalize", 0.5, 0)),
    (("contrast", 0.6, 7), ("sharpness", 0.6, 5)),
    (("color", 0.7, 7), ("translate_x", 0.5, 8)),
    (("equalize", 0.3, 0), ("autocontrast", 0.4, 0)),
    (("translate_y", 0.4, 3), ("sharpness", 0.2, 6)),
    (("brightness", 0.9, 6), ("color", 0.2, 8)),
    (("solarize", 0.5, 2), ("invert", 0.0, 0)),
    (("equalize", 0.2, 0), ("autocontrast", 0.6, 0)),
    (("equalize", 0.2, 0), ("equalize", 0.6, 0)),
    (("color", 0.9, 9), ("equalize", 0.6, 0)),
    (("autocontrast", 0.8, 0), ("solarize", 0.2, 8)),
    (("brightness", 0.1, 3), ("color", 0.7, 0)),
    (("solarize", 0.4, 5), ("autocontrast", 0.9, 0)),
    (("translate_y", 0.9, 9), ("translate_y", 0.7, 9)),
    (("autocontrast", 0.9, 0), ("solarize", 0.8, 3)),
    (("equalize", 0.8, 0), ("invert", 0.1, 0)),
    (("translate_y", 0.7, 9), ("autocontrast", 0.9, 0)),
)


def autoaugment(keys: jax.Array, images: jax.Array) -> jax.Array:
    """Each image under one random pair of the policy, as floats in [0, 1]."""
    table = np.array(
        [
            [
                (ops.OPS.index(op), chance, *_value(op, magnitude / 9, images.shape[1:3]))
                for op, chance, magnitude in pair
            ]
            for pair in POLICY
        ],
        np.float32,
    )

    def draw(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        pair_key, coin_key = jax.random.split(key)
        op, chance, middle, reach = jax.random.choice(pair_key, table).T
        happens, side = jax.random.uniform(coin_key, (2, 2))
        op = jnp.where(happens < chance, op, ops.OPS.index("identity"))
        return op.astype(jnp.int32), middle + jnp.where(side < 0.5, -reach, reach)

    def augment(image: jax.Array, drawn: tuple[jax.Array, jax.Array]) -> jax.Array:
        return ops.chain(image, *drawn, 2)

    return as_float(ops.each_image(augment, ops.as_levels(images), jax.vmap(draw)(keys)))


def _value(op: str, strength: float, size: tuple[int, ...]) -> tuple[float, float]:
    """The op's value is the first number plus or minus the second. `strength` is in [0, 1]."""
    return {
        "rotate": (0, 30 * strength),
        "shear_y": (0, 0.3 * strength),
        "translate_x": (0, int(150 / 331 * size[1] * strength)),
        "translate_y": (0, int(150 / 331 * size[0] * strength)),
        "posterize": (8 - round(4 * strength), 0),
        "solarize": (255 * (1 - strength), 0),
    }.get(op, (1, 0.9 * strength))
