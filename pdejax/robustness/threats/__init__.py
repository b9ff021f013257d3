"""What an attacker may do: a ball around each input, cut by the bounds of the data."""

from pdejax._util import checks
from pdejax._util.types import FeatureBounds, PerFeature
from pdejax.robustness.threats.l1 import L1
from pdejax.robustness.threats.l2 import L2
from pdejax.robustness.threats.linf import Linf
from pdejax.robustness.threats.threat import Threat

__all__ = ["L1", "L2", "NORMS", "Linf", "Threat", "make_threat"]

_KINDS: dict[str, type[Threat]] = {kind.norm: kind for kind in (Linf, L2, L1)}
NORMS = tuple(_KINDS)


def make_threat(
    epsilon: PerFeature, norm: str, bounds: FeatureBounds, shape: tuple[int, ...] = ()
) -> Threat:
    """The checked threat to examples of this `shape`."""
    checks.choice("norm", norm, NORMS)
    threat = _KINDS[norm](checks.lengths("epsilon", epsilon, shape), checks.limits(bounds, shape))
    threat.validate()
    return threat
