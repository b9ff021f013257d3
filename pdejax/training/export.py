"""A classifier as portable StableHLO, which needs JAX alone to run."""

import dataclasses

import jax
import jax.numpy as jnp

from pdejax.training.classifier import Classifier

PLATFORMS = ("cpu", "cuda", "tpu")


def serialise(fn: Classifier) -> bytearray:
    """For float32 batches of any size, with the weights inside and a gradient of first order."""
    network = dataclasses.replace(fn.network, tuned_convolution=False)
    portable = dataclasses.replace(fn, weights=jax.device_get(fn.weights), network=network)

    def logits(x: jax.Array) -> jax.Array:
        # Row by row under `vmap`, because the classifier's chunks need a known batch size.
        return jax.vmap(lambda row: portable(row[None])[0])(x)

    shape = (*jax.export.symbolic_shape("batch"), *network.input_shape)
    export = jax.export.export(jax.jit(logits), platforms=PLATFORMS)
    return export(jax.ShapeDtypeStruct(shape, jnp.float32)).serialize(vjp_order=1)
