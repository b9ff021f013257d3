"""The `strong` preset: for each threat, the best recipe found that trains in an hour of CPU.

That is an hour on CIFAR-10, with two cores on which PyTorch takes 300 ms for the benchmark's plain
step. Every recipe goes on top of the `quick` preset.
"""

from typing import Any

from pdejax.methods.method import Context

_SHARED = {
    "model": "wide8",
    "activation": "gelu",
    "batch_size": 512,
    "group_size": 32,
    # With the decay and the shifts of `quick`, runs of this length overfit.
    "weight_decay": 0.1,
    "crop_padding": 4,
}
_RECIPES: dict[str, dict[str, Any]] = {
    "fgsm": {"epochs": 34, "epsilon": 8 / 255, "spread": 2.0, "label_smoothing": 0.3},
    "drift": {"epochs": 24, "epsilon": 8 / 255, "weight": 6.0},
    "gaussian": {"epochs": 34, "noise_std": 0.25, "attack_radius": 0.75},
    "diffused_augmix": {"epochs": 48},
    "augmix": {"epochs": 20},
}


def recipe(method: str, context: Context) -> dict[str, Any]:
    """The values of this method's recipe, by flag name."""
    if not context.images:
        raise ValueError(
            f"--preset=strong is for images, and {context.dataset.name} has none; drop it."
        )
    if context.pretrained:
        raise ValueError(
            "--preset=strong trains from scratch, at a rate that would undo pretrained weights; "
            "drop it to fine-tune them."
        )
    if method not in _RECIPES:
        raise ValueError(
            f"--preset=strong has no recipe for --method={method}. Use fgsm or drift against "
            "attacks, gaussian for certificates, and diffused_augmix or augmix against corruptions."
        )
    values = _SHARED | _RECIPES[method]
    if context.given.get("norm", "linf") != "linf":
        values.pop("epsilon", None)  # The other norms' defaults are the usual radii already.
    return values
