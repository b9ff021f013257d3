"""The accuracy that the docs state for the presets."""

import json
import subprocess
import sys
import time

import numpy as np
import pytest

pytestmark = pytest.mark.slow


def train(workdir, *flags):
    began = time.monotonic()
    command = [sys.executable, "-m", "pdejax", "train", "--method=heat", f"--workdir={workdir}"]
    subprocess.run([*command, *flags], check=True)
    print(f"{time.monotonic() - began:.0f} s")
    return json.loads((workdir / "results.json").read_text())


def test_half_moon(tmp_path):
    found = [train(tmp_path / str(seed), "--data=moons", f"--seed={seed}") for seed in range(5)]
    assert np.mean([results["clean_accuracy"] for results in found]) >= 0.89
    assert np.mean([results["pgd_accuracy"] for results in found]) >= 0.72


def test_quick_cifar10(shared, tmp_path):
    found = train(tmp_path, f"--data={shared / 'data' / 'cifar-10-batches-bin'}", "--preset=quick")
    assert (found["clean"]["num_examples"], found["pgd"]["num_examples"]) == (10_000, 1000)
    assert found["clean_accuracy"] >= 0.68
    assert found["pgd_accuracy"] >= 0.15
