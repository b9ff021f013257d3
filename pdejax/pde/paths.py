"""The paths `dX = v ds + √(2D) dB`, over whose ends the solution is a mean."""

import jax
import jax.numpy as jnp
from jax import lax

from pdejax._util import keys
from pdejax._util.rows import per_row
from pdejax._util.types import Scalar
from pdejax.pde.coefficients import Coefficients, root


def path_ends(
    coefficients: Coefficients,
    x: jax.Array,
    row_keys: jax.Array,
    times: jax.Array,
    duration: Scalar,
    num_steps: int,
    sign: Scalar = 1,
) -> jax.Array:
    """Where one path from each row of `x` ends, by Euler–Maruyama steps.

    A path reads the coefficients backwards from its row's entry of `times`, for `duration`, which
    is one number or one for each row. A `sign` of −1 mirrors its noise. Constant coefficients take
    a single step, which is exact.
    """
    num_steps = 1 if coefficients.are_constant else num_steps
    intervals = jnp.broadcast_to(jnp.asarray(duration / num_steps, x.dtype), times.shape)
    interval = per_row(intervals, x)

    def advance(at: jax.Array, step: jax.Array) -> tuple[jax.Array, None]:
        local = coefficients.at(at, times - step.astype(at.dtype) * intervals)
        noise = local.noise(keys.normal_like, keys.fold(row_keys, step), at)
        drift = 0 if local.velocity is None else local.velocity * interval
        return at + drift + sign * root(2 * interval) * noise, None

    return lax.scan(advance, x, jnp.arange(num_steps))[0]
