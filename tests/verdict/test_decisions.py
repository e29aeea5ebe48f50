"""What a user can decide from an answer: the three verdicts, what is enough, and gains that are not what they seem."""

from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression

import permlab
from permlab import SettingError
from permlab.verdict import Entrant

QUIET = {"progress": False}
LOG = {"sequence": "case", "time": "time", "input": "event", "label": "late"}


def noise(rows):
    source = np.random.default_rng(0)
    return source.normal(size=(rows, 5)), source.integers(2, size=rows)


@pytest.mark.slow
def test_the_margin_divides_no_gain_from_inconclusive():
    unsure = permlab.order_matters(*noise(120), **QUIET)
    assert (unsure.verdict, unsure.enough) == ("inconclusive", None) and unsure.interval[1] > 0.03
    assert unsure.rows_needed > 120 and "examples would settle it" in unsure.sentence
    sure = permlab.order_matters(*noise(120), margin=unsure.interval[1] + 0.01, **QUIET)
    assert (sure.verdict, sure.enough, sure.interval) == ("no_gain", "bag", unsure.interval)


@pytest.mark.parametrize("margin", [0, -0.1, "large", True, float("nan")])
def test_a_margin_is_a_positive_number(margin):
    with pytest.raises(SettingError, match="margin="):
        permlab.order_matters(*noise(40), margin=margin)


def test_a_margin_in_points_is_refused():
    with pytest.raises(SettingError, match=r"set margin=0\.03"):
        permlab.order_matters(*noise(40), margin=3)


def test_rows_beyond_the_sample_are_not_asked_for(monkeypatch):
    monkeypatch.setattr("permlab.verdict.quick_learners._MAX_ROWS", 100)
    answer = permlab.order_matters(*noise(400), **QUIET)
    assert (answer.verdict, answer.rows_needed) == ("inconclusive", None) and "would not settle" in answer.sentence


def test_the_command_takes_a_margin(lab):
    X, y = noise(120)
    pd.DataFrame(X).add_prefix("t").assign(label=y).to_csv("rows.csv", index=False)
    assert "No gain" in lab.command("ask", "rows.csv", "margin=0.4", "output_dir=out").out
    assert lab.summary()["comparisons"][0]["margin"] == 0.4
    assert "margin=-1 is not allowed" in lab.command("ask", "rows.csv", "margin=-1").err


def with_pair(source, first, second, adjacent):
    row = list(source.choice(list("cdefgh"), 12))
    start = source.integers(1, 6)
    row[start], row[start + (1 if adjacent else source.integers(4, 6))] = first, second
    return row


@pytest.mark.parametrize("view", ["ends", "neighbours", "everything"])
def test_the_simplest_view_that_will_do(view):
    source = np.random.default_rng(1)
    labels = source.integers(2, size=400)
    pairs = [("a", "b") if label else ("b", "a") for label in labels]
    if view == "ends":
        rows = [[first, *source.choice(list("cdefgh"), 10), second] for first, second in pairs]
    else:
        rows = [with_pair(source, *pair, adjacent=view == "neighbours") for pair in pairs]
    answer = permlab.order_matters([" ".join(row) for row in rows], labels, **QUIET)
    table = answer.to_pandas().set_index("view")
    assert answer.enough == view and table["gain"].idxmax() == view and table.loc[view, "low"] > 0.2
    assert table.index.tolist() == ["majority class", "bag", "ends", "neighbours", "everything"]
    assert table["gain"].iloc[1:].tolist() == pytest.approx(table["score"].diff().iloc[1:].tolist())
    assert answer.blind_score + answer.interval[1] <= 1 + 1e-9


def test_the_last_value_is_enough_for_a_random_walk_and_is_the_forecast_columns():
    walk = 100 + np.random.default_rng(0).normal(size=601).cumsum()
    frame = pd.DataFrame({"open": walk[1:] + np.random.default_rng(1).normal(size=600), "close": walk[1:]})
    answer = permlab.order_matters(frame, label="close", input=["open", "close"], window=10, **QUIET)
    table = answer.to_pandas().set_index("view")
    assert answer.sentence.startswith("Order helps, but the last value is enough")
    assert table.loc["last value", "score"] == pytest.approx(np.abs(np.diff(walk))[-118:].mean())
    assert table.loc["ends", "score"] < 1.05 * table.loc["last value", "score"]


def log_with_a_change(order_matters):
    """After the change the two steps are swapped in most cases, and more cases are late."""
    source, lines = np.random.default_rng(0), []
    for case in range(600):
        is_after = case >= 310
        is_swapped = source.random() < (0.7 if is_after else 0.3) if order_matters else is_after
        is_late = source.random() < (0.8 if (is_swapped if order_matters else is_after) else 0.2)
        events = ["open", *(["pay", "check"] if is_swapped else ["check", "pay"]), *source.choice(list("wxyz"), 3)]
        start = pd.Timestamp("2024-01-01") + pd.Timedelta(hours=7 * case)
        lines += [[case, start + pd.Timedelta(minutes=step), event, is_late] for step, event in enumerate(events)]
    return pd.DataFrame(lines, columns=["case", "time", "event", "late"])


