"""`pdejax.train`: arrays in, and what long training needs."""

import shutil

import chex
import jax
import numpy as np
import optax
import pytest
from PIL import Image

import pdejax
from pdejax.cli import main
from pdejax.data import Split
from pdejax.data.dataset import principal_factor
from pdejax.data.facts import DataFacts
from pdejax.evaluation import monitor, scoring
from pdejax.evaluation.attack_options import Attack
from pdejax.models.classifier import Classifier
from pdejax.runs.folder import Run
from pdejax.runs.journal import FolderJournal
from pdejax.runs.presets import make_config
from pdejax.training import loop
from tests.models import zoo
from tests.support import ROOT, normal

MOONS = pdejax.load_dataset("moons")
X, LABELS = MOONS.test.inputs, MOONS.test.labels
SHORT = {"method": "natural", "epochs": 10}


def test_arrays_give_a_classifier_and_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = np.array(["up", "down"])[LABELS]
    trained = pdejax.train((X, names), **SHORT)
    assert (np.asarray(trained.classifier(X)).argmax(1) == 1 - LABELS).mean() > 0.85
    assert trained.history[-1]["step"] == 80  # A fifth of the 1,000 is the test set.
    assert pdejax.evaluate(trained, audit="none").labels.shape == (200,)
    assert list(tmp_path.iterdir()) == []


def test_a_folder_changes_nothing_in_the_result(moons_run):
    found = pdejax.train(MOONS, method="heat", epochs=20, base_epochs=20).classifier
    chex.assert_trees_all_equal(found.weights, pdejax.load_model(moons_run).weights)


def test_a_stopped_run_resumes_with_its_options_its_average_and_its_best(tmp_path, monkeypatch):
    options = {"ema_decay": 0.9, "validation_size": 25, "keep_best": "clean", "data_seed": 3}
    options |= {"optimizer": optax.adam(0.05), "robust_checks": 0, **SHORT}
    whole, log = pdejax.train("moons", **options), FolderJournal.log

    def crash(journal, line):
        if line["step"] > 30:
            raise KeyboardInterrupt
        log(journal, line)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "_SECONDS_PER_SAVE", 0)
        patch.setattr("pdejax.training.runner._SECONDS_PER_DISPATCH", 1e6)
        patch.setattr(FolderJournal, "log", crash)
        pdejax.train("moons", workdir=tmp_path, **options)
    with pytest.raises(ValueError, match="began with an Optax optimiser"):
        pdejax.train("moons", method="natural", workdir=tmp_path)
    resumed = pdejax.train("moons", method="natural", optimizer=optax.adam(0.05), workdir=tmp_path)
    chex.assert_trees_all_equal(resumed.params, whole.params)
    assert not np.array_equal(pdejax.load_model(tmp_path, last=True)(X), resumed.classifier(X))


def test_the_command_takes_all_that_it_leaves_out_from_the_folder(moons_run, tmp_path, capsys):
    folder = shutil.copytree(moons_run, tmp_path / "run")
    shutil.rmtree(folder / "checkpoints" / "main" / "100")
    assert main(["train", f"--workdir={folder}", "--audit=none"]) == 0
    np.testing.assert_array_equal(pdejax.load_model(folder)(X), pdejax.load_model(moons_run)(X))
    for flag, message in [
        ("--epochs=21", "epochs is 20.0 there"),
        ("--preset=paper", "other settings"),
    ]:
        assert main(["train", f"--workdir={folder}", flag]) == 1
        assert message in capsys.readouterr().err


@pytest.mark.filterwarnings("error:Robust accuracy")
def test_one_example_of_eight_is_no_collapse():
    table = ROOT / "tests/fixtures/format2/long_training/table.csv"
    options = {"label_column": "kind", "validation_size": 8, "epochs": 10, "ema_decay": 0.9}
    options |= {"label_smoothing": 0.1, "class_weights": "balanced"}
    history = pdejax.train(table, method="fgsm", **options).history
    scores = [line[monitor.ROBUST] for line in history if monitor.ROBUST in line]
    assert max(scores) > min(scores[scores.index(max(scores)) :])


@pytest.mark.parametrize(("keep", "figure"), [("clean", monitor.CLEAN), ("robust", monitor.ROBUST)])
def test_the_best_weights_are_kept(keep, figure):
    """The rate turns negative half-way, which undoes the training."""
    options = {"validation_size": 100, "keep_best": keep, "epochs": 20, "model": zoo.plain()}
    options["optimizer"] = optax.adam(lambda step: 0.1 - 0.2 * (step >= 40))
    with pytest.warns(UserWarning, match="Robust accuracy on the validation set collapsed from"):
        trained = pdejax.train(MOONS, method="natural", **options)
    scores = [line[figure] for line in trained.history if figure in line]
    assert max(scores) > scores[-1] + 0.2
    report = pdejax.evaluate(trained, audit="none", num_steps=10, step_size=0.05)
    assert report.split == "validation"
    assert (report.clean_accuracy if keep == "clean" else report.pgd_accuracy) == max(scores)


