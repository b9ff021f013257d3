"""The heat-residual loss: train `g(x, t)` to follow `∂u/∂t = D Δu` from a base classifier."""

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from pdejax.ops import checks, keys
from pdejax.ops.losses import cross_entropy
from pdejax.ops.types import AnyArray, PyTree, Scalar
from pdejax.pde import probes
from pdejax.pde.stencil import OUTPUTS, Stencil


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class HeatAux:
    """The parts of the loss, which is `initial + terminal + weight * residual`.

    Attributes:
        logits: The `[B, C]` logits of the classifier `g(x, T)`.
        state: The model's new state, or None without `has_state`.
    """

    initial: jax.Array
    terminal: jax.Array
    residual: jax.Array
    logits: jax.Array
    state: PyTree = None


class HeatLossFn(Protocol):
    def __call__(
        self,
        params: PyTree,
        x: AnyArray,
        labels: AnyArray,
        base_probs: AnyArray,
        *,
        key: jax.Array,
        state: PyTree = None,
    ) -> tuple[jax.Array, HeatAux]: ...


def heat_loss(
    apply_fn: Callable[..., Any],
    *,
    weight: Scalar,
    diffusion: Scalar,
    step: Scalar = 0.1,
    num_probes: int = 1,
    probe: str = "gaussian",
    final_time: Scalar = 1.0,
    output: str = "probabilities",
    time_step: Scalar | None = None,
    unbiased: bool = False,
    chunk_size: int | None = None,
    has_state: bool = False,
    frozen_fn: Callable[..., jax.Array] | None = None,
    has_key: bool = False,
) -> HeatLossFn:
    """Builds the pure loss of "A Framework of Deep Neural Networks via the Solution Operator of
    Partial Differential Equations", equations 13 to 17:

        initial  = CE(g(x, 0), base_probs)
        terminal = CE(g(x, T), labels)
        residual = Σ over t in {0, T} of mean over examples and classes of (∂u/∂t − D Δ̂u)²
        loss     = initial + terminal + λ · residual

    where `u = softmax g` and `Δ̂` is the stencil of `stochastic_laplacian`.

    Args:
        apply_fn: `apply_fn(params, x, t) -> logits`, with `t` of shape `[B]`.
        weight: λ.
        diffusion: D, the paper's σ².
        step: The stencil's h, in input units.
        num_probes: Probes for each example. Both times use the same ones.
        probe: "gaussian" or "rademacher".
        final_time: T. The trained classifier is `g(·, T)`.
        output: What `u` is: "probabilities" or "logits". Logits need a far smaller weight.
        time_step: None takes `∂u/∂t` by forward mode; a number, by a forward difference.
        unbiased: Multiply two residuals with independent probes instead of squaring one. That
            drops the term `D² Var(Δ̂u)`, doubles the probes, and can be negative.
        chunk_size: Probes taken at once. With `has_state` all of them go in one call.
        has_state: For batch statistics. Then `apply_fn(params, state, x, t)` returns
            `(logits, new_state)`, the loss takes `state=`, and `aux.state` is the new one. It is
            called once, so all points share their statistics, and `∂u/∂t` holds them constant.
        frozen_fn: Halves the cost of `has_state`. `frozen_fn(params, new_state, x, t) -> logits`
            must be the very function that `apply_fn` computed when it returned `new_state`: the
            state holds that batch's moments (BatchNorm momentum 0), not a running average.
        has_key: For a random model. It is then also passed `key=`, with one key for each row.
            All the rows of an example have the same key, and must get the same noise.

    Returns:
        `loss_fn(params, x, labels, base_probs, *, key) -> (loss, HeatAux)`. `base_probs` are the
        base classifier's `[B, C]` probabilities. `key` is one key or one for each example; shard
        `jax.random.split(key, B)` with the batch, and no draw depends on the device count.

    >>> apply_fn = lambda w, x, t: x @ w
    >>> loss_fn = heat_loss(apply_fn, weight=0.1, diffusion=0.1)
    >>> x, labels, base_probs = jnp.eye(2), jnp.arange(2), jnp.eye(2)
    >>> loss, aux = loss_fn(jnp.zeros((2, 2)), x, labels, base_probs, key=jax.random.key(0))
    >>> print(f"{aux.initial:.3f} {aux.terminal:.3f} {aux.residual:.3f}")
    0.693 0.693 0.000
    """
    checks.non_negative("weight", weight)
    checks.non_negative("diffusion", diffusion)
    checks.positive("step", step)
    checks.positive("final_time", final_time)
    checks.count("num_probes", num_probes)
    checks.choice("probe", probe, probes.PROBES)
    checks.choice("output", output, OUTPUTS)
    if time_step is not None:
        checks.positive("time_step", time_step)
    if frozen_fn is not None and not has_state:
        raise ValueError("frozen_fn serves a model with state; pass has_state=True with it.")

    def loss_fn(
        params: PyTree,
        x: AnyArray,
        labels: AnyArray,
        base_probs: AnyArray,
        *,
        key: jax.Array,
        state: PyTree = None,
    ) -> tuple[jax.Array, HeatAux]:
        if has_state == (state is None):
            raise TypeError("Pass state= to the loss if, and only if, it has has_state=True.")
        x = checks.inputs(x)
        row_keys = keys.per_example(key, len(x))
        stencil = Stencil(
            x=x,
            times=jnp.stack([jnp.zeros(len(x), x.dtype), jnp.full(len(x), final_time, x.dtype)]),
            draw=probes.sampler(probe, keys.fold(row_keys, 0), x),
            step=step,
            num_probes=num_probes,
            num_estimates=2 if unbiased else 1,
            output=output,
            time_step=time_step,
        )

        def bind(fn: Callable[..., Any], *leading: PyTree) -> Callable[..., Any]:
            def model(rows: jax.Array, t: jax.Array) -> Any:
                if not has_key:
                    return fn(params, *leading, rows, t)
                example = jnp.arange(len(rows)) % len(row_keys)
                return fn(params, *leading, rows, t, key=keys.fold(row_keys, 1)[example])

            return model

        if not has_state:
            found = stencil.evaluate(bind(apply_fn), chunk_size)
        elif frozen_fn is None:
            found, state = stencil.evaluate_jointly(bind(apply_fn, state))
        else:
            found, state = stencil.evaluate_frozen(
                bind(apply_fn, state), lambda new_state: bind(frozen_fn, new_state)
            )

        first, last = found.logits
        targets = jax.lax.stop_gradient(_check_probabilities(base_probs, first.shape))
        initial = -jnp.where(targets == 0, 0, targets * jax.nn.log_softmax(first)).sum(-1).mean()
        terminal = cross_entropy(last, checks.labels(labels, *last.shape)).mean()
        residuals = [found.rate - diffusion * laplacian for laplacian in found.laplacians]
        residual = (residuals[0] * residuals[-1]).mean((1, 2)).sum()
        loss = initial + terminal + weight * residual
        return loss, HeatAux(initial, terminal, residual, last, state)

    return loss_fn


def _check_probabilities(base_probs: AnyArray, shape: tuple[int, ...]) -> jax.Array:
    if np.shape(base_probs) != shape:
        raise ValueError(
            f"base_probs must have the shape of the logits, {shape}, got {np.shape(base_probs)}."
        )
    return checks.probabilities("base_probs", base_probs)