@pytest.mark.slow
def test_order_that_only_tells_the_date_does_not_help():
    answer = permlab.order_matters(log_with_a_change(order_matters=False), **LOG, **QUIET)
    assert answer.verdict == "inconclusive" and answer.gain > 0.2 and "may only tell the date" in answer.sentence
    assert permlab.order_matters(log_with_a_change(order_matters=True), **LOG, **QUIET).verdict == "helps"


@pytest.mark.slow
def test_the_estimator_matches_labels_to_sequences_by_name():
    log = log_with_a_change(order_matters=True)
    estimator = permlab.order_matters(log, **LOG, **QUIET).estimator
    events = log.sample(frac=1, random_state=0).drop(columns="late")
    labels = log.groupby("case")["late"].first()
    right = (estimator.predict(events).sort_index() == labels).mean()
    assert estimator.score(events, labels) == pytest.approx(right) and right > 0.7
    with pytest.raises(SettingError, match="one label for each sequence"):
        estimator.score(events, log["late"])


def test_auroc_chooses_a_learner_though_each_fold_has_one_class():
    source, groups = np.random.default_rng(0), np.repeat(np.arange(6), 40)
    labels = groups % 2
    rows = [" ".join(with_pair(source, *"ab"[:: 1 if each else -1], adjacent=False)) for each in labels]
    assert permlab.order_matters(rows, labels, groups, metric="auroc", **QUIET).aware_score > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("sees", ["bag", "ends"])
def test_a_learner_with_no_features_gets_only_what_it_sees(sees):
    source, labels = np.random.default_rng(0), np.arange(200) % 2
    rows = [" ".join(with_pair(source, *"ab"[:: 1 if each else -1], adjacent=True)) for each in labels]
    mine = Entrant(name="mine", estimator=LogisticRegression(), sees=sees)
    assert permlab.order_matters(rows, labels, learners=[mine], **QUIET).enough == "neighbours"


@pytest.mark.slow
def test_a_learner_of_static_values_is_blind():
    source = np.random.default_rng(0)
    frame = pd.DataFrame(source.normal(size=(200, 3)), columns=["x", "y", "z"])
    frame["text"] = [" ".join(source.choice(list("abcdef"), 6)) for _ in range(200)]
    frame["label"] = frame["x"] + frame["y"] > frame["z"]
    mine = Entrant(name="mine", estimator=LogisticRegression(C=100), input="static")
    answer = permlab.order_matters(frame, label="label", input="text", static=["x", "y", "z"], learners=[mine], **QUIET)
    assert answer.verdict != "helps" and answer.blind_score > 0.95


def test_a_learner_of_changes_is_refused_for_classes():
    mine = Entrant(name="mine", estimator=LogisticRegression(), input="numbers", relative_to="last")
    with pytest.raises(SettingError, match="does not suit"):
        permlab.order_matters(*noise(60), learners=[mine], **QUIET)


def test_times_that_differ_only_by_rounding_are_evenly_spaced():
    source = np.random.default_rng(0)
    lines = [[case, 0.1 * step, source.choice(list("abc")), case % 2] for case in range(60) for step in range(6)]
    answer = permlab.order_matters(pd.DataFrame(lines, columns=["case", "time", "event", "late"]), **LOG, **QUIET)
    assert "evenly spaced" in answer.timing.sentence


@pytest.mark.slow
def test_order_that_moves_only_the_mean_helps():
    source = np.random.default_rng(0)
    is_first = source.integers(2, size=1200)
    rows = [" ".join(with_pair(source, *"ab"[:: 1 if each else -1], adjacent=True)) for each in is_first]
    costs = (source.random(1200) < 0.3) * np.where(is_first, 700.0, 100.0) * source.uniform(0.5, 1.5, 1200)
    answer = permlab.order_matters(rows, costs, **QUIET)
    assert answer.verdict == "helps" and "lowers RMSE" in answer.sentence
    assert "first and last" not in answer.sentence  # the pair is never at an end
    by_rmse = permlab.order_matters(rows, costs, metric="rmse", **QUIET).to_pandas()
    assert by_rmse["score"][0] == pytest.approx(costs.std(), rel=0.01)


@pytest.mark.slow
def test_one_channel_that_leads_another_is_found():
    source = np.random.default_rng(0)
    signal, labels = source.normal(size=(300, 46)), source.integers(2, size=300)
    X = np.stack([signal[:, 6:], signal[:, :-6]], 2) + source.normal(0, 0.5, (300, 40, 2))
    X[labels == 1] = X[labels == 1, :, ::-1]
    assert permlab.order_matters(X, labels, **QUIET).gain > 0.4


def shop(users):
    """Each user buys seven of one shelf's ten items, in a random order."""
    source = np.random.default_rng(0)
    shelves = source.integers(110, size=users)
    lines = [
        [user, f"i{10 * shelf + item}"] for user, shelf in enumerate(shelves) for item in source.permutation(10)[:7]
    ]
    return pd.DataFrame(lines, columns=["user", "item"])


