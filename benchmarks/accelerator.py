"""The paper's heat step on one accelerator, beside PyTorch's, in float32 and in bfloat16.

    python -m benchmarks.accelerator

It needs no data, and of the peers only PyTorch. Without an accelerator it runs on the CPU, slowly.
"""

import dataclasses
import sys
from typing import Any

from benchmarks import problems, report
from benchmarks.harness import Side, race
from pdejax._util import checks
from pdejax._util.options import option
from pdejax.cli import flags, program

_PAPER_STEPS = 200 * (50_000 // 128)


@dataclasses.dataclass(frozen=True)
class Options:
    steps: int = option(100, "Steps in a round.", check=checks.count)
    rounds: int = option(5, "Timed rounds, after the warm-up.", check=checks.count)
    batch_size: int = option(128, "The paper has 128.", check=checks.count)
    torch_modes: tuple[str, ...] = option(("eager", "compiled"), "Or 'none', as on a TPU.")


def work(given: dict[str, Any]) -> None:
    chosen: Options = flags.take(Options, given)
    report.keep_off_accelerators()
    sides = {}
    for name, half in (("float32", False), ("bfloat16", True)):
        sides[f"pdejax, {name}"] = Side("ours.step", {"bfloat16": half})
        for mode in chosen.torch_modes:
            checks.choice("torch_modes", mode, ("eager", "compiled", "none"))
            if mode != "none":
                options = {"mode": mode, "bfloat16": half}
                sides[f"PyTorch, {mode}, {name}"] = Side("torch_steps.step", options)
    sizes: dict[str, Any] = {"batch_size": chosen.batch_size, "steps": chosen.steps}
    problem = problems.training(problems.random_images(50_000), "heat", None, **sizes)
    # At fresh weights, rounding to bfloat16 turns the first layer's gradient by a good part.
    found = race(sides, problem, chosen.rounds, tolerance=0.5)
    print(report.timings("Heat step, ResNet-20", found, chosen.steps), end="\n\n")
    for name, timing in found.items():
        minutes = timing.median / chosen.steps * _PAPER_STEPS / 60
        print(f"{name}, on {timing.device}: {minutes:,.1f} minutes for 200 epochs of such steps.")


if __name__ == "__main__":
    sys.exit(program.run(work, __doc__, {"Flags": flags.flags_of(Options)}))
