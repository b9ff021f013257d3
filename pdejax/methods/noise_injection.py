"""Gaussian noise in every block; with several networks, EnResNet (Wang et al., 2019)."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax

from pdejax._util import checks, keys
from pdejax._util.options import option
from pdejax.methods.random_network import RandomNetwork
from pdejax.models import Network


@dataclasses.dataclass(frozen=True)
class NoiseInjection(RandomNetwork):
    """`x + F(x) + a ε`: isotropic diffusion, `D = a² / (2 Δt)`."""

    noise_std: float = option(
        0.5, "a, the noise in each block.", check=checks.non_negative, static=True
    )
    num_networks: int = option(1, "Networks that are trained as one ensemble.", check=checks.count)

    def adapt(self, model: Network) -> Network:
        noisy: Any = super().adapt(model)  # Only our own networks get this far.
        return dataclasses.replace(noisy, num_networks=self.num_networks)

    def update(self, row_keys: jax.Array, branches: Sequence[jax.Array]) -> jax.Array:
        return branches[0] + self.noise_std * keys.normal_like(row_keys, branches[0])
