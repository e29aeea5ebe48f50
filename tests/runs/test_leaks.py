"""A reported score is of rows that the weights have not seen."""

import csv
import json
import re
import shutil
import warnings

import numpy as np
import pandas as pd
import pytest
from lab import ROOT, noise, write_noise

import permlab

FIXTURES = ROOT / "tests/fixtures"
BY_HEART = ["task=file", "pe=learned", "audit=false", "trainer.patience=null", "trainer.max_steps=300"]
LOG = ["task=file", "task.sequence=case", "task.input=event", "task.next=true", "audit=false"]
OWN_TASK = """
    import itertools
    import torch
    from permlab import Batch, Spec
    from permlab.data import Splits

    class Own:
        def splits(self, settings):
            inputs = torch.randint(1000, (300, 4), generator=torch.Generator().manual_seed(0))
            rows = Batch(inputs, inputs >= 0, inputs[:, 0] % 2)
            training = rows.select(slice(settings.test_rows, 280))
            return Splits(
                spec=Spec(outputs=2, max_length=4, vocab_size=1000),
                train=lambda step: itertools.repeat(training),
                train_rows=training.rows,
                validation=[rows.select(slice(280, None))],
                test=[rows.select(slice(settings.test_rows))],
            )
"""
RESPLIT = """
    import torch
    from lightning.pytorch import LightningDataModule
    from torch.utils.data import DataLoader, TensorDataset, random_split

    class Module(LightningDataModule):
        def __init__(self, vocabulary=1000, is_stable=False):
            super().__init__()
            self.vocabulary, self.is_stable, self.calls = vocabulary, is_stable, 0

        def setup(self, stage):
            source = torch.Generator().manual_seed(0)
            rows = [torch.randint(self.vocabulary, (300, 4), generator=source), torch.arange(300) % 2]
            self.calls += not self.is_stable
            seed = torch.initial_seed() if self.is_stable else self.calls
            self.sets = random_split(TensorDataset(*rows), [200, 50, 50], torch.Generator().manual_seed(seed))

        def train_dataloader(self):
            return DataLoader(self.sets[0], 50, shuffle=True)

        def val_dataloader(self):
            return DataLoader(self.sets[1], 50)

        def test_dataloader(self):
            return DataLoader(self.sets[2], 50)
"""


def hits(lab, run, file):
    """For each line, whether `permlab predict` gives its label."""
    predicted = csv.DictReader(lab.command("predict", run, file).out.splitlines())
    return np.array([row["label"] for row in predicted]) == pd.read_csv(file)["label"].to_numpy()


