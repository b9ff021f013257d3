"""`pdejax.evaluate` and `pdejax compare`: any classifier on any data."""

import csv
import shutil

import jax.numpy as jnp
import numpy as np
import pytest
from tqdm import tqdm

import pdejax
from pdejax.cli import main
from pdejax.data.dataset import mixed_order
from pdejax.evaluation import scoring
from pdejax.runs.folder import Run
from tests.models import zoo
from tests.support import normal

MOONS = pdejax.load_dataset("moons")


def by_sign(x):
    """Class 1 where the first feature is positive. Its distance to an error is |x₀|."""
    return jnp.stack([-x[:, 0], x[:, 0]], 1)


def sign_factory():
    return by_sign


@pytest.fixture
def run(moons_run, tmp_path):
    return shutil.copytree(moons_run, tmp_path / "run")


def test_a_report_has_each_examples_result_in_the_order_of_the_source(tmp_path):
    labels = np.repeat([0, 1], [150, 50])  # In order of class, so that the attack mixes them.
    x = np.asarray(normal(0, 200, 3)) + np.outer(2 * labels - 1, [1, 0, 0]).astype(np.float32)
    report = pdejax.evaluate(by_sign, (x, labels), epsilon=0.5, num_examples=80, output=tmp_path)
    margins = x[:, 0] * (2 * labels - 1)
    np.testing.assert_array_equal(report.correct, margins > 0)
    np.testing.assert_array_equal(report.robust, margins[report.attacked] > 0.5)
    assert report.audited_accuracy == report.robust.mean()
    assert 10 < labels[report.attacked].sum() < 30
    shares = [(margins[labels == c] > 0).mean() for c in (0, 1)]
    assert list(report.class_accuracies.values()) == shares
    assert report.balanced_accuracy == np.mean(shares) != report.clean_accuracy
    assert f"| {100 * report.audited_accuracy:.1f} " in str(report)

    with (tmp_path / "examples.csv").open() as file:
        lines = list(csv.DictReader(file))
    assert [int(line["correct"]) for line in lines] == (margins > 0).tolist()
    assert [i for i, line in enumerate(lines) if line["robust"]] == report.attacked.tolist()
    saved = np.load(tmp_path / "adversarial.npz")
    assert len(saved["x"]) == (report.correct[report.attacked] & ~report.robust).sum() > 0
    assert abs(saved["x"] - x[saved["rows"]]).max() <= 0.5 + 1e-6
    assert (by_sign(saved["x"]).argmax(1) != saved["y"]).all()


@pytest.mark.parametrize("progress", [True, False])
def test_the_progress_bars_can_be_hidden(progress, monkeypatch, capsys):
    monkeypatch.setattr("pdejax._util.progress.tqdm", lambda **kw: tqdm(**kw | {"delay": 0}))
    pdejax.evaluate(by_sign, (np.ones((4, 2)), np.ones(4, int)), epsilon=0.1, progress=progress)
    shown = capsys.readouterr().err
    assert ("PGD-20" in shown, "audit" in shown) == (progress, progress)


def halves():
    """A classifier and points that lie 0.005, 0.015, ..., 0.395 from its boundary."""
    x = np.stack([0.505 + np.arange(40) / 100, np.full(40, 0.5)], axis=1)
    return lambda x: jnp.stack([x[:, 0] - 0.5, 0 * x[:, 1]], axis=1), (x, np.zeros(40, int))


@pytest.mark.parametrize(("audit", "name"), [("adaptive", "audit"), ("none", "min_distance")])
def test_a_curve_comes_from_one_search(audit, name, monkeypatch, tmp_path):
    audits, audited = [], scoring.audited
    monkeypatch.setattr(scoring, "audited", lambda *a: audits.append(a) or audited(*a))
    options = {"epsilon": 0.16, "norm": "l1", "audit": audit, "curve": True, "output": tmp_path}
    found = pdejax.evaluate(*halves(), **options).measurements
    line = [m["accuracy"] for m in found if m["settings"].get("attack") == name]
    assert line == pytest.approx([1, 0.9, 0.8, 0.6, 0.4, 0.2])
    assert len(audits) == (audit != "none")
    assert (tmp_path / "curve.png").exists()