def test_steady_robust_accuracy_gets_no_warning_and_the_asked_number_of_checks(
    monkeypatch, recwarn
):
    monkeypatch.setattr(scoring, "clean", lambda fn, split: (np.ones(4), np.ones(4)))
    monkeypatch.setattr(scoring, "under_pgd", lambda *_, **__: np.arange(10) < 7)
    watch = monitor.Monitor(MOONS.test[:4], 1003, 100, 1, Attack().pgd(MOONS), robust_checks=4)
    fn, lines = Classifier(None, None), []
    for step in [*range(watch.every, 1003, watch.every), 1003]:
        lines.append({"step": step} | watch(fn, step, lines))
    steps = [line["step"] for line in lines if monitor.ROBUST in line]
    np.testing.assert_allclose(steps, [251, 502, 752, 1003], atol=watch.every)
    assert (steps[-1], len(recwarn)) == (1003, 0)


def test_balanced_class_weights_give_the_rare_class_its_due():
    """Two unit Gaussians 2 apart: with equal weights the best balanced accuracy is Φ(1) = 0.84."""
    labels = (np.arange(4000) % 20 == 0).astype(int)
    x = np.asarray(normal(0, 4000, 2)) + [2, 0] * labels[:, None]
    plain, weighted = (
        pdejax.evaluate(
            pdejax.train((x, labels), **SHORT, class_weights=weights), audit="none", split="all"
        )
        for weights in (None, "balanced")
    )
    assert plain.clean_accuracy > 0.95 > 0.72 > plain.balanced_accuracy
    assert weighted.balanced_accuracy == pytest.approx(0.84, abs=0.03)


STILL = {"learning_rate": 1e-9, "epochs": 0.2}


@pytest.mark.usefixtures("rank_promotion")
@pytest.mark.parametrize(("model", "head"), [(lambda count: "mlp", "head"), (zoo.Linen, "Dense_1")])
@pytest.mark.slow
def test_init_starts_from_a_run_with_a_new_head_for_other_classes(model, head, tmp_path):
    source = pdejax.train(MOONS, model=model(2), **SHORT, workdir=tmp_path)
    options = {"method": "drift", "init": tmp_path, "freeze_statistics": True, **STILL}
    shifted = (2 * X + 1, np.array(MOONS.class_names)[LABELS])  # Its classes sort the other way.
    for count, data in [(2, MOONS), (2, shifted), (3, (X, np.arange(1000) % 3))]:
        tuned = pdejax.train(data, model=model(count), **options)
        same = jax.tree.map(
            lambda a, b: a.shape == b.shape and np.allclose(a, b, atol=1e-6),
            tuned.params,
            source.params,
        )
        changed = {name for name, layer in same.items() if not jax.tree.all(layer)}
        assert changed == (set() if data is MOONS else {head})
        assert tuned.classifier.origin.facts.mean == source.classifier.origin.facts.mean


def test_init_gives_pde_plus_and_heat_the_sources_function(moons_run, tmp_path):
    expected = pdejax.train(MOONS, **SHORT, workdir=tmp_path).classifier(X)
    base = {f"base_{name}": value for name, value in STILL.items()}
    for options in ({"method": "pde_plus"}, {"method": "heat", "warm_start": False, **base}):
        found = pdejax.train(MOONS, init=tmp_path, **options, **STILL).classifier(X)
        np.testing.assert_allclose(found, expected, atol=1e-4)
    found = pdejax.train(MOONS, method="heat", init=moons_run, **STILL, **base).classifier(X)
    np.testing.assert_allclose(found, pdejax.load_model(moons_run)(X), atol=1e-4)


