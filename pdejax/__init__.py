"""Classifiers as solutions of a convection–diffusion equation, and what they withstand.

Only the names in `__all__` are public.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pdejax.api.evaluation import evaluate
    from pdejax.api.training import train
    from pdejax.data.corruptions.corrupt import corrupt
    from pdejax.data.sources import load_dataset
    from pdejax.methods.method import Method
    from pdejax.models.diffusion import DiffusionBlock
    from pdejax.models.model import Model
    from pdejax.models.pretrained import load_pretrained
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
    from pdejax.pde.regression import feynman_kac_loss
    from pdejax.pde.solution import feynman_kac, solution_distance
    from pdejax.robustness.audit import audit
    from pdejax.robustness.certify import certify
    from pdejax.robustness.distance import min_distance
    from pdejax.robustness.pgd import fgsm, pgd
    from pdejax.robustness.pytorch import from_torch
    from pdejax.robustness.theory import theorem2_radius, theorem3_bound
    from pdejax.runs.loading import load_model
    from pdejax.training.own_loop import method_loss, trainer

__version__ = "0.1.0"

__all__ = [
    "DiffusionBlock",
    "Method",
    "Model",
    "audit",
    "certify",
    "convection_diffusion_loss",
    "corrupt",
    "coverage_loss",
    "evaluate",
    "exact_laplacian",
    "exact_operator",
    "feynman_kac",
    "feynman_kac_loss",
    "fgsm",
    "from_torch",
    "heat_loss",
    "hessian_laplacian",
    "hutchinson_laplacian",
    "load_dataset",
    "load_model",
    "load_pretrained",
    "method_loss",
    "min_distance",
    "pgd",
    "solution_distance",
    "stochastic_laplacian",
    "stochastic_operator",
    "theorem2_radius",
    "theorem3_bound",
    "train",
    "trainer",
]

# Each name loads on first use, so that nobody waits for Flax, or `pdejax --help` for JAX.
_MODULES = {
    "api.evaluation": ["evaluate"],
    "api.training": ["train"],
    "data.corruptions.corrupt": ["corrupt"],
    "data.sources": ["load_dataset"],
    "methods.method": ["Method"],
    "models.diffusion": ["DiffusionBlock"],
    "models.model": ["Model"],
    "models.pretrained": ["load_pretrained"],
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
    "pde.regression": ["feynman_kac_loss"],
    "pde.solution": ["feynman_kac", "solution_distance"],
    "robustness.audit": ["audit"],
    "robustness.certify": ["certify"],
    "robustness.distance": ["min_distance"],
    "robustness.pgd": ["fgsm", "pgd"],
    "robustness.pytorch": ["from_torch"],
    "robustness.theory": ["theorem2_radius", "theorem3_bound"],
    "runs.loading": ["load_model"],
    "training.own_loop": ["method_loss", "trainer"],
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"pdejax.{module}"), name)
    raise AttributeError(f"module 'pdejax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])