def test_radii_that_the_votes_cannot_reach_are_left_out():
    with pytest.warns(UserWarning, match="200 votes can certify no radius above 0.183"):
        found = pdejax.evaluate(*halves(), audit="none", noise_std=0.1, num_samples=200)
    radii = [m["settings"]["radius"] for m in found.measurements if m["kind"] == "certified"]
    assert radii == [0, 0.05, 0.1, 0.15]


def test_one_radius_is_decided_from_few_votes():
    found = pdejax.evaluate(*halves(), audit="none", noise_std=0.1, radius=0.1, num_samples=10**5)
    (record,) = (m for m in found.measurements if m["kind"] == "certified")
    assert record["accuracy"] == 0.75
    assert record["mean_samples"] < 5000
    assert "votes on average" in str(found)


def test_arrays_of_one_class_keep_their_class_number():
    report = pdejax.evaluate(by_sign, (np.ones((4, 2)), np.ones(4, int)), epsilon=0.1, audit="none")
    assert (report.clean_accuracy, report.class_accuracies) == (1, {"1": 1})


@pytest.mark.usefixtures("rank_promotion")
@pytest.mark.filterwarnings("ignore:The model collapsed")
@pytest.mark.parametrize("kind", ["linen", "nnx", "equinox"])
def test_a_module_is_evaluated_with_its_own_weights(kind, key):
    model, x = zoo.KINDS[kind](), MOONS.test.inputs
    if kind == "linen":
        with pytest.raises(ValueError, match="no weights to evaluate"):
            pdejax.evaluate(model, MOONS)
        model = model.bind(model.init(key, x, train=False))
        expected = model(x, train=False)
    elif kind == "nnx":
        expected = model.layers[1](
            jnp.tanh(model.norm(model.layers[0](x), use_running_average=True))
        )
    else:
        expected = jnp.vectorize(model, signature="(n)->(c)")(x)
    report = pdejax.evaluate(model, MOONS, audit="none", num_examples=4)
    np.testing.assert_array_equal(report.predictions, expected.argmax(1))


def test_a_tuned_run_is_scored_on_the_test_set_when_asked(tmp_path):
    fn = pdejax.train(
        MOONS, method="natural", epochs=5, validation_size=100, workdir=tmp_path
    ).classifier
    validated, tested = (pdejax.evaluate(tmp_path, audit="none", split=s) for s in (None, "test"))
    assert (validated.split, len(validated.labels)) == ("validation", 100)
    np.testing.assert_array_equal(validated.labels, MOONS.train.labels[validated.rows])
    expected = (np.asarray(fn(MOONS.test.inputs)).argmax(1) == MOONS.test.labels).mean()
    assert tested.clean_accuracy == expected
    assert Run.open(tmp_path).results()["clean_accuracy"] == validated.clean_accuracy


def test_another_table_is_matched_by_its_names_and_leaves_the_headline_alone(tmp_path):
    x = np.asarray(normal(0, 300, 2))
    kinds = np.array(["ash", "birch", "cedar"])[np.digitize(x[:, 0], [-0.5, 0.5])]
    lines = [f"{a},{b},{kind}\n" for (a, b), kind in zip(x, kinds, strict=True)]
    (tmp_path / "own.csv").write_text("a,b,kind\n" + "".join(lines[:200]))
    rest = [f"{b},{a},{k}\n" for (a, b), k in zip(x[200:], kinds[200:], strict=True) if k != "ash"]
    (tmp_path / "new.csv").write_text("b,a,kind\n" + "".join(rest))
    (tmp_path / "odd.csv").write_text("b,a,kind\n" + "".join(rest).replace("cedar", "oak"))
    folder, options = tmp_path / "run", {"audit": "none"}
    pdejax.train(tmp_path / "own.csv", method="natural", epochs=100, workdir=folder)
    own = pdejax.evaluate(folder, **options)
    assert np.array(own.class_names)[own.labels].tolist() == kinds[own.rows].tolist()

    other = pdejax.evaluate(folder, tmp_path / "new.csv", split="all", **options)
    assert other.split.startswith("all of new.csv")
    kept = kinds[200:] != "ash"
    predicted = np.asarray(pdejax.load_model(folder)(x[200:][kept])).argmax(1)
    assert (
        other.clean_accuracy
        == (np.array(own.class_names)[predicted] == kinds[200:][kept]).mean()
        > 0.7
    )
    assert list(other.class_accuracies) == ["birch", "cedar"]
    results = Run.open(folder).results()
    assert (results["clean"]["split"], results["measurements"][-1]["split"]) == (
        "test",
        other.split,
    )
    with pytest.raises(ValueError, match="classes 'oak', which the model lacks"):
        pdejax.evaluate(folder, tmp_path / "odd.csv", **options)


