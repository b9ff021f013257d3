"""Models of the user's own, through `pdejax.train`."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import pdejax
from pdejax.methods import METHODS
from pdejax.models.inspection import network_of
from tests.models import zoo

MOONS = pdejax.load_dataset("moons")
X, LABELS = MOONS.test.inputs, MOONS.test.labels
NEED_BLOCKS = ("noise_injection", "dropout", "stochastic_depth", "shake_shake")

pytestmark = pytest.mark.usefixtures("rank_promotion")


def accuracy(fn):
    return (np.asarray(fn(X)).argmax(1) == LABELS).mean()


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[pytest.mark.slow] * (" " in kind)) for kind in zoo.KINDS]
)
def test_each_kind_of_model_trains_by_heat_and_opens_again(kind, tmp_path):
    """The base stage is natural training under Muon, and the main stage has Optax's own Adam."""
    options = {"base_optimizer": "muon", "base_epochs": 20, "epochs": 10, "workdir": tmp_path}
    model = zoo.KINDS[kind]()
    trained = pdejax.train(MOONS, model=model, method="heat", optimizer=optax.adam(3e-3), **options)
    assert accuracy(trained.classifier) > 0.82
    assert abs(trained.params["time_shift"]).min() > 1e-4
    assert abs(trained.classifier.at_time(0)(X) - trained.classifier(X)).max() > 1e-4
    np.testing.assert_allclose(trained.classifier(X[:1]), trained.classifier(X)[:1], atol=1e-5)

    again = pdejax.load_model(tmp_path, model=zoo.KINDS[kind]())
    np.testing.assert_allclose(again(X), trained.classifier(X), atol=1e-6)
    with pytest.raises(ValueError, match="Give the model again"):
        pdejax.load_model(tmp_path)


@pytest.mark.parametrize("kind", ["linen", "nnx", "equinox", "equinox with state"])
def test_the_trained_weights_work_in_the_models_own_library(kind):
    model = zoo.KINDS[kind]()
    trained = pdejax.train(MOONS, model=model, method="natural", epochs=2)
    if kind == "linen":
        found = model.apply({"params": trained.params, **trained.state}, X, train=False)
    elif kind == "nnx":
        from flax import nnx

        assert not model.norm.mean[...].any()  # Training left the module as it was.
        nnx.update(model, trained.params, trained.state)
        model.eval()
        found = model(X)
    else:
        import equinox as eqx

        module = model if kind == "equinox" else model[0]
        module = eqx.nn.inference_mode(eqx.combine(trained.params, module))
        state = () if kind == "equinox" else (trained.state,)
        found = jax.tree.leaves(jax.vmap(lambda x: module(x, *state, key=None))(X))[0]
    np.testing.assert_allclose(found, trained.classifier(X), atol=1e-5)


@pytest.mark.parametrize("kind", ["linen", "nnx", "equinox with state"])
def test_dropout_follows_the_key_and_statistics_move_only_in_training(kind, key):
    network = network_of(zoo.KINDS[kind](), (2,), 2, None)
    weights, keys = network.init(key), jax.random.split(key)
    apply = jax.jit(network.apply, static_argnames="train")
    (one, state), (same, _), (other, _), (off, _) = (
        apply(*weights, X[:64], key=each, train=True) for each in (keys[0], keys[0], keys[1], None)
    )
    np.testing.assert_array_equal(one, same)
    assert min(abs(one - other).max(), abs(one - off).max()) > 0.01
    twins, _ = apply(*weights, X[[0, 0, 1, 2]], train=True)
    np.testing.assert_allclose(twins[0], twins[1], atol=1e-6)
    assert not jax.tree.all(jax.tree.map(np.array_equal, state, weights.state))
    chex.assert_trees_all_equal(apply(*weights, X[:64], key=key)[1], weights.state)


@pytest.mark.parametrize(
    "name", [n for n in METHODS if n not in NEED_BLOCKS and not METHODS[n].needs_images]
)
def test_each_method_trains_a_linen_model_on_vectors(name):
    base = {"base_epochs": 10} if name in ("heat", "anisotropic", "feynman_kac") else {}
    model = zoo.Linen(diffuses=True)
    trained = pdejax.train(MOONS, model=model, method=name, epochs=10, learning_rate=0.01, **base)
    assert accuracy(trained.classifier) > 0.8


