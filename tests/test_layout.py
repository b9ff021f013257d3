"""The shape of the package."""

import dataclasses
import subprocess
import sys

import pytest

from pdejax._util.options import option
from pdejax.methods import METHODS
from pdejax.runs.config import option_names
from tests.support import ROOT


def test_imports_point_down():
    """setup.cfg lists the layers."""
    script = (
        "from importlinter.cli import lint_imports; raise SystemExit(lint_imports(no_cache=True))"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, "1 kept" in done.stdout) == (0, True), done.stdout + done.stderr


def test_a_methods_option_cannot_hide_one_of_the_stage(monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class Warm(METHODS["natural"]):
        warmup: float = option(0.0, "A ramp of its own.")

    monkeypatch.setitem(METHODS, "warm", Warm)
    with pytest.raises(TypeError, match="Two options are named 'warmup'"):
        option_names()
