"""Run folders that are old, moved, damaged or read-only."""

import errno
import json
import os
import shutil
import struct

import chex
import filelock
import jax
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

import pdejax
from pdejax.cli import main
from pdejax.runs.folder import Run
from tests.support import ROOT, train_moons

FIXTURE = ROOT / "tests" / "fixtures" / "format1"
TRAIN = [
    "train",
    "--data=moons",
    "--method=heat",
    "--epochs=20",
    "--base_epochs=20",
    "--audit=none",
]


def test_a_folder_of_format_1_opens_whole_and_resumes(tmp_path):
    """The fixture is never to be made anew: every release must open it. One device wrote it."""
    folder = shutil.copytree(FIXTURE / "run", tmp_path / "moved")
    expected = json.loads((FIXTURE / "expected.json").read_text())
    x, run = np.float32(expected["inputs"]), Run.open(folder)
    for stage in ("base", "main"):
        logits = pdejax.load_model(folder, stage=stage)(x)
        np.testing.assert_allclose(logits, expected[stage], atol=1e-4)
    assert (len(run.metrics()), run.results()["clean_accuracy"]) == (10, expected["clean_accuracy"])

    shutil.rmtree(folder / "checkpoints" / "main" / "5")
    assert (
        main([*expected["command"], f"--data={FIXTURE / 'data.npz'}", f"--workdir={folder}"]) == 0
    )
    np.testing.assert_allclose(pdejax.load_model(folder)(x), expected["main"], atol=1e-3)
    assert Run.open(folder).results()["pgd"]["settings"] == expected["pgd_settings"]


def flip_a_bit(checkpoint):
    path = max(checkpoint.rglob("*"), key=lambda path: path.stat().st_size)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "damage",
    [
        flip_a_bit,
        lambda path: shutil.rmtree(path / "weights"),
        lambda p: (p / "checksums.json").write_text(""),
    ],
)
def test_a_damaged_last_checkpoint_gives_way_to_the_one_before(damage, moons_run, tmp_path):
    folder = shutil.copytree(moons_run, tmp_path / "run")
    damage(folder / "checkpoints" / "main" / "100")
    with pytest.warns(UserWarning, match="is damaged; using step 0|unfinished") as said:
        pdejax.load_model(folder)
    assert "100 is damaged" in str(said[0].message)
    with pytest.warns(UserWarning, match="is damaged"):
        train_moons(folder)
    chex.assert_trees_all_close(
        *(jax.device_get(pdejax.load_model(f).weights) for f in (folder, moons_run)), atol=1e-6
    )
    assert (folder / "checkpoints" / "main" / "100.damaged").is_dir()

    for step in ("0", "100"):
        damage(folder / "checkpoints" / "main" / step)
    with pytest.raises(ValueError, match=r"Every checkpoint .* is damaged"):
        train_moons(folder)


def test_a_read_only_folder_is_evaluated_but_not_trained_in(moons_run, monkeypatch, capsys):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    def contents():
        return {path: path.stat().st_mtime_ns for path in moons_run.rglob("*")}

    # Permissions do not bind root, so the system's answers are imitated.
    monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
    monkeypatch.setattr(Run, "is_writable", lambda _: False)
    before = contents()
    assert main([*TRAIN, f"--workdir={moons_run}"]) == 1
    assert "Read-only file system. Nothing there was changed" in capsys.readouterr().err
    assert main(["evaluate", f"--workdir={moons_run}", "--audit=none"]) == 0
    output, errors = capsys.readouterr()
    assert ("| clean" in output, "nothing is stored" in errors, contents()) == (True, True, before)


def test_tensorboard_gets_what_the_log_has_and_the_lengths_are_printed(tmp_path, capsys):
    assert main([*TRAIN, f"--workdir={tmp_path}", "--tensorboard"]) == 0
    assert "bounds none, attacks at ℓ∞ 0.2, --diffusion=0.1, --step=0.1" in capsys.readouterr().err
    (path,), losses = (tmp_path / "tensorboard" / "main").iterdir(), {}
    data = path.read_bytes()
    while data:  # A record is its length, a checksum, the event and another checksum.
        (length,) = struct.unpack("<Q", data[:8])
        event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
        losses.update((event.step, v.simple_value) for v in event.summary.value if v.tag == "loss")
    logged = {m["step"]: m["loss"] for m in Run.open(tmp_path).metrics() if m["stage"] == "main"}
    assert losses == pytest.approx(logged)