def test_a_blind_ranker_finds_the_shelf():
    answer = permlab.order_matters(shop(1200), sequence="user", next=True, **QUIET)
    among_four = np.mean(1 / np.log2(np.arange(2, 6)))
    assert answer.verdict != "helps" and answer.blind_score == pytest.approx(among_four, abs=0.04)


@pytest.mark.parametrize("users", [1, 3])
def test_a_few_users_get_no_verdict(users):
    items = np.random.default_rng(0).integers(300, size=900)
    log = pd.DataFrame({"user": np.arange(900) % users, "item": [f"i{item}" for item in items]})
    answer = permlab.order_matters(log, sequence="user", next=True, **QUIET)
    assert answer.verdict is None and "independent group" in answer.sentence and answer.to_pandas().empty


def seasonal_series(months):
    """It grows, and so does its yearly swing."""
    source = np.random.default_rng(0)
    season = np.resize(source.uniform(0.7, 1.3, 12), months)
    values = (100 + 2.5 * np.arange(months)) * season * source.normal(1, 0.02, months)
    return pd.Series(values, pd.date_range("1990-01-01", periods=months, freq="MS"))


def test_a_short_seasonal_series_is_tested_from_several_origins_against_its_last_season():
    series = seasonal_series(144)
    answer = permlab.order_matters(series, window=12, **QUIET)
    naive = answer.to_pandas().set_index("view").loc["seasonal naive"]
    assert answer.verdict == "helps" and "the latest 50 rows" in answer.notes[-1] and "4 rolling" in answer.notes[-1]
    assert naive["score"] == pytest.approx(series.diff(12).abs()[-50:].mean()) and "12 steps" in naive["learner"]


def test_a_forecasts_first_view_of_order_is_compared_with_the_best_naive_line():
    source = np.random.default_rng(0)
    values = 3 * source.normal(size=300).cumsum() + np.resize(source.normal(size=12), 300)
    series = pd.Series(values, pd.date_range("1990-01-01", periods=300, freq="MS"))
    table = permlab.order_matters(series, window=12, **QUIET).to_pandas().set_index("view")
    errors = table["score"]
    assert errors["seasonal naive"] > errors["last value"]
    assert table.loc["ends", "gain"] == pytest.approx(errors["last value"] - errors["ends"])
    assert table["gain"].iloc[1:].tolist() == pytest.approx((-errors.diff()).iloc[1:].tolist())


def test_a_walk_that_leaves_its_range_is_forecast_about_as_well_as_by_its_last_value():
    """On this walk, a learner that cannot follow the level has the best validation score by luck."""
    walk = 2000 + np.random.default_rng(6).normal(0, 40, 300).cumsum()
    answer = permlab.order_matters(walk, window=52, **QUIET)
    for table in answer.summary["views"].values():
        errors = {line["view"]: line["score"] for line in table["lines"]}
        assert errors["everything"] < 1.3 * errors["last value"]


@pytest.mark.slow
def test_the_last_positions_are_named_in_a_wide_forecast():
    source = np.random.default_rng(0)
    frame = pd.DataFrame(source.normal(size=(3000, 20))).add_prefix("x")
    frame["level"] = source.standard_t(3, 3000).cumsum()
    answer = permlab.order_matters(frame, label="level", input=list(frame), window=24, **QUIET)
    assert [stretch[:2] for stretch in answer.where] == [(22, 23)]


@pytest.mark.parametrize("months", range(24, 64, 4))
def test_a_series_too_short_for_its_window_gets_no_verdict(months):
    answer = permlab.order_matters(seasonal_series(months), window=12, **QUIET)
    assert answer.verdict is None and "add rows" in answer.sentence.lower()


class Recorder(DummyRegressor):
    """It notes how many rows each fit had."""

    fits: ClassVar = []

    def fit(self, X, y):
        self.fits.append(len(X))
        return super().fit(X, y)


def test_each_origin_learns_from_the_earlier_rows_that_share_no_step_with_its_own(lab, few):
    lab.write("few/panel/constant.yaml", "")
    baseline = Entrant(name="r", estimator=Recorder(), input="numbers", sees="nothing")
    permlab.order_matters(np.random.default_rng(0).normal(size=504), window=4, learners=[baseline], **few)
    # Of 500 windows, the last 100 are tested, a quarter at a time. Four are left out before the first and each origin.
    assert sorted(Recorder.fits)[-4:] == pytest.approx([396, 417, 442, 467], abs=1)


def test_an_answer_reads_as_a_memo():
    answer = permlab.order_matters(*noise(120), **QUIET)
    sentence, table, rest = str(answer).split("\n\n")
    assert sentence == answer.sentence and ". " not in sentence and "\n" not in repr(answer)
    assert [line.split("  ")[0] for line in table.splitlines()[1:]] == answer.to_pandas()["view"].tolist()
    assert "lower bound" in rest
