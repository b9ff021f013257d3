"""A network that solves the equation, by regression on the Feynman–Kac formula."""

import dataclasses
from typing import Any, Self

import numpy as np

from pdejax._util import checks
from pdejax._util.options import option
from pdejax._util.types import PyTree
from pdejax.data import Split
from pdejax.methods.batch import Batch
from pdejax.methods.evolution import Evolution, along_data, data_factor
from pdejax.methods.gaussian import Gaussian
from pdejax.methods.method import Context, Method, Outcome
from pdejax.models import Network, Weights
from pdejax.pde.regression import feynman_kac_loss


def _share(name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise ValueError(f"{name} must be from 0 to 1, got {value:g}.")


@dataclasses.dataclass(frozen=True)
class FeynmanKac(Evolution):
    """`g(x, t)` learns the base network's mean over the paths of the equation, for all t ≤ T."""

    diffusion: float = option(
        1 / 32, "D. The noise at time t is √(2Dt).", check=checks.non_negative, length=2
    )
    final_time: float = option(1.0, "T, the latest time that it learns.", check=checks.positive)
    spread: float = option(
        0.05,
        "The noise that scatters the training points around the data, in input units.",
        check=checks.non_negative,
        length=1,
    )
    num_paths: int = option(2, "Paths for each example, in mirrored pairs.", check=checks.count)
    base_noise_share: float = option(
        1.0,
        "The base stage trains under Gaussian noise of this share of √(2DT).",
        check=checks.non_negative,
    )
    covariance_share: float = option(
        0.0, "The share of D along the data's covariance.", check=_share, static=True
    )
    rank: int = option(256, "The principal components of that covariance.", check=checks.count)
    velocity: tuple[float, ...] | None = option(
        None, "A constant v, with a number for each feature or channel.", length=1
    )
    factor: Any = dataclasses.field(
        default=None, repr=False, compare=False, metadata={"static": False}
    )

    lenders = (*Evolution.lenders, "gaussian", "feynman_kac")
    hint = "a smaller --diffusion, or a smaller --learning_rate"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.velocity is not None:
            if np.ndim(self.velocity) != 1 or not np.isfinite(self.velocity).all():
                raise ValueError(
                    f"velocity must be a list of finite numbers, got {self.velocity!r}. For a "
                    "velocity that varies, use pdejax.feynman_kac_loss."
                )
            object.__setattr__(self, "velocity", tuple(map(float, self.velocity)))

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        if context.images:
            return {}
        # The solution keeps the faults of its base network, so that one must not overfit.
        base = {"base_noise_share": 1 / 3, "base_epochs": 100}
        return base | {"diffusion": 0.1, "spread": 0.15, "num_paths": 4, "learning_rate": 3e-3}

    def base_method(self) -> Method:
        noise_std = self.base_noise_share * (2 * self.diffusion * self.final_time) ** 0.5
        return Gaussian(noise_std) if noise_std else super().base_method()

    def adapt(self, model: Network) -> Network:
        if self.velocity is not None and model.input_shape[-1:] not in ((), (len(self.velocity),)):
            raise ValueError(
                f"--velocity has {len(self.velocity)} numbers, and needs one for each of the "
                f"{model.input_shape[-1]} features or channels."
            )
        return dataclasses.replace(model.with_time(self.final_time), root_time=True)

    def prepare(self, train: Split | None) -> Self:
        if not self.covariance_share:
            return self
        return dataclasses.replace(self, factor=data_factor(train, self.rank))

    def equation(self, input_shape: tuple[int, ...]) -> dict[str, Any]:
        found: dict[str, Any] = {"diffusion": self.diffusion}
        if self.covariance_share:
            found = along_data(self.diffusion, self.covariance_share, self.factor)
        if self.velocity is not None:
            found["velocity"] = np.broadcast_to(self.velocity, input_shape)
        return found

    def loss(self, model: Network, weights: Weights, batch: Batch) -> Outcome:
        if self.base is None:
            raise TypeError("feynman_kac learns from a base classifier; pass it as base=.")

        def apply(params: PyTree, held: PyTree, x: Any, t: Any, key: Any) -> tuple[Any, PyTree]:
            return model.apply(params, held.state, x, t=t, key=key, train=True)

        loss_fn = feynman_kac_loss(
            apply,
            self.base,
            **self.equation(batch.x.shape[1:]),
            final_time=self.final_time,
            spread=self.spread,
            num_paths=self.num_paths,
            has_state=True,
            has_key=True,
        )
        # The state goes in with the weights, since a model's own may be None.
        loss, aux = loss_fn(weights.params, batch.x, key=batch.keys, state=weights)
        return Outcome(loss, aux.logits, aux.state, {"divergence": aux.divergence})
