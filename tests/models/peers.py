"""Records what timm, torchvision and transformers compute, so that the tests need none of them.

pip install timm transformers
python -m tests.models.peers
"""

import json
import zlib

import numpy as np
from PIL import Image

from tests.support import ROOT

RECORD = ROOT / "tests" / "fixtures" / "pretrained_logits.npz"
HUB = (
    "timm/resnet18.a1_in1k",
    "timm/resnet50.a1_in1k",
    "google/vit-base-patch16-224",
    "microsoft/resnet-50",
)
SEEDED = ("resnet34", "resnet50", "vit_b_16", "vit_tiny_patch16_224")


def pictures():
    """Patterns at several scales, in sizes that need resizing and cropping."""
    rng = np.random.default_rng(0)
    for size in [(333, 250), (240, 401), (224, 224), (300, 300)]:
        coarse = (Image.fromarray(rng.integers(0, 86, (n, n, 3), np.uint8)) for n in (3, 12, 90))
        yield Image.fromarray(sum(np.asarray(layer.resize(size)) for layer in coarse))


def squares():
    return np.stack([picture.crop((0, 0, 224, 224)) for picture in pictures()]) / np.float32(255)


def seeded(name, shape):
    """A tensor of the size that its place in a network calls for."""
    values = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape, np.float32)
    if len(shape) > 1:
        return values / np.float32(np.sqrt(np.prod(shape[1:])))
    return values / 10 + np.float32(name.endswith(("weight", "running_var")))


def main():
    import timm
    import torch
    import torchvision
    import transformers

    torch.set_grad_enabled(False)
    found = {
        "versions": [f"{m.__name__} {m.__version__}" for m in (timm, torchvision, transformers)]
    }
    for name in HUB[:2]:
        model = timm.create_model(f"hf_hub:{name}", pretrained=True).eval()
        read = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        found[name] = model(torch.stack([read(picture) for picture in pictures()]))
    for name in HUB[2:]:
        read = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
        model = transformers.AutoModelForImageClassification.from_pretrained(name).eval()
        found[name] = model(**read(list(pictures()), return_tensors="pt")).logits
    for name in SEEDED:
        make = timm.create_model if "patch" in name else torchvision.models.get_model
        model = make(name, num_classes=7).eval()
        shapes = {key: list(value.shape) for key, value in model.state_dict().items()}
        model.load_state_dict({k: torch.tensor(seeded(k, shape)) for k, shape in shapes.items()})
        found[name] = model(2 * torch.tensor(squares()).permute(0, 3, 1, 2) - 1)
        found[f"{name} shapes"] = json.dumps(shapes)
    np.savez_compressed(RECORD, **{key: np.asarray(value) for key, value in found.items()})


if __name__ == "__main__":
    main()
