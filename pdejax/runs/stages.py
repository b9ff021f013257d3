"""Turns a config into the training of its stages, with or without a folder."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from pdejax.data import Dataset, Split
from pdejax.data.dataset import Moments, hold_out, mixed_order
from pdejax.data.facts import DataFacts
from pdejax.data.scale import RAW
from pdejax.data.units import in_units, units_of
from pdejax.evaluation import monitor, scoring
from pdejax.evaluation.attack_options import Attack
from pdejax.methods import Method
from pdejax.methods.method import with_options
from pdejax.models import Builtin, Network, Weights, heads
from pdejax.models.classifier import Classifier
from pdejax.models.pretrained import Pretrained, is_pretrained, load_pretrained
from pdejax.models.transfer import copied_out, transferred
from pdejax.runs import items
from pdejax.runs.config import Config
from pdejax.runs.folder import Run
from pdejax.runs.loading import last_step
from pdejax.training import loop
from pdejax.training.journal import Journal
from pdejax.training.stage import Stage, class_weights
from pdejax.training.step import Trainer

_MONITOR_STEPS = 10  # Of the PGD attack on the validation set.
_HEAD_EXAMPLES, _HEAD_EXAMPLES_PER_CLASS = 2000, 10  # The larger number fits a new head.


class Stages:
    """A base stage, if the method needs one, and then the main stage."""

    def __init__(self, config: Config, dataset: Dataset, stored: DataFacts | None = None) -> None:
        """`stored` has what the run's folder knows of the data, if the run has begun."""
        self.config, self._dataset = config, dataset
        self._train, self._validation = hold_out(
            dataset.train, config.validation_size, config.data_seed
        )
        for prefix, stage in (("", config.stage), ("base_", config.base_stage)):
            if stage is not None and stage.batch_size > len(self._train):
                raise ValueError(
                    f"--{prefix}batch_size={stage.batch_size} is more than the {len(self._train)} "
                    "training examples; lower it."
                )
        facts = DataFacts.of(dataset, self._train, self._moments(stored))
        if stored is not None and stored.checksum == facts.checksum:
            columns: dict[str, Any] = {"encoding": stored.encoding, "unit_sizes": stored.unit_sizes}
            self._dataset = stored.measured_as(dataset)
        else:
            columns = {"unit_sizes": self._unit_sizes()}
        self.facts = dataclasses.replace(facts, **columns)

    def _unit_sizes(self) -> tuple[float, ...] | None:
        config = self.config
        dataset = dataclasses.replace(self._dataset, reading=config.reading)
        found = units_of(dataset, config.units, (config.method.ball or [None])[0])
        is_plain = config.custom_method and config.units == RAW and not found.rules
        return None if found.sizes is None or is_plain else tuple(found.sizes.tolist())

    def _moments(self, stored: DataFacts | None) -> Moments | None:
        """Weights from elsewhere expect their inputs normalised as they were there."""
        config = self.config
        if stored is None and is_pretrained(config.init):
            return self._pretrained.mean, self._pretrained.std
        lender = config.init or config.base_run
        known = stored or (Run.open(lender).data if lender else None)
        if known is None or known.input_shape[-1] != self._train.inputs.shape[-1]:
            return None
        return known.mean, known.std

    @functools.cached_property
    def _scored(self) -> Split:
        """The validation examples that are scored while a stage trains, in memory."""
        examples = self._validation[: monitor.SCORED].readable()
        return Split(np.asarray(examples.inputs), examples.labels)

    @property
    def names(self) -> list[str]:
        return ["main"] if self.config.base_stage is None else ["base", "main"]

    def check(self, name: str) -> None:
        """Meets the mistakes in what the user brought now, rather than after an earlier stage."""
        config = self.config
        if is_pretrained(config.init):
            self._check_pretrained()
        elif config.init:
            self._start(name, None)
        trainer = self._trainer(name, None)
        if config.has_own_model or config.custom_method or trainer.stage.has_own_optimizer:
            batch, key = self._train[: trainer.stage.batch_size], jax.random.key(0)
            if name == "main" and config.has_base:  # An untrained one stands in.
                base = config.network(self.facts, "base")
                trainer = self._trainer(name, Classifier(base.init(key), base))
            jax.eval_shape(
                lambda x, labels: trainer.step(
                    trainer.start(trainer.network.init(key)), x, labels, key
                ),
                jax.ShapeDtypeStruct(batch.inputs.shape, batch.inputs.dtype),
                batch.labels,
            )

    def fit(
        self, journal: Journal, base: Classifier | None, progress: bool, resumes: bool = False
    ) -> Classifier:
        """Trains the journal's stage. If it `resumes`, its first weights are not needed."""
        name, network = journal.name, self.config.network(self.facts, journal.name)
        trainer = self._trainer(name, base)
        weights = self._fresh(network, name) if resumes else self._start(name, base)
        start = dataclasses.replace(trainer.start(weights), network=network)  # Never in bfloat16.
        seed, validator = (self.config.seed, self._stream(name)), self._monitor(name, trainer)
        fn = loop.fit(trainer, start, self._train, seed, validator, journal, progress)
        return dataclasses.replace(fn, origin=self.config.origin(self.facts, name))

    @functools.cached_property
    def _method(self) -> Method:
        return self.config.method.prepare(in_units(self._train, self.facts.unit_sizes))

    def _stage(self, name: str) -> Stage:
        return (self.config.base_stage if name == "base" else None) or self.config.stage

    def _stream(self, name: str) -> int:
        """Tells the draws of two stages apart. A base stage has those of a natural run."""
        return int(name == "main" and self.config.has_base)

    def _trainer(self, name: str, base: Classifier | None) -> Trainer:
        config, stage = self.config, self._stage(name)
        method = self._method if name == "main" else config.method_of(name)
        network: Any = config.network(self.facts, name)
        if base is not None:  # It may be from a run with other units.
            alike = dataclasses.replace(base.network, unit_sizes=network.unit_sizes)
            method = with_options(method, base=dataclasses.replace(base, network=alike).at_once())
        return Trainer.of(
            dataclasses.replace(network, bfloat16=True) if config.bfloat16 else network,
            method,
            stage,
            stage.num_steps(len(self._train)),
            config.label_smoothing or None,
            class_weights(config.class_weights, self._train.labels, network.num_classes),
        )

    def _monitor(self, name: str, trainer: Trainer) -> monitor.Monitor:
        config, is_main = self.config, name == "main"
        epsilon, norm = config.method.ball or (None, "linf")
        units = config.units if config.method.ball else None
        ball = Attack(epsilon, norm, num_steps=_MONITOR_STEPS, units=units).on(self._dataset)
        attack = dataclasses.replace(ball, step_size=2.5 * (ball.epsilon or 0) / _MONITOR_STEPS)
        figures: dict[Any, str] = {"clean": monitor.CLEAN, "robust": monitor.ROBUST}
        return monitor.Monitor(
            self._scored,
            trainer.schedule.num_steps,
            trainer.stage.batch_size,
            1 if trainer.network.noise is None else max(1, trainer.method.num_draws),
            attack.pgd(self._dataset),
            config.robust_checks if is_main else 0,
            figures.get(config.keep_best) if is_main else None,
        )

    def _fresh(self, network: Network, name: str) -> Weights:
        key = jax.random.fold_in(jax.random.key(self.config.seed), 2 + self._stream(name))
        return network.init(key)

    def _start(self, name: str, base: Classifier | None) -> Weights:
        config, network = self.config, self.config.network(self.facts, name)
        source = Run.open(config.init) if config.init and not is_pretrained(config.init) else None
        if source is not None and source.config.has_base:  # It has a network for each stage.
            if not config.has_base:
                raise ValueError(
                    f"--init={config.init} has a network with a time input, which this "
                    "method lacks. Start from a run of another method."
                )
            return self._inherited(source, name, network, name)
        if base is not None and config.warm_start:
            return network.warm_start(base.weights)
        if not config.init:
            return self._fresh(network, name)
        timeless = network if network.final_time is None else config.network(self.facts, "base")
        if source is None:
            fresh = self._fresh(timeless, name)
            weights = transferred(timeless, fresh, copied_out(fresh, self._with_new_head), False)
        else:
            weights = self._inherited(source, "main", timeless, name)
        return weights if timeless is network else network.warm_start(weights)

    @functools.cached_property
    def _pretrained(self) -> Pretrained:
        return self.config.pretrained or load_pretrained(self.config.init or "")

    def _check_pretrained(self) -> None:
        config, facts, where = self.config, self.facts, f"--init={self.config.init}"
        for option, value in (("model", self._pretrained.model), ("activation", "relu")):
            if (given := getattr(config, option)) != value:
                raise ValueError(f"{where} has the {option} {value}, not {given}; drop --{option}.")
        if facts.bounds != (0, 1) or facts.input_shape[2] not in (1, 3):
            raise ValueError(f"{where} needs grey or colour images in [0, 1], unlike {facts.name}.")

    @functools.cached_property
    def _with_new_head(self) -> Weights:
        """The pretrained weights. They keep their head only if the classes are their own."""
        weights, train, count = self._pretrained.weights, self._train, len(self.facts.class_names)
        if self._pretrained.class_names == self.facts.class_names:
            return weights
        size = max(_HEAD_EXAMPLES, _HEAD_EXAMPLES_PER_CLASS * count)
        examples = train[mixed_order(train.labels)[:size]].readable()
        network = self.config.network(self.facts, "base")
        assert isinstance(network, Builtin)
        features = scoring.logits(heads.features(network, weights), examples.inputs)
        return heads.with_head(weights, *heads.fitted(features, examples.labels, count))

    def _inherited(self, source: Run, its_stage: str, network: Network, name: str) -> Weights:
        """The weights of `--init`, in this network."""
        ours, theirs = self.config.flat(), source.config.flat()
        arrays = items.read_weights(source.checkpoints(its_stage), last_step(source, its_stage))
        try:
            for option in ("model", "activation"):
                if ours[option] != theirs[option]:
                    raise ValueError(f"{option} is {theirs[option]} there, and {ours[option]} here")
            there, here = source.data.feature_names, self.facts.feature_names
            if there and here and there != here:
                raise ValueError("its table has other columns, or has them in another order")
            if source.data.bounds != self.facts.bounds:
                raise ValueError(
                    f"inputs span {source.data.bounds} there, and {self.facts.bounds} here"
                )
            new_head = source.data.class_names != self.facts.class_names
            return transferred(network, self._fresh(network, name), arrays, new_head)
        except ValueError as error:
            raise ValueError(
                f"--init={source.folder} has another architecture: {error}."
            ) from error
