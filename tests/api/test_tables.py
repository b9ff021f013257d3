"""Training, attacks and certificates on tables, where each column has its own scale."""

import csv
import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import pdejax
from pdejax.cli import main
from pdejax.evaluation.attack_options import Certification
from pdejax.evaluation.certificates import certified_accuracy
from pdejax.runs.evaluation import RunEvaluation
from pdejax.runs.folder import Run

RNG = np.random.default_rng(0)
Z, COLOUR = RNG.normal(size=(2, 300)), RNG.choice(["blue", "red"], 300)
SCORE = Z[0] + Z[1] + (COLOUR == "red") - 0.5
FRAME = pd.DataFrame({"row": range(300), "metres": Z[0] / 100, "grams": 5000 + 900 * Z[1]})
FRAME = FRAME.assign(colour=COLOUR, kind=np.where(SCORE > 0, "b", "a"))
SLOPES = np.array([100, 1 / 900, 0, 1])
QUIET = {"progress": False}

pytestmark = pytest.mark.filterwarnings("ignore:.*(is left out|is the label|Square broke)")


def linear(x):
    score = (x - jnp.array([[0, 5000, 0, 0.5]])) @ SLOPES
    return jnp.stack([jnp.zeros_like(score), score], 1)


@pytest.fixture(scope="module")
def data():
    return pdejax.load_dataset(FRAME)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    FRAME.to_csv(folder / "t.csv", index=False)
    command = ["train", f"--data={folder / 't.csv'}", "--method=fgsm", "--epochs=100"]
    assert main([*command, "--freeze_columns=metres", f"--workdir={folder / 'run'}"]) == 0
    return folder / "run"


@pytest.mark.parametrize(
    ("options", "radii"),
    [
        ({}, lambda std: std / 4),
        ({"epsilon": 0.6, "units": "deviations"}, lambda std: 0.6 * std),
        ({"epsilon": 0.004}, lambda std: [0.004, 0.004]),
        ({"freeze_columns": ["metres"]}, lambda std: [0, std[1] / 4]),
        ({"column_radii": {"grams": 700}}, lambda std: [std[0] / 4, 700]),
    ],
)
def test_a_linear_model_withstands_exactly_the_ball_that_was_asked_for(options, radii, data):
    report = pdejax.evaluate(linear, data, **options, **QUIET)
    reach = SLOPES[:2] @ radii(data.train.inputs[:, :2].std(0, dtype=float))
    assert report.robust.tolist() == (abs(SCORE[report.rows]) > reach).tolist()
    assert 0 < report.audited_accuracy == report.pgd_accuracy < 1
    assert (report.adversarial[:, 2:].argmax(1) == (COLOUR[report.rows] == "red")).all()
    assert np.isin(report.adversarial[:, 2:], (0, 1)).all()


def test_bounds_hold_and_bad_rules_are_named(data):
    options = {"column_radii": "grams=1e5", "freeze_columns": "metres"}
    limits = FRAME.grams.min() - 1, FRAME.grams.max() + 1
    report = pdejax.evaluate(linear, data, **options, column_bounds={"grams": limits}, **QUIET)
    assert limits[0] - 0.01 <= report.adversarial[:, 1].min() < limits[0] + 0.01
    for options, message in [
        ({"freeze_columns": "gram"}, "Did you mean 'grams'"),
        ({"freeze_columns": "row"}, "which is left out"),
        ({"column_radii": "grams=-1"}, "NAME=RADIUS"),
        ({"column_bounds": "grams=9:1"}, "lower bound first"),
        ({"column_bounds": "grams=:5000"}, "keeps 'grams' from -inf to 5000, but"),
        ({"column_radii": "grams=1", "freeze_columns": "grams"}, "both name"),
    ]:
        with pytest.raises(ValueError, match=message):
            pdejax.evaluate(linear, data, **options, **QUIET)
    with pytest.raises(ValueError, match="--freeze_columns is for tables"):
        pdejax.train("moons", method="natural", freeze_columns="1")
    with pytest.warns(UserWarning, match="Every column is frozen"):
        pdejax.evaluate(linear, data, freeze_columns="metres,grams", curve=True, **QUIET)


def test_the_curve_and_the_certificate_are_in_deviations(data):
    report = pdejax.evaluate(linear, data, curve=True, certify=True, num_certified=60, **QUIET)
    slopes, score = SLOPES[:2] * data.train.inputs[:, :2].std(0), abs(SCORE[report.rows])
    for found in report.measurements:
        settings = found["settings"]
        if found["kind"] == "curve" and settings["attack"] == "audit":
            exact = np.mean(score > settings["epsilon"] * slopes.sum())
            assert found["accuracy"] == pytest.approx(exact, abs=0.02)
        if found["kind"] == "certified" and settings["radius"] < 1:
            distances = score / np.linalg.norm(slopes)
            assert np.mean(distances > 1.1 * settings["radius"] + 0.03) <= found["accuracy"]
            assert found["accuracy"] <= np.mean(distances > settings["radius"])
    assert "certified, ℓ2 0.375 deviations" in str(report)


