"""What can be checked of the GPU and TPU path on a CPU."""

import dataclasses
import functools

import chex
import jax
import numpy as np
import pytest

from pdejax._util import devices
from pdejax.data.dataset import as_float
from pdejax.methods import METHODS, Batch
from pdejax.models import Builtin, resnet
from pdejax.models.classifier import Classifier
from pdejax.training.runner import run_steps
from pdejax.training.stage import Stage
from pdejax.training.step import Trainer
from tests.support import approx, uniform


@pytest.mark.parametrize(("name", "bfloat16"), [("heat", True), ("pde_plus", False)])
def test_the_step_lowers_for_cuda_and_tpu_with_its_state_donated(name, bfloat16, key):
    method, base = METHODS[name](), Builtin("resnet8", (8, 8, 3), 3, bounds=(0.0, 1.0))
    network = dataclasses.replace(method.adapt(base), bfloat16=bfloat16)
    if name == "heat":
        method = dataclasses.replace(method, base=Classifier(base.init(key), base).at_once())
    trainer = Trainer.of(network, method, Stage(batch_size=4), 5)
    state = jax.eval_shape(lambda: trainer.start(network.init(key)))
    data, rows = (
        (np.zeros((9, 8, 8, 3), np.uint8), np.zeros(9, np.int32)),
        np.zeros((5, 4), np.int32),
    )
    exported = jax.export.export(run_steps, platforms=("cuda", "tpu"))(
        devices.mesh(1), trainer, state, data, key, rows, 5
    )
    text = exported.mlir_module()
    assert "callback" not in text  # Nothing waits for the host.
    assert text.count("tf.aliasing_output") + text.count("jax.buffer_donor") >= len(
        jax.tree.leaves(state)
    )
    convolutions = [line for line in text.splitlines() if "stablehlo.convolution" in line]
    assert any("bf16" in line for line in convolutions) == bfloat16


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("name", ["natural", "pde_plus"])
@pytest.mark.slow
def test_groups_side_by_side_take_the_step_of_groups_in_turn(name, key, monkeypatch):
    method = METHODS[name](**({"view": "jitter"} if name == "pde_plus" else {}))
    network = method.adapt(Builtin("resnet8", (4, 4, 3), 3, bounds=(0.0, 1.0)))
    trainer = Trainer.of(network, method, Stage(batch_size=6, group_size=2, augment=False), 5)
    state = trainer.start(jax.tree.map(np.float64, network.init(key)))
    arguments = state, uniform(0, 6, 4, 4, 3), np.arange(6) % 3, key

    def stepped():
        traced = jax.jit(lambda *at: trainer.step(*at)[0].weights).trace(*arguments)
        return traced.lower().compile()(*arguments), "scan" in str(traced.jaxpr)

    in_turn, loops = stepped()
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    side_by_side, still_loops = stepped()
    assert loops and not still_loops
    chex.assert_trees_all_close(side_by_side, in_turn, atol=1e-7)


def test_bfloat16s_residual_is_close_to_float32s(reference_resnet, cifar10, key):
    method, examples = METHODS["heat"](), cifar10.test[:8]
    network, x = method.adapt(reference_resnet.network), as_float(examples.inputs)
    weights = network.warm_start(reference_resnet.weights)
    batch = Batch(x, examples.labels, jax.random.split(key, 8), None)
    full, half = (
        jax.jit(functools.partial(method.loss, dataclasses.replace(network, bfloat16=flag)))(
            weights, batch
        ).metrics["residual"]
        for flag in (False, True)
    )
    print(f"residual: {full:.6g} in float32, {half:.6g} in bfloat16")
    assert half.dtype == np.float32
    assert half != full
    assert half == approx(full, rel=0.03)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("noise", [None, METHODS["noise_injection"]()])
@pytest.mark.slow
def test_a_loop_over_blocks_is_the_unrolled_network(noise, key, monkeypatch):
    module, x = resnet.ResNet(3, blocks=3, widths=(2, 4), noise=noise), uniform(0, 2, 4, 4, 1)
    apply = functools.partial(module.apply, x=x, row_keys=jax.random.split(key, 2))
    variables = jax.tree.map(np.float64, jax.jit(module.init)(key, x))

    def loss(variables):
        logits, stats = apply(variables, train=True, mutable="batch_stats")
        return (logits * apply(variables | stats)).sum(), stats

    expected = jax.jit(lambda v: jax.grad(loss, has_aux=True)(v))(variables)
    monkeypatch.setattr(resnet, "_LOOPED_FROM", 2)
    monkeypatch.setattr(resnet, "_MOST_KEPT", 0)
    looped = jax.jit(lambda v: jax.grad(loss, has_aux=True)(v)).trace(variables)
    assert "scan" in str(looped.jaxpr)
    chex.assert_trees_all_close(looped.lower().compile()(variables), expected, atol=1e-10)
