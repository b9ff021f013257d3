import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from pdejax.pde.second_order import curvature_sum
from tests.support import normal

pytestmark = pytest.mark.usefixtures("float64")

FUNCTIONS = {
    "products of two moving parts": lambda x: jnp.sin(x @ x.T) / (1 + x[:, :1] ** 2),
    "jit and custom rules": lambda x: jax.nn.softmax(jax.jit(jax.nn.gelu)(x) * jax.nn.relu(x)),
    "integers on the way": lambda x: lax.top_k(x**3, 2)[0] * x[jnp.argsort(x[:, 0])][:, :2],
    "a scan": lambda x: lax.scan(lambda c, row: (jnp.tanh(c * row + 1), c), x[0], x)[1],
    "a cond and a checkpoint": lambda x: lax.cond(x.sum() > 0, jax.checkpoint(jnp.exp), jnp.cos, x),
    "complex numbers": lambda x: abs(jnp.fft.fft(x)) ** 3,
    "noise": lambda x: (x * jax.random.normal(jax.random.key(0), x.shape)) ** 2,
    "dense layers": lambda x: jnp.tanh((x - 1) / 2 @ normal(2, 3, 4) + normal(3, 1, 4)),
    "a value for each row": lambda x: jnp.sin(x * normal(2, 2, 1)) + 1 / (5 + x),
    "products across rows": lambda x: jnp.sin(jnp.einsum("ab,ac", x, normal(2, 2, 2))),
    "a matrix for each row": lambda x: jnp.sin(jnp.einsum("ab,abc->ac", x, normal(2, 2, 3, 3))),
    "a constant": lambda x: jnp.ones(2),
}


@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_is_the_hessian_along_the_directions(name, rows):
    fn, x, directions = FUNCTIONS[name], normal(0, 2, 3), normal(1, 4, rows, 3)
    each = jnp.broadcast_to(directions, (4, 2, 3))
    expected = jnp.einsum("...abcd,kab,kcd", jax.jit(jax.hessian(fn))(x), each, each)
    found = jax.jit(curvature_sum, static_argnums=0)(fn, x, directions)
    np.testing.assert_allclose(found, expected, atol=1e-10)
