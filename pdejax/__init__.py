"""Classifiers as solutions of a convection–diffusion equation, and what they withstand.

Only the names in `__all__` are public.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pdejax.data.corruptions.corrupt import corrupt
    from pdejax.data.sources import load_dataset
    from pdejax.models.diffusion import DiffusionBlock
    from pdejax.pde.coverage import coverage_loss
    from pdejax.pde.heat import heat_loss
    from pdejax.pde.laplacian import (
        exact_laplacian,
        hessian_laplacian,
        hutchinson_laplacian,
        stochastic_laplacian,
    )
    from pdejax.pde.loss import convection_diffusion_loss
    from pdejax.pde.operator import exact_operator, stochastic_operator
    from pdejax.pde.solution import feynman_kac, solution_distance
    from pdejax.robustness.audit import audit
    from pdejax.robustness.certify import certify
    from pdejax.robustness.pgd import fgsm, pgd
    from pdejax.robustness.theory import theorem2_radius, theorem3_bound
    from pdejax.training.classifier import load_model

__version__ = "0.1.0"

__all__ = [
    "DiffusionBlock",
    "audit",
    "certify",
    "convection_diffusion_loss",
    "corrupt",
    "coverage_loss",
    "exact_laplacian",
    "exact_operator",
    "feynman_kac",
    "fgsm",
    "heat_loss",
    "hessian_laplacian",
    "hutchinson_laplacian",
    "load_dataset",
    "load_model",
    "pgd",
    "solution_distance",
    "stochastic_laplacian",
    "stochastic_operator",
    "theorem2_radius",
    "theorem3_bound",
]

# Each name loads on first use, so that nobody waits for Flax, or `pdejax --help` for JAX.
_MODULES = {
    "data.corruptions.corrupt": ["corrupt"],
    "data.sources": ["load_dataset"],
    "models.diffusion": ["DiffusionBlock"],
    "pde.coverage": ["coverage_loss"],
    "pde.heat": ["heat_loss"],
    "pde.laplacian": [
        "exact_laplacian",
        "hessian_laplacian",
        "hutchinson_laplacian",
        "stochastic_laplacian",
    ],
    "pde.loss": ["convection_diffusion_loss"],
    "pde.operator": ["exact_operator", "stochastic_operator"],
    "pde.solution": ["feynman_kac", "solution_distance"],
    "robustness.audit": ["audit"],
    "robustness.certify": ["certify"],
    "robustness.pgd": ["fgsm", "pgd"],
    "robustness.theory": ["theorem2_radius", "theorem3_bound"],
    "training.classifier": ["load_model"],
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"pdejax.{module}"), name)
    raise AttributeError(f"module 'pdejax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])
