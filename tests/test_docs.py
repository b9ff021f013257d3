"""The examples in the docs and the notebooks run, and the docs name what exists."""

import re
from pathlib import Path

import chex
import jax
import nbclient
import nbformat
import numpy as np
import pytest

import pdejax
from pdejax.cli import compare, evaluate, export, main, predict, train
from pdejax.methods import METHODS
from pdejax.runs.folder import Run
from tests.models.zoo import nnx_fault
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def text(name):
    return (ROOT / name).read_text(encoding="utf-8")


def run_examples(name, without=None):
    names = {"__name__": __name__}
    for code in re.findall(r"```python\n(.*?)```", text(name), re.DOTALL):
        if without is None or without not in code:
            exec(code, names)
    return names


@pytest.fixture(scope="module")
def how_to():
    with jax.numpy_rank_promotion("allow"):
        yield run_examples("docs/your-loop.md", without="import nnx" if nnx_fault() else None)


@pytest.mark.parametrize("kind", ["plain", "linen", "nnx", "equinox"])
@pytest.mark.slow
def test_each_kind_of_model_trains_under_jit_and_differentiates_under_pmap(kind, how_to):
    if kind == "nnx" and (fault := nnx_fault()):
        pytest.skip(fault)
    losses, state = how_to[f"{kind}_losses"], how_to.get(f"{kind}_state")
    assert np.mean(losses[-5:]) < 0.7 * losses[0]

    arguments = how_to[f"{kind}_loss"], how_to[f"{kind}_params"], state
    four, _ = jax.device_get(how_to["parallel_gradient"](*arguments))
    chex.assert_tree_all_finite(four)
    if state is None:
        one, _ = how_to["parallel_gradient"](*arguments, devices=jax.local_devices()[:1])
        chex.assert_trees_all_close(four, jax.device_get(one), atol=1e-4)
    else:
        assert all(((leaf != 0) & (leaf != 1)).all() for leaf in jax.tree.leaves(state))


@pytest.mark.slow
def test_the_random_model_has_a_small_residual(how_to):
    batch = [how_to[name] for name in ("plain_params", "x", "labels", "base_probs")]
    assert 0 < jax.jit(how_to["noisy_loss"])(*batch, key=how_to["key"])[1].residual < 1


def test_the_diffusion_block_trains_in_a_network_of_ones_own():
    found = run_examples("docs/pde-plus.md")
    assert found["coverages"][-1] < found["coverages"][0]
    assert found["losses"][-1] < 0.7 * found["losses"][0]


@pytest.mark.slow
def test_the_regression_learns_a_rotating_flow():
    names = run_examples("docs/solution.md")
    unmoved = jax.nn.softmax(names["base_fn"](names["x"]))
    learned, base = (
        pdejax.solution_distance(p, names["solution"]) for p in (names["learned"], unmoved)
    )
    assert learned.distance < 0.06 and base.distance > 0.2


def test_a_radius_for_each_feature_and_the_nearest_error():
    names = run_examples("docs/robustness.md")
    assert names["found"].robust.all()
    assert names["nearest"].distance[0] == pytest.approx(0.2, rel=0.01)


@pytest.mark.slow
def test_the_users_own_step_and_method_learn(how_to):
    assert (how_to["logits"].argmax(1) == how_to["labels"]).mean() > 0.7
    assert how_to["trained"].history[-1]["accuracy"] > 0.7


@pytest.mark.usefixtures("rank_promotion")
@pytest.mark.slow
def test_the_users_own_models_train():
    found = run_examples("docs/your-model.md")
    assert found["report"].clean_accuracy > found["report"].audited_accuracy > 0.6
    assert all(found[name].history[-1]["accuracy"] > 0.7 for name in ("heated", "diffused"))


@pytest.mark.usefixtures("rank_promotion")
@pytest.mark.slow
def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commands = re.findall(r"^pdejax (.*)", text("docs/tutorial.md"), re.MULTILINE)
    assert [main(line.split()) for line in commands if "cifar10" not in line] == [0] * 4
    natural, drift = (Run.open(f"runs/{name}").results() for name in ("natural", "drift"))
    assert drift["audited_accuracy"] > natural["audited_accuracy"] + 0.15
    assert all(map(Path.exists, map(Path, ["runs/natural/boundary.png", "runs/drift/curve.png"])))
    assert run_examples("docs/tutorial.md")["report"].audited_accuracy > 0.8


@pytest.mark.usefixtures("rank_promotion")
def test_the_readme_examples(moons_run, tiny_cifar, monkeypatch):
    """A tiny set and a few steps stand in for CIFAR-10."""
    monkeypatch.chdir(moons_run.parent)
    monkeypatch.setattr("pdejax.data.readers.download.fetch", lambda name: tiny_cifar)
    monkeypatch.setattr("pdejax.runs.presets._IMAGE_STEPS", 30)
    names = run_examples("README.md")
    history, found = names["trained"].history, names["found"]
    assert history[-1]["loss"] < history[0]["loss"]
    assert names["report"].audited_accuracy <= names["report"].clean_accuracy
    assert 0.5 < found.robust.mean() < found.correct.mean()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["laplacians", "half_moon", "your_own_model", "learned_diffusion"])
def test_a_notebook_runs_and_is_stored_with_its_plots(name, tiny_cifar, monkeypatch):
    def plots(notebook):
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        return sum("image/png" in output.get("data", {}) for output in outputs)

    monkeypatch.setenv("PDEJAX_SMALL", "1")
    monkeypatch.setenv("CIFAR10_DIR", str(tiny_cifar))
    notebook = nbformat.reads(text(f"notebooks/{name}.ipynb"), as_version=4)
    stored = plots(notebook)
    assert plots(nbclient.execute(notebook)) == stored > 0


def test_every_export_method_and_flag_is_documented():
    assert [name for name in pdejax.__all__ if f"`{name}(" not in text("docs/api.md")] == []
    assert [name for name in METHODS if f"| `{name}` |" not in text("docs/methods.md")] == []
    manual = "".join(map(text, PAGES))
    names = {
        flag.name
        for command in (train, evaluate, compare, predict, export)
        for group in command.FLAGS.values()
        for flag in group
    }
    stems = {name.removeprefix("base_") for name in names}
    assert {stem for stem in stems if not re.search(rf"--(no|base_)?{stem}\b", manual)} == set()


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_stores_no_warning_and_no_error(path):
    cells = nbformat.reads(text(path), as_version=4).cells
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    assert [o for o in outputs if o.get("name") == "stderr" or o.output_type == "error"] == []


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_has_no_tex_since_the_site_would_show_it_raw(path):
    cells = nbformat.reads(text(path), as_version=4).cells
    prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    assert "$" not in re.sub(r"`[^`]*`", "", prose)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text(page)):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(path), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
