"""Result records, and the page that is made from them."""

import json
import re

import pytest

from experiments import records, results
from tests.support import ROOT


def tables_of(text):
    return re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE)


def test_the_page_is_what_the_records_give():
    assert results.render(ROOT / "results") == (ROOT / "docs" / "results.md").read_text("utf-8")


def test_the_readme_has_one_table_of_figures_which_is_the_first_of_that_page():
    readme, page = ((ROOT / name).read_text("utf-8") for name in ("README.md", "docs/results.md"))
    headline = readme.split("## Headline figures")[1].split("\n## ")[0]
    assert tables_of(headline) == [tables_of(page)[0]]


def test_the_manual_cites_every_record():
    manual = "".join(page.read_text("utf-8") for page in (ROOT / "docs").glob("*.md"))
    cited = set(re.findall(r"\(\.\./results/(\w+\.jsonl)\)", manual))
    assert cited == {path.name for path in (ROOT / "results").glob("*.jsonl")}


@pytest.mark.parametrize("path", sorted((ROOT / "results").glob("*.jsonl")), ids=lambda p: p.stem)
def test_every_record_says_how_to_get_it_again(path):
    for line in results.Records(path).lines:
        assert line["command"].startswith("python -m experiments.")
        assert "=/" not in line["command"]
        assert re.fullmatch("[0-9a-f]{7,}", line["commit"])
        assert line["hardware"]["cpu"]
        assert all(isinstance(row["Seed"], int) for row in line["rows"])


def test_a_table_averages_seeds_and_takes_the_later_of_two_figures(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["compare.py", "--methods=a b"])
    path = tmp_path / "new" / "table.jsonl"
    for seed, clean in ((0, 0.1), (1, 0.6), (0, 0.5)):
        rows = [{"Method": "a", "Seed": seed, "Clean": clean, "Minutes": 2.0}]
        records.Recorder(str(path)).save("compare", rows, "A caption.", {"Clean": 100})
    first = json.loads(path.read_text().splitlines()[0])
    assert first["command"] == "python -m experiments.compare '--methods=a b'"

    found = results.Records(path)
    row = found.table("Method", ["Clean", "Minutes", "Audited"], {"Label": "a"}).splitlines()[-1]
    assert [cell.strip() for cell in row.split("|")[1:-1]] == [
        "Label",
        "55.0 ± 7.1",
        "2.0",
        "not run",
    ]
    assert "A caption. 95% intervals reach ±9.8 for Clean. Seeds 0 and 1" in found.source("Clean")
    assert found.sample("Clean") == "100 images (±9.8)"
    with pytest.raises(ValueError, match="has no row 'b'"):
        found.cell("b", "Clean")


def test_a_figure_that_was_not_measured_is_never_a_number(tmp_path):
    path = tmp_path / "table.jsonl"
    records.Recorder(str(path)).save("compare", [{"Method": "a", "Seed": 0, "Hours": None}], "", {})
    found = results.Records(path)
    assert found.cell("a", "Hours") == "not run"
    with pytest.raises(ValueError, match="has no figure 'Hours' for 'a'"):
        found.mean("a", "Hours")


def test_a_later_audit_stands_whatever_its_level(tmp_path):
    recorder = records.Recorder(str(tmp_path / "table.jsonl"))
    for level, audited in (("quick", 0.4), ("standard", 0.1), ("quick", 0.3)):
        row = {"Method": "a", "Seed": 0, f"Audited ({level}), 4": audited, "Audited, 8": 0.0}
        recorder.save("compare", [row], "", {})
        found = results.Records(tmp_path / "table.jsonl")
        assert found.mean("a", "Audited") == pytest.approx(100 * audited)


def test_a_record_names_each_commit_whose_runs_it_may_have_reused(tmp_path, monkeypatch):
    path = tmp_path / "table.jsonl"
    for commit, record in (("aaa", None), ("aaa", None), ("bbb", str(path))):
        monkeypatch.setattr(records, "commit", lambda commit=commit: commit)
        records.Recorder(record, tmp_path / "runs").save("x", [{"Row": "a", "Seed": 0}], "", {})
    (record,) = records.read(path)
    assert [origin["commit"] for origin in (*record["earlier"], record)] == ["aaa", "bbb"]
