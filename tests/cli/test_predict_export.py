import csv
import dataclasses
import io
import json
import subprocess
import sys

import jax
import numpy as np
import pytest
from PIL import Image

import pdejax
from pdejax.cli import main
from pdejax.methods import METHODS
from pdejax.models import Builtin
from pdejax.models.classifier import Classifier
from pdejax.runs.export import serialise
from pdejax.runs.presets import make_config
from pdejax.runs.train import train
from tests.support import normal, uniform

NAMES = np.array(["=SUM(A1)", "$x_"])


def predicted(capsys, folder, *arguments):
    assert main(["predict", f"--workdir={folder}", *map(str, arguments)]) == 0
    return list(csv.DictReader(io.StringIO(capsys.readouterr().out)))


@pytest.fixture(scope="module")
def table_run(tmp_path_factory):
    """On a user's table, far from the origin and in units of a thousand."""
    folder, x = tmp_path_factory.mktemp("table"), 1000 * np.asarray(normal(0, 90, 2)) + 5000
    lines = [f"{a:.1f},{NAMES[int(a > 5000)]},{b:.1f}\n" for a, b in x]
    (folder / "t.csv").write_text("@width,kind,height\n" + "".join(lines))
    flags = [f"--data={folder / 't.csv'}", "--label_column=kind", f"--workdir={folder / 'run'}"]
    assert main(["train", *flags, "--method=gaussian", "--epochs=60", "--audit=none"]) == 0
    return folder / "run"


def test_a_table_trains_at_its_own_scale_and_predicts_by_column_name(table_run, tmp_path, capsys):
    results = json.loads((table_run / "results.json").read_text())
    assert results["clean_accuracy"] > results["pgd_accuracy"] > 0.5
    assert main(["evaluate", f"--workdir={table_run}", "--audit=none"]) == 0
    assert "ℓ∞ 0.25 dev" in capsys.readouterr().out

    (tmp_path / "new.csv").write_text("Height;note;@width\n3000,5;x;7000\n\n7000;y;3000\n")
    np.save(tmp_path / "new.npy", [[7000, 3000.5], [3000, 7000]])
    rows = predicted(
        capsys, table_run, "--probabilities", tmp_path / "new.csv", tmp_path / "new.npy"
    )
    assert [row["label"] for row in rows] == ["$x_", "'=SUM(A1)"] * 2
    assert rows[1]["input"].endswith("new.csv:4")
    expected = jax.nn.softmax(pdejax.load_model(table_run)(np.load(tmp_path / "new.npy")))
    np.testing.assert_allclose(
        [float(row["p($x_)"]) for row in rows[:2]], expected[:, 0], atol=1e-5
    )

    for text, message in [
        ("height,wide\n1,2\n", "no columns named '@width'"),
        ("7,1.5,2.5\n", "3 columns, and the model takes 2"),
    ]:
        (tmp_path / "new.csv").write_text(text)
        assert main(["predict", f"--workdir={table_run}", str(tmp_path / "new.csv")]) == 1
        assert message in capsys.readouterr().err


def test_bytes_are_scaled_as_the_training_images_were_or_refused(key):
    network, images = Builtin("mlp", (2, 2, 1), 2), np.full((1, 2, 2, 1), 200, np.uint8)
    networks = (dataclasses.replace(network, bounds=bounds) for bounds in ((0, 255), (-1, 1)))
    wide, signed = (Classifier(network.init(key), each) for each in networks)
    np.testing.assert_array_equal(wide(images), wide(np.float32(images)))
    with pytest.raises(TypeError, match="scaled as its training images"):
        signed(images)


def test_image_files_of_any_size_and_mode_are_labelled(tmp_path, capsys):
    for name, level in (("dark", 40), ("light", 200)):
        (tmp_path / "data" / name).mkdir(parents=True)
        for i in range(10):
            Image.new("RGB", (4, 4), (level + i,) * 3).save(tmp_path / "data" / name / f"{i}.png")
    dataset, plain = pdejax.load_dataset(tmp_path / "data"), {"augment": False, "epochs": 20}
    config = make_config(
        dataset, data="x", method="natural", model="mlp", learning_rate=0.01, **plain
    )
    train(config, dataset, tmp_path / "run")
    Image.new("L", (30, 9), 210).save(tmp_path / "new.JPG")
    rows = predicted(capsys, tmp_path / "run", tmp_path / "new.JPG", tmp_path / "data" / "dark")
    assert [row["label"] for row in rows] == ["light", *["dark"] * 10]


def test_a_process_without_pdejax_gets_the_same_logits(table_run, tmp_path):
    assert main(["export", f"--workdir={table_run}", f"--output={tmp_path / 'model.jax'}"]) == 0
    script = """
import pathlib, sys
sys.modules["pdejax"] = sys.modules["flax"] = None
import jax, numpy as np
model = jax.export.deserialize(bytearray(pathlib.Path("model.jax").read_bytes()))
x = np.load("x.npy")
np.save("logits.npy", np.concatenate([model.call(x[:1]), model.call(x[1:])]))
"""
    np.save(tmp_path / "x.npy", x := 1000 * normal(1, 7, 2) + 5000)
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    expected = pdejax.load_model(table_run)(x)
    np.testing.assert_allclose(np.load(tmp_path / "logits.npy"), expected, atol=1e-5)
    about = json.loads((tmp_path / "model.jax.json").read_text())
    assert (about["class_names"], about["feature_names"]) == (sorted(NAMES), ["@width", "height"])


@pytest.mark.slow
def test_a_random_resnet_exports_with_its_gradient(key):
    network = METHODS["pde_plus"]().adapt(Builtin("resnet8", (6, 6, 3), 3, bounds=(0, 1)))
    fn, x = Classifier(network.init(key), network, num_draws=2), uniform(0, 3, 6, 6, 3)
    exported = jax.export.deserialize(serialise(fn))
    assert set(exported.platforms) == {"cpu", "cuda", "tpu"}
    found, expected = (
        jax.jit(jax.value_and_grad(lambda x, f=f: f(x)[:, 0].sum()))(x) for f in (exported.call, fn)
    )
    np.testing.assert_allclose(found[0], expected[0], rtol=1e-5)
    np.testing.assert_allclose(found[1], expected[1], atol=1e-5)
