"""Checks this machine's accelerator against its CPU: the step, the attacks and the certificates.

    python -m benchmarks.agreement --data=cifar10

The reference is the CPU with XLA's convolutions, at the highest precision. Without an accelerator,
the CPU's native kernels are checked in its place. The exit status is 1 if a check fails.
"""

import dataclasses
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import pdejax
from benchmarks import ours, problems, report
from pdejax._util import checks
from pdejax._util.losses import cross_entropy
from pdejax._util.options import option
from pdejax.cli import flags, program, training_flags
from pdejax.data import Split
from pdejax.data.dataset import as_float
from pdejax.models.classifier import Classifier
from pdejax.reporting import tables
from pdejax.robustness.verdicts import precise_logits

Figures = dict[str, np.ndarray]

# The relative ℓ2 distance from the reference that is allowed at the highest precision, and at the
# device's own. A ReLU that rounding turns on or off moves a gradient by far more than it moves a
# value, and an attack then takes another path. The votes are precise at either setting.
_ALLOWED = {
    "Logits": (1e-5, 2e-2),
    "Step, natural": (2e-2, 0.2),
    "Step, heat": (2e-2, 0.5),
    "Step, pde_plus": (2e-2, 0.2),
    "Losses after PGD-20": (2e-2, 5e-2),
    "Images that the audit breaks": (0.1, 0.1),
    "Certified radii": (1e-3, 1e-3),
}
_EPSILON, _GROUP = 1 / 255, 8


@dataclasses.dataclass(frozen=True)
class Options:
    num_examples: int = option(64, "Test images to attack.", check=checks.count)
    epochs: float = option(1.0, "Of the network that is attacked.", check=checks.positive)


def measure(fn: Classifier, test: Split, count: int, precision: str | None) -> Figures:
    """On the default device of a fresh process."""
    jax.config.update("jax_default_matmul_precision", precision)
    found = {}
    for method in ("natural", "heat", "pde_plus"):
        problem = problems.training(test, method, _GROUP, batch_size=2 * _GROUP)
        found[f"Step, {method}"] = ours.step(problem).first()
    x, labels, key = as_float(test.inputs[:count]), test.labels[:count], jax.random.key(0)
    attacked = pdejax.pgd(fn, x, labels, epsilon=_EPSILON, step_size=_EPSILON / 4, num_steps=20)
    audit = pdejax.audit(fn, x, labels, key=key, epsilon=_EPSILON, level="quick")
    certificate = pdejax.certify(fn, x[:8], key=key, noise_std=0.03, num_samples=500)
    found |= {
        "Logits": fn(x),
        "Losses after PGD-20": cross_entropy(fn(attacked), jnp.asarray(labels)),
        "Images that the audit breaks": (~audit.robust).sum(keepdims=True),
        "Certified radii": certificate.radius,
        "robust": audit.robust,
        "adversarial": audit.adversarial,
        "device": jax.devices()[0].device_kind,
    }
    return {name: np.asarray(value) for name, value in found.items()}


def _apart(environment: dict[str, str], *arguments: Any) -> Figures:
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, _prepare, (environment,)) as pool:
        return pool.submit(measure, *arguments).result()


def _prepare(environment: dict[str, str]) -> None:
    os.environ.update(environment)
    if "JAX_PLATFORMS" in environment:
        jax.config.update("jax_platforms", environment["JAX_PLATFORMS"])


def compare(reference: Figures, sides: list[Figures]) -> tuple[tables.Rows, list[str]]:
    """A table of the distances of the highest and the usual precision, and the failed checks."""
    rows, failed = [], []
    for name, limits in _ALLOWED.items():
        size = np.linalg.norm(reference[name])
        gaps = [np.linalg.norm(side[name] - reference[name]) / size for side in sides]
        cells = [f"{gap:.1e} of {limit:.0e}" for gap, limit in zip(gaps, limits, strict=True)]
        rows.append({"Check": name, "Highest precision": cells[0], "Usual precision": cells[1]})
        if not all(gap <= limit for gap, limit in zip(gaps, limits, strict=True)):
            failed.append(name)
    return rows, failed


def work(given: dict[str, Any]) -> None:
    flags.require(given, "data")
    chosen: Options = flags.take(Options, given)
    report.keep_off_accelerators()
    data = program.open_data(given)
    fn = pdejax.train(data, method="natural", epochs=chosen.epochs).classifier
    fn = Classifier(jax.device_get(fn.weights), fn.network)
    arguments = fn, data.test[: max(chosen.num_examples, 2 * _GROUP)], chosen.num_examples
    reference = _apart({"JAX_PLATFORMS": "cpu", "PDEJAX_KERNELS": "xla"}, *arguments, "highest")
    sides = [_apart({}, *arguments, precision) for precision in ("highest", None)]

    rows, failed = compare(reference, sides)
    labels, false = data.test.labels[: chosen.num_examples], 0
    for side in sides:
        standing = precise_logits(fn, jnp.asarray(side["adversarial"])).argmax(1) == labels
        false += int((standing & ~side["robust"]).sum())
    print(f"{sides[0]['device']} against {report.host()}\n\n{tables.markdown(rows)}\n")
    print("Each cell has the relative distance from the CPU's result, and the most allowed.")
    print(f"Errors of the device's audits that are no errors on the CPU: {false}.")
    if failed or false:
        raise ValueError(f"The device disagrees in: {', '.join(failed) or 'its verdicts'}.")


if __name__ == "__main__":
    sys.exit(program.run(work, __doc__, {"Flags": [training_flags.DATA, *flags.flags_of(Options)]}))
