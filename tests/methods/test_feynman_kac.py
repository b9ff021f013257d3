import csv
import io
import json

import jax
import numpy as np
import pytest

import pdejax
from pdejax.cli import main
from pdejax.data import Split
from pdejax.methods import METHODS
from pdejax.runs.folder import Run
from pdejax.runs.presets import make_config
from tests.support import approx, normal

MOONS = pdejax.load_dataset("moons")
X = MOONS.test.inputs[:200]
VELOCITY = (0.8, 0.0)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("solution") / "run"
    flags = ["--epochs=150", "--base_epochs=30", "--learning_rate=0.003", "--velocity=0.8,0"]
    flags += ["--data=moons", "--method=feynman_kac", "--audit=none", f"--workdir={folder}"]
    assert main(["train", *flags]) == 0
    return folder


def test_the_network_follows_the_solution_with_a_velocity(run):
    base, rng = pdejax.load_model(run, stage="base"), np.random.default_rng(0)
    for time in (0.1, 1.0):
        ends = X + np.multiply(time, VELOCITY) + rng.normal(0, (0.2 * time) ** 0.5, (400, *X.shape))
        sampled = jax.nn.softmax(base(np.float32(ends.reshape(-1, 2)))).reshape(400, -1, 2).mean(0)
        ours, unmoved = (jax.nn.softmax(fn(X)) for fn in (pdejax.load_model(run, time=time), base))
        assert abs(ours - sampled).mean() < min(0.025, abs(unmoved - sampled).mean() / 2)


def test_evaluate_measures_against_time_and_keeps_the_headline_of_the_final_time(run):
    report = pdejax.evaluate(run, audit="none", solution=True)
    timed = [m for m in report.measurements if m["kind"] == "clean" and "time" in m["settings"]]
    assert [m["settings"]["time"] for m in timed] == [0, 0.01, 0.1, 0.25, 0.5, 1]
    for found in timed:
        predicted = pdejax.load_model(run, time=found["settings"]["time"])(MOONS.test.inputs)
        assert found["accuracy"] == approx((predicted.argmax(1) == MOONS.test.labels).mean())
    assert timed[0]["accuracy"] > timed[-1]["accuracy"] + 0.1  # The velocity carries it away.
    assert (run / "times.png").exists()
    solution = [m for m in report.measurements if m["kind"] == "solution"]
    assert solution[-1]["distance"] < 0.06 < solution[-1]["base_distance"]

    early = pdejax.evaluate(run, audit="none", time=0.0, num_steps=20)
    assert early.clean_accuracy == timed[0]["accuracy"] and "at t = 0" in str(early)
    late = pdejax.evaluate(run, audit="none", time=1.0, epsilon=0.2, step_size=0.01, times=None)
    results = json.loads((run / "results.json").read_text())
    assert results["clean_accuracy"] == report.clean_accuracy == late.clean_accuracy
    assert all("time" not in results[name]["settings"] for name in ("clean", "pgd", "train"))


def test_predict_and_export_take_a_time(run, tmp_path, capsys):
    expected = jax.nn.softmax(pdejax.load_model(run, time=0.1)(X))
    assert abs(expected - jax.nn.softmax(pdejax.load_model(run)(X))).max() > 0.2
    np.save(tmp_path / "x.npy", X)
    flags = [f"--workdir={run}", "--time=0.1"]
    assert main(["predict", *flags, str(tmp_path / "x.npy")]) == 0
    shares = [float(r["probability"]) for r in csv.DictReader(io.StringIO(capsys.readouterr().out))]
    np.testing.assert_allclose(shares, expected.max(1), atol=1e-5)

    assert main(["export", *flags, f"--output={tmp_path / 'g.jax'}"]) == 0
    exported = jax.export.deserialize(bytearray((tmp_path / "g.jax").read_bytes()))
    np.testing.assert_allclose(jax.nn.softmax(exported.call(X)), expected, atol=1e-5)
    assert json.loads((tmp_path / "g.jax.json").read_text())["time"] == 0.1
    with pytest.raises(ValueError, match="keeps the time that it was exported with"):
        pdejax.evaluate(tmp_path / "g.jax", MOONS, time=0.5)


def test_a_time_that_the_network_never_saw_is_named(run):
    with pytest.warns(UserWarning, match="trained up to t = 1"):
        pdejax.load_model(run, time=2.0)
    with pytest.raises(ValueError, match="time must"):
        pdejax.evaluate(run, times=[0.5, -1])
    with pytest.raises(ValueError, match="no time input"):
        pdejax.evaluate(pdejax.load_model(run, stage="base"), time=0.5)


def test_the_run_opens_with_its_velocity_and_lends_no_base_to_heat(run, tmp_path):
    assert Run.open(run).config.method.velocity == VELOCITY
    with pytest.raises(ValueError, match="holds feynman_kac"):
        pdejax.train(MOONS, method="heat", base_run=run, workdir=tmp_path / "heat")
    for wrong in ({"velocity": [1.0]}, {"velocity": [np.nan, 0]}, {"covariance_share": 2.0}):
        with pytest.raises(ValueError, match=next(iter(wrong))):
            make_config(MOONS, method="feynman_kac", **wrong)


def test_on_images_the_base_trains_under_the_noise_of_the_final_time(tiny_images):
    def base_noise(**given):
        config = make_config(tiny_images, method="feynman_kac", **given)
        return config.method_of("base").input_noise_std

    assert base_noise() == approx(0.25)
    assert base_noise(diffusion=0.25, final_time=0.5) == approx(0.5)
    assert base_noise(base_noise_share=0) is None


def test_the_diffusion_can_follow_the_data():
    x = np.asarray(normal(0, 5000, 3) @ normal(1, 3, 3))
    method = METHODS["feynman_kac"](diffusion=0.7, covariance_share=1.0)
    equation = method.prepare(Split(x, np.zeros(5000, int))).equation((3,))
    factor, covariance = equation["diffusion_factor"], np.cov(x.T)
    assert equation["diffusion"] == 0
    np.testing.assert_allclose(
        factor @ factor.T, 2.1 * covariance / np.trace(covariance), atol=1e-5
    )
