"""Times, grids and coupled positions, from the command to the audit and `predict`."""

import csv
import shutil

import numpy as np
import pytest
import torch
from files import as_csv, saved
from lab import ROOT

import permlab

LOG = ["task=file", "task.sequence=case", "task.time=time", "task.input=event"]


def gap_log(folder, cases, start=0, name="log.csv", spell=int):
    """The label says whether pay follows order within five minutes. The events' order says nothing."""
    source, lines = np.random.default_rng(0), []
    for case in range(cases):
        events = list(source.choice(["view", "mail", "call"], source.integers(2, 6)))
        place, is_quick = source.integers(len(events) + 1), case % 2
        events[place:place] = ["order", "pay"]
        gaps = source.integers(30, 900, len(events))
        gaps[place + 1] = source.integers(30, 280) if is_quick else source.integers(320, 900)
        times = start + 10_000 * case + gaps.cumsum()
        lines += [[case, spell(time), event, is_quick] for time, event in zip(times, events, strict=True)]
    return saved(folder, as_csv([["case", "time", "event", "label"], *lines]), name)


@pytest.mark.slow
def test_a_model_that_reads_times(lab):
    path = gap_log(lab.folder, 80)
    lab.train(*LOG, f"task.path={path}", "pe=rope", "positions=time")
    (result,), (run,) = lab.results(), lab.folders()
    assert (result["symmetry"]["group"], result["ceiling"]) == ("trivial", None)
    assert "moved alone" in result["symmetry"]["reading"] and "moved alone" in lab.command("audit", run).text
    whole = lab.command("predict", run, path).out
    assert lab.command("predict", run, gap_log(lab.folder, 80, 1_700_000_000 * 10**9, "later")).out == whole
    # By itself, this file would have another median gap.
    few = list(csv.reader(lab.command("predict", run, gap_log(lab.folder, 2, name="few")).out.splitlines()))
    assert np.float64(few[1:]) == pytest.approx(np.float64(list(csv.reader(whole.splitlines()))[1:3]), abs=1e-5)
    dates = gap_log(lab.folder, 2, name="dates", spell=lambda time: np.datetime64(int(time), "s"))
    assert "dates in every file or numbers" in lab.command("predict", run, dates).err
    assert lab.command("audit", run, "--data", path).status == 0


@pytest.mark.slow
def test_a_mask_reads_times_with_no_pe_and_a_twin_stays_blind(lab):
    settings = [*LOG, f"task.path={gap_log(lab.folder, 60)}", "positions=time", "mask=near", "mask.radius=1.2"]
    lab.train("-m", *settings, "+twin=false,true")
    found = {bool(result["config"].get("twin")): result for result in lab.results()}
    assert found[False]["choices"]["positions"] == "time" and found[False]["symmetry"]["group"] != "all"
    assert found[True]["symmetry"]["group"] == "all"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["positions=time", "pe=rope"], "task=file with task.time"),
        (["positions=coupled", "pe=rope", "task=sort"], "addition, copy or reverse"),
        (["positions=grid", "pe=rope"], "task.grid needs a value"),
        (["positions=grid", "pe=rope", "task.grid=[3,3]"], "9 cells, and a row has 10"),
        (["positions=grid", "pe=t5", "task.grid=[2,5]"], "no formula for positions=grid, which have two axes"),
        (["positions=grid", "pe=rope", "task.grid=[2,5]", "pool=cls"], "choose another pool"),
        (["task.grid=[2,5]"], "task.grid is not a setting"),
    ],
)
def test_refusals(lab, settings, message):
    outcome = lab.command("train", *settings, "trainer.max_steps=2", "output_dir=out")
    assert outcome.status and message in " ".join(outcome.text.split())


def test_a_grid_and_the_index_are_compared_on_the_same_rows(lab):
    lab.train("-m", "pe=learned", "positions=index,grid", "task.grid=[2,5]")
    assert len(lab.summary()["cells"]) == 2 and len(lab.summary()["findings"]) == 1


@pytest.mark.audits
def test_a_users_pe_on_times(lab):
    shutil.copytree(ROOT / "examples/plugins", lab.folder / "mine")
    lab.train("--config-dir", "mine", *LOG, f"task.path={gap_log(lab.folder, 60)}", "pe=fading", "positions=time")
    assert lab.results()[0]["symmetry"]["group"] == "trivial"


@pytest.mark.slow
def test_tasks_by_pes_and_the_seeds_that_generalise(lab):
    settings = ["task=even_pairs,bucket_sort", "pe=none,rope", "positions=index", "seed=0,1", "task.test_lengths=[30]"]
    outcome = lab.train("experiment=chomsky", *settings)
    assert "exact @30" in outcome.out and "All tasks</h2>" in (lab.out / "report.html").read_text()
    for cell in lab.summary()["cells"]:
        runs = [run["metrics"] for run in lab.results() if run["choices"].items() >= cell["choices"].items()]
        right = [run.get("test/exact_match@30", run["test/accuracy@30"]) for run in runs]
        assert cell["generalising"] == {"30": np.mean([each >= 0.9 for each in right])} and len(runs) == 2


@pytest.mark.slow
def test_a_tasks_own_learning_rate_makes_no_column(lab):
    lab.train("-m", "task=sorted,even_pairs", "pe=rope,alibi", "task.test_lengths=[30]", "audit=false")
    assert "Task & RoPE & ALiBi \\" in (lab.out / "exports/all-tasks.tex").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("radius", [0.1, 5])
def test_a_model_that_sees_order_only_at_the_real_times_is_not_called_blind(lab, radius):
    """Events come in bursts, which made-up times lack."""
    orders = ["aabbab", "ababab", "bbaaba", "bababa"]
    lines = [
        [case, 10_000 * case + time, event, case % 2]
        for case in range(60)
        for time, event in zip([0, 1, 100, 101, 2000, 2100], orders[case % 4], strict=True)
    ]
    path = saved(lab.folder, as_csv([["case", "time", "event", "label"], *lines]))
    settings = ["positions=time", "mask=near", f"mask.radius={radius}", "task.group=case"]
    lab.train("-m", *LOG, f"task.path={path}", *settings, "pe=none,rope")
    assert not any(run["symmetry"]["decided"] and run["symmetry"]["group"] == "all" for run in lab.results())
    assert not lab.summary()["comparisons"] and "timing and not order" in " ".join(lab.summary()["warnings"])


@pytest.mark.audits
def test_coupled_positions_that_repeat_are_not_called_blind(lab):
    lab.train("task=copy", "task.length=3", "mask=near", "mask.radius=0", "positions=coupled")
    assert not lab.results()[0]["symmetry"]["decided"]
    with pytest.raises(permlab.SettingError, match=r"\(rows, length, 3\)"):
        permlab.load(lab.folders()[0])(torch.tensor([[1, 2, 3, 1]]))


@pytest.mark.slow
def test_the_gap_between_two_events_needs_times(lab):
    lab.finish("-m", *LOG, f"task.path={gap_log(lab.folder, 3000)}", "pe=rope", "positions=index,time")
    scores = {cell["choices"]["positions"]: cell["mean"] for cell in lab.summary()["cells"]}
    assert scores["time"] >= 0.95 and scores["index"] < 0.58


@pytest.mark.slow
def test_coupled_addition_holds_at_500_digits(lab):
    lab.finish("experiment=coupling", "task=addition", "positions=coupled", "seed=7")
    assert lab.results()[0]["metrics"]["test/exact_match@500"] >= 0.95
