"""The next item among many: the metrics against torchmetrics, the rankers against dense sums, and the verdict."""

import csv
import io

import numpy as np
import pandas
import pytest
import torch
from lab import ROOT, public_data
from torchmetrics import retrieval

import permlab
from permlab import training
from permlab.data.files.in_memory import dataset_in_memory
from permlab.errors import SettingError
from permlab.scoring.metrics import HIT_RATE, NDCG
from permlab.scoring.objective import ranks_of
from permlab.verdict import rankers
from permlab.verdict.rankers import RANKERS, Histories, ItemStatistics

PURCHASES = ROOT / "examples" / "data" / "purchases.csv"
READING = {"sequence": "reader", "input": "book", "next": True}


def test_ranking_metrics_equal_those_of_torchmetrics(source):
    scores, targets = torch.tensor(source.random((200, 40))), torch.tensor(source.integers(40, size=200))
    is_true, queries = torch.eye(40, dtype=torch.bool)[targets], torch.arange(200)[:, None].expand(200, 40)
    ranks = ranks_of(scores, targets).numpy()
    for theirs, scorer, metric in (
        (retrieval.RetrievalNormalizedDCG(top_k=10), NDCG, training.NDCG(40)),
        (retrieval.RetrievalHitRate(top_k=10), HIT_RATE, training.HitRate(40)),
    ):
        expected = pytest.approx(theirs(scores, is_true, queries).item(), abs=1e-6)
        assert scorer.score(ranks, targets.numpy()) == expected and metric(scores, targets).item() == expected
    assert (1 / ranks).mean() == pytest.approx(retrieval.RetrievalMRR()(scores, is_true, queries).item())


def test_equal_scores_favour_no_target():
    assert sorted(ranks_of(torch.zeros(50, 50), torch.arange(50)).tolist()) == list(range(1, 51))


def small_log(source):
    rows = [source.choice(30, 6, replace=False) for _ in range(80)]
    frame = pandas.DataFrame({"reader": np.arange(80).repeat(6), "book": [f"b{each}" for each in np.ravel(rows)]})
    return dataset_in_memory((frame, None), None, None, READING, 0).rows


def test_sparse_ranks_are_those_of_a_full_sort(source):
    log = small_log(source)
    statistics, histories = ItemStatistics(log, np.arange(300), seed=0), Histories.from_log(log, np.arange(300, 400))
    targets = log.codes[log.lasts[300:] + 1, 0]
    ranker = next(each for each in RANKERS if each.name == "decayed counts of ordered pairs")
    items, follows = log.codes[:, 0], np.zeros((30, 30))
    for row in items[:360].reshape(-1, 6):
        for earlier, later in zip(*np.triu_indices(6, 1), strict=True):
            follows[row[earlier], row[later]] += (later - earlier) ** -0.5
    expected = []
    for start, last, target in zip(log.starts[300:], log.lasts[300:], targets, strict=True):
        had = items[start : last + 1]
        decay = 0.6 ** np.arange(len(had))[::-1]
        scores = (
            0.3 * statistics.popularity + decay @ np.log1p(follows[had]) / decay.sum() ** 0.5 + statistics.tie_breakers
        )
        scores[had] = -np.inf
        expected.append(1 + (scores > scores[target]).sum())
    ranker = ranker._replace(weights=(0.3, 1.0))
    assert statistics.target_ranks(ranker, histories, targets).tolist() == expected
    best = statistics.top_items(ranker, histories, 5)
    assert (best == targets[:, None]).any(1).tolist() == [rank <= 5 for rank in expected]


@pytest.mark.parametrize("most_dense", [30, 29])
def test_the_linear_model_is_a_ridge_regression_of_each_item_on_the_others(source, monkeypatch, most_dense):
    monkeypatch.setattr(rankers, "_MAX_DENSE_ITEMS", most_dense)
    log = small_log(source)
    sets = np.eye(30)[log.codes[:, 0].reshape(-1, 6)].sum(1)
    found = ItemStatistics(log, np.arange(len(log)), seed=0).matrices["ease"].toarray()[:, 0]
    others = np.flatnonzero(np.arange(30) if most_dense == 30 else (sets.T @ sets[:, 0]) * np.arange(30))
    weights = np.linalg.solve(
        sets[:, others].T @ sets[:, others] + 100 * np.eye(len(others)), sets[:, others].T @ sets[:, 0]
    )
    assert found[others].clip(0) == pytest.approx(weights.clip(0), abs=1e-5)


def test_order_helps_in_a_shop_until_it_is_shuffled(source):
    log = pandas.read_csv(PURCHASES)
    answer = permlab.order_matters(log, **READING, progress=False)
    assert (answer.verdict, answer.metric) == ("helps", "ndcg") and "ranked" in " ".join(answer.notes)
    assert answer.hit_rates["aware"] > answer.aware_score > answer.blind_score > answer.ladder["no input"]
    best = answer.rank(log, 3)
    assert best.shape == (600, 3) and answer.predict(log).equals(best[1].rename(None))
    assert not set(best.loc["R0"]) & set(log["book"][:6])
    shuffled = permlab.order_matters(log.iloc[source.permutation(len(log))], **READING, progress=False)
    assert shuffled.verdict != "helps"


def test_ranking_is_refused_where_it_does_not_fit(source):
    with pytest.raises(SettingError, match=r"task\.next=true"):
        permlab.order_matters(source.normal(size=(50, 4)), np.arange(50) % 2, metric="ndcg")
    with pytest.raises(SettingError, match="metric=ndcg"):
        permlab.order_matters(pandas.read_csv(PURCHASES), **READING, metric="accuracy")


@pytest.mark.audits
def test_a_transformer_ranks_items_and_takes_a_side(lab):
    reading = [f"task.{name}={value}" for name, value in READING.items()]
    lab.train("experiment=order_matters", f"task.path={PURCHASES}", *reading, "pe=rope", "twin=false", "seed=0")
    metrics = lab.results()[0]["metrics"]
    assert 0 <= metrics["test/ndcg"] <= metrics["test/hit_rate"] <= 1 and metrics["test/mrr"] > 0
    (comparison,) = lab.summary()["comparisons"]
    assert (comparison["metric"], comparison["verdict"], comparison["test_groups"]) == ("test/ndcg", "helps", 600)
    lines = list(csv.DictReader(io.StringIO(lab.command("predict", "out", PURCHASES).out)))
    assert len(lines) == 600 and len(lines[0]) == 21 and float(lines[0]["p(1)"]) >= float(lines[0]["p(10)"])


@pytest.mark.slow
def test_amazon_beauty_reaches_the_published_figure():
    lines = [line.split() for line in public_data("amazon_beauty/Beauty.txt").read_text().splitlines()]
    log = pandas.DataFrame([(user, f"i{item}") for user, *items in lines for item in items], columns=["reader", "book"])
    answer = permlab.order_matters(log, **READING, progress=False)
    assert answer.verdict == "helps" and answer.blind_score >= 0.044 and answer.aware_score >= 0.0635
