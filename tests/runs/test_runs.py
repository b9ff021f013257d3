import json
import shutil

import chex
import jax
import numpy as np
import pytest

import pdejax
from pdejax.evaluation.attack_options import Attack
from pdejax.methods.heat import Heat
from pdejax.runs.config import Config
from pdejax.runs.evaluation import RunEvaluation
from pdejax.runs.folder import Run
from pdejax.runs.presets import make_config
from pdejax.training import loop, runner
from pdejax.training.stage import Stage
from tests.support import train_moons, write_cifar10

MOONS = pdejax.load_dataset("moons")


def weights(folder, **options):
    return jax.device_get(pdejax.load_model(folder, **options).weights)


def test_the_paper_preset_is_the_papers_recipe(tmp_path):
    config = make_config(
        pdejax.load_dataset(write_cifar10(tmp_path, 30)), data="x", method="heat", preset="paper"
    )
    recipe = Stage(200, 128, None, "sgd", 0.1, "step", 0, 0.9, 1e-4, None, True, 4)
    assert config.stage == config.base_stage == recipe
    assert config.method == Heat(0.05, 1.0, step=0.1, num_probes=1, probe="gaussian")
    assert (config.model, config.warm_start, config.validation_size) == ("resnet20", False, 0)
    assert Config.from_json(json.loads(json.dumps(config.to_json()))) == config


def test_a_loaded_model_classifies_at_any_time_and_stage(moons_run):
    x, labels = MOONS.test.inputs, MOONS.test.labels
    final, first, base = (
        pdejax.load_model(moons_run, **options)(x)
        for options in ({}, {"time": 0}, {"stage": "base"})
    )
    assert (final.argmax(1) == labels).mean() > 0.85
    to_base = [abs(jax.nn.softmax(g) - jax.nn.softmax(base)).mean() for g in (first, final)]
    assert to_base[0] < to_base[1]
    with pytest.raises(ValueError, match=r"shape \[B, 2\]"):
        pdejax.load_model(moons_run)(x[0])


def test_a_natural_run_serves_as_a_base_and_may_then_go(moons_run, tmp_path):
    base, second = tmp_path / "base", {"method": "heat", "epochs": 20}
    train_moons(base, method="natural", epochs=20)
    with pytest.raises(ValueError, match="activation is relu there, tanh here"):
        train_moons(tmp_path / "run", base_run=base, activation="tanh", **second)
    with pytest.raises(ValueError, match="validation_size is 0 there, 50 here"):
        train_moons(tmp_path / "run", base_run=base, validation_size=50, **second)
    train_moons(tmp_path / "run", base_run=base, **second)

    shutil.rmtree(base)
    assert train_moons(tmp_path / "run", base_run=base, **second).is_finished()
    chex.assert_trees_all_equal(weights(tmp_path / "run"), weights(moons_run))
    train_moons(base, method="natural", epochs=1)
    with pytest.raises(ValueError, match="another base network"):
        train_moons(tmp_path / "run", base_run=base, **second)


def test_the_step_compiles_once_for_a_whole_sweep(moons_run, tmp_path, monkeypatch):
    traces, loss = [], Heat.loss
    monkeypatch.setattr(Heat, "loss", lambda *args: traces.append(1) or loss(*args))
    runner.run_steps.clear_cache()
    for seed, value in enumerate([0.1, 1.0]):
        sweep = {
            "weight": value,
            "diffusion": value,
            "epochs": 30 + seed,
            "learning_rate": value / 1e3,
        }
        train_moons(tmp_path / str(seed), method="heat", base_run=moons_run, seed=seed, **sweep)
    assert len(traces) == runner.run_steps._cache_size() == 1


def test_other_settings_on_a_used_folder_are_refused(moons_run):
    with pytest.raises(ValueError, match=r"weight is [\d.]+ there, 7.0 here"):
        train_moons(moons_run, weight=7)


def test_files_of_something_else_are_not_overwritten(tmp_path):
    (tmp_path / "results.json").write_text("mine")
    with pytest.raises(ValueError, match=r"holds results\.json but no config"):
        train_moons(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_nan_loss_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_SECONDS_PER_SAVE", 0)
    with pytest.raises(FloatingPointError, match=r"turned NaN.*of step [1-9]\d*, is kept"):
        train_moons(tmp_path, method="natural", optimizer="sgd", learning_rate=10.0, epochs=20)
    with pytest.warns(UserWarning, match="unfinished"):
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(weights(tmp_path)))
    assert all(np.isfinite(m["loss"]) for m in Run.open(tmp_path).metrics())


def test_a_collapse_suggests_a_smaller_weight(moons_run, tmp_path):
    settings = {"weight": 1e9, "diffusion": 10, "optimizer": "adam", "learning_rate": 0.03}
    run = train_moons(tmp_path, method="heat", base_run=moons_run, epochs=20, **settings)
    with pytest.warns(UserWarning, match="collapsed to chance.*smaller --weight"):
        RunEvaluation(run, MOONS).clean()


@pytest.mark.parametrize(
    ("fewest", "most", "scored"), [(50, 300, 100), (200, 300, 200), (10, 60, 60)]
)
def test_it_scores_about_as_many_training_examples_as_held_out_ones(
    fewest, most, scored, tmp_path, monkeypatch
):
    monkeypatch.setattr("pdejax.evaluation.evaluation._FEWEST_TRAINED", fewest)
    monkeypatch.setattr("pdejax.evaluation.evaluation._MOST_TRAINED", most)
    run = train_moons(tmp_path, method="natural", epochs=5, validation_size=100)
    evaluation = RunEvaluation(run, MOONS)
    evaluation.clean()
    assert [m["num_examples"] for m in evaluation.found if m["split"] == "train"] == [scored]


def test_with_a_validation_split_the_test_set_is_untouched(tmp_path):
    run = train_moons(tmp_path, method="natural", epochs=5, validation_size=100)
    evaluation = RunEvaluation(run, MOONS)
    evaluation.clean()
    evaluation.pgd(Attack())
    found = evaluation.found
    assert {(m["split"], m["num_examples"]) for m in found} == {("train", 400), ("validation", 100)}
    assert run.results()["clean_accuracy"] == run.metrics()[-1]["validation_accuracy"]


@pytest.mark.parametrize(("method", "every"), [("natural", 4), ("noise_injection", 80)])
@pytest.mark.slow
def test_a_random_network_is_validated_less_often_by_its_number_of_draws(
    method, every, tmp_path, monkeypatch
):
    monkeypatch.setattr("pdejax.training.loop._SECONDS_PER_SAVE", float("inf"))
    run = train_moons(tmp_path, method=method, epochs=40, validation_size=50)
    assert [line["step"] for line in run.metrics()] == list(range(every, 161, every))


def test_a_batch_of_one_trains(tmp_path):
    run = train_moons(tmp_path, batch_size=1, epochs=0.2, base_epochs=20)
    assert run.is_finished()
    assert (
        pdejax.load_model(tmp_path)(MOONS.test.inputs).argmax(1) == MOONS.test.labels
    ).mean() > 0.7


def test_a_later_or_missing_folder_is_named(tmp_path):
    (tmp_path / "config.json").write_text('{"format_version": 99}')
    with pytest.raises(ValueError, match="Upgrade pdejax"):
        pdejax.load_model(tmp_path)
    with pytest.raises(ValueError, match="does not exist"):
        pdejax.load_model(tmp_path / "typo")
    assert not (tmp_path / "typo").exists()
