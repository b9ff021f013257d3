"""The corruption benchmark from the command line, and the three experiments of PDE+."""

import csv
import json
import re

import jax
import numpy as np
import pytest
from scipy import stats

import pdejax
from experiments import columns, corruptions, coverage, paired, published, transfer
from pdejax.cli import main, program

SMALL = ["--model=mlp", "--image_size=8", "--batch_size=20", "--group_size=5", "--epochs=10"]
SMALL += ["--optimizer=adam", "--learning_rate=0.003"]


def run(module, *arguments):
    return program.run(module.work, module.__doc__, module.FLAGS, ["--traceback", *arguments])


def rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def table(tiny_cifar, tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    arguments = [f"--data={tiny_cifar}", f"--workdir={folder}", *SMALL]
    assert run(corruptions, *arguments) == 0
    return folder / "cifar10", arguments


@pytest.mark.slow
def test_the_table_has_the_control_and_the_published_figures_and_resumes(table, monkeypatch):
    folder, arguments = table
    found = rows(folder / "corruptions.csv")
    assert [row["Method"] for row in found] == ["natural", "control", "pde_plus"]
    assert float(found[0]["mCE"]) == 1 != float(found[2]["mCE"])
    assert 0 < float(found[0]["Corrupted, no noises"]) != float(found[0]["Corrupted"])
    text = (folder / "corruptions.md").read_text(encoding="utf-8")
    assert all(part in text for part in ("not the official files", "Published", "48.07"))
    lead = 100 * (float(found[2]["Corrupted"]) - float(found[1]["Corrupted"]))
    assert re.search(rf"pde_plus − control: .* clean, \{lead:+.1f} ± ", text)
    monkeypatch.setattr("pdejax.data.corrupted.Generated.blocks", None)
    assert run(corruptions, *arguments) == 0
    assert rows(folder / "corruptions.csv") == found


def test_a_lead_has_the_interval_of_a_paired_t_test():
    rng = np.random.default_rng(0)
    ease = rng.random(2000)  # Hard examples are hard for both, which pairing takes out.
    ours, theirs = ([ease + 0.1 * rng.normal(size=2000) < p for _ in "ab"] for p in (0.8, 0.78))
    found = paired.lead({"Clean": ours}, {"Clean": theirs})
    expected = stats.ttest_rel(np.mean(ours, 0), np.mean(theirs, 0)).confidence_interval()
    ends = found["Clean"] + found["Reach of Clean"] * np.array([-1, 1])
    np.testing.assert_allclose(ends, expected, atol=1e-5)


def test_the_mean_without_noises_also_leaves_out_the_extras():
    accuracies = {
        "shot_noise": [0.1, 0.1],
        "fog": [0.2, 0.4],
        "snow": [0.6, 0.8],
        "spatter": [1, 1],
    }
    record = {"accuracies": accuracies, "averaged": ["shot_noise", "fog", "snow"]}
    assert columns.without_noises(record) == {"Corrupted, no noises": pytest.approx(0.5)}
    assert columns.without_noises(record | {"averaged": ["shot_noise"]}) == {}


def test_a_published_row_stands_under_ours_on_the_data_sets_that_have_it():
    figures = {"Seed": 0} | dict.fromkeys(corruptions.COLUMNS, 0.5)
    measured = [{"Method": name} | figures for name in ("mixup", "control", "pde_plus")]

    def cells(data_set):
        lines = corruptions.beside_published(measured, data_set).splitlines()[2:]
        return [[cell.strip() for cell in line.split("|")[1:6]] for line in lines]

    ours = ["measured", "50.0", "50.0", "50.0"]
    assert cells("cifar100") == [
        ["mixup", *ours],
        ["mixup", "published: Mixup (DA)", "79.70", "54.20", ""],
        ["control", *ours],
        ["pde_plus", *ours],
        ["pde_plus", "published: PDE+", "78.84", "65.62", "69.68"],
    ]
    assert [len(cells(name)) for name in ("tiny-imagenet", "photos")] == [4, 3]


def test_every_published_row_has_the_papers_network_and_no_overlapping_ops(tiny_cifar):
    dataset, given = pdejax.load_dataset(tiny_cifar), {"data": "x", "preset": "paper"}
    defaults = corruptions.shared_defaults(dataset, given)
    configs = corruptions.rows.configure(dataset, [*published.PDE_PLUS, "control"], given, defaults)
    flat = [config.flat() for config in configs.values()]
    assert {(f["model"], f["schedule"], f.get("all_ops", False)) for f in flat} == {
        ("resnet18", "cosine", False)
    }
    assert {name for name, value in flat[-1].items() if flat[-2][name] != value} == {"placement"}

    given["optimizer"] = "adam"
    defaults = corruptions.shared_defaults(dataset, given)
    adam = corruptions.rows.configure(dataset, ["natural"], given, defaults)["natural"]
    assert (adam.model, adam.stage.learning_rate) == ("resnet18", 2e-3)


@pytest.mark.slow
def test_evaluate_gives_json_a_table_and_a_heat_map(table, tiny_cifar, tmp_path, capsys):
    (baseline,), ours = table[0].glob("seed0/natural*"), table[0] / "seed0" / "pde_plus"
    test, key = pdejax.load_dataset(tiny_cifar, image_size=8).test, jax.random.key(0)
    names = ("brightness", "fog", "saturate")
    for name in names:
        sets = [pdejax.corrupt(test.inputs, name, level, key=key) for level in range(1, 6)]
        np.save(tmp_path / f"{name}.npy", np.concatenate(sets))
    np.save(tmp_path / "labels.npy", np.tile(test.labels, 5))

    def errors(folder):
        fn = pdejax.load_model(folder)
        predicted = [fn(np.load(tmp_path / f"{name}.npy")).argmax(1) for name in names[:2]]
        return (np.reshape(predicted, (2, 5, 20)) != test.labels).mean(2)

    command = ["evaluate", f"--workdir={ours}", f"--baseline={baseline}", "--audit=none"]
    chosen = f"--corruption_names={','.join(names)}"
    for source, says in ((tmp_path, "read from the files"), ("generated", "generated with seed 0")):
        assert main([*command, chosen, f"--corruptions={source}"]) == 0
        shown = capsys.readouterr().out
        assert all(t in shown for t in (says, "over 2, not the benchmark's 15", "saturate (extra)"))
        results = json.loads((ours / "results.json").read_text())
        *_, found = (m for m in results["measurements"] if m["kind"] == "corruption")
        assert found["mean_error"] == pytest.approx(errors(ours).mean())
        assert found["severity5_accuracy"] == pytest.approx(1 - errors(ours)[:, 4].mean())
        expected = (errors(ours).sum(1) / errors(baseline).sum(1)).mean()
        assert found["baseline"]["mce"] == pytest.approx(expected)
    assert len(results["corruption"]["averaged"]) == 15  # A part is never the headline.
    assert (ours / "corruptions.png").exists()
    assert main([*command, f"--corruptions={tmp_path}"]) == 1
    assert "lacks 'gaussian_noise.npy'" in capsys.readouterr().err


@pytest.mark.slow
def test_coverage(table):
    folder = table[0] / "seed0" / "pde_plus"
    assert run(coverage, f"--workdir={folder}") == 0
    found = {row["Transform"]: float(row["Block 1"]) for row in rows(folder / "coverage.csv")}
    assert found["invert"] > found["augmix (trained on)"] > found["blur"] > 0
    with pytest.raises(ValueError, match="no learned diffusion"):
        run(coverage, f"--workdir={folder.parent / 'control'}")


@pytest.mark.slow
def test_coverage_notices_that_the_data_has_changed_or_moved(tmp_path):
    data, moved, workdir = tmp_path / "points.npz", tmp_path / "moved.npz", tmp_path / "run"
    points = pdejax.load_dataset("moons").train
    np.savez(data, x=points.inputs, y=points.labels)
    pdejax.train(data, method="pde_plus", epochs=5, workdir=workdir)
    data.rename(moved)
    with pytest.raises(ValueError, match=r"no longer at .* --data"):
        run(coverage, f"--workdir={workdir}")
    np.savez(data, x=points.inputs[:, ::-1], y=points.labels)
    with pytest.raises(ValueError, match="not the data that the classifier was trained on"):
        run(coverage, f"--workdir={workdir}")
    assert run(coverage, f"--workdir={workdir}", f"--data={moved}") == 0
    assert float(rows(workdir / "coverage.csv")[0]["Block 1"]) > 0


@pytest.mark.filterwarnings("ignore:.*collapsed")
@pytest.mark.slow
def test_transfer(table):
    assert run(transfer, *table[1], "--transforms=blur") == 0
    found = rows(table[0] / "transfer.csv")
    assert [row["Trained"] for row in found] == ["blur: pde_plus", "blur: control"]
    others = [float(found[0][name]) for name in ("rotation", "invert", "elastic", "brightness")]
    assert float(found[0]["unseen"]) == pytest.approx(np.mean(others))
    assert float(found[0]["clean"]) > float(found[0]["invert"])  # It saw only blur.
