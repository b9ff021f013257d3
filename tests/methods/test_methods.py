import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax, rel_entr, softmax
from scipy.stats import kstest

import pdejax
from pdejax._util.options import option
from pdejax.cli import main, training_flags
from pdejax.data import Split
from pdejax.data.facts import DataFacts
from pdejax.evaluation.attack_options import Attack, Certification
from pdejax.evaluation.certificates import record_certificates
from pdejax.methods import METHODS, Batch, Method
from pdejax.methods.natural import Natural
from pdejax.models import Builtin, Weights
from pdejax.runs.config import option_names
from pdejax.runs.evaluation import RunEvaluation
from pdejax.runs.presets import make_config
from pdejax.training.step import Trainer
from tests.support import Linear, approx, normal, train_moons, uniform

MOONS = pdejax.load_dataset("moons")


@pytest.mark.parametrize(
    "name", [n for n in METHODS if n not in ("natural", "heat") and not METHODS[n].needs_images]
)
@pytest.mark.slow
def test_every_method_learns_half_moon(name, moons_run, tmp_path):
    base = {"base_run": moons_run} if name in ("anisotropic", "feynman_kac") else {}
    train_moons(tmp_path, method=name, epochs=30, learning_rate=3e-3, **base)
    predicted = pdejax.load_model(tmp_path)(MOONS.test.inputs).argmax(1)
    assert (predicted == MOONS.test.labels).mean() > 0.83


@pytest.mark.parametrize("name", METHODS)
def test_every_method_has_a_step_for_images(name, tiny_cifar, key):
    dataset = pdejax.load_dataset(tiny_cifar)
    settings = {"rank": 2, "batch_size": 8} if name == "anisotropic" else {"batch_size": 8}
    config = make_config(dataset, data="x", method=name, **settings)
    network = config.network(DataFacts.of(dataset, dataset.train))
    method = config.method.prepare(dataset.train)
    if config.has_base:
        base = jax.tree_util.Partial(lambda x: jnp.zeros((len(x), network.num_classes)))
        method = dataclasses.replace(method, base=base)
    trainer = Trainer.of(network, method, config.stage)
    state, batch = jax.eval_shape(lambda: trainer.start(network.init(key))), dataset.train[:8]
    after, metrics = jax.eval_shape(trainer.step, state, batch.inputs, batch.labels, key)
    assert jax.tree.map(np.shape, after) == jax.tree.map(np.shape, state)
    assert metrics["loss"].shape == ()


def outcome(name, key, size=5, **options):
    network, w, x = Linear(), normal(0, 3, 2), normal(1, size, 3)
    batch = Batch(x, jnp.zeros(size, int), jax.random.split(key, size), None)
    found = METHODS[name](**options).loss(network, Weights(w, {}), batch)
    return found, network, np.asarray(w), np.asarray(x)


def test_the_gradient_penalty_of_a_linear_model(key):
    found, _, w, x = outcome("gradient_penalty", key, weight=0.3)
    gradients = (softmax(x @ w, axis=1) - [1, 0]) @ w.T
    expected = -log_softmax(x @ w, axis=1)[:, 0].mean() + 0.3 * (gradients**2).sum(1).mean()
    assert found.loss == approx(expected, rel=1e-5)


@pytest.mark.parametrize(("name", "least"), [("fgsm", 0.25), ("pgd", 0.95)])
@pytest.mark.parametrize("norm", ["linf", "l2", "l1"])
def test_adversarial_training_sees_nearly_the_worst_point(name, least, norm, key):
    _, network, w, x = outcome(name, key, epsilon=0.2, norm=norm)
    harm, dual = w[:, 1] - w[:, 0], {"linf": 1, "l2": 2, "l1": np.inf}[norm]
    shares = (network.seen - x) @ harm / (0.2 * np.linalg.norm(harm, dual))
    assert least <= shares.min() <= shares.max() <= 1 + 1e-5


