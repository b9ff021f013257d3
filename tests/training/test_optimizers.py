import jax
import numpy as np
import pytest

import pdejax
from pdejax.models import Builtin
from pdejax.runs.presets import make_config
from pdejax.training import optimizers
from pdejax.training.stage import Stage
from tests.support import normal


def learning_rates(stage, num_steps):
    return np.broadcast_to(
        optimizers.Schedule.of(stage, num_steps)(np.arange(num_steps)), num_steps
    )


def test_muon_orthogonalises_hidden_kernels_and_leaves_the_rest_to_adam_and_sgd():
    uneven = normal(0, 3, 3, 4, 8) * np.geomspace(1, 0.05, 8)[None, None, None]
    gradient = {
        "stem": {"kernel": uneven, "bias": normal(1, 8)},
        "head": {"kernel": normal(2, 8, 3)},
        "diffusion0": {"out": {"kernel": normal(3, 8, 8)}},
    }
    params = jax.tree.map(np.zeros_like, gradient)
    muon = optimizers.direction(Stage(optimizer="muon"), Builtin("mlp", (2,), 2))
    updates, _ = jax.jit(muon.update)(gradient, muon.init(params), params)

    np.testing.assert_allclose(
        updates.pop("diffusion0")["out"]["kernel"], -gradient.pop("diffusion0")["out"]["kernel"]
    )
    matrix = np.reshape(updates["stem"].pop("kernel"), (36, 8))
    np.testing.assert_allclose(np.linalg.svd(matrix)[1] / (0.2 * 36**0.5), 1, atol=0.35)
    assert np.vdot(matrix, gradient["stem"].pop("kernel")) < 0
    for update, slope in zip(*map(jax.tree.leaves, (updates, gradient)), strict=True):
        np.testing.assert_allclose(
            update / update.ravel()[0], np.sign(slope / slope.ravel()[0]), 1e-3
        )


def test_the_linear_schedule_falls_to_nothing():
    rates = learning_rates(Stage(schedule="linear"), 4)
    np.testing.assert_allclose(rates, [0.1, 0.075, 0.05, 0.025], rtol=1e-5)


def test_another_optimiser_brings_its_own_rate(tiny_cifar):
    def configure(**settings):
        return make_config(pdejax.load_dataset(tiny_cifar), data="x", method="heat", **settings)

    usual, changed = configure(optimizer="muon"), configure(base_optimizer="sgd")
    assert usual == configure()
    assert (changed.base_stage.learning_rate, changed.base_stage.weight_decay) == (0.1, 5e-4)
    assert changed.stage == usual.stage
    assert configure(optimizer="adam", learning_rate=0.5).stage.learning_rate == 0.5


def test_the_papers_schedule_drops_at_epochs_100_and_150():
    rates = learning_rates(Stage(), 200 * 390).reshape(200, 390)
    expected = np.repeat([0.1, 0.01, 0.001], [100, 50, 50])[:, None]
    np.testing.assert_allclose(rates, np.broadcast_to(expected, rates.shape), rtol=1e-5)


@pytest.mark.parametrize("schedule", ["step", "cosine", "linear", "constant"])
def test_warmup_rises_to_the_peak_and_a_single_step_has_it(schedule):
    stage = Stage(schedule=schedule, warmup=0.1)
    rising = learning_rates(stage, 40)[:5]
    np.testing.assert_allclose(rising, [0.02, 0.04, 0.06, 0.08, 0.1], rtol=1e-5)
    np.testing.assert_allclose(learning_rates(stage, 1), [0.1])


def test_a_warmup_that_the_step_schedule_would_cut_short_is_refused():
    with pytest.raises(ValueError, match=r"base_warmup=0\.5 it never reaches its peak"):
        Stage(warmup=0.5).validate("base_")
    for stage in (Stage(warmup=0.49), Stage(schedule="cosine", warmup=0.9)):
        stage.validate()
        peaks = [learning_rates(stage, steps).max() for steps in (1, 2, 3, 7, 100)]
        np.testing.assert_allclose(peaks, stage.learning_rate, rtol=1e-5)


@pytest.mark.parametrize("batch_size", [16, 128, 512])
@pytest.mark.parametrize(("shape", "steps"), [((8, 8, 3), 300), ((5,), 2000)])
def test_a_small_set_gets_its_steps_at_any_batch_size(batch_size, shape, steps, tmp_path):
    x, y = np.random.default_rng(0).random((1000, *shape)), np.arange(1000) % 2
    np.savez(tmp_path / "d.npz", x_train=x, y_train=y, x_test=x[:10], y_test=y[:10])
    sizes = {"batch_size": batch_size, "base_batch_size": batch_size}
    config = make_config(pdejax.load_dataset(tmp_path / "d.npz"), data="x", method="heat", **sizes)
    for stage in (config.stage, config.base_stage):
        assert stage.epochs * (1000 // batch_size) == pytest.approx(steps, rel=0.1)
