"""Files as people save them give the same rows as a clean one."""

import csv
import io
import itertools
import json
import re

import numpy as np
import openpyxl
import pyarrow
import pytest
from files import as_csv, notes_of, rows_of, saved, splits_of
from hypothesis import given, settings
from hypothesis import strategies as st
from lab import public_data
from pyarrow import parquet

from permlab import SettingError

LABELS = ["NA", "null", "007", "7"]
TEXTS = [
    [" ".join(words), LABELS[index % 4]]
    for index, words in enumerate(itertools.permutations(["na", "null", "007", "größe"]))
]
WORDS = sorted((tuple(text.split()), label) for text, label in TEXTS)
NUMBERS = [[index + 0.5, -index / 4, 1000.25 * index, "ab"[index % 2]] for index in range(24)]
SERIES = sorted((tuple(row[:3]), row[3]) for row in NUMBERS)


CLEAN = as_csv([["text", "label"], *TEXTS])
AS_SAVED = {
    "clean": CLEAN,
    "mark and quotes": as_csv([["text", "label"], *TEXTS], quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    **{encoding: CLEAN.encode(encoding) for encoding in ("utf-16", "utf-16-be", "utf-32", "cp1252")},
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    **{f"delimiter {mark!r}": CLEAN.replace(",", mark) for mark in ("\t", ";", "|", " ,  ")},
    "padded quotes": as_csv([["text", "label"], *TEXTS], quoting=csv.QUOTE_ALL).replace(",", " , "),
    "quoted tsv": as_csv([["text", "label"], *TEXTS], quoting=csv.QUOTE_ALL, delimiter="\t"),
    "other case": CLEAN.replace("text,label", " Text,LABEL"),
    "title": "Survey, second wave\nLabel,\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,\n"),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "two files joined": as_csv([["text", "label"], *TEXTS[:9], ["\ufefftext", "label"], *TEXTS[9:]]),
    "index column": as_csv([["", "text", "label"], *([index, *row] for index, row in enumerate(TEXTS))]),
    "json lines": "\n".join(json.dumps({"label": label, "text": text}) for text, label in TEXTS) + "\n\n",
    "json array": json.dumps([{"label": label, "text": text.split()} for text, label in TEXTS], indent=1),
}


@pytest.mark.parametrize("name", AS_SAVED)
def test_text(tmp_path, name):
    expected = sorted(
        (tuple(word.casefold() if name != "json array" else word for word in words), label) for words, label in WORDS
    )
    assert rows_of(saved(tmp_path, AS_SAVED[name]), label="label") == expected


@pytest.mark.parametrize("header", [[], [["text", "kind"]]])
def test_a_header_is_recognised_without_its_names(tmp_path, header):
    assert len(rows_of(saved(tmp_path, as_csv(header + TEXTS)), label=-1)) == 24


@pytest.mark.parametrize("encoding", ["utf-8", "shift_jis", "euc_jp", "utf-16"])
def test_japanese(tmp_path, encoding):
    rows = [["".join(order), "はい" if order[0] == "犬" else "いいえ"] for order in itertools.permutations("犬は私を")]
    path = saved(tmp_path, as_csv([["文", "答え"], *rows]).encode(encoding))
    assert rows_of(path, label="答え") == sorted((tuple(text), label) for text, label in rows)


def test_literal_quotes_in_a_tsv(tmp_path):
    texts = [" ".join(order) for order in itertools.permutations(['"', "a", "b", "c"])]
    path = saved(tmp_path, "label\ttext\n" + "".join(f"{index % 2}\t{text}\n" for index, text in enumerate(texts)))
    assert rows_of(path) == sorted((tuple(text.split()), str(index % 2)) for index, text in enumerate(texts))


def as_workbook(rows):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(buffer)
    return buffer.getvalue()


def as_parquet(**columns):
    buffer = io.BytesIO()
    parquet.write_table(pyarrow.table(columns), buffer)
    return buffer.getvalue()


