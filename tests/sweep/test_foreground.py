"""A run that can be looked into: in the foreground, under `debug=`, and in the caller's process."""

import os
import re
import signal
import subprocess
import sys
import types

import pytest
import torch
from lab import ON_CPU, SMALL, events

import permlab

TALKER = """
    import os
    from torch import nn

    class Talker(nn.Module):
        def __init__(self, spec):
            super().__init__()
            self.table = nn.Embedding(spec.vocab_size, spec.outputs)
            print("built in", os.getpid())

        def forward(self, inputs, valid):
            outputs = self.table(inputs).sum(1)
            {}
            return outputs
"""


def talker(lab, line="pass"):
    lab.write("mine/talker.py", TALKER.format(line))
    lab.write("mine/model/talker.yaml", "_target_: talker.Talker")
    return "--config-dir=mine", "model=talker"


def test_one_run_trains_here_with_a_bar_and_a_sweep_elsewhere(lab):
    outcome = lab.train(*talker(lab))
    assert f"built in {os.getpid()}" in outcome.out and "4/4" in outcome.err
    assert "built in" in (lab.folders()[0] / "run.log").read_text()
    assert "built in" not in lab.train("-m", *talker(lab), "seed=1,2").text


@pytest.mark.slow
def test_pdb_stops_at_a_plugins_breakpoint(lab):
    stopping = talker(lab, "if self.training: breakpoint()")
    session = lab.start(*stopping, *SMALL, stdin=subprocess.PIPE)
    text, _ = session.communicate("p inputs.shape\n" + 4 * "continue\n", timeout=300)
    assert session.returncode == 0 and "(Pdb) torch.Size([64, 10])" in text and lab.results()[0]["status"] == "done"
    session = lab.start(*stopping, *SMALL, "output_dir=left", stdin=subprocess.PIPE)
    text, _ = session.communicate("quit\n", timeout=300)
    assert session.returncode == 130 and "Stopped." in text and "Traceback" not in text and not lab.folders("left")
    assert "no terminal" in lab.finish("-m", *stopping, *SMALL, "seed=1,2", status=1)


@pytest.mark.slow
@pytest.mark.parametrize(("option", "steps"), [("default", 4), ("fdr", 1), ("overfit", 200), ("profiler", 100)])
def test_a_debug_run_is_never_a_result(lab, option, steps):
    budget = SMALL if option == "default" else SMALL[1:]
    for _ in range(1 + (option == "default")):
        outcome = lab.train(f"debug={option}", "pe=rope", "data.batch_size=8", budget=budget)
        assert f"{steps}/{steps}" in outcome.err and "test/accuracy" in outcome.out
    assert not list(lab.out.rglob("result.json")) and not (lab.out / "report.html").exists()
    assert ("Profiler Report" in outcome.out) == (option == "profiler")
    if option == "overfit":
        assert float(re.search(r"train/loss ([^,]+)", outcome.out)[1]) < 0.01
    assert "4/4" in lab.train("pe=rope", "data.batch_size=8").err and len(permlab.read_results(lab.out).runs) == 1


def test_a_nan_of_the_models_own_is_not_blamed_on_the_rate(lab):
    broken = talker(lab, "outputs = outputs + (0 * outputs).sqrt()")
    text = lab.train(*broken, status=1).text
    assert "before any training" in text and "debug=default" in text and "optimizer.lr" not in text
    with pytest.warns(UserWarning, match=r"(?s)talker\.py.*\.sqrt\(\)"):
        assert "returned nan values" in lab.train(*broken, "debug=default", status=1).text
    for when in ("self.training", "not self.training"):
        broken = talker(lab, f"if {when}: outputs = outputs.log()")
        assert "outputs.log()" in lab.train(*broken, "debug=default", status=1, traceback=True).text
    assert "Lower optimizer.lr" in lab.train("optimizer.lr=1e30", status=1).text


def script(monkeypatch, line="pass"):
    monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))
    exec(re.sub(r"(?m)^    ", "", TALKER.format(line)), vars(main))


def train_here(lab, *settings):
    lab.write("mine/model/live.yaml", "_target_: __main__.Talker")
    settings = "model=live", ON_CPU, *SMALL, *settings
    return permlab.train(*settings, output_dir="out", config_dir="mine", in_process=True, progress=False)


def test_a_class_without_a_file_always_trains_again(lab, monkeypatch, capfd):
    def builds(line):
        script(monkeypatch, line)
        assert len(train_here(lab, "seed=0,1").runs) == 2
        return capfd.readouterr().out.count(f"built in {os.getpid()}")

    assert [builds("pass"), builds("pass"), builds("outputs = 2 * outputs")] == [2, 2, 2]
    assert type(permlab.load(lab.folders()[0], trust=True).model) is sys.modules["__main__"].Talker
    del sys.modules["__main__"].Talker
    with pytest.raises(permlab.PermlabError, match="a script or a notebook"):
        permlab.load(lab.folders()[0], trust=True)
    assert "in_process=True" in lab.train("--config-dir=mine", "model=live", status=2).text


def test_the_callers_process_is_left_as_it_was(lab, monkeypatch):
    def state():
        stops = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        settings = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled(), torch.is_grad_enabled()
        return torch.get_rng_state().tolist(), settings, stops, sys.stdout, [*sys.path]

    script(monkeypatch)
    with torch.no_grad():
        before = state()
        train_here(lab, "trainer.threads=2", "+trainer.deterministic=true")
        assert state() == before
    script(monkeypatch, "if self.training: raise KeyboardInterrupt")
    before = state()
    with pytest.raises(KeyboardInterrupt):
        train_here(lab)
    assert state() == before
    script(monkeypatch, "if self.training: 1 / 0")
    with pytest.raises(permlab.PermlabError) as raised:
        train_here(lab)
    assert isinstance(raised.value.__cause__, ZeroDivisionError)


def test_the_numbers_do_not_depend_on_where_a_run_trains(lab):
    settings = "pe=learned", "model.dropout=0.1", ON_CPU, *SMALL
    here, there = (permlab.train(*settings, output_dir=str(flag), in_process=flag) for flag in (True, False))
    assert here.runs[0]["history"] == there.runs[0]["history"] and here.runs[0]["metrics"] == there.runs[0]["metrics"]
    assert events(here.folders[0]).Tags() == events(there.folders[0]).Tags()
