"""From a Hugging Face name or a path to the tensors and the config. No code in them is run."""

import json
import os
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from pdejax._util import files

HUB = "hf:"

_WEIGHTS, _CONFIG, _PROCESSOR = "model.safetensors", "config.json", "preprocessor_config.json"
_PICKLES = (".pt", ".pth", ".bin", ".ckpt", ".pkl", ".tar", ".th")
_SUFFIXES = (".safetensors", ".npz", *_PICKLES)


def located(source: str | os.PathLike[str]) -> str:
    """`hf:owner/name`, or an absolute path. A local folder named `owner` makes it a path."""
    text = os.fspath(source)
    if text.startswith(HUB):
        return text
    is_name = isinstance(source, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text)
    if is_name and not text.endswith(_SUFFIXES) and not Path(text).parent.exists():
        return HUB + text
    return str(files.local(text).absolute())


def is_pretrained(source: Any) -> bool:
    """Whether `source` names weights, rather than a run folder, a model or a factory."""
    if not isinstance(source, str | os.PathLike):
        return False
    place = located(source)
    if Path(place).is_dir():
        return (Path(place) / _WEIGHTS).exists() and not (Path(place) / "checkpoints").exists()
    return place.startswith(HUB) or place.lower().endswith(_SUFFIXES)


def read(place: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The tensors, and the settings in the config files beside them, if there are any."""
    path = _download(place.removeprefix(HUB)) if place.startswith(HUB) else Path(place)
    path = path / _WEIGHTS if path.is_dir() else path
    config = _settings(path.with_name(_CONFIG))
    if "model_type" in config:
        return _tensors(path), config | {"processor": _settings(path.with_name(_PROCESSOR))}
    return _tensors(path), config if "pretrained_cfg" in config else {}


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download  # It is slow to import.

    try:
        config = Path(hf_hub_download(name, _CONFIG))
        revision = config.parent.name  # So that all files are of one commit.
        if "model_type" in _settings(config):
            hf_hub_download(name, _PROCESSOR, revision=revision)
        return Path(hf_hub_download(name, _WEIGHTS, revision=revision))
    except Exception as error:  # The hub's client raises its own kinds and those of HTTP.
        cause = re.split(r"\n|\. ", str(error).strip())[0].rstrip(".")
        raise OSError(
            f"{name} is no local path, and could not be fetched from Hugging Face ({cause}). If "
            f"the name is right and there is no network, copy {_WEIGHTS}, {_CONFIG} and any "
            f"{_PROCESSOR} from https://huggingface.co/{name} into a folder, and give its path."
        ) from error


def _settings(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path} is damaged ({error}). Copy or download it again.") from error


def _tensors(path: Path) -> dict[str, np.ndarray]:
    import safetensors.numpy

    if path.suffix.lower() in _PICKLES:
        raise ValueError(
            f"{path} is a pickle, which can run code, so pdejax does not open it. If you trust it, "
            'convert it: safetensors.torch.save_file(torch.load(path), "model.safetensors").'
        )
    if not path.is_file():
        raise ValueError(f"There is no file {path}.")
    try:
        if path.suffix.lower() != ".npz":
            return safetensors.numpy.load_file(path)
        with np.load(path, allow_pickle=False) as file:
            return dict(file)
    except (safetensors.SafetensorError, zipfile.BadZipFile, ValueError, EOFError) as error:
        raise ValueError(f"{path} is damaged, or holds no plain tensors ({error}).") from error
