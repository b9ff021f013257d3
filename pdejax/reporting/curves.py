"""The training curves of a run."""

from matplotlib.figure import Figure

from pdejax.reporting.figures import panels
from pdejax.reporting.tables import Rows

_NOT_LOSSES = {"stage", "step", "epoch", "seconds", "learning_rate"}
_ACCURACIES = {
    "accuracy": ("training batches", "-"),
    "validation_accuracy": ("validation", "-"),
    "validation_robust_accuracy": ("validation, PGD-10", "o-"),
}


def training_curves(metrics: Rows) -> Figure:
    """A row for each stage: its losses, its accuracy and its learning rate."""
    stages = list(dict.fromkeys(line["stage"] for line in metrics))
    figure, axes = panels(len(stages), 3)
    for stage, (losses, accuracy, rate) in zip(stages, axes, strict=True):
        lines = [line for line in metrics if line["stage"] == stage]
        epochs = [line["epoch"] for line in lines]
        curves = {
            name: [line[name] for line in lines]
            for name in lines[0]
            if all(name in line for line in lines)
        }
        parts = [name for name in curves if name not in _NOT_LOSSES and "accuracy" not in name]
        for name in parts:
            losses.plot(epochs, curves[name], label=name.replace("_", " "), linewidth=1.2)
        values = [value for name in parts for value in curves[name]]
        if max(values) > 20 * min(values) > 0:
            losses.set_yscale("log")
        for name, (label, style) in _ACCURACIES.items():
            points = [(line["epoch"], 100 * line[name]) for line in lines if name in line]
            if points:
                accuracy.plot(*zip(*points, strict=True), style, label=label, markersize=3)
        if "learning_rate" in curves:
            rate.plot(epochs, curves["learning_rate"])
        else:  # An Optax optimiser of the user's keeps its rate to itself.
            rate.set_visible(False)
        losses.set(title=f"{stage.capitalize()} stage: loss", xlabel="Epoch")
        accuracy.set(title="Accuracy, %", xlabel="Epoch")
        rate.set(title="Learning rate", xlabel="Epoch")
        losses.legend(fontsize=8)
        accuracy.legend(fontsize=8)
    return figure
