import csv
import re
import shutil
import statistics
import subprocess
from pathlib import Path

import pytest
from reports import report, result

from permlab.report.cells import number


def test_only_seeds_are_averaged(lab):
    for seed, score in enumerate([0.6, 0.7, 0.95]):
        result(lab, f"a{seed}", score, seed)
    result(lab, "copy of a0", 0.6)
    result(lab, "other rate", 0.2, lr=0.5)
    result(lab, "other code", 0.3, fingerprint={"package": "newer"})
    result(lab, ".replaced/old", 0.0, seed=9)
    out, _ = report(lab)
    cells = {cell["mean"]: cell for cell in lab.summary()["cells"]}
    assert sorted(cells) == pytest.approx([0.2, 0.3, 0.75])
    assert cells[max(cells)]["sd"] == statistics.stdev([0.6, 0.7, 0.95])
    assert "0.750 ± 0.180" in out and "optimizer.lr" in out and "different versions" in out


@pytest.mark.parametrize(
    "damage",
    [
        "",
        "[]",
        '{"format": 1}',
        '{"format": 99}',
        {"metrics": {"test/accuracy": "high"}},
        {"metrics": {"test/accuracy": float("nan")}},
        {"history": [3]},
        {"choices": 1},
        {"notes": 5},
        {"changed": 5},
        {"chance": 10**400},
        {"status": "failed", "probe": 5},
        {"fingerprint": {"plugins": 5}},
    ],
    ids=lambda damage: str(damage)[:50],
)
def test_a_damaged_result_is_named(lab, damage):
    result(lab, "good", 0.5)
    result(lab, "hurt", 0.5, 1, **damage) if isinstance(damage, dict) else lab.write("out/hurt/result.json", damage)
    assert all("hurt/result.json cannot be read" in text for text in report(lab))
    assert len(lab.summary()["cells"]) == 1


def test_scores_on_different_data_are_not_ranked(lab):
    for pe, score in (("none", 0.3), ("rope", 1.0)):
        result(lab, pe, score, pe=pe, fingerprint={"data": {"/d.csv": pe}})
    assert "different versions of d.csv" in report(lab)[0]
    assert len(lab.summary()["findings"]) == 2 and "best" not in str(lab.summary()["findings"])


def test_failed_and_missing_runs_are_listed(lab):
    result(lab, "broken", None, status="failed", error="It <b>broke</b>.", metrics={})
    lab.write("out/unfinished/plan.json", "{}")
    _, page = report(lab)
    assert "It &lt;b&gt;broke" in page and "unfinished" in page
    assert lab.summary()["missing"] == ["unfinished"]


def test_the_users_text_stays_text(lab):
    nasty = "=1+1<script>alert(1)</script>[/bold]$\\x$"
    result(lab, "a", 0.5, pe=nasty, task=nasty, history=[{"step": 1, "val/accuracy": 0.5}])
    result(lab, "b", 0.5, lr=-0.5, task=nasty)
    out, page = report(lab)
    assert nasty in out and "<script>alert" not in page
    assert all((lab.out / link).is_file() for link in re.findall(r'(?:src|href)="(?!data:|#)([^"]*)', page))
    rows = list(csv.DictReader((lab.out / "results.csv").read_text().splitlines()))
    assert (rows[0]["pe"], rows[1]["optimizer.lr"]) == (f"'{nasty}", "-0.5")


@pytest.mark.parametrize(
    ("stored", "described"),
    [
        ({"about": "Is `a<b` in it?"}, "Is <code>a&lt;b</code> in it?"),
        ({"config": {"task": {"_target_": "permlab.data.Direction"}}}, "Is the row ascending or descending?"),
        ({"config": {"task": {"_target_": "my.Task"}}}, "a class for each sequence of the task <code>sorted</code>."),
        ({"config": {"task": {"path": "a.csv", "label": "y"}}}, "as given in <code>y</code>, for each sequence in"),
    ],
)
def test_each_task_is_described(lab, stored, described):
    result(lab, "a", 0.5, **stored)
    assert described in report(lab)[1]


