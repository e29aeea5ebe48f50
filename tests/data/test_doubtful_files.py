"""Times, labels, indices and sizes that invite a silent misreading."""

import gzip
import json
import tracemalloc
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from files import as_csv, examples_of, notes_of, saved, splits_of
from pyarrow import parquet

import permlab
from permlab import SettingError
from permlab.data import FileTask
from permlab.data import lines as limits

LOG = {"sequence": "case", "time": "time", "input": "event"}


def order_of(folder, times, **settings):
    """The events are named for their positions in `times`, and stand in the file the other way round."""
    lines = [[case, time, f"e{position}", case] for case in "ab" for position, time in enumerate(times)]
    path = saved(folder, as_csv([["case", "time", "event", "label"], *lines[::-1]]))
    return [int(event[1:]) for event in examples_of(path, **LOG, **settings)[0][0]]


@pytest.mark.parametrize("form", ["{} ({})", "{} {}"])
def test_names_of_zones_must_agree_or_have_offsets(tmp_path, form):
    clocks = ["2024-10-27 02:42:00", "2024-10-27 02:02:00"]
    with pytest.raises(SettingError, match=r"line \d.*give each an offset"):
        order_of(tmp_path, list(map(form.format, clocks, ["CEST", "CET"])))
    assert order_of(tmp_path, list(map(form.format, clocks, ["CET", "CET"]))) == [1, 0]
    with_offsets = [f"{clocks[0]} +0200", f"{clocks[1]} +0100"]
    assert order_of(tmp_path, list(map(form.format, with_offsets, ["CEST", "CET"]))) == [0, 1]


TIMES = [datetime(2023, 12, 30, 11, 34) + timedelta(hours=13 * step) for step in range(6)]


@pytest.mark.parametrize(
    ("form", "settings"),
    [
        ("%d%m%Y%H%M%S", {"dates": "day_first"}),
        ("%d%m%Y%H%M%S", {}),
        ("%a %b %d %H:%M:%S %Y", {}),
        ("%B %d, %Y at %I:%M %p", {}),
        ("%d-%b-%y %I.%M.%S %p", {"time_format": "%d-%b-%y %I.%M.%S %p"}),
        ("%H%M%d%m%y", {"time_format": "%H%M%d%m%y"}),
    ],
)
def test_spellings_of_times(tmp_path, form, settings):
    assert order_of(tmp_path, [time.strftime(form) for time in TIMES], **settings) == list(range(6))


@pytest.mark.parametrize(
    ("form", "settings"),
    [
        ("%d%m%y%H%M", {"dates": "day_first"}),
        ("%H:%M %d/%m/%Y", {}),
        ("%d-%b-%Y %I.%M.%S %p", {}),
        ("%Y-%m-%d %H:%M", {"time_format": "%d.%m.%Y"}),
        ("%Y-%m-%d %H:%M", {"time_format": "%Q"}),
        ("%Y-%m-%d %H:%M", {"time_format": "mixed"}),
    ],
)
def test_other_spellings_ask_for_their_pattern(tmp_path, form, settings):
    with pytest.raises(SettingError, match=r"task\.time_format"):
        order_of(tmp_path, [time.strftime(form) for time in TIMES], **settings)


def test_patterns_are_typed_as_they_are_and_stored(lab):
    lines = [
        [case, f"{time:%H.%M, %d %b %y}", "xy"[(case + n) % 2], f"[{case % 2}] no. {case}"]
        for case in range(30)
        for n, time in enumerate(TIMES)
    ]
    path = saved(lab.folder, as_csv([["case", "time", "event", "label"], *lines]))
    patterns = ["task.time_format=%H.%M, %d %b %y", r"task.label_pattern=^\[(\d)\] \w+"]
    lab.train("task=file", f"task.path={path}", *(f"task.{name}={value}" for name, value in LOG.items()), *patterns)
    assert lab.command("predict", "out", path).out.startswith("case,label,p(0),p(1)")


def test_labels_inside_fasta_names(lab):
    letters = [f"{number:08b}".replace("0", "A").replace("1", "C") for number in range(100)]
    path = saved(lab.folder, "".join(f">s{n}|{'ab'[n % 2]} x\n{each}\n" for n, each in enumerate(letters)))
    assert [label for _, label in examples_of(path, label_pattern=r"\|(\w+)")] == ["a", "b"] * 50
    outcome = lab.command("ask", path, "task.label=name", "output_dir=out")
    assert "no verdict" in outcome.out + outcome.err and "task.label_pattern" in outcome.out + outcome.err
    for pattern, message in [
        (r"\|(a)", r"line 3: .*Check task\.label_pattern"),
        ("a", "no group"),
        ("(", "cannot be used"),
    ]:
        with pytest.raises(SettingError, match=message):
            examples_of(path, label_pattern=pattern)


