"""Small classifiers as users write them, one for each library."""

import importlib

import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest

import pdejax


def nnx_fault():
    """NNX imports private names of jax, so the newest Flax can lag behind the newest jax."""
    try:
        importlib.import_module("flax.nnx")
    except ImportError as error:
        return f"Flax cannot import its own NNX under jax {jax.__version__}: {error}"
    return None


class Linen(nn.Module):
    num_classes: int = 2
    diffuses: bool = False
    activation: str = "tanh"

    @nn.compact
    def __call__(self, x, train):
        h = nn.Dense(16)(x.reshape(len(x), -1))
        h = nn.BatchNorm(use_running_average=not train, momentum=0.9)(h)
        h = nn.Dropout(0.1, deterministic=not train)(getattr(nn, self.activation)(h))
        if self.diffuses:
            h, _ = pdejax.DiffusionBlock()(h)
        return nn.Dense(self.num_classes)(nn.tanh(nn.Dense(16)(h)))


class Cnn(nn.Module):
    num_classes: int = 3

    @nn.compact
    def __call__(self, x, train):
        h = nn.BatchNorm(use_running_average=not train)(nn.Conv(4, (3, 3))(x))
        h, _ = pdejax.DiffusionBlock()(nn.relu(h))
        return nn.Dense(self.num_classes)(nn.Dropout(0.1)(h.mean((1, 2)), deterministic=not train))


def plain(num_classes=2):
    """Its parameters are a list."""

    def init(key, x):
        first, second = jax.random.split(key)
        hidden = jax.random.normal(first, (x.shape[1], 16))
        return [hidden, jnp.zeros((1, 16)), 0.1 * jax.random.normal(second, (16, num_classes))]

    return pdejax.Model(init, lambda params, x: jnp.tanh(x @ params[0] + params[1]) @ params[2])


def stateful():
    """It centres its features by a running mean, and counts its training passes."""

    def init(key, x):
        return plain().init(key, x), {"mean": jnp.zeros((1, 16)), "passes": jnp.int32(0)}

    def apply(params, state, x, *, t, key, train):
        h = jnp.tanh(x @ params[0] + params[1])
        mean = h.mean(0, keepdims=True) if train else state["mean"]
        new = {"mean": 0.9 * state["mean"] + 0.1 * mean, "passes": state["passes"] + 1}
        return (h - mean) @ params[2], new

    return pdejax.Model(init, apply)


def nnx_model():
    if fault := nnx_fault():
        pytest.skip(fault)
    from flax import nnx

    class Net(nnx.Module):
        def __init__(self, rngs):
            self.layers = nnx.List([nnx.Linear(2, 16, rngs=rngs), nnx.Linear(16, 2, rngs=rngs)])
            self.norm = nnx.BatchNorm(16, momentum=0.9, rngs=rngs)
            self.dropout = nnx.Dropout(0.1, rngs=rngs)

        def __call__(self, x):
            return self.layers[1](self.dropout(nnx.tanh(self.norm(self.layers[0](x)))))

    return Net(nnx.Rngs(0))


def equinox_model():
    import equinox as eqx

    return eqx.nn.MLP(2, 2, width_size=16, depth=2, activation=jnp.tanh, key=jax.random.key(0))


def equinox_with_state():
    import equinox as eqx

    class Net(eqx.Module):
        first: eqx.nn.Linear
        norm: eqx.nn.BatchNorm
        dropout: eqx.nn.Dropout
        head: eqx.nn.Linear

        def __init__(self, key):
            self.first, self.head = eqx.nn.Linear(2, 16, key=key), eqx.nn.Linear(16, 2, key=key)
            self.norm = eqx.nn.BatchNorm(16, axis_name="rows", momentum=0.9, mode="batch")
            self.dropout = eqx.nn.Dropout(0.1)

        def __call__(self, x, state, *, key):
            h, state = self.norm(self.first(x), state)
            return self.head(self.dropout(jnp.tanh(h), key=key)), state

    return eqx.nn.make_with_state(Net)(jax.random.key(0))


KINDS = {
    "linen": Linen,
    "nnx": nnx_model,
    "equinox": equinox_model,
    "equinox with state": equinox_with_state,
    "functions": plain,
    "functions with state": stateful,
}
