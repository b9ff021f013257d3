"""What other libraries call each array of our networks."""

from collections.abc import Iterator
from typing import NamedTuple

from pdejax._util.trees import Path
from pdejax.models.builtin import ARCHITECTURES

# For each path in `Weights`, the tensors that are stacked to make it: nearly always one.
Names = dict[Path, tuple[str, ...]]


class Naming(NamedTuple):
    model: str
    library: str
    names: Names


class _ResNet(NamedTuple):
    """Patterns for a convolution and its normalisation, in which `{}` is "conv" or "norm"."""

    words: tuple[str, str]
    stem: str
    layer: str
    shortcut: tuple[str, str]
    head: str
    first: int


class _Transformer(NamedTuple):
    """Prefixes of "weight" and "bias", but for the first two, which are whole names."""

    token: str
    positions: str
    patches: str
    layer: str
    parts: tuple[str, ...]
    norm: str
    head: str


_TORCHVISION = _ResNet(
    ("conv", "bn"),
    "{}1",
    "layer{stage}.{block}.{}{index}",
    ("layer{stage}.{block}.downsample.0", "layer{stage}.{block}.downsample.1"),
    "fc",
    first=1,
)
_STAGE = "resnet.encoder.stages.{stage}.layers.{block}."
_TRANSFORMERS = _ResNet(
    ("convolution", "normalization"),
    "resnet.embedder.embedder.{}",
    _STAGE + "layer.{index}.{}",
    (_STAGE + "shortcut.convolution", _STAGE + "shortcut.normalization"),
    "classifier.1",
    first=0,
)
_PARTS = [f"{branch}_{part}" for branch in ("attention", "mlp") for part in ("norm", "in", "out")]
_VITS = {
    "timm": _Transformer(
        "cls_token",
        "pos_embed",
        "patch_embed.proj.",
        "blocks.{}.",
        ("norm1.", "attn.qkv.", "attn.proj.", "norm2.", "mlp.fc1.", "mlp.fc2."),
        "norm.",
        "head.",
    ),
    "torchvision": _Transformer(
        "class_token",
        "encoder.pos_embedding",
        "conv_proj.",
        "encoder.layers.encoder_layer_{}.",
        (
            "ln_1.",
            "self_attention.in_proj_",
            "self_attention.out_proj.",
            "ln_2.",
            "mlp.0.",
            "mlp.3.",
        ),
        "encoder.ln.",
        "heads.head.",
    ),
    "transformers": _Transformer(
        "vit.embeddings.cls_token",
        "vit.embeddings.position_embeddings",
        "vit.embeddings.patch_embeddings.projection.",
        "vit.encoder.layer.{}.",
        (
            "layernorm_before.",
            "attention.attention.query. attention.attention.key. attention.attention.value.",
            "attention.output.dense.",
            "layernorm_after.",
            "intermediate.dense.",
            "output.dense.",
        ),
        "vit.layernorm.",
        "classifier.",
    ),
}


def namings() -> Iterator[Naming]:
    for model, (_, sizes) in ARCHITECTURES.items():
        if model.startswith("imagenet_resnet"):
            shape = sizes["blocks"], sizes.get("bottleneck", False), True
            yield Naming(model, "torchvision", _resnet(_TORCHVISION, *shape))
            yield Naming(model, "transformers", _resnet(_TRANSFORMERS, *shape))
        elif model.startswith("resnet") and "projection" not in sizes:
            style = _TORCHVISION._replace(head="linear")
            yield Naming(model, "cifar", _resnet(style, (sizes["blocks"],) * 3, False, False))
        elif model.startswith("vit"):
            yield from (Naming(model, name, _transformer(style)) for name, style in _VITS.items())


def _resnet(style: _ResNet, blocks: tuple[int, ...], bottleneck: bool, projects: bool) -> Names:
    layers = {"stem": [style.stem.format(word) for word in style.words]}
    for stage, count in enumerate(blocks):
        for block in range(count):
            name, place = (
                f"stage{stage}_block{block}",
                {"stage": stage + style.first, "block": block},
            )
            for index, letter in enumerate("abc" if bottleneck else "ab", style.first):
                layers[f"{name}_{letter}"] = [
                    style.layer.format(word, index=index, **place) for word in style.words
                ]
            if projects and block == 0 and (stage > 0 or bottleneck):
                layers[f"{name}_shortcut"] = [each.format(**place) for each in style.shortcut]
    names = _affine(("head",), "kernel", f"{style.head}.")
    for name, (conv, norm) in layers.items():
        names["params", name, "kernel"] = (f"{conv}.weight",)
        names |= _affine((name,), "scale", f"{norm}.")
        names |= {("state", name, each): (f"{norm}.running_{each}",) for each in ("mean", "var")}
    return names


def _transformer(style: _Transformer, layers: int = 12) -> Names:
    names: Names = {
        ("params", "token"): (style.token,),
        ("params", "positions"): (style.positions,),
    }
    names |= _affine((), "kernel", style.patches) | _affine(("norm",), "scale", style.norm)
    for layer in range(layers):
        for part, theirs in zip(_PARTS, style.parts, strict=True):
            prefixes = (style.layer.format(layer) + each for each in theirs.split())
            weight = "scale" if part.endswith("norm") else "kernel"
            names |= _affine((f"layer{layer}_{part}",), weight, *prefixes)
    return names | _affine(("head",), "kernel", style.head)


def _affine(layer: Path, weight: str, *prefixes: str) -> Names:
    return {
        ("params", *layer, ours): tuple(prefix + theirs for prefix in prefixes)
        for ours, theirs in ((weight, "weight"), ("bias", "bias"))
    }
