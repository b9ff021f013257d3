"""Regression on the Feynman–Kac formula: a loss whose minimiser is the solution itself."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import entr

from pdejax._util import checks, keys
from pdejax._util.types import AnyArray, BatchedFn, PyTree, Scalar
from pdejax.pde.coefficients import Coefficient, Coefficients
from pdejax.pde.paths import path_ends


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RegressionAux:
    """What one batch of the regression saw.

    Attributes:
        logits: The `[B, C]` logits of `g` at the drawn points and `times`.
        divergence: The loss less the entropy of the sampled targets. Their noise keeps it above 0.
        state: The model's new state, or None without `has_state`.
    """

    logits: jax.Array
    times: jax.Array
    divergence: jax.Array
    state: PyTree = None


def feynman_kac_loss(
    apply_fn: Callable[..., Any],
    base_fn: BatchedFn,
    *,
    diffusion: Coefficient = 0.0,
    diffusion_factor: Coefficient | None = None,
    velocity: Coefficient | None = None,
    final_time: Scalar = 1.0,
    spread: Scalar = 0.0,
    num_paths: int = 2,
    num_steps: int = 100,
    has_state: bool = False,
    has_key: bool = False,
) -> Callable[..., tuple[jax.Array, RegressionAux]]:
    """The loss `CE(g(x, t), softmax f(X_t))`, where `X` is a path of the equation from `x`.

    Cross-entropy is least at the mean of its targets. So `softmax g` learns the solution of
    `∂u/∂t = v·∇u + tr(D ∇²u)` that starts from `softmax f`, at every time up to `final_time`.
    It takes no labels. Each example draws its own time, with √t uniform, since a solution changes
    fastest at the start. For the same reason, a network learns best with √t as its input.

    Args:
        apply_fn: The network g, as `apply_fn(params, x, t) -> logits`, with `t` of shape `[B]`.
        base_fn: The base classifier f, as `base_fn(x) -> logits`. It gets no gradient.
        diffusion, diffusion_factor, velocity: As for `exact_operator`.
        final_time: T, the latest time that g learns.
        spread: The standard deviation of Gaussian noise on `x`, in input units. With it g learns
            the solution around the examples too, which is where an attack looks.
        num_paths: Paths for each example, in mirrored pairs. Each costs a pass of f.
        num_steps: Euler–Maruyama steps of a path. Constant coefficients take one exact step.
        has_state, has_key: As for `heat_loss`.

    Returns:
        `loss_fn(params, x, *, key, state=None) -> (loss, aux)`. `key` is one key or one for each
        example. `aux` has `.logits`, `.times`, `.divergence` and `.state`.

    Examples:
        >>> shifted = lambda _, x, t: x.at[:, 0].add(t)  # It solves the equation.
        >>> loss_fn = feynman_kac_loss(shifted, lambda x: x, velocity=[1, 0])
        >>> _, aux = loss_fn(None, jnp.eye(2), key=jax.random.key(0))
        >>> bool(abs(aux.divergence) < 1e-6)
        True
    """
    coefficients = Coefficients(diffusion, diffusion_factor, velocity)
    checks.positive("final_time", final_time)
    checks.non_negative("spread", spread)
    checks.count("num_paths", num_paths)
    checks.count("num_steps", num_steps)
    if not callable(base_fn):
        raise TypeError(f"base_fn must be a function, fn(x) -> logits; got {type(base_fn)}.")

    def sampled_solution(x: jax.Array, times: jax.Array, row_keys: jax.Array) -> jax.Array:
        def at_the_end(path: jax.Array) -> jax.Array:
            pair_keys, sign = keys.fold(row_keys, path // 2), (1 - 2 * (path % 2)).astype(x.dtype)
            logits = base_fn(path_ends(coefficients, x, pair_keys, times, times, num_steps, sign))
            checks.logits(logits, len(x), "base_fn")
            return jax.nn.softmax(logits)

        return lax.stop_gradient(lax.map(at_the_end, jnp.arange(num_paths)).mean(0))

    def loss_fn(
        params: PyTree, x: AnyArray, *, key: jax.Array, state: PyTree = None
    ) -> tuple[jax.Array, RegressionAux]:
        if has_state == (state is None):
            raise TypeError("Pass state= to the loss if, and only if, it has has_state=True.")
        points = checks.inputs(x)
        row_keys = keys.per_example(key, len(points))
        points = points + spread * keys.normal_like(keys.fold(row_keys, 0), points)
        shares = keys.uniform_like(keys.fold(row_keys, 1), jnp.zeros(len(points), points.dtype))
        times = final_time * shares**2
        coefficients.at(points, times)  # Checks their values, which the loop of a path cannot.
        targets = sampled_solution(points, times, keys.fold(row_keys, 2))

        noise = {"key": keys.fold(row_keys, 3)} if has_key else {}
        if has_state:
            logits, state = apply_fn(params, state, points, times, **noise)
        else:
            logits = apply_fn(params, points, times, **noise)
        if checks.logits(logits, len(points), "apply_fn") != targets.shape[1]:
            raise ValueError(
                f"apply_fn gives {logits.shape[1]} classes, and base_fn {targets.shape[1]}."
            )
        loss = -jnp.where(targets == 0, 0, targets * jax.nn.log_softmax(logits)).sum(-1).mean()
        return loss, RegressionAux(logits, times, loss - entr(targets).sum(-1).mean(), state)

    return loss_fn
