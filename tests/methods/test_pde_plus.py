"""PDE+, and the methods of augmentation that it is compared with."""

import dataclasses

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import log_softmax, rel_entr, softmax

import pdejax
from pdejax._util import devices
from pdejax.data import Dataset, Split
from pdejax.methods import METHODS, Batch
from pdejax.methods.batch import Examples
from pdejax.models import Builtin, Weights
from pdejax.runs.presets import make_config
from pdejax.training.runner import run_steps
from pdejax.training.stage import Stage
from pdejax.training.step import Trainer
from tests.support import Linear, approx, normal, train_moons

MOONS = pdejax.load_dataset("moons")
PdePlus = METHODS["pde_plus"]


def setup(method, rate=0.01):
    stage = Stage(batch_size=8, group_size=2, learning_rate=rate, schedule="constant")
    trainer = Trainer.of(method.adapt(Builtin("mlp", (2,), 2)), method, stage)
    return trainer, jax.device_get(trainer.start(trainer.network.init(jax.random.key(0))))


def test_the_coverage_update_changes_only_the_diffusion_blocks_and_only_when_due(key):
    method, batch, step = (
        PdePlus(view="jitter", coverage_every=2),
        MOONS.train[:8],
        jax.jit(Trainer.step),
    )
    state = setup(method)[1]

    def changed(state, rate):
        after = step(setup(method, rate)[0], state, batch.inputs, batch.labels, key)[0]
        same = jax.tree.map(np.array_equal, after.weights.params, state.weights.params)
        return {name for name, layer in same.items() if not jax.tree.all(layer)}, after

    layers, after = changed(state, 0.0)
    assert layers == {f"diffusion{i}" for i in range(4)}
    assert changed(after, 0.0)[0] == set()
    assert changed(after, 0.1)[0] == set(state.weights.params)


@pytest.mark.parametrize(
    "method", [PdePlus(view="jitter", coverage_every=2), METHODS["mixup"]()], ids=["PDE+", "mixup"]
)
@pytest.mark.slow
def test_four_devices_give_one_devices_steps(method):
    (trainer, state), data = setup(method), (MOONS.train.inputs, MOONS.train.labels)
    arguments = trainer, state, data, jax.random.key(0), np.arange(24).reshape(3, 8), 3
    one, four = (run_steps(devices.mesh(count), *arguments) for count in (1, 4))
    chex.assert_trees_all_close(*jax.device_get((one, four)), atol=2e-5)


