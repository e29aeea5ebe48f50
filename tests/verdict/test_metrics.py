"""Scorers against the metrics that training uses, and verdicts in bits and in the user's metric."""

import numpy as np
import pytest
import torch
from hydra.utils import instantiate
from lab import texts_of
from omegaconf import OmegaConf
from scipy import stats
from sklearn.metrics import log_loss

import permlab
from permlab.scoring.intervals import PairedTest
from permlab.scoring.metrics import CHOOSABLE, LOG_LOSS
from permlab.settings import PACKAGED
from permlab.verdict.calibration import RawPredictions, best_calibration, calibrated, validation_scores

OF_LABELS = [name for name in CHOOSABLE if name != "ndcg"]


def drawn(source, scorer, count, classes=3):
    """Answers of some skill, and their targets."""
    if not scorer.has_classes:
        return (targets := source.normal(size=count)) + source.exponential(size=count), targets
    targets = source.choice(classes, count, p=np.arange(1, 1 + classes) / sum(range(1 + classes)))
    odds = source.integers(1, 6, (count, classes)) + 2.0 * np.eye(classes)[targets]  # with ties
    return odds.argmax(1) if scorer.reads == "class" else odds / odds.sum(1, keepdims=True), targets


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("name", OF_LABELS)
def test_a_scorer_counts_what_training_does(source, name, classes):
    scorer, node = CHOOSABLE[name], OmegaConf.load(PACKAGED / "metrics" / f"{name}.yaml")[name]
    answers, targets = drawn(source, scorer, 300, classes)
    metric = instantiate(node, **{"num_classes": classes} if scorer.has_classes else {})
    assert scorer.score(answers, targets) == pytest.approx(
        metric(torch.tensor(answers), torch.tensor(targets)).item(), abs=1e-6
    )
    assert scorer.metric.higher_is_better == metric.higher_is_better


def test_auroc_ranks_rows_within_their_folds(source):
    probabilities, targets = drawn(source, CHOOSABLE["auroc"], 200, classes=2)
    folds = np.where(source.random(200) < 0.5, targets, source.integers(3, size=200))
    pairs = [(i, j) for i in np.flatnonzero(targets) for j in np.flatnonzero(1 - targets) if folds[i] == folds[j]]
    area = np.mean([(1 + np.sign(probabilities[i, 1] - probabilities[j, 1])) / 2 for i, j in pairs])
    assert CHOOSABLE["auroc"].score(probabilities + folds[:, None], targets, folds) == pytest.approx(area)


def test_a_class_of_one_row_gives_no_auroc(source, few):
    answer = permlab.order_matters(source.normal(size=(100, 4)), np.arange(100) == 7, metric="auroc", **few)
    assert answer.verdict is None and "rarest class" in answer.sentence


def test_the_log_loss_is_in_bits(source):
    probabilities, targets = drawn(source, CHOOSABLE["auroc"], 100)
    assert LOG_LOSS.score(probabilities[np.arange(100), targets], targets) == pytest.approx(
        log_loss(targets, probabilities) / np.log(2)
    )


@pytest.mark.parametrize("name", OF_LABELS)
def test_an_interval_is_as_wide_as_its_metric_varies(source, name):
    scorer, gains, widths = CHOOSABLE[name], [], []
    for _ in range(400):
        answers, targets = drawn(source, scorer, 500)
        worse, is_guessed = answers.copy(), source.random(500) < 0.6
        worse[is_guessed] = drawn(source, scorer, 500)[0][is_guessed]
        sides = (scorer.by_row(each, targets)[None] for each in (answers, worse))
        mean, low, high = PairedTest(scorer, np.arange(500), scorer.weights(targets)).interval(*sides)
        gains.append(mean), widths.append(high - low)
    assert np.mean(widths) == pytest.approx(2 * 1.96 * np.std(gains), rel=0.12)


