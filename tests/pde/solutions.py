"""Solutions `u(x, t)` of `∂u/∂t = v·∇u + tr(D ∇²u)` in closed form, with their coefficients."""

import jax.numpy as jnp
import numpy as np

FACTOR = np.array([[0.5, 0.0], [0.4, 0.2], [-0.3, 0.1]])
DIAGONAL, DRIFT, WAVE = (
    np.array([0.1, 0.0, 0.3]),
    np.array([0.7, -0.4, 0.2]),
    np.array([1, 0.5, -1]),
)


def drifting_gaussian(x, t):
    """Its covariance grows from I by 2Dt, and its peak moves against v."""
    covariance = (
        np.eye(3)[None] + 2 * t[:, None, None] * (np.diag(DIAGONAL) + FACTOR @ FACTOR.T)[None]
    )
    shifted = x + t[:, None] * DRIFT[None]
    exponent = (shifted * jnp.linalg.solve(covariance, shifted[..., None])[..., 0]).sum(1)
    return jnp.exp(-exponent / 2) / jnp.sqrt(jnp.linalg.det(covariance))


def ornstein_uhlenbeck(x, t):
    """v = −θx with θ = 0.8, and D = 0.3, from a cosine."""
    decay = jnp.exp(-0.8 * t)
    return jnp.cos(decay * (x @ WAVE)) * jnp.exp(-0.3 * (WAVE @ WAVE) * (1 - decay**2) / 1.6)


def moving_target(x, t):
    """v = −x + 2t, and D = 0.4t. Reading either forwards in time gives another function."""
    decay = jnp.exp(-t)
    shift = 2 * (1 - (1 + t) * decay) * WAVE.sum()
    spread = 0.1 * (1 - (1 + 2 * t) * decay**2) * (WAVE @ WAVE)
    return jnp.cos(decay * (x @ WAVE) + shift) * jnp.exp(-spread)


def geometric(x, t):
    """D = diag(0.1 x²) + 0.04 x xᵀ, under which the square of x₁ grows at the rate 0.28."""
    return 0.3 * x[:, 0] ** 2 * jnp.exp(0.28 * t)


SOLUTIONS = {
    drifting_gaussian: {"diffusion": DIAGONAL, "diffusion_factor": FACTOR, "velocity": DRIFT},
    ornstein_uhlenbeck: {"diffusion": 0.3, "velocity": lambda x, t: -0.8 * x},
    moving_target: {"diffusion": lambda x, t: 0.4 * t, "velocity": lambda x, t: 2 * t[:, None] - x},
    geometric: {
        "diffusion": lambda x, t: 0.1 * x**2,
        "diffusion_factor": lambda x, t: 0.2 * x[..., None],
    },
}


def at(solution, time):
    """`u(·, time)` as a batched function with one output."""
    return lambda x: solution(x, jnp.full(len(x), time, x.dtype))[:, None]
