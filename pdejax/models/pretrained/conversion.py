"""Finds which of our networks a PyTorch state dictionary is, and lays its tensors out for it."""

from collections.abc import Mapping

import jax
import numpy as np

from pdejax._util import trees
from pdejax._util.text import listed
from pdejax.models.builtin import ARCHITECTURES, Builtin
from pdejax.models.model import Weights
from pdejax.models.pretrained.namings import Naming, namings

SUPPORTED = (
    "ResNet-18, 34 and 50 and ViT-Ti, S and B/16 at 224 pixels, as timm, torchvision and "
    "transformers name them, and the original CIFAR ResNets"
)

_WRAPPERS = ("module.", "_orig_mod.", "model.")  # Of DataParallel, torch.compile and Lightning.
_AXES = {4: (2, 3, 1, 0), 2: (1, 0)}  # From OIHW to HWIO, and from OI to IO.
_NAMES_SHOWN = 5


def converted(where: str, state: Mapping[str, np.ndarray]) -> tuple[Naming, Weights]:
    """The naming that fits best, and the weights. Every tensor must fit it."""
    tensors = {k: v for k, v in state.items() if not k.endswith("num_batches_tracked")}
    for prefix in _WRAPPERS:
        if all(name.startswith(prefix) for name in tensors):
            tensors = {name.removeprefix(prefix): value for name, value in tensors.items()}
    naming = max(namings(), key=lambda each: _likeness(each, tensors))
    if _likeness(naming, tensors)[0] < 0.3:
        raise ValueError(
            f"{where} is no network that pdejax knows: its tensors are {listed(list(tensors))}. "
            f"It loads {SUPPORTED}. For any other PyTorch module, use pdejax.from_torch."
        )
    (head,), (bias,) = (naming.names["params", "head", part] for part in ("kernel", "bias"))
    num_classes = next((len(np.atleast_1d(tensors[k])) for k in (head, bias) if k in tensors), 2)
    network = Builtin(naming.model, (32, 32, 3), num_classes)
    like = jax.eval_shape(lambda: network.init(jax.random.key(0)))
    shapes: dict[str, tuple[int, ...]] = {}
    for path, leaf in trees.by_path(like).items():
        first, *rest = (leaf.shape[axis] for axis in np.argsort(_axes(leaf.ndim)))
        shapes |= dict.fromkeys(naming.names[path], (first // len(naming.names[path]), *rest))
    _check(f"{where} does not fit {naming.model}", tensors, shapes)

    def stacked(path: trees.Path, _: object) -> np.ndarray:
        array = np.concatenate([tensors[name] for name in naming.names[path]])
        return np.ascontiguousarray(array.transpose(_axes(array.ndim)), np.float32)

    return naming, trees.map_by_path(stacked, like)


def _axes(ndim: int) -> tuple[int, ...]:
    return _AXES.get(ndim, tuple(range(ndim)))


def _likeness(naming: Naming, tensors: Mapping[str, np.ndarray]) -> tuple[float, bool]:
    """The share of names in common and, for a transformer, whether the width is the same."""
    names = {name for stack in naming.names.values() for name in stack}
    token = tensors.get(naming.names.get(("params", "token"), ("",))[0], np.empty(0))
    is_as_wide = token.shape[-1:] == (ARCHITECTURES[naming.model][1].get("width"),)
    return len(names & tensors.keys()) / len(names | tensors.keys()), is_as_wide


def _check(
    verdict: str, tensors: Mapping[str, np.ndarray], shapes: Mapping[str, tuple[int, ...]]
) -> None:
    shared = [name for name in shapes if name in tensors]
    faults = {
        "Missing": [name for name in shapes if name not in tensors],
        "Extra": [name for name in tensors if name not in shapes],
        "Misshapen": [
            f"{name} is {list(tensors[name].shape)}, not {list(shapes[name])}"
            for name in shared
            if tensors[name].shape != shapes[name]
        ],
        "Not finite floats": [
            name
            for name in shared
            if tensors[name].dtype.kind in "biuSU" or not np.isfinite(tensors[name]).all()
        ],
    }
    if found := [f"{k}: {listed(v, _NAMES_SHOWN)}." for k, v in faults.items() if v]:
        raise ValueError(f"{verdict}. {' '.join(found)}")
