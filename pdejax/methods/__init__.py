"""Training methods. A new one is a file in this folder and a line in `METHODS`."""

import importlib

import jax

from pdejax.methods.method import Batch, Method


def _load(module: str, name: str) -> type[Method]:
    """The class, as a pytree whose leaves are its floats."""
    return jax.tree_util.register_dataclass(
        getattr(importlib.import_module(f"{__name__}.{module}"), name)
    )


METHODS = {
    "natural": _load("natural", "Natural"),
    "heat": _load("heat", "Heat"),
    "anisotropic": _load("anisotropic", "Anisotropic"),
    "drift": _load("drift", "Drift"),
    "noise_injection": _load("noise_injection", "NoiseInjection"),
    "smoothing": _load("smoothing", "Smoothing"),
    "dropout": _load("dropout", "Dropout"),
    "stochastic_depth": _load("stochastic_depth", "StochasticDepth"),
    "shake_shake": _load("shake_shake", "ShakeShake"),
    "gradient_penalty": _load("gradient_penalty", "GradientPenalty"),
    "fgsm": _load("adversarial", "Fgsm"),
    "pgd": _load("adversarial", "Pgd"),
    "gaussian": _load("gaussian", "Gaussian"),
    "augmix": _load("augmix", "AugMix"),
    "autoaugment": _load("autoaugment", "AutoAugment"),
    "mixup": _load("mixup", "Mixup"),
    "pde_plus": _load("pde_plus", "PdePlus"),
    "diffused_augmix": _load("diffused_augmix", "DiffusedAugMix"),
}


def name_of(method: Method) -> str:
    return next(name for name, kind in METHODS.items() if type(method) is kind)


__all__ = ["METHODS", "Batch", "Method", "name_of"]
