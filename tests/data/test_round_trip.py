"""Random rows, written in every format, are read back equal."""

import gzip
import json
from datetime import date
from xml.sax.saxutils import quoteattr

import numpy as np
import pandas as pd
import pytest
from files import elements_of, examples_of, plain, saved
from hypothesis import given, settings
from hypothesis import strategies as some

from permlab.data import FileTask
from permlab.data.files.in_memory import dataset_in_memory

NAMES = some.sampled_from(["pay", "größe", "注文", "a,b", 'say "x"', "NA", "007", "<&>", "x y"])
VALUES = some.integers(-(10**6), 10**6).map(lambda number: number / 8 + 1 / 16)


def rows_of(elements):
    return some.lists(some.lists(elements, min_size=2, max_size=5).map(tuple), min_size=3, max_size=7)


def labelled(rows):
    return [(row, f"kind{number % 2}") for number, row in enumerate(rows)]


def in_every_table_format(folder, frame, cell=lambda value: value):
    """`cell` writes a value for the formats that hold no lists."""
    flat = frame.map(cell)
    flat.to_excel(folder / "a.xlsx", index=False)
    frame.to_parquet(folder / "a.parquet")
    records = frame.to_dict("records")
    texts = [flat.to_csv(index=False, sep=mark) for mark in ",;"] + [
        json.dumps(records),
        "\n".join(map(json.dumps, records)),
    ]
    contents = [*texts, texts[0].encode("utf-16"), gzip.compress(texts[0].encode())]
    return [folder / "a.xlsx", folder / "a.parquet", *(saved(folder, each, str(n)) for n, each in enumerate(contents))]


def as_text(value):
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list) else value


@pytest.mark.slow
@settings(max_examples=15)
@given(rows_of(NAMES) | rows_of(VALUES) | rows_of(some.tuples(VALUES, VALUES)))
def test_a_sequence_on_each_line(tmp_path, rows):
    expected, options = labelled(rows), {"channels": "last"}
    frame = pd.DataFrame({"x": json.loads(json.dumps(rows)), "label": [label for _, label in expected]})
    for path in in_every_table_format(tmp_path, frame, as_text):
        assert examples_of(path, **options) == expected
    assert plain(dataset_in_memory((frame["x"], frame["label"]), None, None, options, 0).rows) == expected


@settings(max_examples=15)
@given(rows_of(some.tuples(VALUES, VALUES)))
def test_series(tmp_path, rows):
    expected, padded = labelled(rows), np.full((len(rows), 5, 2), np.nan)
    for position, row in enumerate(rows):
        padded[position, : len(row)] = row
    np.savez(tmp_path / "a.npz", x=padded, label=[label for _, label in expected])
    cases = [[*(",".join(map(str, channel)) for channel in zip(*row, strict=True)), label] for row, label in expected]
    aeon = "@classLabel true kind0 kind1\n@data\n" + "\n".join(map(":".join, cases))
    assert examples_of(tmp_path / "a.npz") == examples_of(saved(tmp_path, aeon)) == expected


@settings(max_examples=15)
@given(rows_of(some.sampled_from("acgt")), rows_of(NAMES))
def test_fasta_and_conll(tmp_path, letters, words):
    fasta = "".join(f">{number}|{label}\n{''.join(row)}\n" for number, (row, label) in enumerate(labelled(letters)))
    assert examples_of(saved(tmp_path, fasta), label_pattern=r"\|(.+)") == labelled(letters)
    conll = "\n".join("".join(f"{word}\t{'XY'[position % 2]}\n" for position, word in enumerate(row)) for row in words)
    rows = FileTask(saved(tmp_path, conll, "a.conll")).read().rows
    assert elements_of(rows) == words and rows.targets.tolist() == [n % 2 for row in words for n in range(len(row))]


PERIODS = {
    "Q": ["{0.year}Q{0.quarter}", "Q{0.quarter} {0.year}", "{0.year}-Q{0.quarter}"],
    "M": ["{0.year}M{0.month:02}", "{0.year}-{0.month:02}", "{0.year}{0.month:02}", "{0.start_time:%b %Y}"],
    "W": ["{0.start_time:%G-W%V}"],
    "D": ["{0.start_time:%Y%m%d}", "{0.start_time:%d %b %Y}"],
}


@pytest.mark.slow
@settings(max_examples=25)
@given(
    some.lists(VALUES, min_size=5, max_size=20),
    some.sampled_from([(unit, form) for unit, forms in PERIODS.items() for form in forms]),
    some.dates(date(1950, 1, 1), date(2030, 1, 1)),
    some.randoms(use_true_random=False),
)
def test_a_series_of_periods_in_any_order_of_lines(tmp_path, values, spelling, start, source):
    unit, form = spelling
    periods = pd.period_range(start, periods=len(values), freq=unit)
    order = source.sample(range(len(values)), len(values))
    frame = pd.DataFrame({"when": list(map(form.format, periods)), "value": values}).iloc[order]
    expected = [(tuple(values[end - 3 : end]), values[end]) for end in range(3, len(values))]
    for path in in_every_table_format(tmp_path, frame.reset_index(drop=True)):
        assert examples_of(path, time="when", label="value", window=3) == expected
    series = pd.Series(values, periods, name="value").iloc[order]
    series.to_frame().to_parquet(tmp_path / "indexed.parquet")
    assert examples_of(tmp_path / "indexed.parquet", window=3) == expected
    assert plain(dataset_in_memory((series, None), None, None, {"window": 3}, 0).rows) == expected


def as_xes(frame):
    def attributes(values):
        return "".join(f"<string key={quoteattr(key)} value={quoteattr(str(value))}/>" for key, value in values.items())

    lines = ["<log>"]
    for _, events in frame.groupby("case:concept:name"):
        trace = {name[5:]: value for name, value in events.iloc[0].items() if name.startswith("case:")}
        own = events.loc[:, ~events.columns.str.startswith("case:")].to_dict("records")
        lines += ["<trace>", attributes(trace), *(f"<event>{attributes(event)}</event>" for event in own), "</trace>"]
    return "\n".join([*lines, "</log>"])


@pytest.mark.slow
@settings(max_examples=15)
@given(rows_of(some.tuples(NAMES, VALUES)), some.randoms(use_true_random=False))
def test_logs(tmp_path, rows, source):
    lines = [
        [f"c{case}", f"2024-01-0{step + 1}T00:00:00Z", *event, case + 0.5, label]
        for case, (row, label) in enumerate(labelled(rows))
        for step, event in enumerate(row)
    ]
    source.shuffle(lines)
    names = ["case:concept:name", "time:timestamp", "concept:name", "amount", "case:age", "case:label"]
    frame = pd.DataFrame(lines, columns=names)
    options = {"input": names[2:4], "static": "case:age", "label": "case:label", "categories": names[2]}
    paths = [*in_every_table_format(tmp_path, frame), saved(tmp_path, as_xes(frame))]
    found = [FileTask(path, **options).read() for path in paths]
    for data in [*found, dataset_in_memory((frame.set_index(names[:2]), None), None, None, options, 0)]:
        assert plain(data.rows) == labelled(rows)
        assert data.rows.static.values[:, 0].tolist() == [case + 0.5 for case in range(len(rows))]
        assert (data.rows.times == 1704067200 + 86400 * data.rows.place).all()