@pytest.mark.parametrize("name", ["augmix", "autoaugment", "diffused_augmix", "pde_plus"])
@pytest.mark.slow
def test_each_method_for_images_trains_a_cnn(name, tiny_images):
    options = {"epochs": 12, "batch_size": 16, "group_size": 8}
    history = pdejax.train(tiny_images, model=zoo.Cnn(), method=name, **options).history
    first, last = (np.mean([line["loss"] for line in part]) for part in (history[:6], history[-6:]))
    assert last < first


@pytest.mark.parametrize("name", NEED_BLOCKS)
def test_a_method_that_needs_our_blocks_says_so(name, tmp_path):
    with pytest.raises(ValueError, match="residual blocks of pdejax's own networks"):
        pdejax.train(MOONS, model=zoo.Linen(), method=name, workdir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_pde_plus_finds_the_blocks_and_learns_the_scale_of_the_views(key):
    options = {"epochs": 40, "coverage_learning_rate": 0.02, "model": zoo.Linen(diffuses=True)}
    fn = pdejax.train(MOONS, method="pde_plus", **options).classifier
    ((features,), (scale,)) = fn.diffusion(X)
    (moved,), _ = fn.diffusion(X + 0.2 * jax.random.normal(key, X.shape))
    assert ((moved - features) / scale).std() == pytest.approx(1, rel=0.3)
    assert abs(fn.random()(X, key=key) - fn(X)).mean() > 0.01
    with pytest.raises(ValueError, match="this model calls none"):
        pdejax.train(MOONS, method="pde_plus", model=zoo.Linen())


def test_a_model_with_its_own_time_input_gets_no_other():
    def apply(params, x, t):
        return jnp.column_stack([x, t]) @ params

    model = pdejax.Model(lambda key, x: jnp.zeros((3, 2)), apply)
    trained = pdejax.train(MOONS, model=model, method="heat", epochs=3, base_epochs=3)
    assert trained.params.shape == (3, 2)
    np.testing.assert_allclose(
        trained.classifier(X), apply(trained.params, X, np.ones(1000)), atol=1e-6
    )


def test_a_bound_module_starts_from_its_own_variables(key):
    variables = jax.tree.map(lambda a: a + 1, zoo.Linen().init(key, X, train=False))
    options = {"epochs": 0.2, "learning_rate": 1e-9, "freeze_statistics": True}
    trained = pdejax.train(MOONS, model=zoo.Linen().bind(variables), method="natural", **options)
    chex.assert_trees_all_close({"params": trained.params, **trained.state}, variables, atol=1e-6)


def test_a_changed_model_is_refused_by_a_run_folder(tmp_path):
    pdejax.train(MOONS, model=zoo.Linen(), method="natural", epochs=1, workdir=tmp_path)
    with pytest.raises(ValueError, match="gives other logits"):
        pdejax.load_model(tmp_path, model=zoo.Linen(activation="relu"))
    with pytest.raises(ValueError, match="DiffusionBlock_0/out/bias is missing there"):
        pdejax.load_model(tmp_path, model=zoo.Linen(diffuses=True))


def wrapped(change):
    return pdejax.Model(zoo.plain().init, lambda params, x: change(zoo.plain().apply(params, x)))


class AlwaysTraining(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(2)(nn.BatchNorm(use_running_average=False)(x))


def noisy_apply(params, state, x, key, train):
    logits, state = zoo.stateful().apply(params, state, x, t=None, key=key, train=train)
    return logits + train * jax.random.normal(key, logits.shape), state


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (wrapped(jax.nn.softmax), {}, "returns probabilities"),
        (wrapped(lambda z: (z, z)), {}, "returns a tuple"),
        (wrapped(lambda z: z[:, 0]), {}, r"logits of shape \[4, C\]"),
        (zoo.plain(5), {}, "returns 5 logits, but the data has 2 classes"),
        (AlwaysTraining(), {}, "depend on its place in the batch or on the other rows"),
        (zoo.Linen, {}, r"Pass an instance, Linen\(...\)"),
        (zoo.Linen(), {"activation": "silu"}, "no effect on a model of your own"),
        ("no.such.module:make", {}, "Cannot import no.such.module:make"),
        (pdejax.Model(zoo.stateful().init, noisy_apply), {}, "gives each row its own noise"),
    ],
)
def test_a_mistake_in_the_model_is_named_before_anything_trains(model, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        pdejax.train(MOONS, model=model, method="heat", workdir=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()
