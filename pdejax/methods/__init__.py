"""Training methods. A new one is a file in this folder and a line in `METHODS`."""

from pdejax._util import checks
from pdejax.methods.adversarial import Fgsm, Pgd
from pdejax.methods.anisotropic import Anisotropic
from pdejax.methods.augmix import AugMix
from pdejax.methods.autoaugment import AutoAugment
from pdejax.methods.batch import Batch
from pdejax.methods.diffused_augmix import DiffusedAugMix
from pdejax.methods.drift import Drift
from pdejax.methods.dropout import Dropout
from pdejax.methods.feynman_kac import FeynmanKac
from pdejax.methods.gaussian import Gaussian
from pdejax.methods.gradient_penalty import GradientPenalty
from pdejax.methods.heat import Heat
from pdejax.methods.method import Method
from pdejax.methods.mixup import Mixup
from pdejax.methods.natural import Natural
from pdejax.methods.noise_injection import NoiseInjection
from pdejax.methods.pde_plus import PdePlus
from pdejax.methods.shake_shake import ShakeShake
from pdejax.methods.smoothing import Smoothing
from pdejax.methods.stochastic_depth import StochasticDepth
from pdejax.methods.trades import Trades

METHODS: dict[str, type[Method]] = {
    "natural": Natural,
    "heat": Heat,
    "anisotropic": Anisotropic,
    "feynman_kac": FeynmanKac,
    "drift": Drift,
    "noise_injection": NoiseInjection,
    "smoothing": Smoothing,
    "dropout": Dropout,
    "stochastic_depth": StochasticDepth,
    "shake_shake": ShakeShake,
    "gradient_penalty": GradientPenalty,
    "fgsm": Fgsm,
    "pgd": Pgd,
    "trades": Trades,
    "gaussian": Gaussian,
    "augmix": AugMix,
    "autoaugment": AutoAugment,
    "mixup": Mixup,
    "pde_plus": PdePlus,
    "diffused_augmix": DiffusedAugMix,
}

# The name of a method, a model or an optimiser that the user brought.
CUSTOM = "custom"


def name_of(method: Method) -> str:
    return next((name for name, kind in METHODS.items() if type(method) is kind), CUSTOM)


def kind_of(method: str | Method) -> type[Method]:
    """The class of a method that is given by its name or as an instance."""
    if isinstance(method, Method):
        return type(method)
    if isinstance(method, type) and issubclass(method, Method):
        raise TypeError(f"Pass an instance of the method, {method.__name__}(), not its class.")
    checks.choice("method", method, METHODS)
    return METHODS[method]


__all__ = ["CUSTOM", "METHODS", "Batch", "Method", "kind_of", "name_of"]
