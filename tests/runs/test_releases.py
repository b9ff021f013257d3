"""What earlier releases stored and computed. No fixture is ever to be made anew."""

import json
import runpy
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import pdejax
from experiments.shared_base import natural_folder
from pdejax.cli import main
from pdejax.runs.folder import Run
from pdejax.runs.presets import make_config
from tests.support import ROOT

FIXTURES = ROOT / "tests" / "fixtures"
FINISHED = ["format1/resnet_heat", "format1/pde_plus", "format1/table"]
FINISHED += ["format2/long_training", "format2/own_model", "format3/streamed", "format4/columns"]
FINISHED += ["format5/spread"]
QUICK_METHODS = ("natural", "heat", "fgsm", "drift", "smoothing")
STEPS = [json.loads(line) for line in (FIXTURES / "steps.jsonl").read_text().splitlines()]


def copied(name, tmp_path):
    expected = json.loads((FIXTURES / name / "expected.json").read_text())
    data = "moons" if expected["data"] == "moons" else FIXTURES / name / expected["data"]
    folder = shutil.copytree(FIXTURES / name / "run", tmp_path / "run")
    command = ["train", f"--data={data}", *expected["command"], f"--workdir={folder}"]
    return folder, expected, np.array(expected["inputs"], expected["dtype"]), command


@pytest.mark.usefixtures("rank_promotion")
@pytest.mark.filterwarnings("ignore:.*is unfinished")
@pytest.mark.parametrize("name", [*FINISHED, "format1/unfinished"])
def test_a_stored_run_opens_with_its_logits_its_log_and_its_results(name, tmp_path):
    folder, expected, x, _ = copied(name, tmp_path)
    source = FIXTURES / name / "model.py"
    model = runpy.run_path(source)["Net"]() if source.exists() else None
    for case in expected["logits"]:
        found = pdejax.load_model(folder, model=model, **case["options"])(x)
        np.testing.assert_allclose(found, case["values"], atol=1e-4)
    run = Run.open(folder)
    assert len(run.metrics()) == expected["num_metrics"]
    assert run.results().get("clean_accuracy") == expected.get("clean_accuracy")


def test_the_unfinished_run_resumes_by_its_own_command_to_release_1s_result(tmp_path):
    folder, expected, x, command = copied("format1/unfinished", tmp_path)
    config = (folder / "config.json").read_bytes()
    assert main(command) == 0
    np.testing.assert_allclose(pdejax.load_model(folder)(x), expected["finished"], atol=1e-4)
    assert (folder / "config.json").read_bytes() == config


@pytest.mark.parametrize("name", ["format1/table", "format2/long_training", *FINISHED[-3:]])
def test_a_stored_run_is_found_finished_and_scores_as_it_did(name, tmp_path):
    folder, expected, _, command = copied(name, tmp_path)
    (folder / "results.json").unlink()
    assert main(command) == 0
    run = Run.open(folder)
    assert len(run.metrics()) == expected["num_metrics"]
    assert run.results()["clean_accuracy"] == expected["clean_accuracy"]


@pytest.mark.slow
@pytest.mark.parametrize("name", FINISHED[:2])
def test_a_resnet_run_trains_its_main_stage_again_from_the_stored_first_step(name, tmp_path):
    folder, expected, x, command = copied(name, tmp_path)
    shutil.rmtree(folder / "checkpoints" / "main" / "6")
    assert main(command) == 0
    found = pdejax.load_model(folder)(x)
    np.testing.assert_allclose(found, expected["logits"][0]["values"], atol=0.02)


def test_the_label_smoothing_of_a_pde_plus_run_becomes_the_runs():
    assert Run.open(FIXTURES / "format1/pde_plus/run").config.label_smoothing == 0.1


def test_an_experiment_finds_the_base_run_that_release_1_named():
    config = make_config(pdejax.load_dataset("moons"), data="moons", method="natural")
    assert natural_folder(config, Path()).name == "natural_mlp_fde1d7a0"


def case(record):
    options = record["options"]
    is_quick = options["model"] == "mlp" and options["method"] in QUICK_METHODS
    marks = [] if is_quick else [pytest.mark.slow]
    return pytest.param(record, id=f"{options['model']}-{options['method']}", marks=marks)


@pytest.mark.parametrize("record", list(map(case, STEPS)))
def test_three_steps_of_each_method_are_release_1s(record, monkeypatch):
    # In release 1, the running statistics of PDE+ never saw the authors' noise-free pass.
    monkeypatch.setattr("pdejax.methods.pde_plus._NOISE_FREE_SHARE", 0.0)
    dataset = pdejax.load_dataset(FIXTURES / "format1" / "resnet_heat" / "images.npz")
    options = record["options"]
    # PGD takes signs, and the rounding of Winograd's algorithm turns some of them.
    with jax.default_matmul_precision("highest" if options["method"] == "pgd" else None):
        trained = pdejax.train(dataset, **options, progress=False)
    # The paper's block has a coverage loss of 2e5 here, which magnifies any change in rounding.
    rel, logit_error = (1e-2, 5e-2) if options.get("block") == "paper" else (1e-3, 1e-3)
    assert len(trained.history) == len(record["metrics"])
    for found, line in zip(trained.history, record["metrics"], strict=True):
        assert (found.pop("stage"), found.pop("seconds") > 0) == (line["stage"], True)
        figures = {name: value for name, value in line.items() if name != "stage"}
        if options.get("block") == "paper":  # That can turn one prediction of a batch.
            turned = abs(found.pop("accuracy") - figures.pop("accuracy")) * options["batch_size"]
            assert round(turned) <= 1
        assert found == pytest.approx(figures, rel=rel, abs=1e-5)
    logits = np.asarray(trained.classifier(dataset.test.inputs[:4]))
    print(f"largest difference: {abs(logits - record['logits']).max():.1e}")
    np.testing.assert_allclose(logits, record["logits"], rtol=1e-3, atol=logit_error)
