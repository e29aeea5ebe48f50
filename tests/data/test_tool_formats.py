"""Files as the tools of process mining, recommending and tagging write them."""

import gzip
from xml.sax.saxutils import quoteattr

import pytest
from files import as_csv, elements_of, examples_of, saved
from hypothesis import given, settings
from hypothesis import strategies as some

from permlab import SettingError
from permlab.data import FileTask

TRACES = [(("pay", "ship"), "early"), (("ship", "wrap", "pay"), "late"), (("pay", "<&>"), "early")]


def xes(traces):
    """With each trace's events against their times, and its attributes after them."""
    lines = ['<?xml version="1.0"?>', '<log xmlns="http://www.xes-standard.org/">']
    lines += ['<global scope="event"><string key="concept:name" value="none"/></global>']
    for number, (events, outcome) in enumerate(traces):
        lines.append("<trace>")
        for step, event in reversed(list(enumerate(events))):
            name = f'<string key="concept:name" value={quoteattr(event)}><int key="concept:name" value="1"/></string>'
            lines.append(
                f'<event>{name}<date key="time:timestamp" value="2024-01-0{step + 1}T10:00:00+01:00"/></event>'
            )
        lines += [f'<string key="concept:name" value="c{number}"/><string key="label" value="{outcome}"/>', "</trace>"]
    return "\n".join([*lines, "</log>"])


def as_pm4py(traces):
    header = ["org:resource", "concept:name", "time:timestamp", "case:concept:name", "case:label"]
    events = [(step, number, event) for number, (events, _) in enumerate(traces) for step, event in enumerate(events)]
    rows = [["desk", event, f"2024-01-0{step + 1}", f"c{number}", traces[number][1]] for step, number, event in events]
    return as_csv([header, *rows[::-1]])


@settings(max_examples=15)
@given(
    some.lists(some.lists(some.text("ab<&\"'é", min_size=1), min_size=2, max_size=5).map(tuple), min_size=2, max_size=8)
)
def test_a_log_is_read_back_equal_with_no_settings(tmp_path, rows):
    traces = [(events, f"kind{number % 2}") for number, events in enumerate(rows)]
    for contents in (xes(traces), gzip.compress(xes(traces).encode())):
        assert examples_of(saved(tmp_path, contents), label="case:label") == traces
    assert examples_of(saved(tmp_path, as_pm4py(traces)), label="case:label", encoding="utf-8") == traces


def test_a_run_on_xes_predicts_from_pm4py(lab):
    traces = [((*events, f"end{number}"), outcome) for number, (events, outcome) in enumerate(TRACES * 10)]
    lab.train("task=file", f"task.path={saved(lab.folder, xes(traces))}", "task.label=case:label")
    outputs = [lab.command("predict", "out", saved(lab.folder, each(traces), "new")).out for each in (xes, as_pm4py)]
    assert outputs[0] == outputs[1] and len(outputs[0].splitlines()) == 31


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("<log ", '<!DOCTYPE log [<!ENTITY a "b">]>\n<log ', "line 2: it has a DOCTYPE"),
        ("</log>", "", "not valid XML"),
        ('"c1"', '"c0"', "the name of an earlier one"),
        ("</log>", "<event/></log>", "outside any trace"),
    ],
)
def test_broken_xes(tmp_path, old, new, message):
    with pytest.raises(SettingError, match=message):
        examples_of(saved(tmp_path, xes(TRACES).replace(old, new)), label="case:label")


RATINGS = [[user, 4_000_000_000 + item, 3, 900 + item] for user in (1, 2) for item in (user, 5, 7)]
NEXT_ITEMS = [("4000000001",), ("4000000001", "4000000005"), ("4000000002",), ("4000000002", "4000000005")]


@pytest.mark.parametrize("suffix", ["", ":token"])
def test_recboles_tokens_are_categories(tmp_path, suffix):
    header = ["user:token", "item:token", "rating:float", "timestamp:float"]
    path = saved(tmp_path, as_csv([header, *RATINGS], delimiter="\t"))
    found = examples_of(path, sequence=f"user{suffix}", input=f"item{suffix}", time="timestamp", next=True)
    assert found == list(zip(NEXT_ITEMS, ["4000000005", "4000000007"] * 2, strict=True))


@pytest.mark.parametrize("delimiter", ["auto", "::"])
def test_movielens(tmp_path, delimiter):
    path = saved(tmp_path, as_csv(RATINGS).replace(",", "::"))
    found = examples_of(path, delimiter=delimiter, sequence=0, input=1, time=3, next=True, tokens="categories")
    assert [row for row, _ in found] == NEXT_ITEMS


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1\ta\tO\n2\tb\tX\n\n1\tc\tO\n", [["a", "b"], ["c"]]),
        ("a O\nb X\n\n# O\nc O\n", [["a", "b"], ["#", "c"]]),
        ("#\tfirst\na\tO\nb\tX\n\n# the second one\nc\tO\n", [["a", "b"], ["c"]]),
        ("a\tO\n\u3000\tO\nb\tX\n\nc\tO\n", [["a", "␣", "b"], ["c"]]),
    ],
)
def test_conll_keeps_its_words_and_no_more(tmp_path, text, words):
    rows = FileTask(saved(tmp_path, text, "tags.conll")).read().rows
    assert list(map(list, elements_of(rows))) == words and rows.classes == ["O", "X"]


def test_a_named_column_in_the_first_line_means_a_header(tmp_path):
    rows = [[f"word{number} here", ["spam", "ham"][number % 2]] for number in range(20)]
    found = examples_of(saved(tmp_path, as_csv([["text", "spam"], *rows])), label="spam")
    assert [label for _, label in found] == [label for _, label in rows]


def test_a_nul_byte_has_its_line_named(tmp_path):
    with pytest.raises(SettingError, match="line 3: it holds a NUL byte"):
        examples_of(saved(tmp_path, "text,label\n" + "a b c,x\nb\0 a c,y\n" + "c b a,x\n" * 50))
