"""The evaluation of a run, with each figure kept in its `results.json`."""

import dataclasses
from typing import Any

from pdejax.data import Dataset
from pdejax.evaluation.attack_options import Attack
from pdejax.evaluation.evaluation import Evaluation
from pdejax.evaluation.measurements import Measurement, matching
from pdejax.evaluation.sample import select
from pdejax.models.classifier import Classifier
from pdejax.runs import results
from pdejax.runs.folder import Run
from pdejax.runs.loading import restore


class RunEvaluation(Evaluation):
    """Stores each figure as soon as it is known, unless `keep` is off or the run is unfinished."""

    fn: Classifier

    def __init__(
        self,
        run: Run,
        dataset: Dataset,
        seed: int = 0,
        num_draws: int | None = None,
        keep: bool = True,
        split: str | None = None,
    ) -> None:
        fn = restore(run, num_draws=num_draws)
        assert fn.origin is not None
        hint = f"{fn.origin.hint}, in another --workdir than {run.folder}"
        origin = dataclasses.replace(fn.origin, hint=hint)
        super().__init__(fn, select(dataset, origin, fn.network.num_classes, split), seed, origin)
        self.run, self._finished = run, run.is_finished()
        self._keeps = keep and self._finished

    def stored(self, kind: str, num_examples: int, **settings: Any) -> Measurement | None:
        wanted = {"kind": kind, "split": self.sample.name, "num_examples": num_examples}
        measurements = self.run.results().get("measurements", []) if self._finished else []
        return next(iter(matching(measurements, wanted | settings | self.model_settings)), None)

    def store(self, found: Measurement) -> None:
        if self._keeps:
            # The default ball follows from the run's own data, and other data leaves it as it is.
            is_own = self.sample.trained_on is not None
            usual = dataclasses.replace(self.sample.dataset, reading=self.run.config.reading)
            results.store(self.run, found, Attack().describe(usual) if is_own else None)
