import functools
import json
import time

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import pdejax
from pdejax._util.rows import row_norm
from pdejax.data.dataset import as_float
from pdejax.robustness import suite
from pdejax.robustness.fab import Fab
from pdejax.robustness.margins import wrong_classes
from pdejax.robustness.threats import Linf
from pdejax.robustness.victim import Victim
from tests.robustness.linear import NORMS, ORDERS, assert_exact, linear_problem
from tests.support import uniform

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("shape", "classes", "level", "norm"),
    [
        ((2,), 2, "standard", "l2"),
        ((3, 5, 2), 10, "standard", "linf"),
        ((7,), 3, "standard", "l1"),
        ((2,), 2, "adaptive", "linf"),
    ],
)
def test_finds_exactly_the_examples_within_reach_of_a_linear_model(shape, classes, level, norm):
    fn, x, labels, distance, epsilon = linear_problem(shape, classes, norm, size=60)
    found = pdejax.audit(fn, x, labels, key=KEY, epsilon=epsilon, norm=norm, level=level)
    assert_exact(found, distance, epsilon)
    assert found.warnings == ()
    assert sum(found.counts.values()) == (~found.robust).sum()
    assert ("grid" in found.counts) == (shape == (2,))

    shift = (found.adversarial.astype(float) - x).reshape(len(x), -1)
    assert np.linalg.norm(shift, ord=ORDERS[norm], axis=1).max() <= epsilon
    np.testing.assert_array_equal(fn(found.adversarial).argmax(1) == labels, found.robust)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize(("attack", "slack"), [("apgd_dlr", 0.05), ("fab", 0.01), ("square", 0.4)])
@pytest.mark.slow
def test_each_attack_is_strong_alone(attack, slack, norm):
    fn, x, labels, distance, epsilon = linear_problem((3, 5, 2), 10, norm, size=40)
    found = pdejax.audit(fn, x, labels, key=KEY, epsilon=epsilon, norm=norm, attacks=[attack])
    assert_exact(found, distance, epsilon, slack)


@pytest.mark.parametrize("norm", ["linf", "l2"])  # ℓ1 has the moves of ℓ2.
@pytest.mark.parametrize("shape", [(1,), (3, 9, 8), (4, 6), (2, 2, 3, 2)])
def test_square_takes_any_shape(shape, norm):
    fn, x, labels, distance, epsilon = linear_problem(shape, 2, norm, size=20)
    found = pdejax.audit(fn, x, labels, key=KEY, epsilon=epsilon, norm=norm, attacks="square")
    assert_exact(found, distance, epsilon, slack=0.5)


@pytest.mark.parametrize("norm", NORMS)
def test_the_grid_finds_an_island_that_no_gradient_points_to(norm):
    def fn(x):
        island = jnp.abs(x - jnp.array([[0.55, 0.47]])).max(1) < 0.004
        return jnp.stack([2 - x[:, 1], 5.0 * island], axis=1)

    x, labels = jnp.array([[0.5, 0.5], [0.2, 0.2]]), jnp.zeros(2, int)
    found = pdejax.audit(fn, x, labels, key=KEY, epsilon=0.1, norm=norm, attacks=["grid"])
    assert found.robust.tolist() == [False, True]