def test_a_folder_without_runs(lab):
    assert "holds no runs" in lab.command("report", ".").err
    assert lab.command("report", "absent").status == 2


@pytest.mark.parametrize(
    ("value", "text"), [(0.5, "0.500"), (1, "1.000"), (0.99975, "0.9998"), (0.999999, "0.9999"), (0.00021, "0.00021")]
)
def test_rounding_never_makes_a_score_perfect(value, text):
    assert number(value) == text


def test_figures_and_tables_are_exported_and_old_ones_removed(lab):
    result(lab, "a", 0.5, task="gone")
    report(lab)
    shutil.rmtree(lab.out / "a")
    lab.write("out/exports/mine.tex", "")
    result(lab, "b", 0.5, task="kept", about="Is `1 2` sorted?")
    assert "Is <code>1 2</code> sorted?" in report(lab)[1]
    names = sorted(file.name for file in lab.out.glob("exports/[!.]*"))
    assert names == ["kept-grid.tex", "kept-table.tex", "kept-test-scores.pdf", "kept-test-scores.svg", "mine.tex"]
    assert (lab.out / "exports/kept-test-scores.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on the PATH")
def test_latex_compiles_with_awkward_names(lab):
    for count, name in enumerate(["a_b & 50% #1 $x^2~{", "[x] \\end", '*é--<|>`"']):
        result(
            lab,
            str(count),
            0.5,
            pe=name,
            task=name[::-1] * (count > 0) or "t",
            metrics={"test/accuracy": 0.5, "test/accuracy@20": 0.4},
        )
    report(lab)
    tables = "".join(rf"\input{{{file.relative_to(lab.folder)}}}\par" for file in lab.out.glob("exports/*.tex"))
    lab.write("all.tex", rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{tables}\end{{document}}")
    subprocess.run(["pdflatex", "-halt-on-error", "-interaction=batchmode", "all.tex"], check=True)


def test_a_csv_that_is_open_elsewhere_does_not_stop_the_report(lab, monkeypatch):
    result(lab, "a", 0.5)
    report(lab)
    result(lab, "b", 0.75, pe="rope")
    replace = Path.replace

    def as_on_windows(source, target):
        if target.name == "results.csv":
            raise PermissionError(13, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    assert all(
        "results.csv is out of date" in text and "0.750" in text and "space" not in text.split("</style>")[-1]
        for text in report(lab)
    )


def colours_in(file):
    """Of a figure's legend: each label follows its line or its dot."""
    entries = re.findall(r"(#[0-9a-f]{6})[^#]*?>(pe=\w+)</text>", file.read_text())
    return {label: colour for colour, label in entries}


def test_a_pe_keeps_its_colour_and_none_is_left_out_in_silence(lab):
    config, history = {"task": {"length": 10, "min_length": 1}}, [{"step": 1, "val/accuracy": 0.5}]
    for task, pes in {"first": ["learned", "rope", "alibi"], "second": ["alibi", "t5", "rope"]}.items():
        for pe in pes:
            metrics = {"test/accuracy": 0.9, "test/accuracy@20": None if pe == "learned" else 0.6}
            result(
                lab, task + pe, None, pe=pe, task=task, metrics=metrics, config=config, history=history * (pe != "t5")
            )
    _, page = report(lab)
    figures = {file.stem: colours_in(file) for file in lab.out.glob("exports/*.svg") if "scores" not in file.name}
    pairs = {pair for colours in figures.values() for pair in colours.items()}
    assert len(figures) == 5 and len(pairs) == len(dict(pairs)) == len({colour for _, colour in pairs}) == 4
    assert "pe=learned" in figures["first-length-generalisation"]
    lone = re.findall(
        r"<use [^>]*fill: (#[0-9a-f]{6})", (lab.out / "exports/first-length-generalisation.svg").read_text()
    )
    assert dict(pairs)["pe=learned"] in lone  # one point makes no line, so it needs a marker
    assert "their lines end early: pe=learned" in page and "no such scores: pe=t5" in page
