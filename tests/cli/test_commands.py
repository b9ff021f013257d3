import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import pdejax
from pdejax.cli import main
from tests.support import ROOT

TRAIN = ["train", "--data=moons", "--method=heat", "--epochs=20", "--base_epochs=20"]


def results(folder):
    return json.loads((folder / "results.json").read_text())


@pytest.mark.slow
def test_train_in_a_process_of_its_own_then_evaluate(tmp_path, capsys):
    command = [sys.executable, "-m", "pdejax", *TRAIN, "--workdir=run"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    folder, test = tmp_path / "run", pdejax.load_dataset("moons").test
    assert all(line.startswith("|") for line in done.stdout.splitlines())
    assert "warn" not in done.stderr.lower()
    files = {"config.json", "metrics.jsonl", "checkpoints", "results.json", "boundary.png"}
    assert {path.name for path in folder.glob("[!.]*")} == files | {
        "training.png",
        "adversarial.png",
    }

    fn, before = pdejax.load_model(folder), results(folder)
    options = {"epsilon": 0.2, "step_size": 0.01, "num_steps": 20, "bounds": None}
    attacked = pdejax.pgd(fn, test.inputs, test.labels, **options)
    clean, robust = (np.asarray(fn(x)).argmax(1) == test.labels for x in (test.inputs, attacked))
    assert before["clean_accuracy"] == clean.mean()
    assert before["pgd_accuracy"] == pytest.approx((clean & robust).mean(), abs=0.001)
    assert before["versions"]["pdejax"] == pdejax.__version__

    assert main(["evaluate", f"--workdir={folder}", "--epsilon=1/10", "--norm=l2"]) == 0
    assert "PGD-20, ℓ2 0.1" in capsys.readouterr().out
    after = results(folder)
    assert after["pgd"] == before["pgd"]
    assert [m["settings"]["epsilon"] for m in after["measurements"] if m["kind"] == "pgd"] == [
        0.2,
        0.1,
    ]


@pytest.mark.slow
def test_images_train_and_their_data_may_move(tiny_cifar, tmp_path, capsys):
    data, workdir = shutil.copytree(tiny_cifar, tmp_path / "data"), f"--workdir={tmp_path / 'run'}"
    short = ["--batch_size=20", "--group_size=5", "--epochs=8", "--learning_rate=0.05"]
    short.append("--audit=none")
    assert main(["train", f"--data={data}", "--method=natural", workdir, *short]) == 0
    assert results(tmp_path / "run")["pgd"]["settings"] == {
        "norm": "linf",
        "epsilon": 4 / 255,
        "step_size": 1 / 255,
        "num_steps": 20,
    }
    fn, images = pdejax.load_model(tmp_path / "run"), pdejax.load_dataset(data).test.inputs
    np.testing.assert_allclose(fn(images), fn(images / 255), atol=1e-4)
    with pytest.raises(ValueError, match="Divide by 255"):
        fn(images.astype(float))

    moved = data.rename(tmp_path / "moved")
    for flags, message in [
        ([], "give its place with --data"),
        (["--data=moons"], "which the model lacks"),
        ([f"--data={moved}", "--epsilon=8"], "8/255"),
    ]:
        assert main(["evaluate", workdir, *flags]) == 1
        assert message in capsys.readouterr().err
    assert main(["evaluate", workdir, f"--data={moved}", "--epsilon=8/255"]) == 0
    assert "ℓ∞ 8/255" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--method=haet"], "Did you mean 'heat'"),
        (["--data=nowhere"], "no data set or path 'nowhere'"),
        (["--step=0"], "step must be positive"),
        (["--weight=nan"], "weight must be finite"),
        (["--weight=1/0"], "--weight takes NUMBER"),
        (["--seed=-1"], "seed must be at least 0"),
        (["--batch_size=1.5"], "--batch_size takes INTEGER"),
        (["--base_batch_size=501"], "more than the 500 training examples"),
        (["--group_size=7", "--batch_size=100"], "multiple of group_size"),
        (["--validation_size=500"], "lower validation_size"),
        (["--model=resnet20"], "needs images"),
        (["--method=natural"], "--base_epochs has no effect on --method=natural"),
        (["--wieght=1"], "Unknown command line flag 'wieght'"),
        (["stray"], "Unexpected argument 'stray'"),
        (["--workdir="], "Missing --workdir"),
    ],
)
def test_a_mistake_gets_one_line_and_makes_no_folder(arguments, message, tmp_path, capsys):
    assert main([*TRAIN, f"--workdir={tmp_path / 'run'}", *arguments]) == 1
    output, errors = capsys.readouterr()
    assert message in errors
    assert (output, errors.count("\n"), list(tmp_path.iterdir())) == ("", 1, [])


