"""A sweep's folder holds each run once, and gives none up before it must."""

import shutil

import pytest
from lab import ON_CPU, ROOT, SMALL, contents_of, noise, write_noise

import permlab
from permlab.sweep import running


def test_a_run_is_not_moved_for_one_that_cannot_start(lab):
    settings = ["task=file", "task.path=rows.csv", "task.test_path=test.csv"]
    write_noise(lab, "rows.csv", noise(60))
    write_noise(lab, "test.csv", noise(20, seed=1))
    lab.train(*settings)
    (run,) = lab.folders()
    before = contents_of(run)

    write_noise(lab, "test.csv", [*noise(20, seed=1), "1,2,3,4,5,6,7,8,"])
    assert "line 22: the label" in lab.train(*settings, status=1).text
    assert contents_of(run) == before and not (lab.out / ".replaced").exists()
    write_noise(lab, "test.csv", noise(20, seed=1))
    assert "Skipping 1 of 1" in lab.train(*settings).out
    write_noise(lab, "test.csv", [*noise(20, seed=1), "1,2,3,4,5,6,7,8,a"])
    assert "share one training" in lab.train(*settings).out


def test_a_run_that_was_left_in_place_is_no_result_of_the_sweep(lab):
    for name in ("a.csv", "b.csv"):
        write_noise(lab, name, noise(60, seed=ord(name[0])))
    settings = ["task=file", "task.path=a.csv,b.csv", *SMALL, ON_CPU, "hydra.launcher.n_jobs=1"]
    permlab.train(*settings, output_dir="out", progress=False)
    write_noise(lab, "b.csv", [*noise(60), "1,2,3,4,5,6,7,8,"])
    with pytest.warns(UserWarning, match="left as it was"):
        results = permlab.train(*settings, output_dir="out", progress=False)
    assert [run["config"]["task"]["path"][-5:] for run in results.runs] == ["a.csv"]


@pytest.mark.slow
def test_sweeps_with_different_grids_that_start_together_share_their_runs(lab, monkeypatch):
    """The second is planned, and done, after the first has named its folders and before it has made any."""
    launch = running.launch

    def after_another_sweep(*arguments):
        monkeypatch.setattr(running, "launch", launch)
        lab.train("-m", "pe=none", "seed=0,1")
        return launch(*arguments)

    monkeypatch.setattr(running, "launch", after_another_sweep)
    lab.train("-m", "seed=0,1", "pe=none,rope")
    assert len(lab.folders()) == 4


def test_a_copy_of_a_run_is_not_taken_for_it(lab):
    lab.train()
    (run,) = lab.folders()
    before = contents_of(shutil.copytree(run, run.with_name(f"{run.name}.bak")))
    (run / "checkpoint.ckpt").unlink()
    assert "Running 1 again" in lab.train().out
    assert contents_of(lab.out).items() >= before.items() and (run / "checkpoint.ckpt").exists()


@pytest.mark.slow
def test_fine_tuning_within_a_folder_is_done_once(lab):
    lab.train("pe=rope")
    settings = ["pe=rope", "init_from=out", "trainer.max_steps=30"]
    lab.train(*settings)
    assert "Skipping 1 of 1" in lab.train(*settings).out
    lab.train(*settings, "seed=1")
    assert len(lab.folders()) == 3 and len({result["config"]["init_from"] for result in lab.results()}) == 2


@pytest.mark.slow
def test_no_run_is_the_best_of_some_that_were_validated_on_other_rows(lab):
    rows = write_noise(lab, "rows.csv", noise(60))
    lab.train("-m", "task=file", "task.path=rows.csv", "seed=0,1")
    assert "the best of 2" in lab.command("predict", "out", rows).err
    lab.train("task=file", "task.path=rows.csv", "data.seed=1", "output_dir=source")
    lab.train("task=file", "task.path=rows.csv", "init_from=source")
    assert "none is the best" in lab.command("predict", "out", rows).err

    lab.train("-m", "data.validation_rows=16,18", "output_dir=drawn")
    assert "whose validation rows differ" in lab.command("audit", "drawn").err
    lab.train("-m", "task=copy", "pe=learned", "positions=index,coupled", "audit=false", "output_dir=coupled")
    assert "the best of 2" in lab.command("audit", "coupled", "--max-calls=1").err


def test_runs_of_two_releases_on_one_file_have_no_best(lab):
    (stored,) = (ROOT / "tests/fixtures/release_1_1/runs").glob("*tickets*")
    for name, added in (("one", ""), ("other", '"weights": "0", ')):  # as 1.2.0 has it, with the same version string
        result = shutil.copytree(stored, lab.out / name) / "result.json"
        result.write_text(result.read_text().replace("{", "{" + added, 1).replace('"lr": 0.004', f'"lr": {len(name)}'))
    assert "whose validation rows differ" in lab.command("audit", "out").err