def as_npz(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


HEADER, VALUES, CLASSES = ["a", "b", "c", "label"], [row[:3] for row in NUMBERS], [row[3] for row in NUMBERS]
TS = "#A comment\n@problemName x\n@equalLength true\n@classLabel true a b\n@data\n" + "".join(
    f"{a},{b},{c}:{y}\n" for a, b, c, y in NUMBERS
)
NUMERIC = {
    "header": as_csv([HEADER, *NUMBERS]),
    "no header": as_csv(NUMBERS, delimiter="\t"),
    "pandas' header": as_csv([range(4), *NUMBERS]),
    "spaces": "".join(f"  {a:e}  {b:e}   {c:.9e} {y}\n" for a, b, c, y in NUMBERS),
    "decimal commas": as_csv(NUMBERS, delimiter=";").replace(".", ","),
    "thousands": as_csv([[a, b, f"{c:,}", y] for a, b, c, y in NUMBERS]),
    "currencies": as_csv([[f"${a}", f"{b} %".replace("-", "−"), f"US${c:,}", y] for a, b, c, y in NUMBERS]),
    "euros": as_csv([[f"{each} €".replace(".", ",") for each in row[:3]] + row[3:] for row in NUMBERS], delimiter=";"),
    "units": as_csv([HEADER, ["°C", "m/s", "kg", ""], *NUMBERS]),
    "totals": as_csv([["id", *HEADER], *([f"r{n}", *row] for n, row in enumerate(NUMBERS)), ["Total", 1, 2, 3, ""]]),
    "padded with NaN": as_csv([[a, b, c, "NaN", y] for a, b, c, y in NUMBERS]),
    "padded with NA": as_csv([[a, b, c, "" if y == "a" else "NA", y] for a, b, c, y in NUMBERS]),
    "an empty column": as_csv([[a, "", b, c, y] for a, b, c, y in NUMBERS]),
    "negatives in brackets": as_csv([[a, f"({-b})" if b else b, c, y] for a, b, c, y in NUMBERS]),
    "a title with commas": "# exported 2024, by me\n" + as_csv([["a", "b", "c", "d"], *NUMBERS]),
    "a counter from 100": as_csv([[100 + n, *row] for n, row in enumerate(NUMBERS)]),
    "nested lists": as_csv([[str([(each,) for each in row[:3]]), row[3]] for row in NUMBERS], delimiter="\t"),
    "semicolon lists": as_csv([["series", "kind"], *([f"{a};{b};{c}", y] for a, b, c, y in NUMBERS)]),
    "one cell": as_csv([[f"{a} {b} {c}", y] for a, b, c, y in NUMBERS]),
    "list in one cell": as_csv([[str(row[:3]), row[3]] for row in NUMBERS]),
    "xlsx": as_workbook([["A title"], [], HEADER, *NUMBERS]),
    "parquet columns": as_parquet(**dict(zip(HEADER, zip(*NUMBERS, strict=True), strict=True))),
    "parquet lists": as_parquet(x=VALUES, y=CLASSES),
    "npz": as_npz(x=VALUES, y=CLASSES),
    "npz with features": as_npz(x=np.array(VALUES, dtype="float32")[..., None], y=CLASSES),
    "ts": TS,
}


@pytest.mark.parametrize("name", NUMERIC)
def test_numbers(tmp_path, name):
    assert rows_of(saved(tmp_path, NUMERIC[name]), label=-1) == SERIES


@pytest.mark.parametrize(
    ("contents", "label", "setting"),
    [
        (as_csv([["größe na null 007", "rare"], *TEXTS]), 1, "task.header"),
        (as_csv([[400, 410, 420, "species"], *NUMBERS]), -1, "task.header"),
        (as_csv([[f"{n};1;2", n % 2] for n in range(20)]), -1, "task.delimiter"),
        (as_csv(TEXTS), "null", "task.label"),
    ],
)
def test_it_asks_where_it_would_have_to_guess(tmp_path, contents, label, setting):
    with pytest.raises(SettingError, match=setting):
        splits_of(saved(tmp_path, contents), label=label)


def test_one_decimal_mark_holds_for_all_columns(tmp_path):
    text = "a;b;label\n" + "".join(f"{n},25;1;{f'1.{n:03}' if n % 2 else 900 + n}\n" for n in range(40))
    assert max(label for _, label in rows_of(saved(tmp_path, text), regression=True)) == 1039


def test_lists_of_names_and_of_two_numbers(tmp_path):
    lists = [",".join(each) for size in (1, 2, 3, 4) for each in itertools.product("07", repeat=size)]
    for texts in (lists, [text.replace("0", "view").replace("7", "buy") for text in lists]):
        path = saved(tmp_path, as_csv([["events", "label"], *([text, len(text) % 4] for text in texts)]))
        assert [",".join(values) for values, _ in rows_of(path)] == sorted(texts)


def test_the_sheet_with_the_named_column_is_read(tmp_path):
    book = openpyxl.load_workbook(io.BytesIO(NUMERIC["xlsx"]))
    book.create_sheet("Notes", 0).append(["Read me"])
    book.save(tmp_path / "book.xlsx")
    assert rows_of(tmp_path / "book.xlsx", label="label") == SERIES


def with_line_five(line, rows=NUMBERS):
    lines = as_csv([HEADER if rows is NUMBERS else ["text", "label"], *rows]).splitlines()
    return "\n".join([*lines[:4], line, *lines[4:]])


BROKEN = [
    (with_line_five("1,2,a"), "line 5: it has 3 fields"),
    (with_line_five("1,2,3,a,b"), "line 5: it has 5 fields"),
    (with_line_five("1,2,3,"), "line 5: the label .* is missing"),
    (with_line_five(",,,a"), "line 5: its sequence is empty"),
    (with_line_five("1,,3,a"), "line 5: a value of element 2 is missing"),
    (with_line_five("1,NA,3,a"), "line 5: a value of element 2 is missing"),
    (with_line_five("1,2 kg,3,a"), "line 5: '2 kg' in column 'b' is not a number"),
    (with_line_five("$1.5,2,3,a\n€1.5,2,3,a"), "line 6: .* another currency"),
    (
        as_csv([HEADER, *([n % 3, "1O" if n == 3 else n % 5, 1, n % 2] for n in range(30))]),
        "line 5: '1O' in column 'b' is not a number",
    ),
    (as_csv([["patient", *HEADER], *([n // 3, *row] for n, row in enumerate(NUMBERS))]), r"Set task\.group"),
    (as_csv([["x", "label"], *([f"{n + 900} {2 * n + 1000}", n % 2] for n in range(99))]), r"Set task\.tokens"),
    ('[\n{"label": 1, "x": [1, 2]},\n{"label"', "line 3: it is not JSON"),
    (with_line_five("1,inf,3,a"), "line 5: 'inf' in column 'b' is too large"),
    (with_line_five(" ,7", TEXTS), "line 5: its sequence is empty"),
    (with_line_five('"an open quote,7', TEXTS), "line 5: a quote is not closed"),
    (with_line_five("a " * 9000 + ",7", TEXTS), "line 5: .* limit of 8,192"),
    (as_csv([HEADER, *(["1,234", index, 3, index % 2] for index in range(9))]), r"line 2: .* set task\.decimal"),
    (as_csv([HEADER, *([*row, "a"] for row in VALUES)]), "line 2: this and every other row"),
    (as_csv([HEADER, *([*row, 3 * index] for index, row in enumerate(VALUES))]), r"Set task\.regression"),
    (as_csv([["text", "note", "label"], *([text, text, label] for text, label in TEXTS)]), r"Set task\.input"),
    (CLEAN.replace("text,label", "text,kind"), "no column 'label'.* 'text', 'kind'"),
    ("text,label\n", "no rows"),
    ("", "no rows"),
    ('{"label": 1, "x": [1, 2]}\n{"label": 1', "line 2: it is not JSON"),
    ('{"label": 1, "x": [1, 2]}\n{"x": [1, 2]}', "line 2: the label .* is missing"),
    (TS + "1,2:a\n", "line 30: it has 2 steps"),
    (TS + "1,2,3:c\n", "line 30: it ends in 'c'"),
    (NUMERIC["xlsx"][:900], "is damaged"),
    (as_npz(x=np.array([[1], [1, 2]], dtype=object), label=[0, 1]), "save plain arrays"),
]


@pytest.mark.parametrize(("contents", "message"), BROKEN, ids=[message for _, message in BROKEN])
def test_broken_files_are_named_with_their_line(tmp_path, contents, message):
    path = saved(tmp_path, contents)
    before = path.read_bytes()
    with pytest.raises(SettingError, match=message) as error:
        splits_of(path, label="label")
    assert str(path) in str(error.value)
    assert path.read_bytes() == before


def test_a_lack_of_memory_is_not_called_damage(tmp_path, monkeypatch):
    def without_memory(*arguments, **options):
        raise MemoryError

    path = tmp_path / "rows.parquet"
    parquet.write_table(pyarrow.table({"text": ["a b", "b a"], "label": [0, 1]}), path)
    monkeypatch.setattr("pandas.read_parquet", without_memory)
    with pytest.raises(MemoryError):
        splits_of(path, label="label")


@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_a_damaged_byte_is_named(tmp_path, mark):
    lines = (mark + CLEAN).encode().split(b"\n")
    path = saved(tmp_path, b"\n".join([*lines[:6], b"\xff" + lines[6], *lines[7:]]))
    for encoding in ("auto", "utf-8"):
        with pytest.raises(SettingError, match="line 7: it is not utf-8"):
            splits_of(path, encoding=encoding)
    assert "Warning" not in notes_of(saved(tmp_path, CLEAN.encode("utf-16")))


def test_a_detected_encoding_is_shown_with_a_sample(tmp_path):
    notes = notes_of(saved(tmp_path, AS_SAVED["cp1252"]))
    assert re.search(r"Warning: it is not UTF-8.* 'gr.* set task.encoding", notes)


@pytest.mark.parametrize(("encoding", "words"), [("mac_roman", "café thé crème eau"), ("cp1254", "ödeme sipariş ığ x")])
def test_a_named_encoding_is_obeyed(tmp_path, encoding, words):
    rows = [(order, order[0]) for order in itertools.permutations(words.split())]
    text = as_csv([["text", "label"], *([" ".join(order), label] for order, label in rows)])
    assert rows_of(saved(tmp_path, text.encode(encoding)), encoding=encoding, tokens="words") == sorted(rows)


SEEDS = [
    CLEAN,
    TS,
    AS_SAVED["json lines"],
    AS_SAVED["quoted tsv"],
    NUMERIC["decimal commas"],
    NUMERIC["list in one cell"],
]
EDITS = st.tuples(
    st.floats(0, 1), st.integers(0, 30), st.text('",;:\t\n\r @#?[]{}().-e0179aN\0é', max_size=4) | st.text(max_size=2)
)


@pytest.mark.slow
@settings(max_examples=600)
@given(
    text=st.sampled_from(SEEDS),
    edits=st.lists(EDITS, min_size=1, max_size=4),
    label=st.sampled_from([None, -1, 0, "label"]),
)
def test_fuzzed_files_are_read_or_refused(tmp_path, text, edits, label):
    for position, cut, new in edits:
        start = int(position * len(text))
        text = text[:start] + new + text[start + cut :]
    path = saved(tmp_path, text)
    try:
        splits = splits_of(path, label=label)
    except SettingError as error:
        assert str(path) in str(error) or "task." in str(error)
    else:
        assert all(batch.inputs.isfinite().all() and batch.valid.any(1).all() for batch in splits.test)


@pytest.mark.parametrize(
    ("name", "rows", "lengths", "features", "classes"),
    [
        ("ArrowHead_TRAIN.ts", 36, [251, 251], 1, 3),
        ("UnitTest_TRAIN.ts", 20, [24, 24], 1, 2),
        ("UnitTest_TEST.ts", 22, [24, 24], 1, 2),
        ("UnitTestTimeStamps_TRAIN.ts", 4, [4, 4], 1, 2),
        ("CardanoSentiment_TRAIN.ts", 74, [24, 24], 2, 1),
        ("PickupGestureWiimoteZ_TRAIN.ts", 50, [29, 361], 1, 10),
    ],
)
def test_public_samples(name, rows, lengths, features, classes):
    splits = splits_of(public_data(f"ts_samples/{name}"))
    assert (splits.details["rows"], splits.details["lengths"], splits.spec.features, splits.spec.outputs) == (
        rows,
        lengths,
        features,
        classes,
    )
    assert splits.spec.regression == (classes == 1)


def test_the_same_series_in_two_formats():
    assert rows_of(public_data("ts_samples/ArrowHead_TRAIN.ts")) == rows_of(
        public_data("ts_samples/ArrowHead_TRAIN.tsv"), label=0
    )


def test_a_run_on_a_file_in_another_encoding_predicts_from_either(lab):
    legacy = saved(lab.folder, CLEAN.encode("cp1252"), "legacy.csv")
    lab.train("task=file", f"task.path={legacy}")
    expected = lab.command("predict", "out", saved(lab.folder, CLEAN)).out
    assert lab.command("predict", "out", legacy).out == expected != ""


def test_double_colons_are_found_in_a_file_of_very_long_lines(tmp_path):
    words = " ".join(["aa", "bb", "cc"] * 1700)
    path = saved(tmp_path, "".join(f"{line}::w{line} {words}::{'xy'[line % 2]}\n" for line in range(200)))
    assert {label for _, label in rows_of(path, input=1, label=2, header=False, recent=10)} == {"x", "y"}