def evaluated(run, *settings):
    """The scores, and the warnings as one text."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        (found,) = permlab.evaluate(run, *settings)
    return found["metrics"], " ".join(str(each.message) for each in caught)


def write_log(lab, name, cases, events=4, first_case=0, seed=0):
    source = np.random.default_rng(seed)
    lines = [
        f"c{first_case + case},e{event}"
        for case in range(cases)
        for event in source.integers(events, size=source.integers(3, 7))
    ]
    return lab.write(name, "\n".join(["case,event", *lines]))


@pytest.mark.slow
def test_fine_tuning_is_not_tested_on_what_the_source_learned_by_heart(lab):
    write_noise(lab, "rows.csv", noise(600))
    lab.train(*BY_HEART, "task.path=rows.csv", "trainer.max_steps=600")
    assert hits(lab, "out", "rows.csv").mean() > 0.75
    write_noise(lab, "grown.csv", list(np.random.default_rng(0).permutation(noise(600) + noise(80, seed=1))))
    steps = [("out", ["task.path=grown.csv"]), ("out", ["task.path=rows.csv", "data.seed=1"])]
    steps.append(("tuned0", ["task.path=grown.csv", "data.seed=2"]))
    for number, (source, settings) in enumerate(steps):
        lab.train(*BY_HEART, *settings, "trainer.max_steps=2", f"init_from={source}", f"output_dir=tuned{number}")
        (result,) = lab.results(f"tuned{number}")
        assert result["metrics"]["test/accuracy"] < 0.65 and result["training"]["validation"]["val/accuracy"] < 0.65
        assert result["data"]["test_rows"] / result["data"]["rows"] == pytest.approx(0.15, abs=0.01)
        assert permlab.evaluate(f"tuned{number}")[0]["metrics"] == result["metrics"]


def test_a_run_remembers_the_rows_of_its_source(lab):
    for name, seed in (("first", 0), ("second", 1)):
        write_noise(lab, f"{name}.csv", noise(100, seed))
    lab.train("task=file", "task.path=first.csv", "output_dir=source")
    lab.train("task=file", "task.path=second.csv", "init_from=source")
    shutil.rmtree("source")
    assert "85 of the 100 test rows" in evaluated("out", "task.test_path=first.csv")[1]


def test_fine_tuning_with_no_new_rows_is_refused(lab):
    write_noise(lab, "rows.csv", noise(100))
    write_noise(lab, "test.csv", noise(30, seed=1))
    lab.train("task=file", "task.path=rows.csv", "task.test_path=test.csv")
    assert "leaves no test rows" in lab.train("task=file", "task.path=rows.csv", "init_from=out", status=1).text


@pytest.mark.slow
def test_the_training_file_is_scored_on_its_test_rows_alone_in_any_form(lab):
    lines = noise(300)
    write_noise(lab, "rows.csv", lines)
    lab.train(*BY_HEART, "task.path=rows.csv")
    honest = lab.results()[0]["metrics"]["test/accuracy"]
    assert hits(lab, "out", "rows.csv").mean() > honest + 0.15
    write_noise(lab, "reversed.csv", lines[::-1])
    table = pd.read_csv("rows.csv")
    table.astype(dict.fromkeys(table.columns[:-1], "float32")).to_parquet("single.parquet")
    (table.drop(columns="label") + 1e-5).assign(label=table["label"]).to_csv("rounded.csv", index=False)
    for file in ("rows.csv", "reversed.csv", "single.parquet", "rounded.csv"):
        metrics, notes = evaluated("out", f"task.test_path={file}")
        assert metrics["test/accuracy"] == pytest.approx(honest) and "255 of the 300" in notes
        test = json.loads(lab.command("audit", "out", f"--data={file}", "--json").out)
        assert (test["rows"], test["score"]) == (45, pytest.approx(honest))
        assert lab.command("inspect", "out", file, "-o", "page.html").status == 0
        assert f"the accuracy is {honest:.3f}, with" in (lab.folder / "page.html").read_text()
        (lab.folder / "rows.csv").unlink(missing_ok=True)
    table.round(2).to_csv("coarse.csv", index=False)
    assert "rounded copies" in lab.command("evaluate", "out", "task.test_path=coarse.csv").err


def test_rows_that_were_all_trained_on_can_be_looked_at_without_a_score(lab):
    write_noise(lab, "rows.csv", noise(60))
    write_noise(lab, "test.csv", noise(20, seed=1))
    lab.train("task=file", "task.path=rows.csv", "task.test_path=test.csv")
    write_noise(lab, "some.csv", noise(60)[10:40])
    assert "30 of the 30 test rows" in lab.command("evaluate", "out", "task.test_path=some.csv").err
    test = json.loads(lab.command("audit", "out", "--data=some.csv", "--json").out)
    assert (test["rows"], test["score"]) == (30, None) and "no score" in test["caution"]
    assert lab.command("inspect", "out", "some.csv", "-o", "page.html").status == 0
    page = (lab.folder / "page.html").read_text()
    assert "There is no score" in page and "the accuracy is" not in page and '"name":"line ' in page
    assert "30 of the 30" in lab.train("task=file", "task.path=rows.csv", "task.test_path=some.csv", status=1).text


def test_a_file_that_has_changed_is_inspected_without_a_score(lab):
    write_noise(lab, "rows.csv", noise(60))
    lab.train("task=file", "task.path=rows.csv")
    write_noise(lab, "rows.csv", noise(60)[::-1])
    assert lab.command("inspect", "out", "-o", "page.html").status == 0
    assert "the accuracy is" not in (lab.folder / "page.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("events", [2, 4, 30])
def test_a_new_log_is_scored_whole_and_the_old_one_is_not(lab, events):
    old = write_log(lab, "log.csv", 120, events)
    lab.train(*LOG, "task.path=log.csv")
    (result,) = lab.results()
    for seed, (cases, first_case) in enumerate([(120, 0), (120, 500), (10, 0), (900, 0)], 1):  # ids may start again
        new = write_log(lab, "new.csv", cases, events, first_case, seed)
        test = json.loads(lab.command("audit", "out", "--data=new.csv", "--json").out)
        assert test["rows"] == len(new.read_text().splitlines()) - 1 - cases and not test["caution"]

    table = pd.read_csv(old)
    table.sort_values("case", ascending=False, kind="stable").to_csv("reordered.csv", index=False)
    pd.read_csv("reordered.csv").assign(case=lambda each: "new" + each["case"]).to_csv("renamed.csv", index=False)
    for file in ("log.csv", "reordered.csv", "renamed.csv"):
        metrics, notes = evaluated("out", f"task.test_path={file}")
        assert metrics["test/accuracy"] == pytest.approx(result["metrics"]["test/accuracy"]) and "Left out" in notes


def test_fine_tuning_on_a_log_that_has_grown_keeps_the_old_cases_in_training(lab):
    write_log(lab, "log.csv", 100)
    lab.train(*LOG, "task.path=log.csv", "output_dir=source")
    grown = write_log(lab, "grown.csv", 130)
    assert grown.read_text().startswith((lab.folder / "log.csv").read_text())
    for number, settings in enumerate([["task.path=grown.csv"], ["task.path=log.csv", "task.recent=2", "data.seed=1"]]):
        lab.train(*LOG, *settings, "init_from=source", f"output_dir=tuned{number}")
        (result,) = lab.results(f"tuned{number}")
        assert result["data"]["test_rows"] / result["data"]["rows"] == pytest.approx(0.15, abs=0.04)
        assert cases_of(lab, f"tuned{number}", "test").isdisjoint(cases_of(lab, "source", "training"))


def cases_of(lab, name, side):
    with np.load(lab.folders(name)[0] / "row_ids.npz") as ids:
        return set(ids[f"{ids['runs'] - 1}.{side}.sequence"])


def test_rows_from_a_small_set_repeat_by_nature(lab):
    def write(name, count, seed):
        source = np.random.default_rng(seed)
        rows = zip(source.choice(list("abc"), (count, 3)), source.integers(2, size=count), strict=True)
        return lab.write(name, "\n".join(["text,label", *(f"{' '.join(row)},c{label}" for row, label in rows)]))

    lines = write("rows.csv", 400, 0).read_text().splitlines()
    lab.train("task=file", "task.path=rows.csv")
    for count in (30, 400, 2000):
        new = write("new.csv", count, count)
        metrics, notes = evaluated("out", "task.test_path=new.csv")
        assert metrics["test/accuracy"] == pytest.approx(hits(lab, "out", new).mean()) and "Left out" not in notes
    lab.write("grown.csv", "\n".join(lines + new.read_text().splitlines()[1:]))
    assert "340 of the 2,400" in evaluated("out", "task.test_path=grown.csv")[1]
    lab.write("reversed.csv", "\n".join([lines[0], *lines[:0:-1]]))
    metrics, _ = evaluated("out", "task.test_path=reversed.csv")
    assert metrics["test/accuracy"] == pytest.approx(lab.results()[0]["metrics"]["test/accuracy"])


def test_one_frequent_row_does_not_hide_the_copies_of_the_others(lab):
    lines = noise(500) + noise(1, seed=1) * 40
    write_noise(lab, "rows.csv", lines)
    lab.train("task=file", "task.path=rows.csv")
    write_noise(lab, "new.csv", noise(100, seed=2) + lines[:500] * 2)
    seen = int(re.search(r"(\d+) of the 1,100", evaluated("out", "task.test_path=new.csv")[1])[1])
    assert seen == pytest.approx(2 * 0.85 * 500, abs=20)


def test_a_task_of_ones_own_is_not_tested_on_more_rows_than_it_held_out(lab):
    lab.write("mine/own.py", OWN_TASK)
    lab.write("mine/task/own.yaml", "_target_: own.Own")
    lab.train("--config-dir=mine", "task=own", "data.test_rows=50")
    assert "would be too good" in lab.command("evaluate", "out", "data.test_rows=200", "--trust").err


@pytest.mark.audits
def test_a_language_model_gets_no_score_on_its_training_text(lab):
    def text(seed):
        return " ".join(f"w{word}" for word in np.random.default_rng(seed).integers(500, size=3000))

    lab.write("text.txt", text(0))
    settings = ["task=text", "task.length=16", "mask=causal", "audit=false"]
    lab.train(*settings, "task.path=text.txt")
    for contents, has_score in ((text(1), True), ("A preface. " + text(0), False)):
        assert lab.command("inspect", "out", lab.write("other.txt", contents), "-o", "page.html").status == 0
        assert ("the loss is" in (lab.folder / "page.html").read_text()) == has_score
    lab.write("start.txt", text(0)[:8000])
    assert "would be too good" in lab.train(*settings, "task.path=start.txt", "init_from=out", status=1).text


@pytest.fixture
def module(lab):
    lab.write("mine/resplit.py", RESPLIT)
    lab.write("mine/task/module.yaml", "_target_: resplit.Module\nvocabulary: 1000\nis_stable: false")
    return ["--config-dir=mine", "task=module", "audit=false"]


def test_a_datamodule_whose_split_changes_is_refused(lab, module):
    assert "_natural_repeats_: true" in lab.train(*module, status=1).text
    repeating = [*module, "task.is_stable=true", "task.vocabulary=2"]
    lab.train(*repeating, status=1)
    lab.train(*repeating, "+task._natural_repeats_=true", "output_dir=natural")
    assert lab.results("natural")[0]["data"]["test_rows"] == 50
    lab.train(*repeating, "+task._natural_repeats_=true", "init_from=natural", "output_dir=tuned")


def test_a_datamodule_is_not_tested_on_its_sources_training_rows(lab, module):
    lab.train(*module, "task.is_stable=true", "output_dir=source")
    lab.train(*module, "task.is_stable=true", "init_from=source")
    outcome = lab.train(*module, "task.is_stable=true", "init_from=source", "data.seed=1", status=1)
    assert "would be too good" in outcome.text


@pytest.mark.parametrize("source", ["drawn", "release 1.1.0"])
def test_overlapping_windows_stay_together_whatever_the_source(lab, source):
    series = np.random.default_rng(0).normal(size=(20, 60)).round(3)
    windows = [
        [*each[start : start + 20], 1.5 * number] for number, each in enumerate(series) for start in range(0, 40, 4)
    ]
    pd.DataFrame(windows, columns=[*(f"t{step}" for step in range(20)), "label"]).to_csv("rows.csv", index=False)
    if source == "drawn":
        model, run = [], "source"
        lab.train("task=max_value", "output_dir=source")
    else:
        model = ["pe=fox", "model.width=8", "model.heads=2", "model.layers=1"]
        (run,) = (FIXTURES / "release_1_1/runs").glob("max_value*")
    outcome = lab.train("task=file", "task.path=rows.csv", "task.regression=true", *model, f"init_from={run}")
    assert "overlap another window" in outcome.out


def test_an_old_runs_rows_are_found_again_in_its_file(lab):
    (run,) = (FIXTURES / "release_1_2/runs").glob("*visits*")
    file = FIXTURES / "release_1_2/visits.csv"
    stored = json.loads((run / "result.json").read_bytes())
    metrics, notes = evaluated(run, f"task.test_path={file}")
    assert metrics["test/accuracy"] == pytest.approx(stored["metrics"]["test/accuracy"]) and "Left out" in notes


def test_an_old_run_whose_file_has_grown_in_place_is_refused(lab):
    (stored,) = (FIXTURES / "format_1/runs").glob("*pe=none*")
    result = shutil.copytree(stored, lab.folder / "old") / "result.json"
    file = shutil.copy(ROOT / "examples/data/chases.csv", lab.folder)
    result.write_text(result.read_text().replace("/tmp/lab/chases.csv", file))
    assert "has no record" in lab.command("evaluate", "old", f"task.test_path={file}").err
    tuning = ["task=file", "task.label=chaser", "model.width=8", "init_from=old"]
    assert "has no record" in lab.train(*tuning, f"task.path={file}", status=1).text
    assert "Not checked: whether old" in lab.train(*tuning, f"task.path={ROOT / 'examples/data/chases.csv'}").out
