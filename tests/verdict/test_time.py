"""Verdicts on data from time: related rows, forecasts and timing."""

import csv
import io

import numpy as np
import pandas
import pytest
from lab import ROOT
from numpy.lib.stride_tricks import sliding_window_view

import permlab


def windows_of_noise(source, recordings, each):
    X = sliding_window_view(source.normal(size=(recordings, 38 + 2 * each)), 40, axis=1)[:, ::2].reshape(-1, 40)
    return X, (np.arange(recordings) % 2).repeat(each)


@pytest.mark.slow
def test_windows_of_noise_are_not_learnt_by_heart(source, few):
    answers = [permlab.order_matters(*windows_of_noise(source, 30, 10), **few) for _ in range(5)]
    assert all(each.summary["test_groups"] == 30 for each in answers)
    assert np.mean([each.aware_score for each in answers]) < 0.6 and "overlap" in " ".join(answers[0].notes)


def test_windows_of_two_recordings_get_no_verdict(source, few):
    answer = permlab.order_matters(*windows_of_noise(source, 2, 100), **few)
    assert answer.verdict is None and "task.group" in answer.sentence and "task.holdout" in answer.sentence


@pytest.mark.slow
def test_near_copies_do_not_help(source):
    X = source.normal(size=(60, 20)).repeat(5, 0) + source.normal(0, 0.2, (300, 20))
    answer = permlab.order_matters(X, source.integers(2, size=60).repeat(5), progress=False)
    assert answer.verdict != "helps" and answer.aware_score < 0.7


def test_a_gain_that_rests_on_relatives_in_the_users_split_is_no_verdict(source):
    X, y = source.normal(size=(200, 20)), source.integers(2, size=200)
    answer = permlab.order_matters(X, y, test=(X + source.normal(0, 0.2, X.shape), y), progress=False)
    assert answer.verdict is None and "nearly copy" in answer.sentence


@pytest.mark.parametrize("seed", [1, 8, 12])  # on these, the aware side clearly beats the blind one on the new rows
def test_a_blind_side_that_is_too_sure_of_new_rows_does_not_make_order_help(seed):
    source = np.random.default_rng(seed)
    X, y = source.normal(size=(240, 40)), source.integers(2, size=240)
    known = np.arange(60).repeat(3)  # the test rows are all 240, so a quarter are near-copies
    training, test = (each + source.normal(0, 0.05, each.shape) for each in (X[known], X))
    assert permlab.order_matters(training, y[known], test=(test, y), progress=False).verdict != "helps"


def test_later_windows_of_a_drifting_walk_are_followed(source):
    windows = sliding_window_view(source.normal(0.2, 1, 700).cumsum(), 13)
    X, y = windows[:, :-1], windows[:, -1]
    answer = permlab.order_matters(X[:450], y[:450], test=(X[450:], y[450:]), progress=False)
    assert answer.verdict == "helps" and answer.aware_score < 1.05 * np.abs(X[450:, -1] - y[450:]).mean()


def test_a_forecast_is_of_the_latest_rows_and_gives_the_next_value(source):
    series = 0.5 * np.arange(600) + np.tile([0, 10, -10], 200) + source.normal(0, 0.3, 600)
    answer = permlab.order_matters(series, window=9, progress=False)
    assert answer.verdict == "helps" and "the latest 118 rows" in answer.notes[-1]
    assert f"{np.abs(np.diff(series))[-118:].mean():.3f}" in str(answer)
    assert answer.predict(series) == pytest.approx([300], abs=1.5)


def test_a_forecast_of_noise_does_not_help(source, few):
    assert permlab.order_matters(source.normal(size=600), window=8, **few).verdict != "helps"


@pytest.mark.slow
def test_timing_is_told_apart_from_order(source):
    case, is_slow = np.arange(200).repeat(6), (np.arange(200) % 2).repeat(6)
    times = source.exponential(1 + 9 * is_slow).reshape(200, 6).cumsum(1).ravel()
    log = pandas.DataFrame({"case": case, "time": times, "event": source.choice(list("abcd"), 1200), "y": is_slow})
    reading = {"sequence": "case", "input": "event", "label": "y", "progress": False}
    answer = permlab.order_matters(log, time="time", **reading)
    assert answer.verdict != "helps" and answer.timing.interval[0] > 0.3 and "timing" in str(answer)
    even = permlab.order_matters(log.assign(time=np.arange(1200)), time="time", **reading)
    assert even.timing.gain == 0


def test_a_trained_forecast_follows_the_level_and_predicts_the_next_value(lab):
    path = ROOT / "examples" / "data" / "demand.csv"
    lab.train("task=file", f"task.path={path}", "task.time=date", "task.window=14", "seed=0")
    units = pandas.read_csv(path)["units"]
    assert lab.results()[0]["metrics"]["test/mae"] < 10 < units[-100:].mean() - units[:500].max()
    (line,) = csv.DictReader(io.StringIO(lab.command("predict", "out", path).out))
    assert float(line["label"]) == pytest.approx(units[-14:].mean(), abs=10)


def log_with_clocks():
    """The label says whether a comes before b. Each of the other columns gives an event's position away."""
    random = np.random.default_rng(0)
    lines = []
    for case in range(300):
        events = random.permutation([*random.choice(list("cdef"), 4), "a", "b"]).tolist()
        label = events.index("a") < events.index("b")
        lines += [(case, 100 * case + step, step, 9.5 - step, event, label) for step, event in enumerate(events)]
    return pandas.DataFrame(lines, columns=["case", "time", "step", "countdown", "event", "label"])


@pytest.mark.parametrize("clock", ["time", "step", "countdown"])
def test_an_input_that_gives_the_order_away_gets_no_verdict(clock):
    settings = {"sequence": "case", "time": "time", "label": "label", "numbers": "time" if clock == "time" else None}
    answer = permlab.order_matters(log_with_clocks(), input=["event", clock], **settings)
    assert answer.verdict is None and f"column {clock!r}" in answer.sentence


def test_the_same_log_without_that_input_shows_its_gain():
    answer = permlab.order_matters(log_with_clocks(), sequence="case", time="time", input="event", label="label")
    assert answer.verdict == "helps" and answer.blind_score < 0.6


def test_large_hashed_ids_are_not_taken_for_a_counter():
    log = log_with_clocks()
    ids = {event: str(2**63 + 1000 * index) for index, event in enumerate("abcdef")}
    log = log.assign(item_id=log["event"].map(ids)).drop_duplicates(["case", "event"])
    answer = permlab.order_matters(log, sequence="case", time="time", input=["event", "item_id"], label="label")
    assert answer.verdict == "helps"


def test_an_only_input_that_tells_the_time_is_warned_of(source, few):
    steps = [(case, 100 * case + 3 * step + source.random(), case % 2) for case in range(40) for step in range(3)]
    events = pandas.DataFrame(steps, columns=["case", "t", "y"])
    with pytest.warns(UserWarning, match="column 't' tells when an event came"):
        permlab.order_matters(events, sequence="case", time="t", input="t", label="y", tokens="numbers", **few)