def test_init_from_another_architecture_is_refused(moons_run, tmp_path):
    pdejax.train(MOONS, method="natural", epochs=1, workdir=tmp_path / "source")
    for data, options, message in [
        (MOONS, {"model": zoo.plain()}, "another architecture: model is mlp there"),
        (MOONS, {"activation": "tanh"}, "activation is relu there, and tanh here"),
        (MOONS, {"method": "shake_shake"}, "block0_branch1_a/bias is missing there"),
        ((X[:, :1], LABELS), {}, r"stem/kernel has shape \(2, 64\) there"),
        (MOONS, {"init": moons_run}, "time input"),
    ]:
        usual = {"method": "natural", "init": tmp_path / "source", "workdir": tmp_path / "run"}
        with pytest.raises(ValueError, match=message):
            pdejax.train(data, **usual | options)
        assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (MOONS, {"epoch": 3}, "no option 'epoch'. Did you mean 'epochs'"),
        ((X, LABELS[:-1]), {}, r"a label for each of the 1,000 inputs.*\(999,\)"),
        (X, {}, "a pair of arrays"),
        (MOONS, {"augment": "no"}, "augment must be True or False"),
        (MOONS, {"data_seed": 1}, "read already, with data_seed=0"),
        (MOONS, {"keep_best": "robust"}, "give --validation_size"),
        (MOONS, {"class_weights": [1, 2, 3]}, "3 numbers, but there are 2 classes"),
        (MOONS, {"class_weights": "equal"}, "'balanced' or a number for each class"),
        (MOONS, {"optimizer": optax.sgd(1), "learning_rate": 1}, "no effect on an Optax optimiser"),
        (MOONS, {"workdir": "gs://bucket/run"}, "Mount the bucket"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(data, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises((ValueError, TypeError), match=message):
        pdejax.train(data, **{"method": "natural", "workdir": "run"} | options)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("given", "sizes"),
    [
        ({"batch_size": 100}, (100, 20)),
        ({"batch_size": 17}, (17, 17)),
        ({"group_size": 5}, (60, 5)),
    ],
)
def test_a_presets_sizes_give_way_to_the_users(given, sizes, tiny_cifar):
    stage = make_config(pdejax.load_dataset(tiny_cifar), method="natural", **given).stage
    assert (stage.batch_size, stage.group_size) == sizes


def test_no_behaviour_follows_from_a_files_name(tmp_path):
    for name in ("a", "b"):
        (tmp_path / "other" / name).mkdir(parents=True)
        for i in range(5):
            Image.new("RGB", (4, 4), (50 * i,) * 3).save(tmp_path / "other" / name / f"{i}.png")
    for name, options in [
        ("moons", {"method": "natural"}),
        ("cifar100", {"method": "pde_plus", "preset": "paper"}),
    ]:
        folders = tmp_path / "other", shutil.copytree(tmp_path / "other", tmp_path / name)
        usual, named = (make_config(pdejax.load_dataset(f), data="x", **options) for f in folders)
        assert named == usual


def test_the_stock_convolution_holds_for_the_diffusion_blocks_too(tiny_images, key):
    options = {"method": "pde_plus", "model": "resnet8", "block": "paper"}
    facts = DataFacts.of(tiny_images, tiny_images.train)
    for tuned in (True, False):
        network = make_config(tiny_images, tuned_convolution=tuned, **options).network(facts)
        weights, x = jax.eval_shape(network.init, key), np.zeros((1, 8, 8, 3), np.float32)
        traced = jax.make_jaxpr(network.logits)(weights, x, key=key)
        assert ("pdejax_conv3x3" in str(traced)) == tuned


def test_the_anisotropic_factor_of_large_images_needs_no_covariance():
    """Their covariance would take 169 GiB. They vary along two known directions."""
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(224 * 224 * 3, 2)))[0]
    amounts = rng.normal(size=(30, 2)) * [3, 1]
    images = (amounts @ axes.T).reshape(30, 224, 224, 3).astype(np.float32)
    factor = principal_factor(Split(images, np.zeros(30, int)), 40)
    seen = axes.T @ factor.reshape(-1, 40)
    np.testing.assert_allclose(seen @ seen.T, np.cov(amounts.T), atol=1e-3)


def test_the_command_trains_a_factorys_model_and_the_folder_never_imports_it(tmp_path, capsys):
    workdir, model = f"--workdir={tmp_path}", "--model=tests.models.zoo:plain"
    flags = ["--data=moons", "--method=drift", "--epsilon=0.3", "--epochs=10", "--audit=none"]
    assert main(["train", workdir, model, *flags]) == 0
    shown = capsys.readouterr().out
    assert ("PGD-20, ℓ∞ 0.2" in shown, "PGD-20, ℓ∞ 0.3" in shown) == (True, True)
    assert "zoo" not in (tmp_path / "config.json").read_text()

    np.save(tmp_path / "new.npy", X[:2])
    for command in (
        ["evaluate", "--audit=none"],
        ["export"],
        ["predict", str(tmp_path / "new.npy")],
    ):
        assert main([*command, workdir]) == 1
        assert "Give the model again" in capsys.readouterr().err
        assert main([*command, workdir, model]) == 0
    assert Run.open(tmp_path).results()["pgd"]["settings"]["epsilon"] == 0.2