DISGUISES = {
    "rounded": (lambda fn, x: fn(jnp.round(x * 255) / 255), "zero or undefined gradients"),
    "probabilities": (lambda fn, x: jax.nn.softmax(200 * fn(x)), "outputs are probabilities"),
    "cast": (lambda fn, x: fn((x * 255 + 0.5).astype(jnp.uint8) / 255), "Square, which uses no"),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("level", ["adaptive", "standard"])
@pytest.mark.parametrize("name", DISGUISES)
@pytest.mark.slow
def test_a_model_built_to_fool_pgd_does_not_fool_the_audit(name, level):
    fn, x, labels, _distance, _ = linear_problem((3, 5, 2), 10, "linf")
    x, epsilon = np.round(x * 255) / 255, 1 / 255
    disguise, note = DISGUISES[name]
    disguised, labels = functools.partial(disguise, fn), fn(x).argmax(1)
    truth = pdejax.audit(fn, x, labels, key=KEY, epsilon=epsilon, level="adaptive").robust

    attacked = pdejax.pgd(
        disguised, x, labels, epsilon=epsilon, step_size=epsilon / 4, num_steps=20
    )
    with pytest.warns(UserWarning, match=note):
        found = pdejax.audit(disguised, x, labels, key=KEY, epsilon=epsilon, level=level)
    if name != "probabilities":  # Those keep a faint gradient, whose sign is enough for PGD.
        assert (disguised(attacked).argmax(1) == labels).sum() > truth.sum() + 1
    assert found.robust.sum() <= truth.sum() + (2 if name == "cast" else 0)
    assert any(note in warning for warning in found.warnings)
    if name == "cast":
        assert any("missed at epsilon=0.0039" in warning for warning in found.warnings)


def test_noise_in_the_forward_pass_is_averaged_away():
    fn, x, labels, distance, epsilon = linear_problem((30,), 4, "linf")

    def noisy(x, *, key):  # Its gradient is mostly noise, and its prediction hardly changes.
        phases = jax.random.uniform(key, x.shape, maxval=2 * np.pi)
        return fn(x + 3e-4 * jnp.sin(1e4 * x + phases))

    options = {"key": KEY, "epsilon": epsilon}
    attacked = pdejax.pgd(
        noisy, x, labels, step_size=epsilon / 4, num_steps=20, noise_samples=1, **options
    )
    with pytest.warns(UserWarning, match="model is random"):
        found = pdejax.audit(noisy, x, labels, noise_samples=20, **options)
    assert list(found.counts) == ["apgd_ce", "apgd_dlr"]
    assert found.robust.mean() < (distance > epsilon).mean() + 0.06
    assert found.robust.mean() < (fn(attacked).argmax(1) == labels).mean() - 0.08


@pytest.mark.filterwarnings("ignore:The model is random")
def test_a_random_model_gets_no_extra_chances_to_be_unlucky():
    x = np.asarray(uniform(0, 400, 3))
    labels = x[:, :2].argmax(1)

    def noisy(x, *, key):
        return x[:, :2] + 0.5 * jax.random.normal(key, (len(x), 2))

    options = {"epsilon": 1e-9, "noise_samples": 20}
    small, large = (quick(noisy, x, labels, chunk_size=n, restarts=3, **options) for n in (8, 64))
    assert 0.8 < small.correct.mean() < 0.95
    np.testing.assert_array_equal(small.robust, small.correct)
    np.testing.assert_array_equal(small.correct, large.correct)


def through_the_host(fn, x):
    like = jax.eval_shape(fn, x)
    weights = np.asarray(fn.args[0])
    return jax.pure_callback(lambda x: (np.asarray(x) - 0.5) @ weights, like, x)


def through_a_loop(fn, x):
    return jax.lax.while_loop(lambda z: jnp.abs(z).max() > 100, lambda z: z / 2, fn(x))


@pytest.mark.parametrize("wrap", [through_the_host, through_a_loop])
def test_a_model_without_gradients_gets_square(wrap):
    fn, x, labels, distance, epsilon = linear_problem((7,), 3, "linf", size=20)
    with pytest.warns(UserWarning, match="cannot differentiate"):
        found = quick(functools.partial(wrap, fn), x, labels, epsilon=epsilon)
    assert list(found.counts) == ["square"]
    assert_exact(found, distance, epsilon, slack=0.2)
    with pytest.raises(ValueError, match="apgd_ce does not apply"):
        quick(functools.partial(wrap, fn), x, labels, attacks="apgd_ce")


def test_fab_finds_the_published_distances(cifar10, reference_resnet):
    """The original FAB finds errors at 1.02, 1.13 and 1.20 of 255, toward the top wrong class."""
    examples = cifar10.test[np.array([104, 105, 185])]
    x, labels = as_float(examples.inputs), jnp.asarray(examples.labels)
    targets = wrong_classes(np.asarray(reference_resnet(x)), examples.labels)[:, 0]
    search = jax.jit(Fab(100))
    found = search(Victim(reference_resnet), Linf(0.0, (0.0, 1.0)), x, labels, targets, None)
    distances = 255 * row_norm(found - x, "linf")
    assert (distances > 0.9).all()
    np.testing.assert_array_less(distances, 1.05 * np.array([1.02, 1.13, 1.20]))


def quick(fn, x, labels, **options):
    return pdejax.audit(fn, x, labels, **{"key": KEY, "epsilon": 0.01, "level": "quick", **options})


def test_undeclared_noise_is_noticed():
    fn, x, labels, *_ = linear_problem((7,), 3, "linf", size=4)
    with pytest.warns(UserWarning, match="one input different outputs"):
        quick(
            lambda x: fn(x + 0.01 * jax.random.normal(KEY, x.shape)), x, labels, attacks="apgd_ce"
        )


@pytest.mark.filterwarnings("ignore:The model has zero")
@pytest.mark.parametrize(
    ("entry", "count"), [("audit", 16), ("pgd", 16), ("certify", 1), ("min_distance", 4)]
)
def test_a_model_left_in_training_mode_is_noticed(entry, count):
    fn, x, labels, *_ = linear_problem((7,), 3, "linf", size=count)
    run = {
        "audit": lambda fn: quick(fn, x, labels, epsilon=0),
        "pgd": lambda fn: pdejax.fgsm(fn, x, labels, epsilon=0.1),
        "certify": lambda fn: pdejax.certify(fn, x, key=KEY, noise_std=0.1, num_samples=20),
        "min_distance": lambda fn: pdejax.min_distance(fn, x, labels, key=KEY, num_steps=1),
    }[entry]
    with pytest.warns(UserWarning, match="depends on its batch"):
        run(lambda x: fn(x - x.mean(0, keepdims=True)))


def test_survivors_of_any_number_share_one_compilation(monkeypatch):
    fn, x, labels, _, epsilon = linear_problem((3, 5, 2), 10, "linf", size=50)
    sizes, call = [], suite.apgd.Apgd.__call__
    monkeypatch.setattr(suite.apgd.Apgd, "__call__", lambda *a: sizes.append(len(a[3])) or call(*a))
    for radius in (epsilon, 2 * epsilon):
        found = quick(fn, x, labels, epsilon=radius, chunk_size=3, attacks=["apgd_ce", "apgd_dlr"])
    assert found.counts["apgd_ce"] > 0
    assert found.robust.any()
    assert sizes == [3]


def test_only_survivors_go_on_and_no_attack_is_trusted(monkeypatch):
    fn, x, labels, distance, epsilon = linear_problem((7,), 3, "linf")
    seen = []

    def cheat(victim, threat, x, *_):
        jax.debug.callback(lambda rows: seen.extend(map(bytes, np.asarray(rows))), x)
        return (5 - 9 * x).at[0].set(jnp.nan)  # Wrong, and far outside the ball and the bounds.

    facts = {"norm": "linf", "num_classes": 3, "dimension": 7, "is_random": False}
    planned = suite.rounds("quick", ["apgd_dlr"], 1, **facts)
    monkeypatch.setattr(suite, "rounds", lambda *_, **__: [*planned, suite.Round("cheat", cheat)])
    found = quick(fn, x, labels, epsilon=epsilon)
    assert found.counts["cheat"] == 0
    assert_exact(found, distance, epsilon)
    assert set(seen) == set(map(bytes, x[found.robust]))


@pytest.mark.parametrize("norm", NORMS)
def test_the_bounds_protect(norm):
    x, labels = jnp.array([[0.0, 1.0, 0.0]]), jnp.zeros(1, int)
    fn = Partial(lambda x: jnp.stack([x[:, 0] + 0.01, x[:, 1] - 1], axis=1))
    assert quick(fn, x, labels, epsilon=0.5, norm=norm).robust.all()
    assert not quick(fn, x, labels, epsilon=0.5, norm=norm, bounds=None).robust.any()


def test_edge_batches():
    fn, x, labels, distance, _epsilon = linear_problem((7,), 3, "linf", size=4)
    wrong = quick(fn, x, (labels + 1) % 3)
    assert not (wrong.robust.any() or wrong.correct.any() or any(wrong.counts.values()))
    np.testing.assert_array_equal(wrong.adversarial, x)
    assert quick(fn, x, labels, epsilon=0).robust.all()
    for share, robust in ((0.9, True), (1.1, False)):
        assert (
            quick(fn, x[:1], labels[:1], epsilon=share * distance[0], restarts=2).robust == robust
        )
    chex.assert_trees_all_equal(jax.tree.map(lambda leaf: leaf, wrong), wrong)


def test_nan_is_never_robust():
    x, labels = jnp.array([[0.9, 0.5, 0.5], [0.505, 0.5, 0.5], [0.1, 0.5, 0.5]]), jnp.zeros(3, int)
    with pytest.warns(UserWarning, match="NaN for 1 of 3"):
        found = quick(
            lambda x: jnp.stack([9 + jnp.sqrt(x[:, 0] - 0.5), x[:, 1]], axis=1), x, labels
        )
    assert found.correct.tolist() == [True, True, False]
    assert found.robust.tolist() == [True, False, False]


def test_a_closure_whose_weights_change_is_not_stale():
    x, labels, sign = jnp.array([[0.9, 0.1, 0.0]]), jnp.zeros(1, int), [3.0]

    def fn(x):
        return sign[0] * x

    assert quick(fn, x, labels, epsilon=0).robust.all()
    sign[0] = -3.0
    assert not quick(fn, x, labels, epsilon=0).robust.any()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": np.zeros((0, 3)), "labels": np.zeros(0, int)}, ValueError, "empty"),
        ({"epsilon": 8}, ValueError, "8/255"),
        ({"level": "fast"}, ValueError, "level must be one of"),
        ({"attacks": []}, ValueError, "attacks is empty"),
        ({"attacks": ["grid"]}, ValueError, "grid does not apply"),
        ({"attacks": ["fab"], "level": "adaptive"}, ValueError, "chooses its own attacks"),
        ({"restarts": 0}, ValueError, "restarts must be at least 1"),
        ({"noise_samples": 5}, TypeError, "noise_samples=N for a random model"),
    ],
)
def test_bad_input(change, error, message):
    with pytest.raises(error, match=message):
        quick(**{"fn": lambda x: x, "x": np.eye(3), "labels": np.arange(3), **change})


