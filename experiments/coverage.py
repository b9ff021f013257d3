"""Question 2 of PDE+: does the learned diffusion cover shifts that it was not trained on?

    python -m experiments.coverage --workdir=runs/pde_plus/cifar10/seed0/pde_plus

For each diffusion block of a finished PDE+ run and each transform, it gives the mean change of the
features, |hᵃ − h|, over the mean noise scale g. Noise that covers a Gaussian change exactly gives
√(2/π) = 0.80, and more means too little noise. It writes coverage.md, .csv and .png to the run.
"""

import math
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from experiments import records
from pdejax._util import checks, devices, keys
from pdejax.api.inputs import evaluation_data
from pdejax.cli import flags, program
from pdejax.cli.flags import Flag
from pdejax.data.augment import SHIFTS
from pdejax.data.dataset import as_float
from pdejax.methods.pde_plus import PdePlus
from pdejax.models.classifier import Classifier
from pdejax.reporting import figures, tables
from pdejax.runs.evaluation import RunEvaluation
from pdejax.runs.folder import Run

EXACT = math.sqrt(2 / math.pi)


def _means(fn: Classifier, x: jax.Array, shifted: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`[B, blocks]`: each example's mean change of features, and its mean noise scale."""
    (features, scales), (moved, _) = fn.diffusion(x), fn.diffusion(shifted)
    changes = [abs(after - before) for after, before in zip(moved, features, strict=True)]
    change, scale = (
        jnp.stack([array.reshape(len(x), -1).mean(1) for array in arrays], 1)
        for arrays in (changes, scales)
    )
    return change, scale


def work(given: dict[str, Any]) -> None:
    flags.require(given, "workdir")
    checks.count("num_examples", count := given.get("num_examples", 1000))
    run = Run.open(given["workdir"])
    method = run.config.method
    if not isinstance(method, PdePlus) or method.placement == "none":
        raise ValueError(f"{run.folder} has no learned diffusion; train it with --method=pde_plus.")
    dataset = evaluation_data(given.get("data"), {}, run.config.origin(run.data))
    evaluation = RunEvaluation(run, dataset)
    inputs = jnp.asarray(evaluation.split[:count].inputs)
    row_keys = keys.per_example(jax.random.key(0), len(inputs))

    found = []
    for name in dict.fromkeys([method.view, *(SHIFTS if dataset.bounds == (0, 1) else ())]):
        shifted = (method.shift if name == method.view else SHIFTS[name])(row_keys, inputs)
        means = devices.run_in_batches(
            _means, evaluation.fn, as_float(inputs), shifted, per_device=8
        )
        change, scale = (mean.mean(0) for mean in means)
        title = name + (" (trained on)" if name == method.view else "")
        ratios = {f"Block {i}": round(float(r), 2) for i, r in enumerate(change / scale, 1)}
        found.append({"Transform": title} | ratios)

    caption = (
        f"Mean |hᵃ − h| over mean g, on {len(inputs):,} {evaluation.split_name} examples; "
        f"{EXACT:.2f} is exact coverage. Mean g: {', '.join(f'{g:.3f}' for g in scale)}."
    )
    tables.save(run.folder / "coverage", table := f"{tables.markdown(found)}\n\n{caption}", found)
    seeded = [row | {"Seed": run.config.seed} for row in found]
    records.Recorder(given.get("record")).save("coverage", seeded, caption, {})
    figure, ((axis,),) = figures.panels(1, 1, size=(6.4, 3.8))
    for title, *values in (record.values() for record in found):
        axis.plot(np.arange(len(values)) + 1, values, "o-", label=title)
    axis.axhline(EXACT, color="grey", linestyle="--", label="exact coverage")
    axis.set(xlabel="Diffusion block", xticks=np.arange(len(scale)) + 1, ylim=(0, None))
    axis.set_ylabel("Mean change of features ÷ mean g")
    figure.legend(loc="outside right center", fontsize=8)
    figures.save(figure, run.folder / "coverage.png")
    print(table)


FLAGS = {
    "The experiment": [
        Flag("workdir", str, "A finished run of --method=pde_plus."),
        Flag("data", str, "Where the run's data is now, if it has moved."),
        Flag("num_examples", int, "Take the first so many examples.", default=1000),
        records.FLAG,
    ]
}

if __name__ == "__main__":
    sys.exit(program.run(work, __doc__, FLAGS))
