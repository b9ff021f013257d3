"""The heat method with a diffusion that follows the covariance of the data."""

import dataclasses
from typing import Any, Self

from pdejax._util import checks, options
from pdejax._util.options import option
from pdejax.data import Split
from pdejax.methods.evolution import along_data, data_factor
from pdejax.methods.heat import Heat


@dataclasses.dataclass(frozen=True)
class Anisotropic(Heat):
    """`D = diffusion · ((1 − s) I + s d C / tr C)`, where C is the data's leading covariance.

    Its trace is that of the heat method's, so `weight`, `diffusion` and `step` mean the same.
    """

    covariance_share: float = option(0.5, "s, the share of D along the data.", check=options.rate)
    rank: int = option(256, "The principal components in C, at most.", check=checks.count)
    factor: Any = dataclasses.field(
        default=None, repr=False, compare=False, metadata={"static": False}
    )

    def prepare(self, train: Split | None) -> Self:
        return dataclasses.replace(self, factor=data_factor(train, self.rank))

    def equation(self, input_shape: tuple[int, ...]) -> dict[str, Any]:
        return along_data(self.diffusion, self.covariance_share, self.factor)