def test_under_jit_it_says_why_not():
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda x: quick(lambda x: x, x, np.arange(3)))(np.eye(3))


@pytest.mark.slow
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_as_strong_as_autoattack(norm, shared, cifar10, reference_resnet):
    reference = json.loads((shared / "reference" / "attacks.json").read_text())[norm]
    x, labels = as_float(cifar10.test.inputs[:200]), cifar10.test.labels[:200]
    for level in ("quick", "adaptive", "standard"):
        began, options = time.monotonic(), {"norm": norm, "level": level}
        found = pdejax.audit(
            reference_resnet, x, labels, key=KEY, epsilon=reference["epsilon"], **options
        )
        print(options, found.robust.sum(), found.counts, f"{time.monotonic() - began:.0f} s")
        assert level == "quick" or found.robust.sum() <= len(reference["autoattack_robust"]) + 1
    assert row_norm(found.adversarial - x, norm).max() <= reference["epsilon"] * (1 + 1e-6)
    np.testing.assert_array_equal(
        reference_resnet(found.adversarial).argmax(1) == labels, found.robust
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["scaled", "rounded", "probabilities"])
def test_a_disguised_resnet_is_no_stronger(name, shared, cifar10, reference_resnet):
    reference = json.loads((shared / "reference" / "attacks.json").read_text())["linf"]
    disguise = {
        "scaled": lambda fn, x: 1e4 * fn(x),
        "rounded": DISGUISES["rounded"][0],
        "probabilities": lambda fn, x: jax.nn.softmax(fn(x)),
    }[name]
    x, labels = as_float(cifar10.test.inputs[:64]), cifar10.test.labels[:64]
    found = quick(Partial(disguise, reference_resnet), x, labels, epsilon=reference["epsilon"])
    expected = sum(row < 64 for row in reference["autoattack_robust"])
    print(name, found.robust.sum(), "left; AutoAttack on the plain model leaves", expected)
    assert found.robust.sum() <= expected + 2
