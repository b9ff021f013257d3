"""The formulas of the paper's Theorems 2 and 3. Neither is a guarantee; see docs/theory.md."""

import jax
import jax.numpy as jnp

from pdejax._util import checks
from pdejax._util.types import AnyArray, Scalar


def theorem2_radius(
    probabilities: AnyArray,
    *,
    diffusion: Scalar,
    dimension: int,
    c1_norm: Scalar,
    norm: str = "l2",
    final_time: Scalar = 1.0,
    gamma: Scalar = 0.0,
) -> jax.Array:
    """The paper's `R = e^{DT} (p_A − p_B) / (2 d^{1/q} e^{γT} max‖f‖_{C¹})`. Not a certificate.

    The theorem is false: the class can change far inside R. For a sound radius, use `certify`.

    Args:
        probabilities: `[B, C]`: `u(x, T)`, whose two largest entries are p_A and p_B.
        diffusion: D.
        dimension: d, the size of one input.
        c1_norm: The largest C¹ norm among the base classifier's outputs.
        norm: That of R, "linf" or "l2". Its dual exponent is q.
        final_time: T.
        gamma: γ, which depends on the velocity's gradient, and is 0 without a velocity.

    Examples:
        >>> radius = theorem2_radius(jnp.array([[0.75, 0.25]]), diffusion=0, dimension=4, c1_norm=1)
        >>> radius.tolist()
        [0.125]
    """
    checks.non_negative("diffusion", diffusion)
    checks.count("dimension", dimension)
    checks.positive("c1_norm", c1_norm)
    checks.positive("final_time", final_time)
    checks.choice("norm", norm, ("linf", "l2"))
    top = jax.lax.top_k(checks.probabilities("probabilities", probabilities), 2)[0]
    spread = dimension ** (1.0 if norm == "linf" else 0.5)
    growth = jnp.exp((diffusion - gamma) * final_time)
    return growth * (top[:, 0] - top[:, 1]) / (2 * spread * c1_norm)


def theorem3_bound(
    *, diffusion: Scalar, num_examples: int, c1_norm: Scalar, constant: Scalar = 1.0
) -> jax.Array:
    """The paper's `C / √N · (sqrt(−D + ln c + ln N) + c e^{−D})`, for Rademacher complexity.

    It is no guarantee: it rests on the same step as Theorem 2, and the paper does not give C. It
    is NaN where D exceeds `ln(cN)`, as the formula then has no value.

    Args:
        diffusion: D.
        num_examples: N, the size of the training set.
        c1_norm: c, a bound on the C¹ norm of the base classifiers.
        constant: C.

    Examples:
        >>> print(f"{theorem3_bound(diffusion=0, num_examples=100, c1_norm=1):.3f}")
        0.315
    """
    checks.non_negative("diffusion", diffusion)
    checks.count("num_examples", num_examples)
    checks.positive("c1_norm", c1_norm)
    checks.positive("constant", constant)
    root = jnp.sqrt(jnp.log(float(num_examples) * c1_norm) - diffusion)
    return constant * (root + c1_norm * jnp.exp(-1.0 * diffusion)) / num_examples**0.5
