"""Headlines, and folders or machines that are not as they should be."""

import json
import shutil

import filelock
import jax
import numpy as np
import pytest

from pdejax.cli import main
from pdejax.data.corruptions.constants import BENCHMARK
from pdejax.reporting import figures
from pdejax.runs import results
from pdejax.runs.folder import Run

BALL = {"norm": "linf", "epsilon": 0.2}


@pytest.fixture
def run(moons_run, tmp_path):
    return shutil.copytree(moons_run, tmp_path / "run")


def record(kind, count, accuracy, **settings):
    return {"kind": kind, "split": "test", "num_examples": count, "accuracy": accuracy} | {
        "settings": settings,
        "averaged": list(BENCHMARK),
    }


@pytest.mark.parametrize(
    ("audits", "headline"),
    [
        ([("quick", 1, 1000, 0.5), ("standard", 1, 500, 0.1)], 0.1),
        ([("quick", 1, 1000, 0.5), ("quick", 5, 500, 0.4)], 0.4),
        ([("standard", 1, 500, 0.3), ("standard", 1, 1000, 0.35), ("quick", 1, 10, 0.0)], 0.35),
    ],
)
def test_a_stronger_attacks_finding_is_never_hidden(audits, headline, run):
    for level, restarts, count, accuracy in audits:
        found = record("audit", count, accuracy, level=level, restarts=restarts, **BALL)
        results.store(Run.open(run), found, BALL)
    assert Run.open(run).results()["audited_accuracy"] == headline


def test_generated_corruptions_never_stand_in_for_measured_official_ones(run):
    for source, count, accuracy in [("files", 20, 0.7), ("generated", 1000, 0.6)]:
        results.store(Run.open(run), record("corruption", count, accuracy, source=source), BALL)
    assert Run.open(run).results()["corruption_accuracy"] == 0.7


@pytest.mark.parametrize(
    "command",
    [
        "export --workdir={0} --output={0}/config",
        "export --workdir={0} --output={0}/../run/checkpoints/main/model",
        "predict --workdir={0} {0}/new.npy --output={0}/metrics.jsonl",
        "compare {0} --output={0}/training",
    ],
)
def test_no_command_overwrites_a_file_of_a_run(command, run, capsys):
    np.save(run / "new.npy", np.zeros((1, 2)))
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    assert main(command.format(run).split()) == 1
    assert "belongs to the run" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in run.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("command", ["evaluate", "export"])
def test_a_file_of_weights_is_told_from_a_run(command, tmp_path, capsys):
    np.savez(tmp_path / "weights.npz", w=np.zeros(3))
    assert main([command, f"--workdir={tmp_path / 'weights.npz'}"]) == 1
    said = capsys.readouterr().err
    assert ("is a file" in said, "--model=package.module:factory" in said) == (True, True)


def test_blank_lines_in_the_log_are_skipped(run):
    before, path = Run.open(run).metrics(), run / "metrics.jsonl"
    path.write_text(path.read_text().replace("\n", "\n\n \r\n"))
    assert Run.open(run).metrics() == before


def without_a_shape(text):
    record = json.loads(text)
    return json.dumps(record | {"data": record["data"] | {"input_shape": None}})


@pytest.mark.parametrize(
    ("name", "change", "remedy"),
    [
        ("metrics.jsonl", lambda text: text + '{"note": "mine"}\n', "Delete that line"),
        ("metrics.jsonl", lambda text: "[1]\n" + text, "Line 1 of"),
        ("results.json", lambda text: "", "You can delete it"),
        ("results.json", lambda text: '{"measurements": [{}]}', "You can delete it"),
        ("config.json", without_a_shape, "Do not delete it"),
    ],
)
def test_a_damaged_file_is_named_with_the_way_out(name, change, remedy, run, capsys):
    path = run / name
    path.write_text(change(path.read_text() if path.exists() else ""))
    assert main(["evaluate", f"--workdir={run}", "--audit=none"]) == 1
    said = capsys.readouterr().err
    assert (str(path) in said, remedy in said, said.count("\n")) == (True, True, 1)


def test_a_stale_lock_is_named_where_the_system_cannot_free_it(run, monkeypatch, capsys):
    monkeypatch.setattr(filelock, "FileLock", filelock.SoftFileLock)  # As where flock is missing.
    (run / ".lock").touch()
    command = ["evaluate", f"--workdir={run}", "--audit=none"]
    assert main(command) == 1
    assert f"delete {run / '.lock'}" in capsys.readouterr().err
    (run / ".lock").unlink()
    assert main(command) == 0


@pytest.mark.parametrize(
    "allocate",
    [lambda: np.zeros(2**55, np.uint8), lambda: jax.numpy.zeros(2**50).block_until_ready()],
)
def test_running_out_of_memory_gets_one_line_with_the_flag(allocate, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("pdejax.training.runner.run_steps", lambda *_: allocate())
    assert main(["train", "--data=moons", "--method=natural", f"--workdir={tmp_path}"]) == 1
    last = capsys.readouterr().err.splitlines()[-1]
    assert (last.startswith("error: Out of memory"), "--batch_size" in last) == (True, True)


def test_a_heat_map_has_a_fixed_scale_and_its_bar():
    figure = figures.heat_map(np.array([[12.0, 39.0]]), ["fog"], ["1", "2"])
    (image,) = figure.axes[0].images
    assert (image.get_clim(), image.colorbar is not None) == ((0, 100), True)
