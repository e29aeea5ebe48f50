import csv
import itertools
import re
import shutil
import statistics
import subprocess
from pathlib import Path

import pytest
from catalogue import options
from reports import level, report, result, scored_run

from permlab.report.table import number

pytestmark = [pytest.mark.audits, pytest.mark.draws]


def test_only_seeds_are_averaged(lab):
    for seed, score in enumerate([0.6, 0.7, 0.95]):
        result(lab, f"a{seed}", score, seed)
    result(lab, "copy of a0", 0.6)
    result(lab, "other rate", 0.2, lr=0.5)
    result(lab, "other code", 0.3, fingerprint={"package": "newer"})
    result(lab, ".replaced/old", 0.0, seed=9)
    out, _ = report(lab, "tune=[]")
    cells = {cell["mean"]: cell for cell in lab.summary()["cells"]}
    assert sorted(cells) == pytest.approx([0.2, 0.3, 0.75])
    assert cells[max(cells)]["sd"] == pytest.approx(statistics.stdev([0.6, 0.7, 0.95]))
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
    assert not re.findall(r'(?:src|href)="(?!data:|#)', page)  # so the page can be sent alone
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
    assert names == ["kept-table.tex", "kept-test-scores.pdf", "kept-test-scores.svg", "mine.tex"]
    assert (lab.out / "exports/kept-test-scores.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on the PATH")
def test_every_table_fits_an_articles_page(lab):
    awkward = ["a_b & 50% #1 $x^2~{", "[x] \\end", '*é--<|>`"', "WM" * 30, "m" * 19]
    lengths = ["", *(f"@{length}" for length in (20, 40, 100, 200, 500, 1000, 4096))]
    sweeps = {"sorted": options("pe"), awkward[0]: awkward, awkward[3]: ["rope", "alibi"]}
    for task, pes in sweeps.items():
        for (index, pe), mask, lr, seed in itertools.product(enumerate(pes), ("none", "causal"), (0.1, 3e-05), (0, 1)):
            score = 0.99975 if (index, mask) == (0, "none") else 0.00012 * (index + 1) + seed / 1e6
            rows = {f"test/accuracy{at}": level(score, 40) for at in lengths[: 2 if task == "sorted" else None]}
            scored_run(lab.out, pe, seed, rows, lr=lr, mask=mask, task=task)
    report(lab)
    files = sorted(lab.out.glob("exports/*.tex"))
    tables = "".join(rf"\input{{{file.relative_to(lab.folder)}}}\par" for file in files)
    lab.write("all.tex", rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{tables}\end{{document}}")
    subprocess.run(["pdflatex", "-halt-on-error", "-interaction=batchmode", "all.tex"], check=True)
    assert len(files) == 13 and "Overfull" not in (lab.folder / "all.log").read_text(errors="replace")
    assert r"\textbf{0.9998" in (lab.out / "exports/sorted-table.tex").read_text()


def test_a_usual_main_table_is_one_tabular(lab):
    for pe, lr, seed in itertools.product(("rope", "sinusoidal"), (0.001, 0.003, 0.01), range(3)):
        rows = {f"test/accuracy{at}": level(0.5 + seed / 10, 40) for at in ("", "@20", "@40", "@100")}
        scored_run(lab.out, pe, seed, rows, validation=lr == 0.003, lr=lr)
    report(lab)
    assert (lab.out / "exports/sorted-table.tex").read_text().count(r"\begin{tabular}") == 1


def test_a_setting_and_a_score_of_one_name_each_have_a_column(lab):
    for loss, score in {"smoothed": 1.5, "auto": 1.25}.items():
        metrics = {"test/loss": score, "test/bits": 2}
        result(lab, loss, None, metrics=metrics, choices={"task": "text", "loss": loss, "seed": 0})
    assert re.search(r"smoothed +1.500", report(lab)[0])


@pytest.mark.audits
def test_what_is_constant_or_empty_makes_no_column(lab):
    for pe in ("rope", "alibi"):
        result(lab, pe, 0.9, pe=pe, symmetry={"group": "trivial"}, ceiling=1.0, chance=0.5)
    out, _ = report(lab)
    assert out.split()[:2] == ["pe", "accuracy"] and out.split()[2].startswith("─")
    assert "All setups: task sorted, chance 0.500, blind to nothing." in out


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
    """Of a figure's key: each label follows its line and its marker."""
    entries = re.findall(r"(#[0-9a-f]{6})[^#]*?>([^<#]+)</text>", file.read_text().partition('id="legend_1"')[2])
    return {label: colour for colour, label in entries}


def test_each_packaged_pe_has_a_name_and_one_colour_in_every_report(lab):
    colours = []
    for pes in (options("pe"), ["mine", "t5", "rope"]):
        shutil.rmtree(lab.out, ignore_errors=True)
        for pe in pes:
            result(lab, pe, 0.9, pe=pe, history=[{"step": 1, "val/accuracy": 0.5}])
        report(lab)
        colours.append(colours_in(lab.out / "exports/sorted-learning-curves.svg"))
    every, few = colours
    assert len(set(every.values())) == len(options("pe")) and not every.keys() & set(options("pe"))
    assert (few["RoPE"], few["T5"]) == (every["RoPE"], every["T5"]) and few["mine"] not in every.values()


@pytest.mark.parametrize(("min_length", "ticks"), [(None, ["20", "10"]), (1, ["20"])])
def test_a_mean_over_several_lengths_is_not_drawn_at_one(lab, min_length, ticks):
    for pe, far in {"rope": 0.6, "learned": None}.items():
        config = {"task": {"length": 10, "min_length": min_length}}
        result(lab, pe, None, pe=pe, metrics={"test/accuracy": 0.9, "test/accuracy@20": far}, config=config)
    _, page = report(lab)
    figure = (lab.out / "exports/sorted-length-generalisation.svg").read_text()
    assert re.findall(r">(\d+)</text>", figure) == ticks and "no score at the greatest length: pe=learned" in page
