"""Everything that is waiting for a GPU or a TPU, in slices of ten minutes.

    python -m experiments.accelerator --data=cifar10 --workdir=runs/accelerator

It checks the device against the CPU, benchmarks it beside PyTorch, and then trains the rows of the
two papers at their own scale, ResNet-20 first. Run the same command again until it says that all is
done. Each task leaves its output in NAME.txt, and the papers' rows add to records.jsonl. A task
that fails stops the slice and leaves NAME.failed; the next slice skips it, until you delete that.
"""

import dataclasses
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from pdejax._util import checks
from pdejax._util.options import option
from pdejax.cli import flags, program, training_flags

_SECONDS_TO_SAVE = 30


@dataclasses.dataclass(frozen=True)
class Options:
    workdir: str = option("runs/accelerator", "For the runs, the outputs and the records.")
    minutes: float = option(10.0, "The length of a slice, saving included.", check=checks.positive)
    rehearse: bool = option(False, "Shrink every task, so that a CPU gets through them.")


class Task(NamedTuple):
    """`arguments` are Python's. A task that `resumes` keeps what it has done when it is stopped."""

    name: str
    arguments: list[str]
    resumes: bool = True


def tasks(data: str, folder: Path, rehearse: bool) -> list[Task]:
    def command(module: str, real: str, rehearsal: str) -> list[str]:
        return ["-m", module, *real.split(), *(rehearsal.split() if rehearse else ())]

    source = [f"--data={data}"]
    kept = [*source, f"--workdir={folder / 'runs'}", f"--record={folder / 'records.jsonl'}"]
    short = "--epochs=0.0005 --batch_size=8"
    brief = f"{short} --base_epochs=0.0005 --base_batch_size=8 --audit=quick --num_examples=8"

    def heat_row(number: int) -> Task:
        arguments = command("experiments.cifar", f"--rows={number}", brief)
        return Task(f"heat_row{number}", arguments + kept)

    agreement = command("benchmarks.agreement", "", "--num_examples=8 --epochs=0.1")
    tiny = "--steps=1 --rounds=1 --batch_size=8 --torch_modes=eager"
    pde_plus = command("experiments.corruptions", "--preset=paper", f"{short} --num_corrupted=8")
    return [
        Task("agreement", agreement + source, resumes=False),
        Task("benchmark", command("benchmarks.accelerator", "", tiny), resumes=False),
        *map(heat_row, (2,) if rehearse else (2, 1, 3)),
        Task("pde_plus", pde_plus + kept),
        *map(heat_row, () if rehearse else range(4, 10)),
    ]


def run_slice(planned: list[Task], folder: Path, seconds: float) -> list[str]:
    """Works through the tasks for at most `seconds`, and returns the names of those left."""
    folder.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + seconds
    ended = {path.stem for kind in ("*.txt", "*.failed") for path in folder.glob(kind)}
    waiting = [task for task in planned if task.name not in ended]
    for number, task in enumerate(waiting):
        print(task.name, file=sys.stderr, flush=True)
        output = folder / f"{task.name}.partial"
        status = _run_until(task, output, deadline)
        if status is None and (task.resumes or number > 0):
            return [later.name for later in waiting[number:]]
        print(output.read_text("utf-8"), flush=True)
        kept = output.rename(output.with_suffix(".txt" if status == 0 else ".failed"))
        if status != 0:
            cause = "does not fit in one slice; raise --minutes" if status is None else "failed"
            raise ValueError(f"{task.name} {cause}. It is skipped until you delete {kept}.")
    return []


def _run_until(task: Task, output: Path, deadline: float) -> int | None:
    """The task's exit status, or None if it had to be stopped."""
    command, environment = [sys.executable, *task.arguments], os.environ | {"PYTHONUTF8": "1"}
    with output.open("wb") as file:
        process = subprocess.Popen(command, stdout=file, env=environment, start_new_session=True)
    try:
        return process.wait(max(0, deadline - time.monotonic()))
    except subprocess.TimeoutExpired:
        return None
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGTERM)  # Training saves a checkpoint, and exits.
            try:
                process.wait(_SECONDS_TO_SAVE)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)


def work(given: dict[str, Any]) -> None:
    flags.require(given, "data")
    chosen: Options = flags.take(Options, given)
    if chosen.minutes < 1:
        raise ValueError(f"--minutes must be at least 1, got {chosen.minutes:g}.")
    folder = Path(chosen.workdir).expanduser() / ("rehearsal" if chosen.rehearse else "")
    planned = tasks(given["data"], folder, chosen.rehearse)
    if left := run_slice(planned, folder, 60 * chosen.minutes - _SECONDS_TO_SAVE):
        print(f"The slice is over. The same command goes on with: {', '.join(left)}.")
    elif failed := sorted(path.stem for path in folder.glob("*.failed")):
        raise ValueError(f"All tasks have run, but these failed: {', '.join(failed)}.")
    else:
        print(f"All is done. The outputs are in {folder}.")


if __name__ == "__main__":
    sys.exit(program.run(work, __doc__, {"Flags": [training_flags.DATA, *flags.flags_of(Options)]}))