def test_an_exported_model_and_a_factory_are_evaluated(run, tmp_path, capsys):
    assert main(["export", f"--workdir={run}", f"--output={tmp_path / 'm.jax'}"]) == 0
    exported, own = (
        pdejax.evaluate(s, "moons", num_examples=64) for s in (tmp_path / "m.jax", run)
    )
    np.testing.assert_array_equal(exported.predictions, own.predictions)
    np.testing.assert_array_equal(exported.robust, own.robust)

    flags = ["--model=tests.api.test_evaluate:sign_factory", "--data=moons", "--audit=none"]
    assert main(["evaluate", *flags, "--per_class"]) == 0
    upper = (MOONS.test.inputs[MOONS.test.labels == 0, 0] < 0).mean()
    assert f"| upper | {100 * upper:.1f} " in capsys.readouterr().out


def test_the_attacked_examples_stand_for_a_set_in_order_of_class(cifar10):
    labels = np.append(np.repeat(np.arange(10), 1000), 0)  # One stray label after the rest.
    for stored in (labels, labels[::-1], np.r_[labels[:5000:10], labels[5000:]]):
        shares = np.bincount(stored[mixed_order(stored)[:1000]], minlength=10) / 1000
        np.testing.assert_allclose(shares, np.bincount(stored) / len(stored), atol=0.035)
    for split in (cifar10.train, cifar10.test):
        np.testing.assert_array_equal(mixed_order(split.labels), np.arange(len(split)))


def test_shuffled_labels_keep_their_order():
    rng = np.random.default_rng(0)
    for count, size in [(2, 40), (3, 1000), (100, 10_000), (1000, 3000)] * 10:
        labels = rng.integers(0, count, size)
        np.testing.assert_array_equal(mixed_order(labels), np.arange(size))


def test_compare_puts_runs_in_one_table_and_plot(run, tmp_path, capsys):
    other, stem = tmp_path / "natural", tmp_path / "both"
    trained = pdejax.train(MOONS, method="natural", epochs=5, workdir=other)
    reports = pdejax.evaluate(run, num_examples=64), pdejax.evaluate(trained, audit="none")
    capsys.readouterr()
    assert main(["compare", str(run), str(other), f"--output={stem}"]) == 0
    shown, said = capsys.readouterr()
    assert f"{100 * reports[0].audited_accuracy:.1f} (64, quick)" in shown
    assert "natural has no test figure for Audited" in said
    with stem.with_suffix(".csv").open() as file:
        assert [float(row["Clean"]) for row in csv.DictReader(file)] == [
            r.clean_accuracy for r in reports
        ]
    assert stem.with_suffix(".png").stat().st_size > 5000

    pdejax.train("moons", method="natural", epochs=1, data_seed=1, workdir=tmp_path / "moved")
    assert main(["compare", str(run), str(tmp_path / "moved"), f"--output={stem}"]) == 1
    assert "has another test set" in capsys.readouterr().err


def test_a_mistake_is_named(run):
    for arguments, options, message in [
        ((by_sign, MOONS), {"epsilom": 1}, "Did you mean 'epsilon'"),
        ((by_sign,), {}, "does not know where its data is"),
        ((lambda x: (x, x), MOONS), {}, "must return logits"),
        (
            (lambda x: x @ jnp.ones((2, 5)), MOONS),
            {},
            "classes 'upper', 'lower', which the model lacks",
        ),
        ((run,), {"split": "validation"}, "no validation set"),
        (
            (run, (np.ones((4, 3)), np.arange(4) % 2)),
            {},
            r"shape \(3,\), but the model takes \(2,\)",
        ),
        ((run,), {"model": zoo.plain()}, "trained our mlp"),
        ((run,), {"output": run / "checkpoints"}, "belongs to the run"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            pdejax.evaluate(*arguments, **options)
