"""The winner of a verdict, as a scikit-learn estimator of raw rows."""

import pickle
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from lab import ROOT, texts_of
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

import permlab
from permlab.verdict import Entrant, tokens


class Counting(LogisticRegression):
    fits: ClassVar = []

    def fit(self, X, y):
        self.fits.append(len(X))
        return super().fit(X, y)


@pytest.fixture
def pairs(source):
    """Texts, and whether w0 directly follows w1 in each."""
    texts = texts_of(source.integers(4, size=(400, 6)))
    return texts, np.array(["w1 w0" in text for text in texts])


def test_it_is_fitted_once_and_only_when_used(pairs, few):
    texts, labels = pairs
    learner = Entrant(name="pairs", estimator=Counting(C=100), features=[tokens.counts, tokens.neighbours])
    answer = permlab.order_matters(texts[:300], labels[:300], learners=[learner], **few)
    Counting.fits.clear()
    assert (answer.predict(texts[300:]) == labels[300:]).all()
    with pytest.warns(UserWarning, match="training lacks"):
        assert answer.predict(["a w1 w0 w2 w2 z", "w0 w1 w1 w1 w1 w1"]).tolist() == [True, False]
    assert Counting.fits == [300] and answer.estimator is answer.estimator


def test_a_feature_whose_columns_depend_on_the_new_rows_still_predicts_rightly(pairs, few):
    def turning(rows, known):
        return np.roll(tokens.neighbours(rows, known).toarray(), len(rows), axis=1)

    texts, labels = pairs
    learner = Entrant(name="pairs", estimator=LogisticRegression(C=100), features=[turning])
    answer = permlab.order_matters(texts[:300], labels[:300], learners=[learner], **few)
    assert (answer.predict(texts[300:]) == labels[300:]).all()


def test_a_feature_reads_the_position_of_each_element(source, few):
    def position_of_a(rows, n_train):
        return np.bincount(rows.owner, rows.place * (rows.codes[:, 0] == 0), len(rows))[:, None]

    texts = [" ".join(source.permutation(list("abcdef"))) for _ in range(200)]
    labels = np.array([text.split().index("a") < 3 for text in texts])
    learner = Entrant(name="mine", estimator=LogisticRegression(C=100), features=[position_of_a], favoured=True)
    answer = permlab.order_matters(texts, labels, learners=[learner], **few)
    assert (answer.summary["aware"]["label"], answer.aware_score) == ("mine", 1)


@pytest.mark.slow
def test_a_classifier_survives_pickle_and_clone(pairs):
    texts, labels = pairs
    estimator = permlab.order_matters(texts[:300], labels[:300], progress=False).estimator
    probabilities = estimator.predict_proba(texts[300:])
    assert is_classifier(estimator) and estimator.classes_.tolist() == [False, True]
    assert pickle.loads(pickle.dumps(estimator)).predict_proba(texts[300:]) == pytest.approx(probabilities)
    assert clone(estimator).fit(texts[:300], labels[:300]).predict_proba(texts[300:]) == pytest.approx(probabilities)
    assert cross_val_score(estimator, texts, labels, cv=3, scoring="roc_auc").min() > 0.99


def test_a_regressor_stays_one_on_rows_whose_targets_look_like_classes(source, few):
    series = source.normal(size=(200, 5))
    estimator = permlab.order_matters(series, 3 * series[:, 0], **few).estimator
    assert is_regressor(estimator) and estimator.score(series, 3 * series[:, 0]) > 0.99
    assert len(set(clone(estimator).fit(series, 1 * (series[:, 0] > 0)).predict(series))) > 2


@pytest.mark.slow
def test_a_ranker_survives_pickle_and_clone():
    log = pd.read_csv(ROOT / "examples/data/purchases.csv")
    estimator = permlab.order_matters(log, sequence="reader", input="book", next=True, progress=False).estimator
    best = estimator.rank(log, 3)
    assert pickle.loads(pickle.dumps(estimator)).rank(log, 3).equals(best)
    assert clone(estimator).fit(log).rank(log, 3).equals(best)


def test_a_forecast_has_its_date(source, few):
    months = pd.date_range("2000-01-01", periods=200, freq="MS")
    series = pd.Series(source.normal(size=200).cumsum(), months)
    forecast = permlab.order_matters(series, window=6, **few).predict(series)
    assert forecast.index.tolist() == [pd.Timestamp("2016-09-01")] and abs(forecast.iloc[0] - series.iloc[-1]) < 1
    frame = pd.DataFrame({"shop": np.repeat(["b", "a"], 100), "month": months, "sales": series.to_numpy()})
    forecasts = permlab.order_matters(frame, sequence="shop", time="month", window=6, **few).predict(frame)
    assert forecasts.index.tolist() == [("b", pd.Timestamp("2008-05-01")), ("a", pd.Timestamp("2016-09-01"))]


def test_omp_num_threads_limits_the_fits_that_run_at_once(pairs, few, monkeypatch):
    running, most = set(), []

    class Watching(LogisticRegression):
        def fit(self, X, y):
            running.add(id(self))
            super().fit(X, y)
            most.append(len(running))
            running.remove(id(self))
            return self

    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    permlab.order_matters(*pairs, learners=[Watching()], **few)
    assert max(most) == 1
