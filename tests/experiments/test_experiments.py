import csv
from statistics import NormalDist

import numpy as np
import pytest

import pdejax
from experiments import cifar, compare, half_moon, results, solution, theory
from experiments.rows import cost
from pdejax.cli import program
from pdejax.runs.folder import Run


def run(module, *arguments):
    return program.run(module.work, module.__doc__, module.FLAGS, ["--traceback", *arguments])


def rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_half_moon(tmp_path, capsys):
    small = [
        "--num_seeds=1",
        "--audit=quick",
        "--weights=0.1",
        "--diffusions=0.01,0.1",
        "--methods=drift:epochs=20",
        f"--record={tmp_path / 'record.jsonl'}",
        "--epochs=20",
        "--base_epochs=20",
    ]
    assert run(half_moon, f"--workdir={tmp_path}", *small) == 0
    found = {row["model"]: row for row in rows(tmp_path / "results.csv")}
    assert list(found)[:4] == ["natural", "natural, stopped early", "heat", "Bayes classifier"]
    assert len(found) == 7
    recorded = results.Records(tmp_path / "record.jsonl").mean("drift:epochs=20", "Audited")
    assert recorded == pytest.approx(100 * float(found["drift:epochs=20"]["audited"]))
    assert all(
        0.5 < float(row["audited"]) <= float(row["pgd"]) < float(row["clean"])
        for row in found.values()
    )
    figures = {path.stem for path in tmp_path.glob("*.png")}
    assert figures == {"comparison", "figure1", "figure2", "figure3"}
    assert (tmp_path / "results.md").read_text(encoding="utf-8") in capsys.readouterr().out


