"""`permlab.train` and `Results`."""

import csv
import json
import random
import runpy
import shutil

import nbclient
import nbformat
import numpy as np
import pandas
import pytest
import torch
from lab import ON_CPU, ROOT, SMALL

import permlab
from permlab.data import FileTask
from permlab.data.files.formats.memory import Columns

pytestmark = pytest.mark.slow

QUICK = [*SMALL, ON_CPU, "hydra.launcher.n_jobs=1"]


def test_a_sweep_and_its_results(lab):
    results = permlab.train("task=sorted", "pe=none,rope", "seed=0,1", *QUICK, output_dir=lab.out)
    assert sorted(map(json.dumps, results.runs)) == sorted(map(json.dumps, lab.results()))
    assert [(run["choices"]["pe"], run["choices"]["seed"]) for run in results.runs] == [
        (pe, seed) for pe in ("none", "rope") for seed in (0, 1)
    ]
    assert permlab.read_results(lab.out).runs == results.runs
    frame, rows = results.to_pandas(), list(csv.DictReader((lab.out / "results.csv").read_text().splitlines()))
    assert list(frame.columns) == list(rows[0])
    assert frame["val/loss"].tolist() == [run["history"][-1]["val/loss"] for run in results.runs]
    assert r"No PE & 0.500 $\pm$ 0.000" in results.to_latex()
    assert "<td>0.500 ± 0.000</td>" in results._repr_html_() and "0.500 ± 0.000" in repr(results)
    assert permlab.load(results.folders[0]).spec.vocab_size == 20
    assert len(permlab.train("seed=2", *QUICK, output_dir=lab.out).runs) == 1
    assert len(permlab.read_results(lab.out).runs) == 5
    shutil.copytree(results.folders[0], lab.out / "backup" / results.folders[0].name)
    assert len(permlab.train(*QUICK, output_dir=lab.out).runs) == 1


def test_only_a_sweep_with_no_result_raises(lab, capfd):
    with pytest.raises(permlab.PermlabError, match="Did you mean rope"):
        permlab.train("pe=roep")
    with pytest.raises(permlab.PermlabError, match="a string of its own"):
        permlab.train(["pe=rope"])
    with pytest.raises(permlab.PermlabError, match="NaN"):
        permlab.train("optimizer.lr=1e30", *QUICK, progress=False)
    assert capfd.readouterr().out == ""
    with pytest.warns(UserWarning, match="A run failed: .*NaN"):
        results = permlab.train("optimizer.lr=1e30,0.1", *QUICK, progress=False)
    assert [run["status"] for run in results.runs] == ["failed", "done"] and "Failed:" in repr(results)


def test_data_in_memory_trains_once_and_predicts(lab):
    source = random.Random(0)
    texts = [" ".join(source.sample(["a", "b", "c", "d", "e", "f"], 6)) for _ in range(300)]
    labels = ["early" if text.index("a") < 6 else "late" for text in texts]
    settings = ("pe=none,learned", *QUICK, "trainer.max_steps=100")
    blind, aware = permlab.train(*settings, data=(texts, labels), output_dir=lab.out).runs
    assert blind["metrics"]["test/accuracy"] <= blind["chance"] < 0.9 < aware["metrics"]["test/accuracy"]
    again = permlab.train(*settings, data=(np.array(texts), pandas.Series(labels)), output_dir=lab.out)
    assert again.runs == [blind, aware]
    lab.write("new.txt", "a b c d e f\nf e d c b a\n")
    predicted = csv.DictReader(lab.command("predict", again.folders[1], "new.txt").out.splitlines())
    assert [row["label"] for row in predicted] == ["early", "late"]
    other = permlab.train(*QUICK, data=(texts, labels[::-1]), output_dir=lab.out)
    assert other.folders[0] not in again.folders


def read(tmp_path, inputs, labels):
    """Each row's elements, and the targets, as a worker gets them."""
    (tmp_path / "rows").write_bytes(Columns.of((inputs, labels)).stored())
    data = FileTask(tmp_path / "rows").read().rows
    elements = np.array(data.tokens)[data.codes] if data.tokens else data.values
    targets = np.array(data.classes)[data.targets] if data.classes else data.targets
    return [row.tolist() for row in np.split(elements, data.starts[1:])], targets.tolist()


