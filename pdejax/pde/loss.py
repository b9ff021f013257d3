"""The residual loss: `g(x, t)` follows the equation from a base classifier to the labels."""

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from pdejax._util import checks, keys
from pdejax._util.losses import cross_entropy
from pdejax._util.types import AnyArray, PyTree, Scalar
from pdejax.pde import probes
from pdejax.pde.coefficients import Coefficient, Coefficients
from pdejax.pde.stencil import OUTPUTS, Stencil


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LossAux:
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


class LossFn(Protocol):
    def __call__(
        self,
        params: PyTree,
        x: AnyArray,
        labels: AnyArray,
        base_probs: AnyArray,
        *,
        key: jax.Array,
        state: PyTree = None,
    ) -> tuple[jax.Array, LossAux]: ...


def convection_diffusion_loss(
    apply_fn: Callable[..., Any],
    *,
    weight: Scalar,
    diffusion: Coefficient = 0.0,
    diffusion_factor: Coefficient | None = None,
    velocity: Coefficient | None = None,
    num_times: int = 2,
    random_times: bool = False,
    exact: bool = False,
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
) -> LossFn:
    """`heat_loss` for the whole equation `∂u/∂t = v·∇u + tr(D ∇²u)`.

    The residual is twice the mean over `[0, T]` of the squared error, so that at the two ends it
    is the paper's sum, and `weight` means the same for every quadrature.

    Args:
        diffusion, diffusion_factor, velocity: As for `exact_operator`. A velocity costs no pass.
        num_times: Nodes of the trapezoid rule in time. The paper has the two ends.
        random_times: Instead draw, for each example, a time in each of `num_times` equal parts
            of `[0, T]`. That is unbiased for the integral, and costs two more passes.
        exact: Take the second derivatives as `exact_operator` does, for small, smooth models.

    The other arguments and the result are those of `heat_loss`.

    Examples:
        >>> drifting = lambda _, x, t: x + t[:, None]  # It solves the equation with v = (1, 1).
        >>> equation = {"velocity": [1, 1], "output": "logits"}
        >>> loss_fn = convection_diffusion_loss(drifting, weight=1, **equation)
        >>> _, aux = loss_fn(None, jnp.eye(2), jnp.arange(2), jnp.eye(2), key=jax.random.key(0))
        >>> float(aux.residual)
        0.0
    """
    coefficients, sample = (
        Coefficients(diffusion, diffusion_factor, velocity),
        probes.sampler(probe),
    )
    checks.non_negative("weight", weight)
    checks.positive("step", step)
    checks.positive("final_time", final_time)
    checks.count("num_probes", num_probes)
    checks.count("num_times", num_times, minimum=1 if random_times else 2)
    checks.choice("output", output, OUTPUTS)
    if time_step is not None:
        checks.positive("time_step", time_step)
    if frozen_fn is not None and not has_state:
        raise ValueError("frozen_fn serves a model with state; pass has_state=True with it.")
    if exact and has_state:
        raise ValueError(
            "exact=True cannot take has_state=True: derivatives in x would move the batch "
            "statistics. Freeze them inside apply_fn, or use the stencil."
        )

    def loss_fn(
        params: PyTree,
        x: AnyArray,
        labels: AnyArray,
        base_probs: AnyArray,
        *,
        key: jax.Array,
        state: PyTree = None,
    ) -> tuple[jax.Array, LossAux]:
        if has_state == (state is None):
            raise TypeError("Pass state= to the loss if, and only if, it has has_state=True.")
        x = checks.inputs(x)
        size, row_keys = len(x), keys.per_example(key, len(x))

        def at(shares: jax.Array) -> tuple[jax.Array, jax.Array]:
            """The batch at each of `[nodes, B or 1]` shares of the final time."""
            times = jnp.broadcast_to(shares * final_time, (len(shares), size))
            return jnp.concatenate([jnp.asarray(x)] * len(shares)), times.ravel().astype(x.dtype)

        def bind(fn: Callable[..., Any], *leading: PyTree) -> Callable[..., Any]:
            def model(rows: jax.Array, t: jax.Array) -> Any:
                noise = {"key": _repeat(keys.fold(row_keys, 1), len(rows))} if has_key else {}
                return fn(params, *leading, rows, t, **noise)

            return model

        shares, node_weights = _quadrature(
            num_times, keys.fold(row_keys, 2) if random_times else None
        )
        nodes = at(shares)
        stencil = Stencil(
            *nodes,
            local=coefficients.at(*nodes),
            row_keys=_repeat(keys.fold(row_keys, 0), num_times * size),
            sample=sample,
            step=step,
            num_probes=num_probes,
            num_estimates=2 if unbiased else 1,
            output=output,
            time_step=time_step,
            extra=at(jnp.array([[0.0], [1.0]])) if random_times else None,
        )
        if exact:
            found = stencil.evaluate_exactly(bind(apply_fn), coefficients, chunk_size)
        elif not has_state:
            found = stencil.evaluate(bind(apply_fn), chunk_size)
        elif frozen_fn is None:
            found, state = stencil.evaluate_jointly(bind(apply_fn, state))
        else:
            found, state = stencil.evaluate_frozen(
                bind(apply_fn, state), lambda new_state: bind(frozen_fn, new_state)
            )

        ends = found.logits if found.extra_logits is None else found.extra_logits
        initial = _soft_cross_entropy(ends[:size], base_probs)
        terminal = cross_entropy(ends[-size:], checks.labels(labels, size, ends.shape[1])).mean()
        squares = (found.rate - found.spreads[0]) * (found.rate - found.spreads[-1])
        residual = (
            squares.reshape(num_times, -1).mean(1) * node_weights.astype(squares.dtype)
        ).sum()
        loss = initial + terminal + weight * residual
        return loss, LossAux(initial, terminal, residual, ends[-size:], state)

    return loss_fn


def _repeat(row_keys: jax.Array, total: int) -> jax.Array:
    return row_keys[np.arange(total) % len(row_keys)]


def _quadrature(count: int, row_keys: jax.Array | None) -> tuple[jax.Array, np.ndarray]:
    """Nodes in [0, 1], `[count, B or 1]`, and weights that sum to 2. Keys make them random."""
    if row_keys is None:
        weights = np.r_[1, np.full(count - 2, 2), 1] / (count - 1)
        return jnp.linspace(0, 1, count)[:, None], weights
    draws = keys.uniform_like(row_keys, jnp.zeros((len(row_keys), count)))
    return (jnp.arange(count, dtype=draws.dtype)[:, None] + draws.T) / count, np.full(
        count, 2 / count
    )


def _soft_cross_entropy(logits: jax.Array, base_probs: AnyArray) -> jax.Array:
    if np.shape(base_probs) != logits.shape:
        raise ValueError(
            f"base_probs must have the shape of the logits, {logits.shape}, "
            f"got {np.shape(base_probs)}."
        )
    targets = jax.lax.stop_gradient(checks.probabilities("base_probs", base_probs))
    return -jnp.where(targets == 0, 0, targets * jax.nn.log_softmax(logits)).sum(-1).mean()
