"""What the verdict's page is drawn from, against the rows themselves."""

import itertools

import numpy as np
import pandas
import pytest
from lab import ROOT, texts_of

import permlab
from permlab.data.rows import Rows
from permlab.verdict.patterns import _all_patterns, locate_pattern


def ask(lab, frame, *settings):
    frame.to_csv("a.csv", index=False)
    assert lab.command("ask", "a.csv", "--config-dir=few", "output_dir=out", *settings).status == 0
    return lab.summary()["comparisons"][0], (lab.out / "report.html").read_text()


def test_a_pattern_is_marked_in_just_the_rows_that_count_for_it(source):
    codes = source.integers(4, size=(30, 6))
    for kind, has, elements, places in _all_patterns(Rows(np.full(30, 6), codes.reshape(-1, 1))):
        for (row, own), column in itertools.product(enumerate(codes), range(has.shape[1])):
            marked = locate_pattern(kind, elements[column].tolist(), places[column], own)
            assert own[marked].tolist() == (elements[column].tolist() if has[row, column] else [])


def test_marks_stay_on_their_tokens_in_a_long_row(lab, source, few):
    rows, has = source.integers(2, 9, size=(300, 120)), source.random(300) < 0.5
    rows[:, -2], rows[:, -1] = ~has, has
    found, page = ask(lab, pandas.DataFrame({"text": texts_of(rows), "label": has}))
    pattern, (row, *_) = found["patterns"][0], found["pattern_rows"][0]
    assert [row["text"][start:end] for start, end in row["marks"]] == pattern["elements"]
    assert row["text"].startswith(" … ") and f"<mark>{pattern['elements'][0]}</mark>" in page
    assert max(found["loss_by_place"], key=lambda window: window[2])[:3] == found["where"][0]
    assert (lab.out / "exports/verdict-drop-by-position.pdf").exists()


def test_series_are_drawn_by_class_in_the_channel_that_differs(source, few):
    series, labels = source.normal(size=(120, 12, 3)), np.arange(120) % 2
    series[labels == 1, :, 2] += np.linspace(-2, 2, 12)
    drawn = permlab.order_matters(series, labels, **few).summary["series"]
    assert drawn["channel"] == "channel 2" and [each["label"] for each in drawn["labels"]] == ["label 0", "label 1"]
    for label, each in enumerate(drawn["labels"]):
        own = series[labels == label, :, 2]
        assert each["mean"] == pytest.approx(own.mean(0), abs=1e-4)
        assert all(np.abs(own - row).max(1).min() < 1e-4 for row in each["rows"])


@pytest.mark.slow
def test_a_forecast_is_drawn_with_its_truth_its_dates_and_its_gain_by_period(lab, source, few):
    values = source.normal(size=400).cumsum()
    frame = pandas.DataFrame({"day": pandas.date_range("2020-01-01", periods=400).astype(str), "level": values})
    found, page = ask(lab, frame, "task.label=level", "task.time=day", "task.window=6", "metric=mae")
    truth, blind, aware = (np.array(found["forecast"][name]) for name in ("truth", "blind", "aware"))
    assert truth == pytest.approx(values[-len(truth) :], abs=1e-3)
    assert np.abs(aware - truth).mean() == pytest.approx(found["aware"]["score"], abs=1e-3)
    days = frame["day"][-len(truth) :].tolist()
    assert found["forecast"]["times"] == days and days[-1] in (lab.out / "exports/verdict-forecast.svg").read_text()
    gains = np.array_split(np.abs(blind - truth) - np.abs(aware - truth), 6)
    assert found["gain_by_period"]["gains"] == pytest.approx([each.mean() for each in gains], abs=1e-3)
    assert found["gain_by_period"]["starts"] == [each[0] for each in np.array_split(days, 6)]
    assert (lab.out / "exports/verdict-forecast.svg").exists() and 'download="Forecast.svg"' in page


@pytest.mark.parametrize(("distinct", "are_divided"), [(2000, False), (6, True)])
def test_the_page_says_when_copies_lie_on_both_sides(lab, source, few, distinct, are_divided):
    rows = source.integers(50, size=(distinct, 4))[source.integers(distinct, size=200)]
    _, page = ask(lab, pandas.DataFrame({"text": texts_of(rows), "label": source.integers(2, size=200)}))
    assert ("copies on both sides" in page) == are_divided


@pytest.mark.slow
def test_the_readmes_example_names_its_two_positions_and_shows_a_row_from_each_side(lab):
    outcome = lab.command("ask", ROOT / "examples/data/chases.csv", "task.label=chaser", "output_dir=out")
    (found,) = lab.summary()["comparisons"]
    assert sorted(stretch[:2] for stretch in found["where"]) == [[1, 1], [4, 4]]
    pattern, rows = found["patterns"][0], found["pattern_rows"][0]
    (animal,) = pattern["elements"]
    assert f"'{animal}' at position 1" in outcome.out
    sides = {(row["text"].split().index(animal), row["label"] == pattern["label"], row["has_pattern"]) for row in rows}
    assert sides == {(1, True, True), (4, False, False)}
    reading, sentence, *_ = outcome.out.split("\n\n")
    assert len(reading.splitlines()) == 4 and sentence == found["sentence"]


@pytest.mark.slow
def test_a_shops_page_names_popularity(lab):
    reading = ["task.sequence=reader", "task.input=book", "task.next=true"]
    outcome = lab.command("ask", ROOT / "examples/data/purchases.csv", *reading, "output_dir=out")
    assert "popularity" in (lab.out / "exports/verdict-ladder.svg").read_text()
    assert outcome.out.split("\n\n")[0].splitlines() == lab.summary()["notes"]