def test_a_stored_certificate_serves_only_in_its_own_units(data, tmp_path):
    pdejax.train(data, method="natural", epochs=100, workdir=tmp_path, **QUIET)
    wanted = Certification(0.3, radius=0.1, num_samples=1000, num_certified=40)

    def certified(units):
        evaluation = RunEvaluation(Run.open(tmp_path), data)
        return certified_accuracy(evaluation, wanted, units)["accuracy"], len(evaluation.found)

    accuracy, num_measured = certified("deviations")
    assert accuracy > 0.7
    assert num_measured == 1
    assert certified("deviations") == (accuracy, 0)
    assert certified("raw")[0] < 0.2  # Noise of 0.3 metres is thirty deviations.


@pytest.mark.parametrize("method", ["heat", "anisotropic", "drift", "smoothing"])
def test_the_unit_of_a_column_changes_nothing(method):
    def logits(frame):
        base = {"base_epochs": 5} if method in ("heat", "anisotropic") else {}
        return pdejax.train(frame, method=method, epochs=5, **base, **QUIET).classifier(frame)

    np.testing.assert_allclose(
        logits(FRAME.assign(metres=FRAME.metres * 1000)), logits(FRAME), atol=2e-3
    )


def test_noise_has_each_columns_scale_and_spares_categories(data):
    model = pdejax.Model(lambda key, x: jnp.zeros(()), lambda w, x: x[:, 1:3] + 0 * w)
    fn = pdejax.train(data, model=model, method="smoothing", epochs=1, **QUIET).classifier
    x = np.tile(data.train.inputs[:1], (4000, 1))
    spread = np.std(fn.random()(x, key=jax.random.key(0)), 0)
    assert spread[0] == pytest.approx(0.375 * data.train.inputs[:, 1].std(), rel=0.05)
    assert spread[1] < 1e-6


def test_a_run_keeps_its_rules_and_another_ball_does_not_replace_its_headline(run):
    before = Run.open(run).results()["audited"]
    assert before["settings"].items() >= {"units": "deviations", "columns": "metres frozen"}.items()
    pdejax.evaluate(run, freeze_columns=(), **QUIET)
    pdejax.evaluate(run, epsilon=0.25, **QUIET)
    assert Run.open(run).results()["audited"] == before
    assert main(["train", f"--workdir={run}"]) == 0


def test_evaluate_predict_and_export_take_raw_tables(run, tmp_path, capsys):
    new = FRAME[COLOUR == "red"].iloc[:, ::-1]
    new.to_csv(tmp_path / "new.csv", index=False)
    new.iloc[:, ::-1].iloc[:, :-1].to_csv(tmp_path / "bare.csv", index=False, header=False)
    x = np.c_[new.metres, new.grams, np.zeros(len(new)), np.ones(len(new))].astype(np.float32)
    expected = np.asarray(pdejax.load_model(run)(x)).argmax(1)
    for name in ("new.csv", "bare.csv"):
        capsys.readouterr()
        assert main(["predict", f"--workdir={run}", str(tmp_path / name)]) == 0
        lines = csv.DictReader(capsys.readouterr().out.splitlines())
        assert [line["label"] for line in lines] == ["ab"[c] for c in expected]

    assert main(["export", f"--workdir={run}", f"--output={tmp_path / 'm.jax'}"]) == 0
    assert json.loads((tmp_path / "m.jax.json").read_text())["encoding"]["columns"][3][
        "values"
    ] == ["blue", "red"]
    for classifier in (run, tmp_path / "m.jax"):
        for source in (tmp_path / "new.csv", pdejax.load_dataset(new, label_column="kind")):
            report = pdejax.evaluate(classifier, source, split="all", audit="none", **QUIET)
            assert report.predictions.tolist() == expected.tolist()


def test_an_unseen_category_and_other_units_get_a_warning(run):
    fn = pdejax.load_model(run)
    with pytest.warns(UserWarning, match="'pink' in 'colour'"):
        fn(FRAME.assign(colour="pink"))
    with pytest.warns(UserWarning, match="far outside the training range: 'metres'"):
        fn(FRAME.assign(metres=FRAME.metres * 100))


def test_a_length_that_the_user_gives_is_raw():
    with pytest.warns(UserWarning, match="--units=deviations"):
        trained = pdejax.train(FRAME, method="fgsm", epsilon=0.002, epochs=5, **QUIET)
    text = str(pdejax.evaluate(trained, audit="none", **QUIET))
    assert "ℓ∞ 0.25 deviations" in text
    assert "ℓ∞ 0.002 " in text


def test_a_model_that_only_matches_the_majority_is_called_out():
    x, y = np.linspace(0, 1, 200)[:, None], (np.arange(200) >= 190).astype(int)
    with pytest.warns(UserWarning, match="no better than always answering the majority class"):
        report = pdejax.evaluate(lambda x: jnp.c_[0 * x, x - 0.952], (x, y), **QUIET)
    assert report.clean_accuracy == 1
    assert "| Class " in str(report)
