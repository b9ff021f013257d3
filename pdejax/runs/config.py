"""Everything that decides the result of a run."""

import dataclasses
from typing import Any

from pdejax._util import checks, options
from pdejax._util.options import option
from pdejax.data.facts import DataFacts, Origin
from pdejax.data.readers.reading import Reading
from pdejax.data.units import UNITS
from pdejax.methods import CUSTOM, METHODS, Method, name_of
from pdejax.methods.evolution import Evolution
from pdejax.methods.natural import Natural
from pdejax.models import MODELS, Builtin, Network
from pdejax.models.inspection import network_of
from pdejax.models.layers import ACTIVATIONS
from pdejax.models.pretrained import Pretrained
from pdejax.training.stage import OPTIMIZER_OPTIONS, Stage

PRESETS = ("quick", "strong", "paper")
ARRAYS = "arrays"  # The `data` of a run whose data came from no file.
# A frozen feature has so small a unit that no method's step moves it by more than rounding does.
_FROZEN = 2.0**-24


def _model(name: str, value: Any) -> None:
    if isinstance(value, str) and value != CUSTOM:
        checks.choice(f"{name}, unless it is package.module:factory,", value, MODELS)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(Reading):
    """A run. `presets.make_config` builds one from options by name.

    The model, the method and the optimisers may be the user's own objects. A folder records only
    that they were, so that opening it never imports code.

    Attributes:
        stage: The stage that trains the final network.
        base_stage: The stage before it, if the method needs one and `base_run` is None.
        custom_method: Describes a method of the user's. A config from a folder then holds
            `Natural` in its place.
        pretrained: The weights that `init` names, if they are pretrained and already loaded.
    """

    data: str
    method: Method
    preset: str
    stage: Stage
    base_stage: Stage | None
    custom_method: str | None = None
    pretrained: Pretrained | None = dataclasses.field(default=None, repr=False, compare=False)
    seed: int = option(0, "Seeds the weights, the order and the noise.", check=options.seed)
    validation_size: int = option(
        0,
        "Training examples held out for tuning. If any are, results are on them, not the test set.",
        check=options.natural_number,
    )
    model: Any = option(
        "resnet20",
        f"One of {', '.join(MODELS)}; or package.module:factory, which makes a model of your own.",
        check=_model,
    )
    activation: str = option(
        "relu", "All but ReLU are smooth.", choices=tuple(ACTIVATIONS), builtin=True
    )
    base_run: str | None = option(None, "A finished run to take the base network from.")
    warm_start: bool = option(False, "Start the second stage from the base network's weights.")
    bfloat16: bool = option(
        False, "Train with bfloat16 convolutions; all else stays float32.", builtin=True
    )
    tuned_convolution: bool = option(
        True, "On a CPU, use the tuned convolution, not the stock one.", builtin=True
    )
    init: str | None = option(
        None,
        "Weights to start from: a run, a Hugging Face name such as timm/resnet18.a1_in1k, or a "
        ".safetensors or .npz file. The head is new if the classes differ.",
    )
    label_smoothing: float = option(
        0.0, "The share of each label that is spread over all classes.", check=options.fraction
    )
    class_weights: str | None = option(
        None, "'balanced', or a weight for each class, such as 1,5, in the loss on the labels."
    )
    robust_checks: int = option(
        10,
        "How often to attack the validation set in the main stage, if there is one.",
        check=options.natural_number,
    )
    keep_best: str | None = option(
        None,
        "Classify by the weights with the best validation accuracy, not by the last.",
        choices=("clean", "robust"),
    )
    units: str = option(
        "raw",
        "Those of the method's radius, steps and noise on a table: each column's standard "
        "deviation, or its raw units. By default raw if you give such a length.",
        choices=UNITS,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        options.validate(self)
        self.stage.validate()
        if self.base_stage is not None:
            self.base_stage.validate("base_")
        if self.keep_best and not self.validation_size:
            raise ValueError("--keep_best chooses on a validation set; give --validation_size.")
        if self.keep_best == "robust" and not self.robust_checks:
            raise ValueError("--keep_best=robust needs --robust_checks above 0.")
        if self.init and self.base_run:
            raise ValueError("--init and --base_run both give weights to start from; drop one.")

    @property
    def has_base(self) -> bool:
        return self.base_stage is not None or self.base_run is not None

    @property
    def has_own_model(self) -> bool:
        return not (isinstance(self.model, str) and self.model in MODELS)

    def method_of(self, stage_name: str) -> Method:
        if stage_name == "base" and isinstance(self.method, Evolution):
            return self.method.base_method()
        return self.method

    def network(self, facts: DataFacts, stage_name: str = "main") -> Network:
        """The architecture of the stage "base" or "main", for data like this."""
        shape, count = facts.input_shape, len(facts.class_names)
        if not self.has_own_model:
            plain: Network = Builtin(
                self.model,
                shape,
                count,
                self.activation,
                facts.mean,
                facts.std,
                tuned_convolution=self.tuned_convolution,
                bounds=facts.bounds,
            )
        elif isinstance(self.model, str):
            raise ValueError(
                "This run trained a model of your own, and a run folder holds no code. Give the "
                "model again: --model=package.module:factory, or model= in Python."
            )
        else:
            plain = network_of(self.model, shape, count, facts.bounds)
        if facts.unit_sizes is not None:
            pairs = zip(facts.unit_sizes, facts.std, strict=True)
            sizes = tuple(size or _FROZEN * deviation for size, deviation in pairs)
            plain = dataclasses.replace(plain, unit_sizes=sizes)
        return self.method.adapt(plain) if stage_name == "main" else plain

    @property
    def reading(self) -> Reading:
        return Reading(**{name: getattr(self, name) for name in options.names(Reading)})

    def origin(self, facts: DataFacts, stage_name: str = "main") -> Origin:
        method = self.method_of(stage_name)
        return Origin(
            facts,
            None if self.data == ARRAYS else self.data,
            self.reading,
            self.validation_size,
            method.ball,
            method.input_noise_std,
            method.hint,
            self.units,
            self.class_weights is not None,
        )

    def to_json(self) -> dict[str, Any]:
        name = name_of(self.method)
        own = {} if name == CUSTOM else _values(self.method)
        names = (field.name for field in dataclasses.fields(self) if field.name != "pretrained")
        return {name: getattr(self, name) for name in names} | {
            "model": CUSTOM if self.has_own_model else self.model,
            "method": {"name": CUSTOM if self.custom_method else name, **own},
            "stage": _stage_json(self.stage),
            "base_stage": self.base_stage and _stage_json(self.base_stage),
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Config":
        method = dict(record["method"])
        name = method.pop("name")
        parts = {
            "method": Natural() if name == CUSTOM else METHODS[name](**method),
            "stage": Stage(**record["stage"]),
            "base_stage": record["base_stage"] and Stage(**record["base_stage"]),
        }
        return cls(**{**record, **parts})

    def flat(self) -> dict[str, Any]:
        """Every setting under the name of its flag. This is the one place that derives them."""
        record = self.to_json()
        method, stage, base = record.pop("method"), record.pop("stage"), record.pop("base_stage")
        base = {f"base_{name}": value for name, value in (base or {}).items()}
        return {"method": method.pop("name"), **record, **method, **stage, **base}

    def idle_options(self) -> dict[str, str]:
        """The options that have no effect on this run, each with what it is that ignores it."""
        method = f"--method={name_of(self.method)}"
        idle = (
            {}
            if isinstance(self.method, Evolution)
            else dict.fromkeys(("base_run", "warm_start"), method)
        )
        if name_of(self.method) == "feynman_kac" and self.base_run:  # It sees no labels.
            names = ("base_noise_share", "label_smoothing", "class_weights")
            idle |= dict.fromkeys(names, f"{method} with --base_run")
        if isinstance(self.model, str) and self.model.startswith("vit"):
            idle["activation"] = f"--model={self.model}"
        if self.has_own_model:
            fields = [*options.fields(self), *options.fields(self.method)]
            idle |= {f.name: "a model of your own" for f in fields if f.metadata["builtin"]}
        for prefix, stage in (("", self.stage), ("base_", self.base_stage)):
            if stage is not None and stage.has_own_optimizer:
                idle |= {prefix + name: "an Optax optimiser" for name in OPTIMIZER_OPTIONS}
        return idle


def describe(method: Method) -> str | None:
    """A user's method by its class and its plain attributes, so that a change in them shows."""
    if name_of(method) != CUSTOM:
        return None

    def is_plain(value: Any) -> bool:
        parts = value if isinstance(value, tuple | list) else [value]
        return all(isinstance(part, bool | int | float | str | None) for part in parts)

    shown = [f"{k}={v!r}" for k, v in vars(method).items() if k[0] != "_" and is_plain(v)]
    return f"{type(method).__name__}({', '.join(shown)})"


def option_names() -> list[str]:
    """Those of all methods. A name that two parts of one run would share is an error."""
    stage = options.names(Stage)
    shared = [*options.names(Config), *stage, *(f"base_{name}" for name in stage), "preset"]
    for kind in METHODS.values():
        options.refuse_duplicates([*shared, *options.names(kind)])
    own = (name for kind in METHODS.values() for name in options.names(kind))
    return [*shared, *dict.fromkeys(own)]


def _values(config: Any) -> dict[str, Any]:
    return {name: getattr(config, name) for name in options.names(config)}


def _stage_json(stage: Stage) -> dict[str, Any]:
    return _values(stage) | ({"optimizer": CUSTOM} if stage.has_own_optimizer else {})


OPTIONS = option_names()
