"""The `metrics` and `loss` groups, against scikit-learn and against formulas."""

import csv
import math

import numpy as np
import pytest
import torch
from lab import events, public_data
from sklearn import metrics as reference

import permlab
from permlab import data
from permlab.report.best_run import chosen_run
from permlab.runs.targets import build
from permlab.training import BalancedCrossEntropy

KAPPA = "kappa:\n  _target_: torchmetrics.classification.MulticlassCohenKappa"


def skewed_file(lab):
    source = np.random.default_rng(0)
    rows = source.integers(4, size=(300, 6))
    labels = np.where(source.random(300) < 0.2, 0, np.minimum(rows[:, 0], 2))
    lines = (f"{' '.join('abcd'[each] for each in row)},c{label}" for row, label in zip(rows, labels, strict=True))
    return lab.write("rows.csv", "\n".join(["text,label", *lines]))


def splits_of(result):
    config = result["config"]
    return build(config["task"], "task", 0, {}).splits(data.DataSettings(**config["data"]))


def predictions(folder, batches):
    model = permlab.load(folder)
    with torch.no_grad():
        outputs = torch.cat([model(batch.inputs, batch.valid) for batch in batches]).double()
    return outputs, torch.cat([batch.target for batch in batches])


def by_scikit_learn(folder, batches, stage):
    logits, target = predictions(folder, batches)
    return {
        f"{stage}/f1": reference.f1_score(target, logits.argmax(1), average="macro"),
        f"{stage}/auroc": reference.roc_auc_score(target, logits.softmax(1), multi_class="ovr"),
        f"{stage}/kappa": reference.cohen_kappa_score(target, logits.argmax(1)),
    }


@pytest.mark.slow
@pytest.mark.parametrize("source", ["made up", pytest.param("splice", marks=pytest.mark.slow)])
def test_values_are_those_of_scikit_learn(lab, source):
    is_public = source == "splice"
    path, columns = (
        (public_data("splice/splice.data"), {"label": 0, "input": 2}) if is_public else (skewed_file(lab), {})
    )
    lab.write("mine/metrics/kappa.yaml", KAPPA)
    settings = ["task=file", f"task.path={path}", *(f"task.{name}={value}" for name, value in columns.items())]
    chosen = ["--config-dir=mine", "metrics=[f1,auroc,kappa]", "trainer.monitor=val/f1"]
    lab.train("-m", *settings, *chosen, "pe=none,learned", budget=["trainer.max_steps=60", "trainer.eval_every=10"])
    splits = splits_of(lab.results()[0])
    for folder, result in zip(lab.folders(), lab.results(), strict=True):
        expected = by_scikit_learn(folder, splits.test, "test") | by_scikit_learn(folder, splits.validation, "val")
        stored = result["metrics"] | result["training"]["validation"]
        assert {name: stored[name] for name in expected} == pytest.approx(expected, abs=1e-6)
        assert stored["val/f1"] == max(row["val/f1"] for row in result["history"])


@pytest.mark.slow
def test_a_metric_reaches_every_output_with_its_direction(lab):
    lab.write("mine/metrics/wrong.yaml", "wrong:\n  _target_: torchmetrics.HammingDistance")
    out = lab.train("-m", "--config-dir=mine", "metrics=[f1,wrong]", "pe=none,rope", "task.test_lengths=[4]").out
    result, board = lab.results()[0], events(lab.folders()[0])
    assert "f1 ↑" in out and "wrong ↓" in out and "test/f1@4" in result["metrics"]
    assert result["metrics"]["test/wrong"] == pytest.approx(1 - result["metrics"]["test/accuracy"])
    assert result["chosen_metrics"] == [
        {"name": "f1", "higher_is_better": True, "chance": pytest.approx(1 / 3)},
        {"name": "wrong", "higher_is_better": False, "chance": 0.5},
    ]
    assert {"val/f1", "test/f1", "test/wrong@4"} < set(board.Tags()["scalars"])
    row = next(csv.DictReader((lab.out / "results.csv").read_text().splitlines()))
    assert float(row["test/f1"]) == result["metrics"]["test/f1"] and row["higher_is_better/wrong"] == "False"
    assert "wrong ↓" in (lab.out / "report.html").read_text()
    assert r"f1 $\uparrow$" in permlab.read_results(lab.out).to_latex()


