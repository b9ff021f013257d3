"""What a model's own config says of its inputs and its classes."""

import re
from typing import Any

from pdejax.data.imagenet import wordnet_ids
from pdejax.models.pretrained.conversion import SUPPORTED
from pdejax.models.pretrained.namings import Naming
from pdejax.models.vit import HEAD_WIDTH

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_HALVES = {"mean": (0.5,) * 3, "std": (0.5,) * 3}
_BICUBIC = 3  # In Pillow's numbering, which transformers follows.
_TIMM = re.compile(r"resnet(18|34|50)|(vit|deit)_(tiny|small|base)_patch16_224")


def settings(where: str, naming: Naming, config: dict[str, Any]) -> dict[str, Any]:
    """mean, std, image_size, crop_share, interpolation and class_names, as far as they are known.

    Networks can have the same tensors and compute other functions, so the config is checked too.
    """
    usual: dict[str, Any] = {"image_size": 224, "crop_share": 0.875, "interpolation": "bilinear"}
    if naming.library == "cifar":
        usual |= {"image_size": 32, "crop_share": 0.0}
    halves = naming.model.startswith("vit") and naming.library != "torchvision"
    usual |= _HALVES if halves else _IMAGENET
    try:
        if "pretrained_cfg" in config:
            found = _of_timm(config)
        else:
            found = _of_transformers(config) if config else {}
    except (KeyError, TypeError, IndexError, AttributeError, ValueError) as error:
        raise ValueError(
            f"The config of {where} is not one that pdejax can follow ({error}). It loads "
            f"{SUPPORTED}. For any other PyTorch module, use pdejax.from_torch."
        ) from error
    return usual | {name: value for name, value in found.items() if value is not None}


def has_normalisation(config: dict[str, Any]) -> bool:
    return "mean" in config.get("pretrained_cfg", {}) or bool(config.get("processor"))


def _of_timm(config: dict[str, Any]) -> dict[str, Any]:
    inputs = config["pretrained_cfg"]
    if "architecture" in config and not _TIMM.fullmatch(config["architecture"]):
        raise ValueError(f"its architecture is {config['architecture']}")
    _require(config.get("model_args", {}), act_layer=None, num_heads=None, output_stride=32)
    if config.get("global_pool") not in (None, "token" if "vit" in str(config) else "avg"):
        raise ValueError(f"its global_pool is {config['global_pool']}")
    return {
        "mean": inputs.get("mean"),
        "std": inputs.get("std"),
        "image_size": inputs.get("input_size", [None])[-1],
        "crop_share": 0.0 if inputs.get("crop_mode") == "squash" else inputs.get("crop_pct"),
        "interpolation": inputs.get("interpolation"),
        "class_names": config.get("label_names"),
    }


def _of_transformers(config: dict[str, Any]) -> dict[str, Any]:
    inputs, is_vit = config["processor"], config["model_type"] == "vit"
    if is_vit:
        _require(config, hidden_act="gelu", num_attention_heads=config["hidden_size"] // HEAD_WIDTH)
    else:
        _require(config, model_type="resnet", hidden_act="relu", downsample_in_bottleneck=False)
    _require(inputs, do_rescale=True, rescale_factor=1 / 255, do_center_crop=None)
    size, labels = inputs.get("size"), config.get("id2label", {})
    names = [labels[str(number)] for number in range(len(labels))]
    is_imagenet = len(names) == len(wordnet_ids()) and names[0].startswith("tench")
    plain = not inputs.get("do_normalize", True)
    return {
        "mean": (0.0,) * 3 if plain else inputs.get("image_mean"),
        "std": (1.0,) * 3 if plain else inputs.get("image_std"),
        "image_size": min(size.values()) if isinstance(size, dict) else size,
        "crop_share": 0.0 if is_vit else inputs.get("crop_pct"),
        "interpolation": "bicubic" if inputs.get("resample") == _BICUBIC else "bilinear",
        "class_names": None if is_imagenet or names[:1] in ([], ["LABEL_0"]) else names,
    }


def _require(config: dict[str, Any], **values: Any) -> None:
    """Each setting has this value, or is left out. An unset value and False are alike."""
    for name, value in values.items():
        if (config.get(name, value) or None) != (value or None):
            raise ValueError(f"its {name} is {config[name]}")
