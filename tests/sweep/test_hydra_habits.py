"""What users of Hydra and Lightning type or configure is obeyed, or refused with what to do."""

import pytest
import yaml


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["--info"], "--cfg all"),
        (["--info=defaults"], "--cfg all"),
        (["--hydra-help"], "--cfg hydra"),
        (["-cn", "mine"], "experiment=NAME"),
        (["--config-path=mine"], "--config-dir"),
        (["-p", "model"], "--cfg job"),
        (["--cfg", "job", "-p", "absent"], "--cfg job"),
        (["+hydra.callbacks.mine._target_=mine.Callback"], "callbacks=NAME"),
        (["+trainer.fast_dev_run=true"], "debug=fdr"),
    ],
)
def test_a_habit_that_does_not_work_says_what_does(lab, words, advice):
    assert advice in lab.train(*words, status=2).err


def test_habits_that_work(lab):
    assert yaml.safe_load(lab.train("--cfg", "job", "-p", "model", "pe=rope").out)["pe"]["base"] == 10000
    assert lab.train("+experiment=quickstart", "--cfg").out == lab.train("experiment=quickstart", "--cfg").out
    assert "fast_dev_run: true" in lab.train("+debug=fdr", "--cfg").out


@pytest.mark.parametrize("setting", ["sweeper: {params: {seed: '0,1'}}", "launcher: {timeout: 5}"])
def test_a_swept_option_cannot_change_the_sweep(lab, setting):
    for name in ("one", "two"):
        lab.write(f"mine/cell/{name}.yaml", f"# @package _global_\nhydra:\n  {setting}")
    assert "holds for a whole sweep" in lab.train("-m", "--config-dir=mine", "+cell=one,two", status=2).err
    assert lab.train("-m", "--config-dir=mine", "+cell=one", "--cfg").out


@pytest.mark.slow
def test_the_experiment_for_files_takes_another_task(lab):
    out = lab.train("experiment=order_matters", "task=direction", "seed=0", "pe=none,rope").out
    assert "blind to" in out and "left out of task=direction" in out and (lab.out / "report.html").exists()
