"""The slices of `experiments.accelerator`, on tasks that stand in for the real ones."""

import numpy as np
import pytest

from benchmarks import agreement
from experiments import accelerator, cifar, corruptions
from experiments.accelerator import Task, run_slice
from pdejax.cli import flags

# It waits to be stopped and then saves, as training does. The next time it finishes.
RESUMING = """
import pathlib, signal, sys, time
saved = pathlib.Path(sys.argv[1])
if not saved.exists():
    signal.signal(signal.SIGTERM, lambda *_: (saved.touch(), sys.exit(143)))
    time.sleep(600)
print("resumed")
"""


def printing(name):
    return Task(name, ["-c", f"print('{name} ran')"])


def test_a_slice_stops_its_task_and_the_next_goes_on(tmp_path, capsys):
    long = Task("long", ["-c", RESUMING, str(tmp_path / "saved")])
    planned = [printing("first"), long, printing("last")]
    assert run_slice(planned, tmp_path, 4) == ["long", "last"]
    assert run_slice(planned, tmp_path, 60) == []
    assert capsys.readouterr().out.split() == ["first", "ran", "resumed", "last", "ran"]
    assert (tmp_path / "long.txt").read_text() == "resumed\n"


@pytest.mark.parametrize(
    ("code", "seconds", "cause"),
    [("exit(1)", 60, "failed"), ("import time; time.sleep(600)", 0.2, "raise --minutes")],
)
def test_a_failure_stops_one_slice_and_not_the_next(code, seconds, cause, tmp_path):
    planned = [Task("bad", ["-c", code], resumes=False), printing("good")]
    with pytest.raises(ValueError, match=f"{cause}.*bad.failed"):
        run_slice(planned, tmp_path, seconds)
    assert not (tmp_path / "good.txt").exists()
    assert run_slice(planned, tmp_path, 60) == []
    assert (tmp_path / "good.txt").exists()


@pytest.mark.parametrize("rehearse", [False, True])
def test_the_experiments_take_the_flags_that_they_are_given(rehearse, tmp_path):
    known = {"experiments.cifar": cifar.FLAGS, "experiments.corruptions": corruptions.FLAGS}
    rows = [
        flags.parse(task.arguments[2:], known[task.arguments[1]]).get("rows")
        for task in accelerator.tasks("cifar10", tmp_path, rehearse)[2:]
    ]
    assert rows[0] == ("2",)
    assert len(set(rows)) == (2 if rehearse else 10)


def test_a_device_that_disagrees_is_named():
    reference = {name: np.ones(4) for name in agreement._ALLOWED}
    wrong = reference | {"Logits": np.full(4, 1.001), "Certified radii": np.full(4, np.nan)}
    assert agreement.compare(reference, [reference, reference])[1] == []
    assert agreement.compare(reference, [reference, wrong])[1] == ["Certified radii"]
    assert agreement.compare(reference, [wrong, reference])[1] == ["Logits", "Certified radii"]