def test_metrics_of_elements_and_of_amounts(lab):
    lab.train("task=copy", "task.vocab_size=3", "metrics=f1", "pe=rope")
    logits, target = predictions(lab.folders()[0], splits_of(lab.results()[0]).test)
    expected = reference.f1_score(target[target >= 0], logits[target >= 0].argmax(1), average="macro")
    assert lab.results()[0]["metrics"]["test/f1"] == pytest.approx(expected, abs=1e-6)
    lab.train("task=max_value", "model=deepsets", "metrics=[rmse,mae]", "output_dir=amounts")
    amounts, target = predictions(lab.folders("amounts")[0], splits_of(lab.results("amounts")[0]).test)
    expected = reference.root_mean_squared_error(target, amounts[:, 0])
    assert lab.results("amounts")[0]["metrics"]["test/rmse"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["task=max_value", "metrics=f1"], "metrics.f1 does not fit this task, whose targets are numbers"),
        (["metrics=rmse"], "metrics.rmse does not fit this task, whose targets are 2 classes"),
        (["metrics=f1", "metrics.f1.average=none"], "must give one number"),
        (["metrics=accuracy", "metrics.accuracy.average=macro"], "another score under that name"),
        (["loss=cross_entropy", "+loss.reduction=sum"], "reduction: mean"),
        (["loss=mse"], "loss does not fit"),
        (["task=max_value", "loss=cross_entropy"], "loss does not fit"),
        (["task=max_value", "loss=balanced"], "loss does not fit"),
        (["trainer.monitor=val/mae"], "not a score of this run"),
    ],
)
def test_what_does_not_fit_is_refused_before_training(lab, settings, message):
    text = lab.train(*settings, status=1).text
    assert message in text and "Training" not in text


def test_an_unknown_monitor_or_a_nameless_metric_is_refused_at_once(lab):
    assert "metrics=[NAME]" in lab.train("trainer.monitor=val/f1", status=2).text
    lab.write("mine/metrics/bare.yaml", "_target_: torchmetrics.R2Score")
    assert "map a name" in lab.train("--config-dir=mine", "metrics=bare", status=2).text


@pytest.mark.slow
def test_the_monitor_chooses_the_best_run(lab):
    lab.write("mine/metrics/worst.yaml", "worst:\n  _target_: permlab.training.MeanAUROC\n  _higher_is_better_: false")
    for name, pe in (("auroc", "rope"), ("worst", "none")):
        chosen = ["--config-dir=mine", f"metrics={name}", f"trainer.monitor=val/{name}", f"output_dir={name}"]
        lab.train("-m", *chosen, "task=direction", "pe=none,rope", "trainer.max_steps=40")
        assert f"pe={pe}" in chosen_run(lab.folder / name).name
    with pytest.raises(permlab.SettingError, match="monitor different scores"):
        chosen_run(lab.folder)


@pytest.mark.parametrize(
    ("loss", "formula"),
    [
        ("mae", lambda errors: errors.abs().mean()),
        ("mse", lambda errors: errors.square().mean()),
        ("huber", lambda errors: torch.where(errors.abs() < 1, errors.square() / 2, errors.abs() - 0.5).mean()),
    ],
)
def test_a_loss_for_amounts_is_trained_on_and_logged(lab, loss, formula):
    lab.train("task=max_value", "model=deepsets", f"loss={loss}", "optimizer.lr=0", "trainer.max_steps=1")
    splits, (result,) = splits_of(lab.results()[0]), lab.results()
    for name, batches in (("val/loss", splits.validation), ("train/loss", list(splits.train(0)))):
        amounts, target = predictions(lab.folders()[0], batches)
        expected = formula((amounts[:, 0] - target) / splits.spec.target_scale)
        assert result["history"][0][name] == pytest.approx(float(expected), rel=1e-5)


@pytest.mark.slow
def test_the_balanced_loss_counts_each_class_alike(lab):
    logits, target = torch.randn(10, 2), torch.tensor([0] * 9 + [1])
    each = -logits.log_softmax(1)[range(10), target]
    assert BalancedCrossEntropy([9, 1])(logits, target) == pytest.approx((each[:9].mean() + each[9]) / 2)
    lab.write("mine/loss/weighted.yaml", "_target_: torch.nn.CrossEntropyLoss\nweight: [1, 2, 3]")
    file = ["task=file", f"task.path={skewed_file(lab)}"]
    lab.train("-m", "--config-dir=mine", *file, "loss=auto,cross_entropy,balanced,weighted")
    losses = {result["choices"]["loss"]: result["history"][0]["train/loss"] for result in lab.results()}
    assert math.isclose(losses.pop("auto"), losses["cross_entropy"]) and len(set(losses.values())) == 3
    assert all(permlab.load(folder).spec.outputs == 3 for folder in lab.folders())