class Normalised(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        noisy, _ = pdejax.DiffusionBlock(smooth=False)(x)
        return nn.BatchNorm(use_running_average=not train, momentum=0.0)(noisy)


@pytest.mark.parametrize(("every", "shares"), [(1, [2 / 3, 2 / 3]), (2, [2 / 3, 1])])
def test_in_the_papers_reading_a_third_of_the_statistics_are_free_of_noise(every, shares, key):
    """The inputs are constant, so that all their variance is the block's noise of 0.1."""
    settings = {"view": "jitter", "jitter_std": 1e-6, "coverage_learning_rate": 1e-9}
    init, step = pdejax.trainer(
        Normalised(), "pde_plus", optax.sgd(0.0), reading="paper", coverage_every=every, **settings
    )
    x, labels = jnp.zeros((4096, 2)), jnp.zeros(4096, int)
    state, step = init(key, x), jax.jit(step)
    for share in shares:
        state, _ = step(state, x, labels, key)
        variance = state.weights.state["batch_stats"]["BatchNorm_0"]["var"]
        np.testing.assert_allclose(variance, share * 0.1**2, rtol=0.08)


def test_training_finds_the_scale_of_the_views_and_predicts_either_way(tmp_path):
    train_moons(tmp_path, method="pde_plus", epochs=60, coverage_learning_rate=0.01)
    fn, x = pdejax.load_model(tmp_path), MOONS.test.inputs
    (features, scales), (moved, _) = fn.diffusion(x), fn.diffusion(x + 0.2 * normal(0, 1000, 2))
    assert ((moved[0] - features[0]) / scales[0]).std() == approx(1, rel=0.15)

    ensemble, random = (pdejax.load_model(tmp_path, num_draws=500), fn.random())
    draws = jax.vmap(lambda key: random(x[:20], key=key))(jax.random.split(jax.random.key(1), 500))
    assert draws.std(0).min() > 0.05
    np.testing.assert_allclose(np.exp(ensemble(x[:20])), jax.nn.softmax(draws).mean(0), atol=0.06)
    np.testing.assert_allclose(fn(x), fn.noiseless()(x), atol=1e-5)


def test_the_paper_preset_is_the_authors_recipe(tiny_cifar, key):
    dataset = pdejax.load_dataset(tiny_cifar)
    config = make_config(dataset, data="x", method="pde_plus", preset="paper")
    recipe = Stage(200, 64, None, "sgd", 0.06, "cosine", 0, 0.9, 5e-4)  # 100 images hold no 128.
    assert (config.model, config.stage) == ("resnet18", recipe)
    method = config.method
    assert (method.severity, method.mixture_width, method.all_ops, method.both_views) == (
        10,
        10,
        True,
        True,
    )
    assert (config.label_smoothing, method.coverage_every, method.labelled) == (0.12, 1, "both")
    other = dataclasses.replace(dataset, benchmark="cifar100")
    flat = make_config(other, data="x", method="pde_plus", preset="paper").flat()
    assert (flat["learning_rate"], flat["coverage_learning_rate"]) == (0.05, 0.017)

    def block_sizes(method):
        params = jax.eval_shape(
            method.adapt(Builtin("resnet18", (32, 32, 3), 10, bounds=(0, 1))).init, key
        ).params
        layers = [layer for name, layer in params.items() if name.startswith("diffusion")]
        return [sum(leaf.size for leaf in jax.tree.leaves(layer)) for layer in layers]

    assert (len(block_sizes(method)), round(sum(block_sizes(method)) / 1e6, 1)) == (4, 12.5)
    assert len(block_sizes(dataclasses.replace(method, placement="block"))) == 8
    assert block_sizes(dataclasses.replace(method, placement="none")) == []


def examples(key, inputs, augment=False):
    rows = jnp.arange(len(inputs))
    return Examples(
        jnp.asarray(inputs), rows % 2, jax.random.split(key, len(rows)), 4 if augment else None
    )


@pytest.mark.parametrize("size", [32, 64])
def test_tiny_imagenet_warns_only_at_another_size_than_the_authors(size, recwarn):
    split = Split(np.zeros((4, size, size, 3), np.uint8), np.arange(4) % 2)
    dataset = Dataset("tiny-imagenet", split, split, ("a", "b"), benchmark="tiny-imagenet")
    make_config(dataset, data="x", method="pde_plus", preset="paper")
    assert any("--image_size=32" in str(each.message) for each in recwarn) == (size == 64)


@pytest.mark.parametrize("padding", [0, 2])
def test_a_crop_moves_as_far_as_its_padding(padding, key):
    images = np.zeros((300, 9, 9, 1), np.uint8)
    images[:, 4, 4] = 1
    moved = examples(key, images)._replace(crop_padding=padding).inputs()
    assert np.unique(np.nonzero(moved)[1] - 4).tolist() == list(range(-padding, padding + 1))


def test_the_second_view_shares_the_crop_unless_both_are_augmented(key):
    images = np.random.default_rng(0).integers(0, 256, (16, 8, 8, 1), np.uint8)
    shared, apart = (
        PdePlus(view="invert", both_views=flag).views(examples(key, images, augment=True))
        for flag in (False, True)
    )
    np.testing.assert_allclose(shared[:, 1], 1 - shared[:, 0], atol=1e-6)
    np.testing.assert_allclose(apart[:, 0], shared[:, 1], atol=1e-6)
    assert abs(apart[:, 0] - apart[:, 1]).mean() > 0.1


def loss_of(method, views, key, **fields):
    network, w, x = Linear(), np.asarray(normal(0, 3, 2)), normal(1, 6, 3)
    batch = Batch(x, jnp.arange(6) % 2, jax.random.split(key, 6), None, views=views(x), **fields)
    loss = method.loss(network, Weights(w, {}), batch).loss
    return loss, log_softmax(network.seen @ w, axis=1), np.asarray(network.seen), np.asarray(x)


ONE_HOT = np.eye(2)[np.arange(6) % 2]


def test_the_task_loss_smooths_the_labels_of_both_views(key):
    method = PdePlus(labelled="both")
    loss, logs, _, _ = loss_of(
        method, lambda x: jnp.stack([x, 2 * x], 1), key, label_smoothing=0.12
    )
    assert loss == approx(-(np.tile(0.88 * ONE_HOT + 0.06, (2, 1)) * logs).sum(1).mean(), rel=1e-5)


def test_diffused_augmix_stops_each_path_at_a_time_of_its_own(key):
    network, views = Linear(), jnp.ones((400, 500))
    batch = Batch(0 * views, jnp.zeros(400, int), jax.random.split(key, 400), None, views=views)
    METHODS["diffused_augmix"](noise_std=0.3).loss(network, Weights(np.ones((500, 2)), {}), batch)
    quantiles = np.quantile(network.seen.std(1), [0.1, 0.5, 0.9])
    np.testing.assert_allclose(quantiles, [0.03, 0.15, 0.27], atol=0.02)
    assert network.seen.mean() == approx(1, rel=2e-3)


def test_without_its_noise_diffused_augmix_trains_on_one_augmix_view(key):
    images = np.random.default_rng(0).integers(0, 256, (6, 8, 8, 3), np.uint8)
    method = METHODS["diffused_augmix"](noise_std=0.0)
    (expected,) = METHODS["augmix"](consistency=0.0).views(examples(key, images))
    np.testing.assert_array_equal(method.views(examples(key, images)), expected)
    loss, logs, seen, x = loss_of(method, lambda x: 2 * x, key)
    np.testing.assert_array_equal(seen, 2 * x)
    assert loss == approx(-(ONE_HOT * logs).sum(1).mean(), rel=1e-5)


def test_augmix_adds_twelve_times_the_jensen_shannon_divergence(key):
    loss, logs, _, _ = loss_of(METHODS["augmix"](), lambda x: [2 * x, -x], key)
    shares = softmax(logs, axis=1).reshape(3, 6, 2)
    divergence = rel_entr(shares, shares.mean(0)).sum(-1).mean()
    assert loss == approx(-(ONE_HOT * logs[:6]).sum(1).mean() + 12 * divergence, rel=1e-5)
    _, _, seen, x = loss_of(METHODS["augmix"](consistency=0.0), lambda x: [2 * x], key)
    np.testing.assert_array_equal(seen, 2 * x)


def test_mixup_blends_inputs_and_labels_by_one_share(key):
    method = METHODS["mixup"]()
    loss, logs, seen, x = loss_of(method, lambda x: method.views(examples(key, x)), key)
    shares = (seen - np.roll(x, -1, 0)) / (x - np.roll(x, -1, 0))
    np.testing.assert_allclose(shares, shares[:, :1].repeat(3, 1), atol=1e-3)
    targets = shares[:, :1] * ONE_HOT + (1 - shares[:, :1]) * (1 - ONE_HOT)
    assert loss == approx(-(targets * logs).sum(1).mean(), rel=1e-3)
    assert 0.5 <= shares.min() < 0.9


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "augmix"}, "needs images"),
        ({"method": "pde_plus", "view": "rotation"}, "use --view=jitter"),
        ({"method": "pde_plus", "severity": 11}, "from 0.1 to 10"),
    ],
)
def test_a_mistake_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        make_config(MOONS, data="moons", **settings)
