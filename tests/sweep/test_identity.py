"""A run is what can change its numbers, and nothing else."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from lab import ON_CPU, ROOT, SMALL, rewrite_result

from permlab.sweep.planning import plan_sweep

LINES = (ROOT / "examples/data/chases.csv").read_text().splitlines(keepends=True)
FILE = ["task=file", "task.label=chaser"]
NESTED = """
    from permlab.nn import DeepSets

    def make(spec, blocks):
        return DeepSets(spec)
"""


def write_halves(lab, first, second):
    lab.write(first, "".join(LINES[:301]))
    lab.write(second, "".join([LINES[0], *LINES[301:]]))


def test_plugins_and_files_within_a_list_count(lab):
    lab.write("outer.py", NESTED)
    lab.write("model/mine.yaml", "_target_: outer.make\nblocks: [{_target_: block.make, file: table.txt}]")
    lab.write("block.py", "def make(file): return 1")
    lab.write("table.txt", "1")
    lab.train("--config-dir=.", "model=mine")
    lab.write("block.py", "def make(file): return 2")
    assert "block.py changed" in lab.train("--config-dir=.", "model=mine").out
    lab.write("table.txt", "2")
    assert "table.txt changed" in lab.train("--config-dir=.", "model=mine").out


def test_swapped_training_and_test_files_are_another_run(lab):
    for names in (("a.csv", "b.csv"), ("b.csv", "a.csv")):
        write_halves(lab, *names)
        out = lab.train(*FILE, "task.path=a.csv", "task.test_path=b.csv").out
    assert "the data file a.csv changed" in out
    assert [result["data"]["test_rows"] for result in lab.results()] == [300]


def test_a_moved_project_and_a_renamed_file_train_only_the_new_seed(lab, monkeypatch):
    shutil.copytree(ROOT / "examples/plugins", lab.folder / "old/plugins")
    lab.write("old/a.csv", "".join(LINES))
    monkeypatch.chdir("old")
    lab.train(*FILE, "--config-dir=plugins", "pe=side", "task.path=a.csv")
    monkeypatch.chdir((lab.folder / "old").rename(lab.folder / "new"))
    os.rename("a.csv", "b.csv")
    out = lab.train(*FILE, "--config-dir=plugins", "pe=side", "task.path=b.csv", "-m", "seed=0,1").out
    summary = json.loads((lab.folder / "new/out/summary.json").read_bytes())
    assert "Skipping 1 of 2" in out and [cell["seeds"] for cell in summary["cells"]] == [[0, 1]]
    assert summary["findings"][0].startswith("On b.csv") and not summary["warnings"]


def test_files_that_swap_their_names_keep_their_own_scores(lab):
    for names in (("a.csv", "b.csv"), ("b.csv", "a.csv")):
        write_halves(lab, *names)
        out = lab.train(*FILE, "-m", "task.path=a.csv,b.csv").out
    rows = {folder.name: result["data"]["rows"] for folder, result in zip(lab.folders(), lab.results(), strict=True)}
    named = {os.path.basename(cell["settings"]["task.path"]): rows[cell["runs"][0]] for cell in lab.summary()["cells"]}
    assert "Skipping 2 of 2" in out and named == {"a.csv": 150, "b.csv": 300}


@pytest.mark.parametrize(
    ("override", "runs"),
    [
        ("trainer.devices=[0],[1],1", 1),
        ("logger=csv,null", 1),
        ("+trainer.log_every_n_steps=1,5", 1),
        ("trainer.precision=32,32-true", 1),
        ("trainer.threads=1,2", 2),
        ("trainer.precision=32-true,bf16-mixed", 2),
        ("callbacks=early_stopping,null", 2),
        ("optimizer=adamw,sgd", 2),
    ],
)
def test_what_makes_another_run(lab, override, runs):
    sweep = plan_sweep([override], None)
    assert (len(sweep.plans), any("trained once" in note for note in sweep.notes)) == (runs, runs == 1)


def test_a_file_that_a_callback_writes_is_no_part_of_the_run(lab):
    overrides = ["+callbacks.note._target_=mine.Note", "+callbacks.note.path=seen.txt"]
    before = plan_sweep(overrides, None).plans[0]
    lab.write("seen.txt", "written")
    assert plan_sweep(overrides, None).plans[0] == before


@pytest.mark.slow
def test_only_code_that_trains_or_scores_counts(lab):
    package = shutil.copytree(ROOT / "src/permlab", lab.folder / "site/permlab")
    code = "from permlab.runs.fingerprint import package_digest; print(package_digest())"

    def after_editing(*names):
        for name in names:
            (package / name).write_text((package / name).read_text() + "\nEDITED = True\n")
        return subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": "site"})

    assert after_editing() == after_editing(
        "report/drawing.py", "training/tensorboard.py", "cli/train.py", "sweep/watcher.py"
    )
    trained_by = [
        "nn/masks.py",
        "data/tasks/row_tasks.py",
        "training/module.py",
        "symmetry/ceiling.py",
        "scoring/objective.py",
        "runs/targets.py",
    ]
    assert len({after_editing(), *map(after_editing, trained_by)}) == 7


def test_runs_of_another_torch_are_reused_and_named(lab):
    lab.train("-m", "seed=0,1", "callbacks=early_stopping")
    result = lab.results()[0]
    assert result["fingerprint"]["plugins"] == {}
    result["versions"]["torch"] = "2.0.0"
    rewrite_result(lab.folders()[0], result)
    out = lab.train("-m", "seed=0,1", "callbacks=early_stopping").out
    assert "Skipping 2 of 2" in out and "different versions of torch (1 from 2.0.0" in out


@pytest.mark.slow
def test_a_file_is_read_once_for_a_sweep(lab):
    lab.write("a.csv", "".join(LINES))
    lab.write(
        "counting.py",
        """
        from permlab.data import FileTask

        class Counting(FileTask):
            def read(self, seed):
                with open("reads", "a") as file:
                    file.write("x")
                return super().read(seed)
        """,
    )
    sweep = [*FILE, "task.path=a.csv", "task._target_=counting.Counting", "-m", "data.seed=0,1", "pe=none,rope"]
    lab.finish(*sweep, *SMALL, ON_CPU, "hydra.launcher.n_jobs=2")
    assert (lab.folder / "reads").read_text() == "x" and len(lab.results()) == 4
    assert not list(lab.out.rglob("*.dataset"))
