"""Every method as a loss or as a step, for a training loop of the user's own."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from pdejax._util import checks, keys
from pdejax._util import options as _options
from pdejax._util.types import AnyArray, Bounds, PyTree, Scalar
from pdejax.data import Dataset, sources
from pdejax.data.dataset import as_float, input_moments
from pdejax.methods import kind_of
from pdejax.methods.batch import Batch, Examples
from pdejax.methods.evolution import Evolution
from pdejax.methods.method import Method, Metrics, Outcome, outcome, with_jax_arrays, with_options
from pdejax.models import MODELS, Builtin, Network, Weights
from pdejax.models.function import Function
from pdejax.models.inspection import network_of
from pdejax.training import stage as stages
from pdejax.training.stage import Stage
from pdejax.training.step import State, Trainer

_LOSS_OPTIONS = ("bounds", "label_smoothing", "class_weights", "data")
_STAGE_OPTIONS = set(_options.names(Stage)) - {"epochs", "batch_size", "optimizer"}


@dataclasses.dataclass(frozen=True)
class _Objective:
    """A method, with what its loss needs besides a model and a batch."""

    method: Method
    dataset: Dataset | None
    bounds: Any
    label_smoothing: Scalar | None
    class_weights: Any

    @classmethod
    def of(cls, method: str | Method, options: dict[str, Any]) -> "_Objective":
        kind, data = kind_of(method), options.get("data")
        own = _options.pick(kind, options)
        made = with_options(method, **own) if isinstance(method, Method) else kind(**own)
        if options.get("base") is not None:
            made = with_options(made, base=_as_pytree(options["base"]))
        dataset = data if data is None or isinstance(data, Dataset) else sources.load_dataset(data)
        train, smoothing = dataset.train if dataset else None, options.get("label_smoothing")
        if smoothing is not None and checks.all_concrete(smoothing):
            _options.fraction("label_smoothing", smoothing)
        labels, count = (
            (dataset.train.labels, len(dataset.class_names)) if dataset else (None, None)
        )
        weights = stages.class_weights(options.get("class_weights"), labels, count)
        bounds = options.get("bounds", dataset.bounds if dataset else ...)
        bounds = tuple(bounds) if isinstance(bounds, list) else bounds
        return cls(made.prepare(train), dataset, bounds, smoothing, weights)

    @staticmethod
    def option_names(method: str | Method) -> list[str]:
        kind = kind_of(method)
        return [
            *_options.names(kind),
            *_LOSS_OPTIONS,
            *(["base"] if issubclass(kind, Evolution) else []),
        ]

    def bounds_of(self, input_shape: tuple[int, ...]) -> Bounds:
        """Unless they are given, images are in [0, 1] and vectors have no bounds."""
        bounds = (
            ((0.0, 1.0) if len(input_shape) == 3 else None) if self.bounds is ... else self.bounds
        )
        if self.method.needs_images and (bounds != (0, 1) or len(input_shape) != 3):
            raise ValueError(f"{type(self.method).__name__} needs NHWC images in [0, 1].")
        return bounds

    def checked(self, x: AnyArray, network: Network) -> jax.Array:
        """The inputs. A traced one outside bounds that the method relies on becomes NaN."""
        if getattr(x, "dtype", None) == jnp.uint8 and x.ndim == 4:
            return jnp.asarray(x)
        augments = self.method.needs_images or getattr(self.method, "view", "jitter") != "jitter"
        if network.bounds is None or not (self.method.ball or augments):
            return checks.inputs(x)
        x, (low, high) = checks.inputs(x, network.bounds), network.bounds
        return jnp.where((low <= x) & (x <= high), x, jnp.nan)


def method_loss(
    apply_fn: Callable[..., Any],
    method: str | Method,
    *,
    has_state: bool = False,
    has_key: bool = False,
    **options: Any,
) -> Callable[..., tuple[jax.Array, Outcome]]:
    """The pure loss of a training method, for any `apply_fn(params, x) -> logits`.

    Args:
        apply_fn: The model. For the heat methods and `feynman_kac` it is
            `apply_fn(params, x, t)`.
        method: A method's name, or an instance of a `Method` subclass. PDE+ and the methods that
            need our residual blocks are more than a loss; `trainer` takes those.
        has_state: For batch statistics. Then `apply_fn(params, state, x)` returns
            `(logits, new_state)`, the loss takes `state=`, and `aux.state` is the new one.
        has_key: For a random model. It is then also passed `key=`, with one key for each row.
        **options: The method's own options, whose defaults suit images in [0, 1], and `bounds`,
            `label_smoothing`, `class_weights`, `data` and `base`, as for `trainer`.

    Returns:
        `loss_fn(params, x, labels, *, key, state=None, progress=1.0) -> (loss, aux)`. `key` is one
        key or one for each example. `aux` has `.logits`, `.state` and a dictionary `.metrics`.

    Examples:
        >>> loss_fn = method_loss(lambda w, x: x @ w, "drift", epsilon=0.1)
        >>> loss, aux = loss_fn(jnp.zeros((2, 2)), jnp.eye(2), jnp.arange(2), key=jax.random.key(0))
        >>> print(f"{loss:.3f} {aux.metrics['residual']:.3f}")
        0.693 0.000
    """
    _options.refuse_unknown(options, _Objective.option_names(method), "This method's loss")
    objective = _Objective.of(method, options)
    if isinstance(objective.method, Evolution):
        _check_takes_time(apply_fn, has_state, has_key)
    # A method that is more than a loss says so now. The bounds are checked with the first batch.
    objective.method.adapt(
        Function(apply_fn, (), 0, bounds=None if objective.method.ball else (0, 1))
    )

    def loss_fn(
        params: PyTree,
        x: AnyArray,
        labels: AnyArray,
        *,
        key: jax.Array,
        state: PyTree = None,
        progress: Scalar = 1.0,
    ) -> tuple[jax.Array, Outcome]:
        if has_state == (state is None):
            raise TypeError("Pass state= to the loss if, and only if, it has has_state=True.")
        shape, weights = jnp.shape(x)[1:], Weights(params, state)
        plain = Function(apply_fn, shape, 0, has_state, has_key, bounds=objective.bounds_of(shape))
        x, network = objective.checked(x, plain), objective.method.adapt(plain)
        count = jax.eval_shape(network.logits, weights, as_float(x)).shape[1]
        examples = Examples(x, checks.labels(labels, len(x), count), keys.per_example(key, len(x)))
        chosen = with_jax_arrays(objective.method)
        batch = Batch(
            as_float(x),
            examples.labels,
            examples.loss_keys(),
            network.bounds,
            chosen.views(examples),
            progress,
            objective.label_smoothing,
            objective.class_weights,
        )
        network = dataclasses.replace(network, num_classes=count)
        found = outcome(chosen, network, weights, batch)
        return found.loss, found._replace(metrics=dict(found.metrics))

    return loss_fn


def trainer(
    model: Any,
    method: str | Method,
    optimizer: Any,
    *,
    axis_name: str | None = None,
    num_classes: int | None = None,
    total_steps: int | None = None,
    **options: Any,
) -> tuple[Callable[..., State], Callable[..., tuple[State, Metrics]]]:
    """The two pure functions that `train` itself runs, for a loop of your own.

    Args:
        model: A Linen, NNX or Equinox module, a `Model`, or the name of one of our networks.
        method: A method's name, or an instance of a `Method` subclass.
        optimizer: Any Optax transformation, or "sgd", "adam" or "muon".
        axis_name: The axis of `pmap` or `shard_map`. Each device then brings its share of a batch,
            and all bring the same state and key.
        num_classes: Our own networks need it, or `data`.
        total_steps: The length of training, for a `schedule` and for a method's ramps.
        **options: The method's own options, whose defaults suit images in [0, 1]; those of a
            stage, such as `augment`, `group_size`, `clip_norm` and `ema_decay`; `label_smoothing`
            and `class_weights`; `bounds`, by default (0, 1) for images and None for vectors;
            `data`, the training set, for `anisotropic` and for balanced class weights; and for the
            heat methods and `feynman_kac`, `base`, a trained `fn(x) -> logits`.

    Returns:
        `init(key, x) -> state` and `step(state, x, labels, key) -> (state, metrics)`. The state
        has `.params`, `.step` and `.classifier`. `metrics` has "loss" and "accuracy". The step
        folds its number into `key`, so one key may serve all steps.

    Examples:
        >>> import optax, pdejax
        >>> linear = pdejax.Model(lambda key, x: jnp.zeros((2, 2)), lambda w, x: x @ w)
        >>> init, step = trainer(linear, "fgsm", optax.sgd(1.0), epsilon=0.1)
        >>> x, labels, key = jnp.eye(2), jnp.arange(2), jax.random.key(0)
        >>> state, metrics = jax.jit(step)(init(key, x), x, labels, key)
        >>> print(f"{metrics['loss']:.3f}", state.classifier(x).argmax(1))
        0.693 [0 1]
    """
    known = [*_Objective.option_names(method), *sorted(_STAGE_OPTIONS)]
    _options.refuse_unknown(options, known, "This method's trainer")
    objective, stage = _Objective.of(method, options), _stage(optimizer, total_steps, options)
    dataset = objective.dataset
    num_classes = num_classes or (len(dataset.class_names) if dataset else None)

    @functools.cache
    def built(shape: tuple[int, ...]) -> Trainer:
        bounds = objective.bounds_of(shape)
        if isinstance(model, str):
            checks.choice("model", model, MODELS)
            if not num_classes:
                raise TypeError(f"model={model!r} needs num_classes=, or data=.")
            moments = input_moments(dataset.train) if dataset else ()
            plain: Network = Builtin(model, shape, num_classes, "relu", *moments, bounds=bounds)
        else:
            plain = network_of(model, shape, num_classes, bounds)
        return Trainer.of(
            objective.method.adapt(plain),
            objective.method,
            stage,
            total_steps or 0,
            objective.label_smoothing,
            objective.class_weights,
        )

    def init(key: jax.Array, x: AnyArray) -> State:
        chosen = built(jnp.shape(x)[1:])
        objective.checked(x, chosen.network)
        return chosen.start(chosen.network.init(key))

    def step(state: State, x: AnyArray, labels: AnyArray, key: jax.Array) -> tuple[State, Metrics]:
        if jnp.shape(x)[1:] != state.network.input_shape:
            raise ValueError(
                f"init saw examples of shape {state.network.input_shape}, but this batch has shape "
                f"{jnp.shape(x)}."
            )
        chosen = built(state.network.input_shape)
        labels = checks.labels(labels, len(x), chosen.network.num_classes)
        return chosen.step(state, objective.checked(x, chosen.network), labels, key, axis_name)

    return init, step


def _stage(optimizer: Any, total_steps: int | None, options: dict[str, Any]) -> Stage:
    usual = stages.OPTIMIZERS.get(optimizer, {}) if isinstance(optimizer, str) else {}
    plain = {"optimizer": optimizer, "schedule": "constant", "augment": False}
    values: dict[str, Any] = usual | plain | _options.pick(Stage, options)
    stage = Stage(**values)
    # The batch has the size of whatever the step is given.
    dataclasses.replace(stage, batch_size=stage.group_size or 1).validate()
    if isinstance(optimizer, str):
        checks.choice("optimizer", optimizer, stages.OPTIMIZERS)
    elif replaced := [name for name in stages.OPTIMIZER_OPTIONS if name in options]:
        raise ValueError(f"{replaced[0]} has no effect on an Optax optimiser; set it in Optax.")
    if total_steps is not None:
        checks.count("total_steps", total_steps)
    elif stage.schedule != "constant" or stage.warmup:
        raise ValueError("A schedule or a warmup needs total_steps=.")
    return stage


def _as_pytree(fn: Any) -> Any:
    if not callable(fn):
        raise TypeError(f"base must be a classifier, fn(x) -> logits; got {type(fn).__name__}.")
    return jax.tree_util.Partial(lambda x: fn(x))


def _check_takes_time(apply_fn: Callable[..., Any], has_state: bool, has_key: bool) -> None:
    try:
        inspect.signature(apply_fn).bind(*range(3 + has_state), **({"key": 0} if has_key else {}))
    except TypeError as error:
        raise TypeError(
            "This method calls apply_fn with the times t after x. For a model without a time "
            "input, use pdejax.trainer, which supplies one."
        ) from error
