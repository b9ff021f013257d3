"""The options of `pdejax.evaluate` that say what to measure."""

import dataclasses
from typing import Any

from pdejax._util import options as _options
from pdejax._util.options import option
from pdejax.evaluation.sample import SPLITS
from pdejax.robustness.suite import LEVELS


@dataclasses.dataclass(frozen=True)
class Request:
    """What to measure, beyond the options of the attacks, the certificate and the corruptions."""

    split: str | None = option(
        None,
        "The examples to measure on. By default a run's validation set if it has one, and else "
        "the test set.",
        choices=SPLITS,
    )
    audit: str = option(
        "quick",
        "The audit's level: 'standard' has AutoAttack's budgets, 'adaptive' is as strong at a "
        "fraction of the cost, and 'quick' is for tuning.",
        choices=(*LEVELS, "none"),
    )
    seed: int = option(0, "Seeds the attacks, the votes and the corruptions.", check=_options.seed)
    num_draws: int | None = option(
        None,
        "Draws of a random network in each prediction and gradient; 0 turns its noise off. By "
        "default 0 for pde_plus, and else 20.",
        check=_options.natural_number,
    )
    time: float | None = option(
        None, "The t at which a network with a time input classifies. By default its final time."
    )
    times: tuple[float, ...] | None = option(
        None,
        "Also measure at each of these times, and draw the accuracy against t. By default, six "
        "times for feynman_kac without --time; 'none' turns that off.",
    )
    class_names: Any = option(
        None,
        "What the logits of a model from elsewhere stand for, in order: names with commas between "
        "them, or a file with one on each line. The data's classes are matched to these.",
    )
    per_class: bool = option(
        False, "Also print the accuracy of each class, as tables do by default."
    )
    curve: bool = option(False, "Also measure from no radius up to twice --epsilon.")
    certify: bool = option(False, "Certify the smoothed classifier. Each of its flags implies it.")
    solution: bool = option(False, "Also measure how far the network is from solving its equation.")
    baseline: str | None = option(None, "A run on the same data, whose errors mCE is a ratio to.")
    output: str | None = option(
        None, "A folder for the figures, the result of each example and the adversarial examples."
    )
