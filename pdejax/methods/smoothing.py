"""Randomized smoothing as a network: noise on the input, in training and in prediction."""

import dataclasses
from typing import Any

import jax

from pdejax.methods.method import Situation
from pdejax.methods.random_network import RandomNetwork
from pdejax.ops import checks, keys
from pdejax.ops.options import option


@dataclasses.dataclass(frozen=True)
class Smoothing(RandomNetwork):
    """`f(x + s ε)`: isotropic diffusion of the input, `D T = s² / 2`."""

    noise_std: float = option(
        0.12, "s, the noise, in input units.", check=checks.positive, static=True
    )

    @classmethod
    def defaults(cls, situation: Situation) -> dict[str, Any]:
        return {} if situation.images else {"noise_std": 0.3}

    def input_noise_std(self) -> float:
        return self.noise_std

    def perturb(self, row_keys: jax.Array, x: jax.Array) -> jax.Array:
        return x + self.noise_std * keys.normal_like(row_keys, x)