@pytest.mark.slow
def test_the_solution_stands_beside_the_certificate_of_its_base(tmp_path):
    small = [
        "--data=moons",
        "--epochs=150",
        "--base_epochs=40",
        "--num_examples=50",
        "--shares=0,1",
    ]
    ball = ["--audit=quick", "--audit_norm=l2", "--audit_epsilon=0.2", "--certify"]
    record = tmp_path / "record.jsonl"
    assert run(solution, *small, *ball, f"--workdir={tmp_path}", f"--record={record}") == 0
    mean = results.Records(record).mean
    assert mean("feynman_kac, t = 0", "Base distance") < 0.1
    assert mean("feynman_kac, t = 1", "Distance") < mean("feynman_kac, t = 1", "Base distance") / 2
    assert (
        50
        < mean("feynman_kac, smoothed base", "Certified")
        < mean("feynman_kac, t = 1", "Solution")
    )


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--methods=drift", "no time input"),
        ("--certify", "needs --audit_norm"),
        ("--shares=2", "0 to 1"),
    ],
)
def test_the_solution_experiment_names_a_mistake(flag, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        run(solution, "--data=moons", flag, f"--workdir={tmp_path}")


def test_half_moon_refuses_a_second_row_of_one_name(tmp_path):
    with pytest.raises(ValueError, match="heat has a row already"):
        run(half_moon, f"--workdir={tmp_path}", "--methods=drift,heat")


def test_half_moon_needs_no_further_methods(tmp_path):
    settings = {"seed": 0, "data_seed": 0, "base_epochs": 20}
    fields, _ = next(half_moon.models(pdejax.load_dataset("moons"), tmp_path, [], (), settings))
    assert fields["model"] == "natural"


@pytest.mark.slow
def test_cifar_rows_share_a_base_and_stand_beside_the_published(tiny_cifar, tmp_path):
    small = ["--batch_size=4", "--base_batch_size=4", "--epochs=0.04", "--base_epochs=0.04"]
    where = [f"--data={tiny_cifar}", f"--workdir={tmp_path}", "--rows=2,3", "--num_examples=2"]
    assert run(cifar, *where, *small, "--audit=none") == 0
    table = rows(tmp_path / "cifar10" / "table_rows_2_3.csv")
    assert [row["Source"] for row in table] == [
        "measured, 0.04 epochs of the paper preset",
        "published",
    ] * 2
    assert [row["Clean"] for row in table[1::2]] == ["84.78", "82.49"]
    runs = sorted(path.parent.name[:16] for path in tmp_path.glob("*/seed0/*/config.json"))
    assert runs == ["heat_model=resne", "heat_model=resne", "natural_resnet20"]


@pytest.mark.slow
def test_theory(tmp_path):
    small = [
        "--num_seeds=1",
        "--grid_size=201",
        "--num_certified=20",
        "--epochs=20",
        "--base_epochs=20",
    ]
    assert run(theory, f"--workdir={tmp_path}", "--diffusions=0.05,6", *small) == 0
    mild, strong = ({k: float(v) for k, v in row.items()} for row in rows(tmp_path / "theory.csv"))
    assert 0.5 * mild["vote_distance"] < mild["sound_radius"] < mild["vote_distance"]
    assert strong["sound_radius"] < strong["vote_distance"]
    assert mild["violated"] == 0 < strong["violated"]
    assert (tmp_path / "theory.png").exists()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.slow
def test_compare_skips_what_is_finished(tmp_path, monkeypatch):
    methods = "--methods=natural,heat:weight=0.5,dropout"
    small = [
        "--epochs=20",
        "--base_epochs=20",
        "--audit=quick",
        "--num_draws=3",
        "--num_audited=100",
    ]
    arguments = ["--data=moons", f"--workdir={tmp_path}", methods, *small]
    assert run(compare, *arguments) == 0
    first = rows(tmp_path / "moons" / "table2.csv")
    assert [row["Method"] for row in first] == ["natural", "heat:weight=0.5", "dropout"]
    assert all(0.5 < float(row["PGD, ℓ∞ 0.2"]) < float(row["Clean"]) for row in first)
    assert Run.open(tmp_path / "moons" / "seed0" / "heat_weight=0.5").config.method.weight == 0.5
    assert (tmp_path / "moons" / "table2.png").exists()

    for name in (
        "training.runner.run_steps",
        "evaluation.scoring.under_pgd",
        "evaluation.scoring.audited",
    ):
        monkeypatch.setattr(f"pdejax.{name}", None)
    assert run(compare, *arguments) == 0
    assert rows(tmp_path / "moons" / "table2.csv") == first
    with pytest.raises(ValueError, match="another base stage"):
        run(compare, *arguments, "--methods=heat:weight=0.5", "--base_epochs=21")
    with pytest.raises(ValueError, match="--consistency has no effect"):
        run(compare, *arguments, "--consistency=1")


@pytest.mark.slow
def test_compare_measures_in_the_ball_that_it_is_given(tmp_path, monkeypatch):
    arguments = ["--data=moons", f"--workdir={tmp_path}", "--methods=gaussian", "--epochs=30"]
    ball = ["--audit_norm=l2", "--audit_epsilon=0.25", "--audit=quick", "--num_audited=200"]
    certificate = ["--certified_radius=0.25", "--num_certified=200", "--num_votes=2000"]
    assert run(compare, *arguments, *ball, *certificate) == 0
    (row,) = rows(tmp_path / "moons" / "table2.csv")
    assert [title for title in row if "ℓ" in title] == [
        "Audited (quick), ℓ2 0.25",
        "PGD, ℓ2 0.25",
        "Certified, ℓ2 0.25",
    ]

    # The certificate is of the smoothed network, so it is checked on that network's own votes.
    fn, test = (
        pdejax.load_model(tmp_path / "moons/seed0/gaussian"),
        pdejax.load_dataset("moons").test,
    )
    noise = 0.3 * np.random.default_rng(0).standard_normal((2000, 200, 2), np.float32)
    votes = np.asarray(fn((test.inputs[:200] + noise).reshape(-1, 2))).argmax(1).reshape(2000, 200)
    share = (votes == test.labels[:200]).mean(0)
    needed = NormalDist().cdf(0.25 / 0.3)
    certified = float(row["Certified, ℓ2 0.25"])
    assert 0.5 < (share > needed + 0.07).mean() <= certified <= (share > needed).mean()

    # A stored certificate serves again, but not for another radius.
    monkeypatch.setattr("pdejax.evaluation.certificates.certify", lambda *_, **__: 1 / 0)
    assert run(compare, *arguments, *ball, *certificate) == 0
    assert rows(tmp_path / "moons" / "table2.csv") == [row]
    with pytest.raises(ZeroDivisionError):
        run(compare, *arguments, *ball, "--certified_radius=0.2", *certificate[1:])

    with pytest.raises(ValueError, match="--audit_norm=l2 needs an --audit_epsilon"):
        run(compare, *arguments, "--audit_norm=l2")


def test_the_published_figures_never_stand_under_another_ball(capsys):
    assert run(cifar, "--data=cifar10", "--audit_epsilon=8/255") != 0
    assert "Unknown command line flag 'audit_epsilon'" in capsys.readouterr().err


def test_the_cost_of_200_epochs_leaves_out_compiling(moons_run, monkeypatch):
    lines = [{"stage": "main", "step": 10, "seconds": 50.0}]
    monkeypatch.setattr(Run, "metrics", lambda _: lines)
    assert cost(Run.open(moons_run))["Hours for 200 epochs"] is None
    lines.append({"stage": "main", "step": 30, "seconds": 7.2})
    # 100,000 batches of 100, at 0.36 s each.
    assert cost(Run.open(moons_run)) == pytest.approx(
        {"Minutes": 57.2 / 60, "Hours for 200 epochs": 10}
    )