@pytest.mark.parametrize("name", ["fgsm", "pgd"])
def test_a_spread_adds_uniform_noise_to_the_worst_point(name, key):
    _, network, w, x = outcome(name, key, size=3000, epsilon=0.2, spread=2.0)
    noise = network.seen - (x + 0.2 * np.sign(w[:, 1] - w[:, 0]))
    assert kstest(np.ravel(noise), "uniform", (-0.4, 0.8)).pvalue > 0.01


@pytest.mark.parametrize("consistency", [0.0, 10.0])
def test_the_attack_through_the_noise_moves_every_view_straight_to_the_plane(consistency, key):
    _, calm, w, _ = outcome("gaussian", key, consistency=consistency)
    _, attacked, _, _ = outcome("gaussian", key, consistency=consistency, attack_radius=0.3)
    harm = w[:, 1] - w[:, 0]
    expected = np.broadcast_to(0.3 * harm / np.linalg.norm(harm), calm.seen.shape)
    np.testing.assert_allclose(attacked.seen - calm.seen, expected, atol=1e-5)


@pytest.mark.parametrize(
    "method", [METHODS["fgsm"](epsilon=0.6, spread=2.0), METHODS["gaussian"](1e-9, 0.0, 5.0)]
)
def test_an_attack_in_training_stays_within_the_bounds(method, key):
    network, x = Linear(), uniform(1, 50, 3)
    batch = Batch(x, jnp.zeros(50, int), jax.random.split(key, 50), (0.0, 1.0))
    method.loss(network, Weights(normal(0, 3, 2), {}), batch)
    np.testing.assert_allclose([network.seen.min(), network.seen.max()], [0, 1], atol=1e-6)


def test_gaussian_augmentation_and_its_consistency_term(key):
    _, network, _, x = outcome("gaussian", key, size=3000, noise_std=0.4)
    assert (network.seen - x).std() == approx(0.4, rel=0.03)
    found, network, w, _ = outcome("gaussian", key, noise_std=0.4, consistency=10.0)
    views = softmax(np.asarray(network.seen) @ w, axis=1).reshape(2, 5, 2)
    divergence = rel_entr(views.mean(0), views).sum(-1).mean()
    assert divergence > 1e-3
    assert found.loss == approx(-np.log(views[..., 0]).mean() + 10 * divergence, rel=1e-4)


def test_the_heat_loss_can_leave_out_a_term(key):
    network = METHODS["heat"]().adapt(Builtin("mlp", (2,), 2, "tanh"))
    x, labels, weights = MOONS.train.inputs[:8], MOONS.train.labels[:8], network.init(key)
    batch = Batch(x, labels, jax.random.split(key, 8), None)

    def loss(**options):
        return jax.jit(lambda: METHODS["heat"](**options).loss(network, weights, batch))()

    whole = loss(diffusion=0.0)  # Its residual is the time derivative alone.
    assert whole.metrics["residual"] > 1e-4
    assert loss(diffusion=0.0, without="time_derivative").metrics["residual"] == 0
    assert loss(without="time_derivative").metrics["residual"] > 1e-4
    rest = whole.loss - whole.metrics["initial"]
    assert loss(diffusion=0.0, without="initial").loss == approx(rest, rel=1e-5)


def test_the_anisotropic_diffusion_follows_the_data_at_the_same_trace():
    x = np.asarray(normal(0, 5000, 3) @ normal(1, 3, 3))
    method = METHODS["anisotropic"](diffusion=0.7, covariance_share=0.6)
    equation = method.prepare(Split(x, np.zeros(5000, int))).equation((3,))
    factor, covariance = equation["diffusion_factor"], np.cov(x.T)
    expected = 0.7 * (0.4 * np.eye(3) + 0.6 * 3 * covariance / np.trace(covariance))
    np.testing.assert_allclose(
        equation["diffusion"] * np.eye(3) + factor @ factor.T, expected, atol=1e-5
    )


