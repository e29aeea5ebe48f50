"""Where order matters, which patterns do, and the winner's answers."""

import numpy as np
import pandas
import pytest
from lab import public_data, texts_of

import permlab


def planted(source, count, arrange):
    """Rows of ten of the words 2 to 9, among which `arrange` puts 0 and 1; and whether each has the pattern."""
    has = source.random(count) < 0.5
    return [arrange(list(source.integers(2, 10, 10)), each) for each in has], has


def at_a_distance(source):
    def arrange(row, has):
        first, second = np.sort(source.choice(11, 2, replace=False))
        return [*row[:first], int(not has), *row[first:second], int(has), *row[second:]]

    return arrange


def test_a_patterns_figures_are_those_of_the_test_rows(source):
    rows, has = planted(source, 1400, at_a_distance(source))
    texts, labels = np.array(texts_of(rows)), np.where(source.random(1400) < np.where(has, 0.35, 0.05), "ill", "well")
    answer = permlab.order_matters(texts[:800], labels[:800], test=(texts[800:], labels[800:]), progress=False)
    best, is_ill, has = answer.patterns[0], labels[800:] == "ill", has[800:]
    assert (best.elements, best.label, best.kind, best.rows) == (("w0", "w1"), "ill", "before", has.sum())
    assert (best.rate, best.other_rate) == pytest.approx((is_ill[has].mean(), is_ill[~has].mean()))
    assert best.text.startswith(f"'w0' before 'w1': label 'ill' in {best.rate:.0%}") and best.text in str(answer)
    assert answer.where == []  # the pair stands anywhere


def test_the_command_says_where_and_which_and_keeps_text_as_text(lab, source, few):
    rows, has = planted(source, 400, lambda row, has: [*row[:6], int(not has), int(has), *row[6:]])
    lists = [text.replace("w0", "<b>").split() for text in texts_of(rows)]
    pandas.DataFrame({"text": lists, "label": has}).to_json("a.jsonl", orient="records", lines=True)
    printed = lab.command("ask", "a.jsonl", "metric=F1", "--config-dir=few", "output_dir=out").out
    (found,), page = lab.summary()["comparisons"], (lab.out / "report.html").read_text()
    assert found["where"][0][:2] == [6, 7] and found["patterns"][0]["elements"] == ["<b>", "w1"]
    assert "6 to 7" in printed and found["patterns"][0]["text"] in printed and found["metric"] == "test/f1"
    assert "6 to 7" in page and "&lt;b&gt;&#39; before &#39;w1" in page and "<b>'" not in page


def test_where_is_in_the_metric_for_a_numeric_target(source, few):
    series = source.normal(size=(400, 8))
    (first, last, loss), *_ = permlab.order_matters(series, series[:, -1], **few).where
    # Two normal values are 2/√π apart.
    assert (first, last) == (7, 7) and loss == pytest.approx(2 / np.sqrt(np.pi), rel=0.2)


def test_nothing_is_shown_where_order_does_not_help(source, few):
    rows = source.integers(6, size=(300, 5))
    answer = permlab.order_matters(texts_of(rows), (rows == 0).any(1), **few)
    assert (answer.verdict, answer.where, answer.patterns) == ("no_gain", [], []) and "Reordering" not in str(answer)


@pytest.mark.parametrize("names", [(False, True), (7, 3), ("No", "Yes"), ("007", "7b"), (0.0, 1.0)])
def test_answers_are_labels_as_the_user_wrote_them(source, few, names):
    rows = source.integers(6, size=(260, 5))
    labels = [names[int(each)] for each in rows[:, 0] < 3]
    answer = permlab.order_matters(texts_of(rows[:200]), labels[:200], **few)
    found, probabilities = answer.predict(texts_of(rows[200:])).tolist(), answer.predict_proba(texts_of(rows[200:]))
    assert found == labels[200:] == [answer.classes[each] for each in probabilities.argmax(1)]
    assert type(found[0]) is type(labels[200]) and probabilities.sum(1) == pytest.approx(1)


def test_answers_for_a_numeric_target_do_not_depend_on_each_other(source, few):
    series = source.normal(size=(220, 5))
    answer = permlab.order_matters(series[:200], 100 + series[:200, 0], **few)
    assert answer.predict(series[200:]) == pytest.approx(100 + series[200:, 0], abs=0.1)
    assert answer.predict(series[200:201])[0] == pytest.approx(answer.predict(series[200:])[0], abs=1e-5)
    with pytest.raises(permlab.PermlabError, match="no probabilities"):
        answer.predict_proba(series)
    with pytest.raises(permlab.PermlabError, match="elements have 2 values"):
        answer.predict(np.zeros((3, 5, 2)))
    with pytest.raises(permlab.PermlabError, match="For one row, give"):
        answer.predict(series[0])
    with pytest.raises(permlab.PermlabError, match="in the form that was asked about"):
        answer.predict(pandas.DataFrame(series, columns=list("abcde")))


def test_answers_for_a_table_of_events_go_by_its_sequences(source, few):
    events = source.choice(list("abcd"), (200, 4))
    frame = pandas.DataFrame({"case": np.repeat(np.arange(200, 0, -1), 4), "event": events.ravel()})
    frame["time"], frame["ending"] = np.tile(np.arange(4), 200), np.repeat(events[:, -1], 4)
    answer = permlab.order_matters(frame[:640], sequence="case", time="time", input="event", label="ending", **few)
    found = answer.predict(frame[640:].drop(columns="ending").sample(frac=1, random_state=0))
    assert found.to_dict() == frame[640:].groupby("case").ending.first().to_dict()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "settings", "places"),
    [
        (["splice/splice.data"], ["task.label=0", "task.input=2"], {29, 30}),  # either side of the junction
        (["promoters/Ecoli_prom.fa", "promoters/Ecoli_non_prom.fa"], [], {48, 49, 50}),  # in the Pribnow box
    ],
)
def test_where_on_public_data(lab, files, settings, places):
    lab.command("ask", *map(public_data, files), *settings, "output_dir=out")
    first, last, _ = lab.summary()["comparisons"][0]["where"][0]
    assert places <= set(range(first, last + 1))
