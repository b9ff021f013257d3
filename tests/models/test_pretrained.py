"""Pretrained weights, against timm, torchvision and transformers."""

import json
import os

import jax
import numpy as np
import pytest
import safetensors.numpy

import pdejax
from pdejax.cli import main
from pdejax.runs.folder import Run
from tests.models import peers
from tests.support import write_photographs

RESNET18 = "timm/resnet18.a1_in1k"
HALVES = {"mean": (0.5,) * 3, "std": (0.5,) * 3}


def from_hub(name):
    try:
        return pdejax.load_pretrained(name)
    except OSError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name}: {error}")


@pytest.fixture(scope="module")
def resnet18():
    return from_hub(RESNET18)


@pytest.fixture(scope="module")
def imagenette(shared):
    return shared / "data" / "samples" / "imagenette"


@pytest.fixture(scope="module")
def state(shared):
    return dict(np.load(shared / "reference" / "resnet20.npz"))


def first_and_slow(names):
    return [names[0], *(pytest.param(name, marks=pytest.mark.slow) for name in names[1:])]


def assert_recorded(name, logits):
    # transformers rounds the second picture's crop down, where timm and we round it to even.
    rows = [0, 2, 3] if name == "microsoft/resnet-50" else slice(None)
    logits, due = np.asarray(logits)[rows], np.load(peers.RECORD)[name][rows]
    print(f"{name}: largest difference {abs(logits - due).max():.1e} of {abs(due).max():.1f}")
    np.testing.assert_allclose(logits, due, atol=1e-3)


@pytest.mark.parametrize("name", first_and_slow(peers.HUB))
def test_from_files_to_logits_we_match_the_publishers_library(name, tmp_path):
    for number, picture in enumerate(peers.pictures()):
        (tmp_path / "test" / str(number)).mkdir(parents=True)
        picture.save(tmp_path / "test" / str(number) / "image.png")
    (tmp_path / "train").symlink_to(tmp_path / "test")
    ours = from_hub(name)
    framing = {key: getattr(ours, key) for key in ("image_size", "crop_share", "interpolation")}
    assert_recorded(name, ours.classifier(pdejax.load_dataset(tmp_path, **framing).test.inputs))


@pytest.mark.slow
@pytest.mark.parametrize("name", peers.SEEDED)
def test_a_local_file_in_torchvisions_or_timms_naming(name, tmp_path):
    shapes = json.loads(np.load(peers.RECORD)[f"{name} shapes"].item())
    np.savez(tmp_path / "w.npz", **{key: peers.seeded(key, shape) for key, shape in shapes.items()})
    ours = pdejax.load_pretrained(tmp_path / "w.npz", **HALVES)
    assert_recorded(name, ours.classifier(peers.squares()))


@pytest.mark.filterwarnings("ignore:The model collapsed")
def test_evaluate_matches_wordnet_ids_or_the_names_given(resnet18, imagenette, tmp_path):
    for name, wnid in {"tench": "n01440764", "church": "n03028079"}.items():
        for folder in (tmp_path / "ids" / wnid, tmp_path / "words" / name):
            folder.mkdir(parents=True)
            for path in sorted((imagenette / "val" / wnid).iterdir())[:4]:
                (folder / path.name).symlink_to(path)
    options = {"image_size": 128, "audit": "none", "num_examples": 1, "num_steps": 1}
    by_id = pdejax.evaluate(resnet18, tmp_path / "ids", **options)
    assert (len(by_id.labels), set(by_id.labels)) == (8, {0, 497})
    assert by_id.clean_accuracy >= 0.5

    with pytest.raises(ValueError, match=r"'church', 'tench', which the model lacks.*class_names"):
        pdejax.evaluate(resnet18, tmp_path / "words", **options)
    names = [{0: "tench", 497: "church"}.get(i, f"class {i}") for i in range(1000)]
    by_word = pdejax.evaluate(resnet18, tmp_path / "words", class_names=names, **options)
    assert by_word.clean_accuracy == by_id.clean_accuracy


