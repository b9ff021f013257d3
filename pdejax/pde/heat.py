"""The paper's loss: the residual of the heat equation `∂u/∂t = D Δu`."""

from collections.abc import Callable
from typing import Any

import jax

from pdejax._util import checks
from pdejax._util.types import Scalar
from pdejax.pde.loss import LossFn, convection_diffusion_loss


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
) -> LossFn:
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
        `loss_fn(params, x, labels, base_probs, *, key) -> (loss, aux)`. `base_probs` are the
        base classifier's `[B, C]` probabilities. `key` is one key or one for each example; shard
        `jax.random.split(key, B)` with the batch, and no draw depends on the device count.
        `aux` has `.initial`, `.terminal`, `.residual`, `.logits` (of `g(x, T)`) and `.state`.

    Examples:
        >>> import jax.numpy as jnp
        >>> apply_fn = lambda w, x, t: x @ w
        >>> loss_fn = heat_loss(apply_fn, weight=0.1, diffusion=0.1)
        >>> x, labels, base_probs = jnp.eye(2), jnp.arange(2), jnp.eye(2)
        >>> loss, aux = loss_fn(jnp.zeros((2, 2)), x, labels, base_probs, key=jax.random.key(0))
        >>> print(f"{aux.initial:.3f} {aux.terminal:.3f} {aux.residual:.3f}")
        0.693 0.693 0.000
    """
    checks.non_negative("diffusion", diffusion)
    return convection_diffusion_loss(
        apply_fn,
        weight=weight,
        diffusion=diffusion,
        step=step,
        num_probes=num_probes,
        probe=probe,
        final_time=final_time,
        output=output,
        time_step=time_step,
        unbiased=unbiased,
        chunk_size=chunk_size,
        has_state=has_state,
        frozen_fn=frozen_fn,
        has_key=has_key,
    )