def test_a_new_method_is_one_class_and_one_table_line(monkeypatch, tmp_path):
    @dataclasses.dataclass(frozen=True)
    class Contrary(Method):
        flip: bool = option(False, "Learn the other label.")

        def loss(self, network, weights, batch):
            return Natural().loss(network, weights, batch._replace(labels=batch.labels ^ self.flip))

    monkeypatch.setitem(METHODS, "contrary", Contrary)
    monkeypatch.setattr("pdejax.runs.presets.OPTIONS", option_names())
    assert training_flags.groups(METHODS)["--method=contrary"][0].name == "flip"
    train_moons(tmp_path, method="contrary", flip=True, epochs=10)
    assert (
        pdejax.load_model(tmp_path)(MOONS.test.inputs).argmax(1) == MOONS.test.labels
    ).mean() < 0.2


@pytest.mark.filterwarnings("ignore:The model is random")
@pytest.mark.slow
def test_a_random_run_predicts_by_fixed_draws_and_is_attacked_through_fresh_ones(
    tmp_path, moons_run
):
    run, x = train_moons(tmp_path, method="smoothing", epochs=30), MOONS.test.inputs[:50]
    fn, random = (
        pdejax.load_model(tmp_path, num_draws=3000, random=flag) for flag in (False, True)
    )
    draws = jax.vmap(lambda key: random(x, key=key))(jax.random.split(jax.random.key(1), 3000))
    assert draws.std(0).min() > 0.01
    np.testing.assert_allclose(np.exp(fn(x)), jax.nn.softmax(draws).mean(0), atol=0.04)
    np.testing.assert_allclose(fn(x)[::-1], fn(x[::-1]), atol=1e-4)

    evaluation = RunEvaluation(run, MOONS, num_draws=5)
    assert "average 5 draws" in evaluation.audit(Attack(num_examples=50), "quick").warnings[0]
    assert "audited_accuracy" not in run.results()  # The headline has the default draws.
    record_certificates(evaluation, Certification(num_samples=200, num_certified=10))
    assert evaluation.found[-1]["settings"]["noise_std"] == run.config.method.noise_std
    with pytest.raises(ValueError, match="has no noise"):
        pdejax.load_model(moons_run, random=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--method=dropout", "--keep_rate=0"], "keep_rate must be above 0 and at most 1"),
        (["--method=stochastic_depth", "--keep_rate=1.1"], "keep_rate must be above 0"),
        (["--method=dropout", "--keep_rate=nan"], "keep_rate must be above 0"),
        (["--method=anisotropic", "--diffusion=-1"], "diffusion must be finite and not negative"),
        (["--method=heat", "--num_times=1"], "num_times must be at least 2"),
        (["--method=heat", "--without=time_derivative", "--time_step=1"], "has no effect"),
        (["--method=drift", "--epsilon=8"], "8/255"),
        (["--method=pgd", "--epsilon=8"], "8/255"),
        (["--method=fgsm", "--spread=-1"], "spread must be finite and not negative"),
        (["--method=gaussian", "--attack_radius=nan"], "attack_radius must be finite"),
        (["--method=heat", "--preset=strong"], "no recipe for --method=heat. Use fgsm or drift"),
    ],
)
def test_a_bad_option_is_named_before_anything_is_written(
    arguments, message, tiny_cifar, tmp_path, capsys
):
    assert main(["train", f"--data={tiny_cifar}", f"--workdir={tmp_path / 'run'}", *arguments]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_only_a_warm_start_freezes_its_statistics(tiny_cifar):
    configure = functools.partial(
        make_config, pdejax.load_dataset(tiny_cifar), data="x", method="heat"
    )
    assert configure().stage.freeze_statistics
    for stage in (configure(warm_start=False).stage, configure(freeze_statistics=False).stage):
        assert (stage.freeze_statistics, stage.group_size) == (False, 8)


def test_an_l2_ball_gets_its_own_default_radius(tiny_cifar):
    config = make_config(pdejax.load_dataset(tiny_cifar), data="x", method="pgd", norm="l2")
    assert config.method.epsilon == 0.5