def panel():
    series = np.sort(np.random.default_rng(0).normal(size=(80, 6, 2)), axis=1)
    series[1::2] = series[1::2, ::-1]
    index = pd.MultiIndex.from_product([range(80), range(6)], names=["case", "time"])
    return pd.DataFrame(series.reshape(-1, 2), index, ["x", "y"]), np.arange(80) % 2


@pytest.mark.slow
def test_the_levels_of_an_index_are_columns():
    (frame, labels), quiet = panel(), {"progress": False}
    by_line = np.repeat(labels, 6)
    named = permlab.order_matters(frame, by_line, sequence="case", time="time", **quiet)
    as_in_sktime = permlab.order_matters(frame.rename_axis([None, None]), labels, **quiet)
    assert named.verdict == "helps" and (named.examples, named.interval) == (80, as_in_sktime.interval)
    with pytest.raises(SettingError, match=r"task\.sequence=case task\.time=time"):
        permlab.order_matters(frame, by_line, **quiet)


@pytest.mark.slow
def test_the_index_of_a_wide_frame_is_no_input_but_gives_the_groups():
    frame, labels = panel()[0].rename_axis(["patient", "visit"]), np.arange(480) // 6 % 2
    answer = permlab.order_matters(frame.assign(z=labels), label=-1, progress=False)
    assert (
        answer.interval == permlab.order_matters(frame.to_numpy(), labels, np.arange(480) // 6, progress=False).interval
    )


def labels_of(folder, labels, **settings):
    path = saved(folder, as_csv([["text", "label"], *(["a b", label] for label in labels)]))
    return [label for _, label in examples_of(path, **settings)]


@pytest.mark.parametrize(
    "labels", [["0", "NA", "1"], ["0", "null", "1"], ["0", "?", "1"], ["0", "\\N", "1"], ["A", "#N/A", "B"]]
)
def test_a_missing_label_is_no_class_unless_it_is_meant(tmp_path, labels):
    with pytest.raises(SettingError, match=r"line 3: the label .* is missing.*task\.exact_labels=true"):
        labels_of(tmp_path, labels)
    assert labels_of(tmp_path, labels, missing="drop") == labels[::2]
    assert labels_of(tmp_path, labels, exact_labels=True) == labels


def test_a_merge_of_labels_is_said_and_can_be_declined(tmp_path):
    assert labels_of(tmp_path, ["A", "Ａ", "B"]) == ["A", "A", "B"]
    assert "'Ａ' counts as 'A'" in notes_of(tmp_path / "file")
    assert labels_of(tmp_path, ["A", "Ａ", "B"], exact_labels=True) == ["A", "Ａ", "B"]


def test_a_sequence_a_group_and_a_label_are_one_in_any_unicode_form(tmp_path):
    lines = [
        "case,event,g,label",
        "A1,a,\u00e9,\u00f1",
        "Ａ１,b,#N/A,n\u0303",
        "B,a,e\u0301,y",
        "B,c,\u00e9,y",
        "C,a,z,y",
    ]
    path, log = saved(tmp_path, "\n".join(lines)), {"sequence": "case", "input": "event", "group": "g"}
    rows = FileTask(path, **log).read().rows
    assert (rows.lengths.tolist(), rows.groups.tolist()) == ([2, 2, 1], [0, 0, 1])
    with pytest.raises(SettingError, match=r"line 3: the label .* of the same sequence"):
        examples_of(path, **log, exact_labels=True)


def test_a_spreadsheet_error_is_no_group(tmp_path):
    with pytest.raises(SettingError, match="line 3: its group is missing"):
        examples_of(saved(tmp_path, "text,g,label\na b,z,x\nc d,#N/A,y\n"), group="g")


def test_a_split_may_have_the_class_names_of_hugging_face(tmp_path):
    features = {"part": {"_type": "ClassLabel", "names": ["train", "test"]}}
    columns = {"text": ["a b", "c d", "e f"], "label": ["x", "y", "x"], "part": [0, 0, 1]}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    parquet.write_table(pa.table(columns, metadata=metadata), tmp_path / "file")
    assert FileTask(tmp_path / "file", split="part").read().rows.subsets.tolist() == [0, 0, 2]


def test_a_prefix_has_the_line_of_the_event_to_predict(tmp_path):
    path = saved(tmp_path, "case,event,what\nA,a,x\nA,b,y\nA,b,\nB,a,y\nB,c,x\nB,a,x\n")
    log = {"sequence": "case", "input": "event", "label": "what", "next": True}
    with pytest.raises(SettingError, match="line 4: the label in column 'what' is missing"):
        examples_of(path, **log)
    assert FileTask(path, **log, missing="drop").read().rows.lines.numbers.tolist() == [3, 6, 7]


def test_dropped_rows_are_counted(tmp_path):
    rows = [[f"a b{n}" * (n > 1), "" if n > 26 else n % 2] for n in range(30)]
    details = splits_of(saved(tmp_path, as_csv([["text", "label"], *rows])), missing="drop").details
    assert (details["rows"], details["dropped_rows"]) == (25, 5)


@pytest.mark.parametrize("rows", [2**15, 2**7])
def test_too_many_words_are_refused_before_they_are_read(tmp_path, monkeypatch, rows):
    monkeypatch.setattr(limits, "MAX_FILE_CELLS", 100_000)
    path = saved(tmp_path, gzip.compress(b"text,label\n" + (b"a b " * 500 + b",x\n") * rows))
    monkeypatch.setattr("permlab.data.files.tokens.words", None)
    tracemalloc.start()
    with pytest.raises(SettingError, match="100,000 values"):
        examples_of(path, encoding="utf-8")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**24


def test_copies_of_training_rows_are_left_out_of_the_test(lab):
    source = np.random.default_rng(0)
    rows = [[" ".join(f"w{each}" for each in source.integers(40, size=6)), source.integers(2)] for _ in range(180)]
    path, test = (
        saved(lab.folder, as_csv([["text", "label"], *part]), name)
        for name, part in (("a", rows[:120]), ("b", rows[90:]))
    )
    outcome = lab.train("task=file", f"task.path={path}", f"task.test_path={test}")
    (result,) = lab.results()
    answers = [line.split(",")[1] for line in lab.command("predict", "out", test).out.splitlines()[1:]]
    right = [answer == str(label) for answer, (_, label) in zip(answers, rows[90:], strict=True)]
    assert result["data"]["train_rows"] + result["data"]["validation_rows"] == 120 and "30 of the 90" in outcome.out
    assert result["metrics"]["test/accuracy"] == pytest.approx(np.mean(right[30:]))
    lab.train(
        "task=file", f"task.path={path}", f"task.test_path={test}", "+task._natural_repeats_=true", "output_dir=all"
    )
    assert lab.results("all")[0]["metrics"]["test/accuracy"] == pytest.approx(np.mean(right))
    assert "On the 60 test rows that have no copy" in " ".join(
        lab.command("ask", path, f"task.test_path={test}").out.split()
    )


def test_a_label_for_each_case_finds_its_case():
    frame, labels = panel()
    mixed, by_case = frame.sample(frac=1, random_state=0), pd.Series(labels)
    answer = permlab.order_matters(mixed, by_case, groups=by_case.index.to_series() // 2, progress=False)
    assert answer.aware_score > 0.95 and answer.summary["test_groups"] == 40
    with pytest.raises(SettingError, match="not sorted by its cases"):
        permlab.order_matters(mixed, labels)


def test_compact_dates_are_read_and_doubtful_ones_are_not_passed_off(tmp_path):
    for form in ("%Y%m%dT%H%M%SZ", "%Y%m%d %H:%M:%S"):
        assert order_of(tmp_path, [time.strftime(form) for time in TIMES]) == list(range(6))
    for form, settings in [("%Y:%m:%d %H:%M:%S", {}), ("%F %I %p", {"time_format": "%Y-%m-%d %H %p"})]:
        with pytest.raises(SettingError, match=r"task\.time_format"):
            order_of(tmp_path, [time.strftime(form) for time in TIMES], **settings)
    for times in (["301223", "020124"], ["12.2023", "1.2024"], ["2023.9", "2023.11"]):
        with pytest.raises(SettingError, match=r"may be a date.*task\.time_format.*task\.numbers=time"):
            order_of(tmp_path, times)
        assert order_of(tmp_path, times, numbers="time") == [1, 0]
    assert order_of(tmp_path, ["301223", "020124"], time_format="%d%m%y") == [0, 1]


def test_numbers_with_a_currency_are_no_categories(tmp_path):
    lines = [[n // 3, n, f"${1000 + 7 * n:,}.50", n // 3 % 2] for n in range(24)]
    path = saved(tmp_path, as_csv([["case", "time", "event", "label"], *lines]))
    assert examples_of(path, **LOG)[0] == ((1000.5, 1007.5, 1014.5), "0")