@pytest.mark.parametrize("epsilon", ["-1", "nan", "inf"])
def test_a_bad_radius_is_refused(epsilon, moons_run, capsys):
    assert main(["evaluate", f"--workdir={moons_run}", f"--epsilon={epsilon}"]) == 1
    assert "epsilon must be finite and not negative" in capsys.readouterr().err


def test_help_lists_commands_and_flags(capsys):
    assert main([]) == main(["train", "--help"]) == main(["evaluate", "-h"]) == 0
    shown = capsys.readouterr().out
    assert all(text in shown for text in ("evaluate", "--base_epochs=", "--norm=linf|l2"))
    assert main(["tarin"]) == 1


def test_importing_changes_nothing_and_loads_nothing_heavy():
    script = """
import sys, jax
from absl import flags, logging  # Every absl program has the flags of its logging.
before = dict(jax.config.values), set(flags.FLAGS)
import pdejax
HEAVY = {"DiffusionBlock", "Method", "Model", "corrupt", "evaluate", "load_dataset", "load_model"}
HEAVY |= {"load_pretrained", "method_loss", "train", "trainer"}
for name in set(pdejax.__all__) - HEAVY:
    getattr(pdejax, name)
assert before == (dict(jax.config.values), set(flags.FLAGS))
assert not {"orbax", "flax", "tensorflow_datasets", "matplotlib"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 3)  # Fails once the backend has started.
assert all(getattr(pdejax, name) for name in pdejax.__all__)
assert before[1] == set(flags.FLAGS)
assert not {"orbax", "tensorflow_datasets", "matplotlib", "equinox"} & set(sys.modules)
assert not {"pandas", "grain"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_help_does_not_wait_for_jax():
    script = "import sys; sys.modules['jax'] = None; from pdejax.cli import main; main(['--help'])"
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.startswith("Usage: pdejax"), done.stderr


def test_evaluate_audits_draws_curves_and_certifies(moons_run, tmp_path, capsys):
    folder = shutil.copytree(moons_run, tmp_path / "run")
    assert (
        main(["evaluate", f"--workdir={folder}", "--curve", "--num_samples=500", "--solution"]) == 0
    )
    shown, found = capsys.readouterr().out, results(folder)
    assert shown.index("audited (quick), ℓ∞ 0.2") < shown.index("PGD-20, ℓ∞ 0.2")
    assert 0.5 < found["audited_accuracy"] <= found["pgd_accuracy"] < found["clean_accuracy"]
    assert {path.stem for path in folder.glob("*.png")} == {"adversarial", "curve", "certified"}
    for kind in ("curve", "certified"):
        line = [
            m
            for m in found["measurements"]
            if m["kind"] == kind and m["settings"].get("attack") != "pgd"
        ]
        accuracies = [m["accuracy"] for m in line]
        assert accuracies == sorted(accuracies, reverse=True)
        assert accuracies[0] > 0.7 > accuracies[-1]
        assert all(m["interval"][0] <= m["accuracy"] < m["interval"][1] for m in line)
    first, *_, last = (m for m in found["measurements"] if m["kind"] == "solution")
    assert first["base_distance"] < 1e-3
    assert last["distance"] < last["base_distance"]

    assert main(["evaluate", f"--workdir={folder}", "--num_samples=5"]) == 1
    assert "The least that can is 10" in capsys.readouterr().err