@pytest.fixture
def risky(source):
    """The first word moves a risk from 5% to 35%, and the bag says nothing."""
    rows = np.array([source.permutation(4) for _ in range(2000)])
    return {"X": texts_of(rows), "y": source.random(2000) < np.where(rows[:, 0] < 2, 0.35, 0.05), "groups": range(2000)}


def test_a_risk_that_accuracy_cannot_see_is_found_in_bits(risky, few):
    answer = permlab.order_matters(**risky, **few)
    truth = stats.bernoulli(0.2).entropy() - stats.bernoulli([0.05, 0.35]).entropy().mean()
    assert answer.bits_interval[0] < truth / np.log(2) < answer.bits_interval[1]
    assert (answer.verdict, answer.metric) == ("helps", "accuracy") and abs(answer.gain) < 0.01
    assert "bits of information" in answer.sentence and "accuracy does not clearly rise" in answer.sentence
    nothing, bag, *_, everything = answer.bits_ladder.values()
    assert nothing == pytest.approx(0.722, abs=0.03) and bag - everything == pytest.approx(answer.bits)
    assert f"{everything:.3f}" in str(answer)


def test_a_metric_that_is_named_decides_alone(risky, few):
    by_accuracy, by_area = (permlab.order_matters(**risky, metric=name, **few) for name in ("accuracy", "auroc"))
    assert by_accuracy.verdict == "no_gain" and "tells something that accuracy does not" in str(by_accuracy)
    best = (0.35 / 0.4 + 0.95 / 1.6) / 2  # the mean of the true rates, at the one threshold that there is
    assert by_area.verdict == "helps" and by_area.interval[0] < best - 0.5 < by_area.interval[1]
    assert "AUROC from" in by_area.sentence and by_area.ladder["everything"] == by_area.aware_score
    assert by_area.ladder["no input"] == pytest.approx(0.5, abs=1e-9)


@pytest.mark.parametrize(("name", "best"), [("balanced_accuracy", 0.734), ("f1", 0.615)])
def test_a_learner_leans_to_the_rare_class_where_the_metric_asks(risky, few, name, best):
    answer = permlab.order_matters(**risky, metric=name, **few)
    assert answer.verdict == "helps" and answer.aware_score == pytest.approx(best, abs=0.03)


def test_rmse(source, few):
    series = source.normal(size=(400, 4))
    answer = permlab.order_matters(series, 10 * series[:, 0] + source.normal(0, 3, 400), metric="rmse", **few)
    assert answer.verdict == "helps" and answer.aware_score == pytest.approx(3, rel=0.1) and answer.bits is None
    with pytest.raises(permlab.SettingError, match=r"read as a regression target\. Choose one of mae, rmse"):
        permlab.order_matters(series, series[:, 0], metric="auroc", **few)


@pytest.mark.parametrize("power", [0.3, 2.5])
def test_a_side_does_not_win_by_calibration(source, power):
    rows = source.integers(5, size=(1500, 6))
    risks = 1 / (1 + np.exp((rows == 0).sum(1) - (rows == 1).sum(1)))
    labels, odds = 1 * (source.random(1500) < risks), np.column_stack([1 - risks, risks]) ** power
    given = RawPredictions(odds / odds.sum(1, keepdims=True), np.bincount(labels))
    calibration = best_calibration(
        LOG_LOSS, {LOG_LOSS: validation_scores(LOG_LOSS, given.take(slice(500)), labels[:500])}
    )
    truth, before, after = (
        log_loss(labels[500:], each[500:]) for each in (risks, given.values, calibrated(given, calibration))
    )
    assert after - truth < (before - truth) / 4 and before - truth > 0.05


def test_the_balanced_accuracy_beside_an_accuracy_is_that_of_the_same_answers(risky, few):
    answer = permlab.order_matters(**risky, **few)  # the likeliest class is always the common one
    assert "balanced accuracy of 0.500 without order and 0.500 with it" in " ".join(answer.cautions)