REALS = np.random.default_rng(0).integers(3, size=(30, 4, 2)).astype(np.float32)
LABELS = ["0", "1"] * 15


@pytest.mark.parametrize("form", [np.asarray, torch.tensor, np.ndarray.tolist, list, np.asfortranarray])
@pytest.mark.parametrize("values", [REALS, REALS[..., 0]], ids=["channels", "plain"])
def test_floats_are_amounts_in_every_form(tmp_path, form, values):
    assert read(tmp_path, form(values), torch.arange(30) % 2) == (values.reshape(30, 4, -1).tolist(), LABELS)


@pytest.mark.parametrize(
    "form",
    [list, pandas.Series, lambda rows: pandas.DataFrame({"x": rows}), lambda rows: [torch.tensor(row) for row in rows]],
)
def test_rows_of_ids_may_differ_in_length(tmp_path, form):
    rows = [[index % 3, 1, 2, 0][: 2 + index % 3] for index in range(30)]
    assert read(tmp_path, form(rows), LABELS) == ([[[str(each)] for each in row] for row in rows], LABELS)


def test_whole_floats_are_amounts_in_a_frame_and_in_the_labels(tmp_path):
    values, sums = REALS[..., 0], REALS.sum((1, 2))
    assert read(tmp_path, pandas.DataFrame(values), sums) == (values[..., None].tolist(), sums.tolist())
    assert read(tmp_path, values, np.arange(30) % 2.0)[1] == LABELS


def test_a_frames_columns_are_steps_and_amounts_stay_exact(tmp_path):
    values, amounts = np.random.default_rng(0).normal(size=(30, 3)), 1.7e9 + np.arange(30) / 8
    frame = pandas.DataFrame(values, index=range(100, 130))
    assert read(tmp_path, frame, amounts[:, None]) == (values[..., None].tolist(), amounts.tolist())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (["a b", "b a", "a a"], "must be a pair"),
        ((["a b", "b a"], [0]), "X has 2 rows and y has 1"),
        ((["a b", "b a"], np.eye(2)), "y has the shape"),
        (([], []), "X has 0 rows"),
        (("a b", "abc"), "X is a str"),
        ((np.zeros((2, 2, 2, 2)), [0, 1]), "X has 4 axes"),
        (([{1, 2}, {2, 3}], [0, 1]), "row 0: X holds a set"),
        ((["a b", "b a"], pandas.Series([1, None], dtype="Int64")), "row 1: the label .* is missing"),
        ((["a b", None], [0, 1]), "row 1: its sequence is empty"),
        ((pandas.DataFrame({"x": ["a b", "b a"], "label": [0, 1]}), [0, 1]), "X holds the label"),
    ],
)
def test_bad_data_is_named(lab, data, message):
    with pytest.raises(permlab.PermlabError, match=message):
        permlab.train(*QUICK, data=data)


@pytest.mark.parametrize("override", ["task=sorted", "task.path=x.csv", "task.delimiter=tab"])
def test_a_setting_that_data_would_ignore_is_refused(lab, override):
    with pytest.raises(permlab.PermlabError, match="does not go with data="):
        permlab.train(override, data=(["a b", "b a"], [0, 1]))


def test_the_notebook(lab):
    notebook = nbformat.read(ROOT / "examples/sweep.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, timeout=300, resources={"metadata": {"path": str(lab.folder)}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("<table" in output.get("data", {}).get("text/html", "") for output in outputs) == 3
    assert any("[4/4]" in output.get("text", "") for output in outputs)


def test_the_search_chooses_on_validation_scores(lab):
    study = runpy.run_path(str(ROOT / "examples/search_learning_rate.py"))["search"](trials=3)
    runs = permlab.read_results("outputs/search").runs
    losses = {run["config"]["optimizer"]["lr"]: run["training"]["validation"]["val/loss"] for run in runs}
    assert len(losses) == 3 and study.best_params["lr"] == min(losses, key=losses.get)
