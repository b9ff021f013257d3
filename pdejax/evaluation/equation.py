"""Does a trained network solve its equation? Its distance from the sampled solution."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax

from pdejax._util import chunking, devices
from pdejax._util.progress import progress_bar
from pdejax.data.dataset import as_float
from pdejax.data.units import in_units
from pdejax.evaluation.evaluation import Evaluation
from pdejax.evaluation.measurements import Measurement, measurement
from pdejax.evaluation.times import SHARES_OF_TIME
from pdejax.methods.evolution import Evolution
from pdejax.models.classifier import Classifier
from pdejax.pde.probes import Estimate
from pdejax.pde.solution import feynman_kac, solution_distance

_NUM_SAMPLES = 200


def distances_to_solution(
    evaluation: Evaluation,
    method: Evolution,
    base: Classifier,
    shares: Sequence[float] = SHARES_OF_TIME,
    num_examples: int = 200,
) -> list[Measurement]:
    """At these shares of T: `g(·, t)`, and the base network for scale, against the solution."""
    trained = evaluation.fn
    assert isinstance(trained, Classifier)
    if getattr(method, "output", None) == "logits":
        raise ValueError("--solution compares probabilities; this run's equation is on logits.")
    if evaluation.sample.trained_on is None:
        raise ValueError("--solution is measured on the run's own data; leave out --data.")
    sizes = evaluation.origin.facts.unit_sizes if evaluation.origin else None
    prepared = method.prepare(in_units(evaluation.sample.trained_on, sizes))
    equation, final_time = prepared.equation(base.network.input_shape), trained.network.final_time
    assert final_time is not None
    seed, examples = evaluation.seed, evaluation.split[:num_examples]
    x, row_keys = as_float(examples.inputs), jax.random.split(jax.random.key(seed), len(examples))
    per_device = chunking.choose_size(None, len(x), x[0].size)

    found = []
    for time in (share * final_time for share in shares):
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
            for fn in (trained.at_time(time), base)
        )
        correct = solution.value.argmax(1) == examples.labels
        settings = {"time": time, "num_samples": _NUM_SAMPLES, "seed": seed}
        record = measurement("solution", evaluation.split_name, correct, **settings)
        figures = dataclasses.asdict(network) | {"base_distance": unmoved.distance}
        found.append(record | {name: float(value) for name, value in figures.items()})
        evaluation.store(found[-1])
    return found


def _solve(
    shared: tuple[Classifier, dict[str, Any], float], x: jax.Array, row_keys: jax.Array
) -> Estimate:
    base, equation, time = shared
    return feynman_kac(
        lambda x: jax.nn.softmax(base(base.network.to_raw(x))),
        base.network.to_units(x),
        key=row_keys,
        time=time,
        num_samples=_NUM_SAMPLES,
        **equation,
    )