@pytest.mark.parametrize("dtype", [np.float16, jax.numpy.bfloat16])
def test_a_folder_with_a_config_half_floats_and_a_wrappers_names(dtype, state, tmp_path):
    tensors = {f"module.{name}": value.astype(dtype) for name, value in state.items()}
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
    config = {
        "pretrained_cfg": HALVES | {"input_size": [3, 40, 40]},
        "label_names": [*"abcdefghij"],
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    found = pdejax.load_pretrained(tmp_path)
    assert (found.model, found.std, found.image_size) == ("resnet20", (0.5,) * 3, 40)
    assert found.class_names[-1] == "j"
    np.testing.assert_allclose(found.weights.params["head"]["bias"], state["linear.bias"], 0.01)


def test_a_guessed_normalisation_is_announced(shared):
    with pytest.warns(UserWarning, match="No config gives the normalisation"):
        pdejax.load_pretrained(shared / "reference" / "resnet20.npz")


def test_missing_extra_and_misshapen_tensors_are_named(state, tmp_path):
    changed = state | {"aux.weight": np.zeros(3), "layer2.0.conv1.weight": np.zeros((32, 16, 5, 5))}
    del changed["layer1.1.bn2.bias"]
    np.savez(tmp_path / "weights.npz", **changed)
    message = (
        r"Missing: 'layer1.1.bn2.bias'. Extra: 'aux.weight'. Misshapen: 'layer2.0.conv1.weight"
    )
    with pytest.raises(ValueError, match=message):
        pdejax.load_pretrained(tmp_path / "weights.npz")


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.pth", lambda path: path.write_bytes(b"\x80\x04N."), "is a pickle, which can run code"),
        ("a.npz", lambda path: np.savez(path, w=np.array([{}])), "holds no plain tensors"),
        ("a.npz", lambda path: np.savez(path, w=np.zeros(3)), "no network that pdejax knows"),
        ("a.safetensors", lambda path: path.write_text("version https://git-lfs"), "is damaged"),
        ("a.safetensors", lambda path: None, "There is no file"),
    ],
)
def test_a_file_that_is_no_checkpoint_is_refused(name, write, message, tmp_path):
    write(tmp_path / name)
    with pytest.raises(ValueError, match=message):
        pdejax.load_pretrained(tmp_path / name)


def test_without_a_network_the_error_says_how_to_give_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(
        OSError, match=r"copy model\.safetensors.* into a folder, and give its path"
    ):
        pdejax.load_pretrained(RESNET18)
    with pytest.raises(ValueError, match="is not a run folder"):
        pdejax.evaluate("runs_that_are_elsewhere/heat")


@pytest.mark.filterwarnings("ignore:No config gives")
def test_fine_tuning_fits_a_new_head_and_needs_the_weights_no_more(state, tmp_path, capsys):
    data, path, folder = write_photographs(tmp_path / "data"), tmp_path / "w.npz", tmp_path / "run"
    np.savez(path, **state)
    options = {"method": "natural", "epochs": 1, "learning_rate": 1e-9, "freeze_statistics": True}
    trained = pdejax.train(data, init=path, workdir=folder, augment=False, **options)
    config, test = Run.open(folder).config, pdejax.load_dataset(data, image_size=32).test
    assert (config.model, config.image_size, config.stage.optimizer) == ("resnet20", 32, "adam")
    assert (trained.classifier(test.inputs).argmax(1) == test.labels).mean() > 0.9
    stem = state["conv1.weight"].transpose(2, 3, 1, 0)
    np.testing.assert_allclose(trained.params["stem"]["kernel"], stem, atol=1e-6)

    with pytest.raises(ValueError, match="has the model resnet20, not resnet8"):
        pdejax.train(data, init=path, model="resnet8", method="natural")
    assert main(["predict", f"--model={path}", str(data / "val")]) == 0
    assert capsys.readouterr().out.count("\n") == 13
    path.unlink()
    assert pdejax.train(data, workdir=folder, method="natural").history == trained.history
    again = pdejax.train(data, init=folder, workdir=tmp_path / "again", augment=False, **options)
    assert Run.open(tmp_path / "again").config.stage == config.stage
    assert again.classifier.network.input_shape == (32, 32, 3)
