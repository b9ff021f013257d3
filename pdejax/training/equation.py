"""Does a trained network solve its equation? Its distance from the sampled solution."""

import dataclasses
from typing import Any

import jax

from pdejax._util import chunking, devices
from pdejax._util.progress import progress_bar
from pdejax.data.dataset import as_float
from pdejax.methods import name_of
from pdejax.pde.probes import Estimate
from pdejax.pde.solution import feynman_kac, solution_distance
from pdejax.training import results
from pdejax.training.classifier import Classifier, restore
from pdejax.training.evaluation import Evaluation

_SHARES_OF_TIME = (0, 0.01, 0.1, 0.5, 1)
_NUM_EXAMPLES, _NUM_SAMPLES = 200, 200


def distances_to_solution(evaluation: Evaluation) -> list[results.Measurement]:
    """For several t: `g(·, t)`, and the base network for scale, against `T_t` of the base."""
    method, final_time = evaluation.run.config.method, evaluation.fn.network.final_time
    equation = method.equation(method.prepare(evaluation.train))
    if equation is None or final_time is None:
        raise ValueError(f"--method={name_of(method)} trains no equation; leave out --solution.")
    if evaluation.run.config.flat().get("output") == "logits":
        raise ValueError("--solution compares probabilities; this run's equation is on logits.")
    seed = evaluation.seed
    base, examples = restore(evaluation.run, "base"), evaluation.split[:_NUM_EXAMPLES]
    x, row_keys = as_float(examples.inputs), jax.random.split(jax.random.key(seed), len(examples))
    per_device = chunking.choose_size(None, len(x), x[0].size)

    found = []
    for time in (share * final_time for share in _SHARES_OF_TIME):
        with progress_bar(f"solution at t = {time:g}", len(x), "example", leave=False) as bar:
            solution = devices.run_in_batches(
                _solve,
                (base, equation, time),
                x,
                row_keys,
                per_device=per_device,
                on_batch=bar.update,
            )
        network, unmoved = (
            solution_distance(jax.nn.softmax(fn(x)), solution)
            for fn in (evaluation.fn.at_time(time), base)
        )
        correct = solution.value.argmax(1) == examples.labels
        settings = {"time": time, "num_samples": _NUM_SAMPLES, "seed": seed}
        record = results.measurement("solution", evaluation.split_name, correct, **settings)
        figures = dataclasses.asdict(network) | {"base_distance": unmoved.distance}
        found.append(record | {name: float(value) for name, value in figures.items()})
        evaluation.store(found[-1])
    return found


def _solve(
    shared: tuple[Classifier, dict[str, Any], float], x: jax.Array, row_keys: jax.Array
) -> Estimate:
    base, equation, time = shared
    return feynman_kac(
        lambda x: jax.nn.softmax(base(x)),
        x,
        key=row_keys,
        time=time,
        num_samples=_NUM_SAMPLES,
        **equation,
    )
