"""Randomized smoothing as a network: noise on the input, in training and in prediction."""

import dataclasses
from typing import Any

import jax

from pdejax._util import checks, keys
from pdejax._util.options import option
from pdejax.data.scale import NOISE_STD
from pdejax.methods.method import Context
from pdejax.methods.random_network import RandomNetwork


@dataclasses.dataclass(frozen=True)
class Smoothing(RandomNetwork):
    """`f(x + s ε)`: isotropic diffusion of the input, `D T = s² / 2`."""

    noise_std: float = option(
        NOISE_STD[True],
        "s, the noise, in input units.",
        check=checks.positive,
        length=1,
        static=True,
    )

    needs_blocks = False

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        return {"noise_std": NOISE_STD[context.images]}

    @property
    def input_noise_std(self) -> float:
        return self.noise_std

    def perturb(self, row_keys: jax.Array, x: jax.Array) -> jax.Array:
        return x + self.noise_std * keys.normal_like(row_keys, x)
