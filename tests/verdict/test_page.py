"""What the verdict's page is drawn from, against the rows themselves."""

import itertools

import numpy as np
import pandas
import pytest
from lab import texts_of

import permlab
from permlab.data.rows import Rows
from permlab.verdict.pattern_kinds import candidates_in, places_of


def ask(lab, frame, *settings):
    frame.to_csv("a.csv", index=False)
    assert lab.command("ask", "a.csv", "--config-dir=few", "output_dir=out", *settings).status == 0
    return lab.summary()["comparisons"][0], (lab.out / "report.html").read_text()


def test_a_pattern_is_marked_in_just_the_rows_that_count_for_it(source):
    codes = source.integers(4, size=(30, 6))
    for kind, has, elements, places in candidates_in(Rows(np.full(30, 6), codes.reshape(-1, 1))):
        for (row, own), column in itertools.product(enumerate(codes), range(has.shape[1])):
            marked = places_of(kind, elements[column].tolist(), places[column], own)
            assert own[marked].tolist() == (elements[column].tolist() if has[row, column] else [])


def test_marks_stay_on_their_tokens_in_a_long_row(lab, source, few):
    rows, has = source.integers(2, 9, size=(300, 120)), source.random(300) < 0.5
    rows[:, -2], rows[:, -1] = ~has, has
    found, page = ask(lab, pandas.DataFrame({"text": texts_of(rows), "label": has}))
    pattern, (row, *_) = found["patterns"][0], found["pattern_rows"][0]
    assert [row["text"][start:end] for start, end in row["marks"]] == pattern["elements"]
    assert row["text"].startswith(" … ") and f"<mark>{pattern['elements'][0]}</mark>" in page
    assert max(found["loss_by_place"], key=lambda window: window[2])[:3] == found["where"][0]
    assert (lab.out / "exports/verdict-loss-by-place.pdf").exists()


def test_series_are_drawn_by_class_in_the_channel_that_differs(source, few):
    series, labels = source.normal(size=(120, 12, 3)), np.arange(120) % 2
    series[labels == 1, :, 2] += np.linspace(-2, 2, 12)
    drawn = permlab.order_matters(series, labels, **few).evidence["series"]
    assert drawn["channel"] == "channel 2" and [each["label"] for each in drawn["labels"]] == ["label 0", "label 1"]
    for label, each in enumerate(drawn["labels"]):
        own = series[labels == label, :, 2]
        assert each["mean"] == pytest.approx(own.mean(0), abs=1e-4)
        assert all(np.abs(own - row).max(1).min() < 1e-4 for row in each["rows"])


def test_a_forecast_is_drawn_with_its_truth_and_what_was_held_out(lab, source, few):
    values = source.normal(size=400).cumsum()
    found, page = ask(lab, pandas.DataFrame({"level": values}), "task.label=level", "task.window=6")
    truth, aware = (np.array(found["forecast"][name]) for name in ("truth", "aware"))
    assert truth == pytest.approx(values[-len(truth) :], abs=1e-3)
    assert np.abs(aware - truth).mean() == pytest.approx(found["aware"]["score"], abs=1e-3)
    slices = np.array(found["held_out"]["slices"])
    assert slices.sum(0).tolist() == [394 - len(truth) - 6, len(truth), 6] and not slices[:35, 1].any()
    assert (lab.out / "exports/verdict-forecast.svg").exists() and 'download="Forecast.svg"' in page


@pytest.mark.parametrize(("distinct", "words"), [(2000, "Copies share a group"), (6, "not all kept in one group")])
def test_the_page_says_what_became_of_copies(lab, source, few, distinct, words):
    rows = source.integers(50, size=(distinct, 4))[source.integers(distinct, size=200)]
    found, page = ask(lab, pandas.DataFrame({"text": texts_of(rows), "label": source.integers(2, size=200)}))
    assert found["held_out"]["copies"] == 200 - len(np.unique(rows, axis=0)) and words in page
