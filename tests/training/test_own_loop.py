"""`method_loss`, `trainer` and `Method`, as a user's own loop takes them."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import log_softmax

import pdejax
from pdejax.methods import METHODS
from tests.models import zoo
from tests.support import approx, normal, uniform

MOONS = pdejax.load_dataset("moons")
X, LABELS = MOONS.train.inputs[:32], MOONS.train.labels[:32]
LINEAR = pdejax.Model(lambda key, x: jax.random.normal(key, (2, 2)), lambda w, x: x @ w)
LOSSES = [
    name
    for name in METHODS
    if name not in ("noise_injection", "dropout", "stochastic_depth", "shake_shake", "pde_plus")
]


@pytest.mark.parametrize("name", LOSSES)
def test_each_methods_loss_has_a_gradient_that_lowers_it(name, key, tiny_images):
    x, labels = uniform(0, 6, 8, 8, 3), np.arange(6) % 3
    apply_fn = lambda w, x, t=None: x.mean((1, 2)) @ w  # noqa: E731
    base = {"base": lambda x: x.mean((1, 2))} if name == "feynman_kac" else {}
    loss_fn = pdejax.method_loss(apply_fn, name, data=tiny_images, **base)
    slope = jax.jit(jax.value_and_grad(lambda w: loss_fn(w, x, labels, key=key), has_aux=True))
    (loss, aux), gradient = slope(w := normal(1, 3, 3))
    assert aux.logits.shape == (6, 3)
    assert slope(w - 0.01 * gradient)[0][0] < loss


def test_the_loss_on_the_labels_is_smoothed_and_weighted(key):
    w, options = normal(0, 2, 2), {"label_smoothing": 0.2, "class_weights": [1, 3]}
    targets = 0.8 * np.eye(2)[LABELS] + 0.1
    expected = (-(targets * log_softmax(X @ w, axis=1)).sum(1) * (1 + 2 * LABELS)).mean()
    idle = {"natural": {}, "drift": {"weight": 0}, "gradient_penalty": {"weight": 0}}
    idle |= {"fgsm": {"epsilon": 0}, "gaussian": {"noise_std": 1e-9}}
    idle |= {"heat": {"weight": 0, "without": "initial"}}
    for name, own in idle.items():
        loss_fn = pdejax.method_loss(lambda w, x, t=None: x @ w, name, **options, **own)
        assert loss_fn(w, X, LABELS, key=key)[0] == approx(expected, rel=1e-5), name


def test_a_loss_passes_the_state_and_a_key_for_each_row(key):
    def apply_fn(w, state, x, *, key):
        assert key.shape == (len(x),)
        return x @ w, state + 1

    loss_fn = pdejax.method_loss(apply_fn, "drift", has_state=True, has_key=True)
    assert loss_fn(jnp.eye(2), X, LABELS, key=key, state=jnp.float32(4))[1].state == 5
    with pytest.raises(TypeError, match="Pass state="):
        loss_fn(jnp.eye(2), X, LABELS, key=key)


def test_a_loss_under_pmap_has_one_devices_gradient(key):
    loss_fn = pdejax.method_loss(LINEAR.apply, "pgd", epsilon=0.2)
    slope = jax.grad(lambda w, x, labels, keys: loss_fn(w, x, labels, key=keys)[0])
    batch, w = (X, LABELS, jax.random.split(key, 32)), normal(0, 2, 2)
    shares = [array.reshape(4, 8, *array.shape[1:]) for array in batch]
    found = jax.pmap(lambda *share: jax.lax.pmean(slope(w, *share), "i"), "i")(*shares)
    np.testing.assert_allclose(np.asarray(found)[0], slope(w, *batch), atol=1e-6)


def test_images_outside_the_bounds_are_refused_or_give_nan(key):
    loss_fn = pdejax.method_loss(lambda w, x: x.mean((1, 2)) @ w, "fgsm")
    x, labels = normal(0, 2, 4, 4, 3), np.arange(2)
    with pytest.raises(ValueError, match="outside bounds"):
        loss_fn(jnp.eye(3), x, labels, key=key)
    assert np.isnan(jax.jit(loss_fn)(jnp.eye(3), x, labels, key=key)[0])


@pytest.mark.usefixtures("rank_promotion")
@pytest.mark.parametrize(
    ("method", "options"), [("heat", {}), ("pde_plus", {"view": "jitter"}), ("mixup", {})]
)
@pytest.mark.slow
def test_a_step_under_pmap_is_one_devices_step(method, options, key):
    def make(**more):
        model = zoo.Linen(diffuses=True)
        return pdejax.trainer(model, method, optax.sgd(0.1), group_size=8, **options, **more)

    init, step = make()
    expected, metrics = jax.jit(step)(init(key, X), X, LABELS, key)

    init, step = make(axis_name="i")
    shares = X.reshape(4, 8, 2), LABELS.reshape(4, 8)
    state = jax.pmap(init, in_axes=(None, 0))(key, shares[0])
    found = jax.device_get(jax.pmap(step, "i", in_axes=(0, 0, 0, None))(state, *shares, key))
    last = jax.tree.map(lambda array: array[3], found)
    chex.assert_trees_all_close((last[0].weights, last[1]), (expected.weights, metrics), atol=1e-4)


def test_our_loop_is_the_exported_step():
    """The batch is the whole set, so its order changes nothing."""
    options = {"epsilon": 0.3, "weight": 2.0}
    trained = pdejax.train(
        MOONS,
        model=LINEAR,
        method="drift",
        optimizer=optax.adam(0.1),
        batch_size=500,
        epochs=5,
        **options,
    )
    init, step = pdejax.trainer(LINEAR, "drift", optax.adam(0.1), **options)
    state, step = init(jax.random.fold_in(jax.random.key(0), 2), X), jax.jit(step)
    for line in trained.history:
        state, metrics = step(state, MOONS.train.inputs, MOONS.train.labels, jax.random.key(0))
        assert metrics["loss"] == approx(line["loss"], rel=1e-4)
    np.testing.assert_allclose(state.params, trained.params, atol=1e-5)


def test_the_moving_average_weighs_each_step_by_a_power_of_the_decay(key):
    init, step = pdejax.trainer(LINEAR, "natural", optax.sgd(1.0), ema_decay=0.7)
    state, step, seen = init(key, X), jax.jit(step), []
    for _ in range(5):
        state, _ = step(state, X, LABELS, key)
        seen.append(state.params)
    expected = np.average(seen, axis=0, weights=0.7 ** np.arange(5)[::-1])
    np.testing.assert_allclose(state.classifier(np.eye(2)), expected, atol=1e-5)


def test_our_own_network_takes_any_method_in_the_users_loop(key):
    init, step = pdejax.trainer("mlp", "shake_shake", "adam", num_classes=2)
    state, metrics = jax.lax.scan(lambda s, _: step(s, X, LABELS, key), init(key, X), length=30)
    assert (int(state.step), metrics["loss"][-1] < 0.7 * metrics["loss"][0]) == (30, True)


class Ramp(pdejax.Method):
    """A plain class, with a number and an array."""

    def __init__(self, height):
        self.height, self.flip = height, np.array([1, 0])

    def loss(self, model, weights, batch):
        logits, state = model.apply(*weights, batch.x, key=batch.keys, train=True)
        loss = batch.cross_entropy(logits, self.flip[batch.labels]).mean()
        return loss, logits, state, {"ramp": self.height * batch.progress}


def test_a_users_method_trains_sees_the_progress_and_its_folder_opens_without_it(tmp_path):
    options = {"epochs": 4, "learning_rate": 0.01, "workdir": tmp_path}
    trained = pdejax.train(MOONS, method=Ramp(2.0), **options)
    np.testing.assert_allclose([line["ramp"] for line in trained.history], np.arange(20) / 10, 1e-5)
    predicted = pdejax.load_model(tmp_path)(MOONS.test.inputs).argmax(1)
    assert (predicted == MOONS.test.labels).mean() < 0.25
    assert pdejax.train(MOONS, method=Ramp(2.0), workdir=tmp_path).history == trained.history
    with pytest.raises(ValueError, match=r"Ramp\(height=2.0\) there, Ramp\(height=3.0\) here"):
        pdejax.train(MOONS, method=Ramp(3.0), **options)


def test_a_users_method_may_have_its_own_gradient_and_state(key):
    @dataclasses.dataclass
    class Counting(pdejax.Method):
        scale: float = 0.5

        def loss(self, model, weights, batch):
            logits, state = model.apply(*weights, batch.x, train=True)
            return batch.cross_entropy(logits).mean(), logits, state

        def init_state(self, model, weights):
            return jnp.float32(0)

        def gradient(self, model, weights, groups, count):
            found = super().gradient(model, weights, groups, count + 1)
            return found._replace(gradient=self.scale * found.gradient)

    def after_one_step(method, rate):
        init, step = pdejax.trainer(LINEAR, method, optax.sgd(rate))
        return jax.jit(step)(init(key, X), X, LABELS, key)[0]

    state = after_one_step(Counting(), 1.0)
    np.testing.assert_allclose(state.params, after_one_step("natural", 0.5).params, atol=1e-6)
    assert state.method == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pdejax.method_loss(LINEAR.apply, "drift", epsilom=1), "Did you mean 'epsilon'"),
        (lambda: pdejax.method_loss(LINEAR.apply, "heat"), "use pdejax.trainer"),
        (lambda: pdejax.method_loss(LINEAR.apply, "pde_plus"), "more than a loss"),
        (lambda: pdejax.method_loss(LINEAR.apply, "anisotropic"), "pass data="),
        (lambda: pdejax.method_loss(LINEAR.apply, Ramp), r"Pass an instance .* Ramp\(\)"),
        (lambda: pdejax.trainer(LINEAR, "natural", optax.sgd(1), momentum=0.5), "set it in Optax"),
        (lambda: pdejax.trainer(LINEAR, "natural", "sgd", schedule="cosine"), "total_steps"),
        (lambda: pdejax.trainer(LINEAR, "natural", optax.sgd), "Optax transformation"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
