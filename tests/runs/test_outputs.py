"""No command destroys a file: it replaces only what permlab wrote, or what `--output` names."""

import os
import shutil
import stat
import sys
import threading

import pytest
from lab import ROOT, contents_of, noise, write_noise

import permlab

FILE = ["task=file", "task.path=rows.csv"]
REPORT_FILES = ["report.html", "summary.json", "results.csv"]
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs links, pipes and modes")


@pytest.fixture
def run(lab):
    write_noise(lab, "rows.csv", noise(60))
    write_noise(lab, "new.csv", noise(20, seed=1))
    lab.train(*FILE, "audit=false")
    return lab.folders()[0]


def commands_with_output(run):
    return [["predict", run, "new.csv"], ["inspect", run, "new.csv"], ["audit", run, "--data", "new.csv"]]


def test_a_report_on_another_tools_results_is_refused(lab):
    for name in (*REPORT_FILES, "x/result.json", "y/plan.json"):
        lab.write(name, '{"loss": 0.3}')
    before = contents_of(lab.folder)
    outcome = lab.command("report", ".")
    assert outcome.status == 2 and "holds no runs" in outcome.err
    assert contents_of(lab.folder) == before


@pytest.mark.parametrize("name", REPORT_FILES)
def test_no_command_replaces_a_foreign_file_in_its_output_folder(lab, run, name):
    foreign = lab.write(f"theirs/{name}", "my own work")
    commands = [["train", "output_dir=theirs"], ["ask", "rows.csv", "--deep", "output_dir=theirs"]]
    if name != "results.csv":  # which `ask` does not write
        commands.append(["ask", "rows.csv", "output_dir=theirs"])
    for command in commands:
        outcome = lab.command(*command)
        assert outcome.status == 2 and f"{name} was not written by permlab" in outcome.err
        assert contents_of(foreign.parent) == {foreign: b"my own work"}
    with pytest.raises(permlab.SettingError, match="was not written by permlab"):
        permlab.train(output_dir="theirs")
    shutil.copytree(run, foreign.parent / run.name)
    assert lab.command("report", "theirs").status == 2 and foreign.read_text() == "my own work"


@pytest.mark.parametrize("name", REPORT_FILES)
def test_an_input_that_is_named_like_a_report_is_kept(lab, name):
    data = write_noise(lab, name, noise(60))
    before = data.read_bytes()
    lab.train("task=file", f"task.path={name}", "output_dir=.", status=2)
    assert (lab.command("ask", name, "output_dir=.").status == 2) == (name != "results.csv")
    assert lab.command("train", f"output_dir={name}").status == 2
    assert data.read_bytes() == before


def test_a_reports_own_table_is_kept_while_it_is_an_input(lab, run):
    before = contents_of(lab.out)
    assert "is the input file" in lab.train("task=file", "task.path=out/results.csv", status=2).err
    assert contents_of(lab.out) == before


def test_foreign_files_stay_beside_a_report(lab):
    lab.train("output_dir=first")
    (table,) = (lab.folder / "first/exports").glob("*-table.tex")
    for name in ("notes.txt", "x/result.json", f"exports/{table.name}"):
        lab.write(f"out/{name}", "my own work")
    before = contents_of(lab.out)
    lab.train()
    lab.train("pe=rope")
    assert contents_of(lab.out).items() >= before.items()
    assert f"{table.stem}-2.tex" in (lab.out / "report.html").read_text()


def test_a_file_of_a_report_that_was_edited_is_kept(lab):
    lab.train()
    for file in (lab.out / "results.csv", next(lab.out.glob("exports/*.tex"))):
        file.write_text(file.read_text() + "my note\n")
        assert "was changed after permlab wrote it" in lab.train("seed=1", status=2).err
        assert file.read_text().endswith("my note\n") and len(lab.results()) == 1
        file.unlink()
    lab.train("seed=1")


@pytest.mark.audits
def test_a_report_of_an_earlier_release_is_replaced(lab):
    shutil.copytree(ROOT / "tests/fixtures/release_1_2/runs", lab.out)
    lab.write("out/report.html", '<footer class="quiet">Made by permlab 1.2.0.</footer>')
    lab.write("out/summary.json", '{"format": 1, "verdict": null, "comparisons": [], "commands": []}')
    lab.write("out/results.csv", "status,ceiling,symmetry/group,symmetry/decided,symmetry/architectural,folder\n")
    lab.write("out/exports/.written", "exports/old.tex")
    old, mine = (lab.write(f"out/exports/{name}.tex", "a table") for name in ("old", "mine"))
    assert lab.command("report", "out").status == 0
    assert lab.summary()["format"] == 2 and mine.exists() and not old.exists()


@pytest.mark.audits
def test_no_output_replaces_an_input_of_the_command_or_the_run(lab, run):
    shutil.copy("rows.csv", "moved.csv")
    os.link("new.csv", "linked.csv")
    lab.train(*FILE, "audit=false", "seed=1")
    other_run = next(folder for folder in lab.folders() if folder != run)
    lab.write("theirs/notes.txt", "my own work")
    before = contents_of(lab.folder)
    inputs = ["new.csv", "./linked.csv", "rows.csv", "moved.csv", *run.iterdir(), other_run / "result.json"]
    for command in commands_with_output(run):
        for output in (*inputs, "theirs", run):
            outcome = lab.command(*command, "-o", output)
            assert outcome.status == 2 and ("is the input file" in outcome.err or "is a folder" in outcome.err)
    for output in (run / "checkpoint.ckpt", "theirs"):
        assert lab.command("demo", "-o", output).status == 2
    assert lab.command("inspect", "out", "-o", "rows.csv").status == 2
    assert contents_of(lab.folder) == before
    assert lab.command("inspect", run, "-o", run / "page.html").status == 0


def test_no_output_replaces_a_plugin(lab):
    shutil.copytree(ROOT / "examples/plugins", lab.folder / "mine")
    lab.train("--config-dir=mine", "pe=side")
    for output in ("mine/side.py", "mine/pe/side.yaml"):
        assert "is the input file" in lab.command("inspect", "out", "--config-dir=mine", "-o", output).err


def test_a_default_page_replaces_only_a_page(lab, run):
    for command in (["demo"], ["inspect", run]):
        page = lab.write(f"outputs/{command[0]}.html", "my own work")
        assert lab.command(*command).status == 2 and page.read_text() == "my own work"
    page.unlink()
    assert [lab.command("inspect", run).status for _ in range(2)] == [0, 0]


@posix
def test_an_output_is_written_through_a_link_and_keeps_its_mode(lab, run):
    for command in commands_with_output(run):
        private, link = lab.write("private", "earlier"), lab.folder / f"{command[0]}.link"
        private.chmod(0o600)
        link.symlink_to(private)
        assert lab.command(*command, "-o", link).status == 0
        assert link.is_symlink() and len(private.read_text()) > 100 and stat.S_IMODE(private.stat().st_mode) == 0o600


@posix
def test_an_output_is_written_to_a_pipe(lab, run):
    pipe, received = lab.folder / "pipe", []
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: received.append(pipe.read_bytes().decode()), daemon=True)
    reader.start()
    assert lab.command("predict", run, "new.csv", "-o", pipe).status == 0
    reader.join(10)
    assert pipe.is_fifo() and received == [lab.command("predict", run, "new.csv").out]
