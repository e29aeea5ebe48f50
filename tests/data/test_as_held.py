"""FASTA, compressed and several files, gaps, and what pandas, NumPy and spreadsheets save."""

import bz2
import csv
import gzip
import json
import lzma
import random
import unicodedata

import numpy as np
import openpyxl
import pandas as pd
import pyarrow
import pytest
from files import as_csv, examples_of, notes_of, saved, splits_of, subsets_of
from hypothesis import given, settings
from hypothesis import strategies as st
from lab import public_data
from pyarrow import parquet

import permlab
from permlab import SettingError
from permlab.data import lines as limits

FASTA = "; a comment\n>one two\nACGT\nac\n\n>three\nggN-A\n"
GRIDS = np.random.default_rng(0).integers(-9, 9, (12, 5, 3)) + 0.5
LABELS = ["a", "b"] * 6
STEPS = [(tuple(map(tuple, grid.tolist())), label) for grid, label in zip(GRIDS, LABELS, strict=True)]


def cells(folder, texts, **settings):
    path = saved(folder, as_csv([["x", "label"], *zip(texts, LABELS, strict=False)]))
    return [values for values, _ in examples_of(path, **settings)]


@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_fasta_files_are_named_for_their_classes(tmp_path, pack):
    paths = [saved(tmp_path, pack(FASTA.encode()), "gene.fa.gz"), saved(tmp_path, ">x\r\nTT\r\n", "junk.txt")]
    assert examples_of(paths) == [(tuple("acgtac"), "gene"), (tuple("ggn-a"), "gene"), (tuple("tt"), "junk")]
    with pytest.raises(SettingError, match="a file for each class"):
        examples_of(paths[0])


def test_a_table_may_start_as_fasta_does(tmp_path):
    path = saved(tmp_path, ">50K\ta b\n<=50K\tb a\n" * 5)
    assert examples_of(path, label=0, header=False)[:2] == [(("a", "b"), ">50K"), (("b", "a"), "<=50K")]


def test_lines_of_text_in_a_file_for_each_class(tmp_path):
    good = saved(tmp_path, "fine, just fine\nit is good\nyes, oh, yes\nall well\n", "reviews.pos")
    found = examples_of([good, saved(tmp_path, "not good\nno, not at all\nbad bad bad\n", "reviews.neg")])
    assert len(found) == 7 and found[0] == (("fine", ",", "just", "fine"), "reviews.pos")


def test_several_tables(tmp_path):
    first = saved(tmp_path, "x,y,label\n1.5,2.5,a\n", "first.csv")
    assert examples_of([first, saved(tmp_path, "label;y;x\nb;4.5;3.5\n")]) == [((1.5, 2.5), "a"), ((3.5, 4.5), "b")]
    bare = [saved(tmp_path, "1.5,2.5\n3.5,4.5\n", "up.csv"), saved(tmp_path, "9.5,8.5,7.5\n", "down.csv")]
    assert examples_of(bare) == [((1.5, 2.5), "up"), ((3.5, 4.5), "up"), ((9.5, 8.5, 7.5), "down")]
    for other, message in [("x,y\n1,2\n", "the same columns"), ("x,y,label\n1,2,a\n,2,b\n", "file, line 3: a value")]:
        with pytest.raises(SettingError, match=message):
            examples_of([first, saved(tmp_path, other)])


def test_several_files_train_and_their_names_are_part_of_the_run(lab):
    for name, letters in (("a b.fa", "AC"), ("c.fa", "GT"), ("d.fa", "GT")):
        source = random.Random(letters)
        lab.write(name, "".join(f">s{n}\n{''.join(source.choices(letters, k=9))}\n" for n in range(30)))
    lab.train("task=file", "task.path=[a b.fa,c.fa]")
    rows = list(csv.reader(lab.command("predict", lab.folders()[0], "d.fa").out.splitlines()))
    assert rows[0] == ["line", "name", "label", "p(a b)", "p(c)"] and rows[2][:2] == ["3", "s1"]
    lab.train("task=file", "task.path=[a b.fa,d.fa]")
    assert sorted(result["data"]["classes"][1] for result in lab.results()) == ["c", "d"]


def test_a_file_that_unpacks_past_the_limit_is_not_read_to_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 2**21)
    with pytest.raises(SettingError, match="more than the limit"):
        examples_of(saved(tmp_path, gzip.compress(b"a,b\n" * 2**20) + b"damage"))


def test_gaps_are_refused_dropped_or_filled_from_the_training_rows(tmp_path):
    rows = [[n + 0.5, "", 2 * n, n % 2, "train"] for n in range(20)] + [[1e6, "NaN", 3e6, n, "test"] for n in (0, 1)]
    path = saved(tmp_path, as_csv([["a", "b", "c", "label", "part"], *rows]))
    with pytest.raises(SettingError, match=r"line 2: .*task\.missing=drop or task\.missing=fill"):
        splits_of(path, split="part")
    assert examples_of(path, split="part", missing="drop")[1] == ((1.5, 2), "1")
    sides = subsets_of(splits_of(path, split="part", missing="fill"))
    mean = np.mean([(values[0], values[2]) for values, _ in sides[0]])
    assert [values[1] for side in sides for values, _ in side] == pytest.approx([mean] * 22)


def test_filling_tells_the_blind_side_nothing():
    source, labels = np.random.default_rng(0), np.arange(300) % 2
    rows = np.where(labels[:, None], [0, np.nan, 1, 5, 6], [0, 1, 5, np.nan, 6]) + source.normal(0, 0.1, (300, 5))
    answer = permlab.order_matters(rows, labels, missing="fill", progress=False)
    assert answer.blind_score < 0.6 and answer.aware_score > 0.95


def test_rows_with_no_label_or_no_element_can_be_dropped(tmp_path):
    path = saved(tmp_path, "text,label\na b,x\nb c,#N/A\n,x\nc d,y\n")
    assert examples_of(path, missing="drop") == [(("a", "b"), "x"), (("c", "d"), "y")]


@pytest.mark.parametrize(
    "write",
    [str, json.dumps, lambda row: str(tuple(row)), lambda row: str(np.array(row)), lambda row: repr(np.array(row))],
)
def test_a_list_in_a_cell_is_parsed(tmp_path, write):
    rows = [["a", ";", "b, c", "it's"], ["|", '"', "]", "...", "é"], ["x y", "\\"]]
    assert cells(tmp_path, map(write, rows)) == list(map(tuple, rows))


@pytest.mark.parametrize(
    "write", [str, repr, lambda grid: str([list(step) for step in grid]), lambda grid: str(list(grid))]
)
def test_numpys_printing_is_read(tmp_path, write):
    assert cells(tmp_path, map(write, GRIDS)) == [steps for steps, _ in STEPS]
    assert "Warning" not in notes_of(tmp_path / "file")


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (str(np.arange(2000)), "cut short"),
        ("[1, 2, 3", "cut short"),
        ("[" * 5000 + "]" * 5000, "nested too deeply"),
        ("[1, " * 5000 + "]" * 5000, "nested too deeply"),
        ("[1, [2, [3]]]", "nested too deeply"),
    ],
    ids=range(5),
)
def test_broken_lists(tmp_path, cell, message):
    with pytest.raises(SettingError, match=f"line 3: .*{message}"):
        cells(tmp_path, ["[1, 2]", cell, "[2, 1]"])


def test_an_index_is_left_out_and_a_counter_is_asked_about(tmp_path):
    frame = pd.DataFrame({"a": GRIDS[:, 0, 0], "b": GRIDS[:, 0, 1], "label": LABELS}, index=np.arange(12) ** 2)
    expected = [((a, b), label) for a, b, label in frame.values.tolist()]
    frame.assign(__index_level_0__=frame.index).to_csv(tmp_path / "f")
    frame.rename_axis("sample").to_parquet(tmp_path / "g")
    assert examples_of(tmp_path / "f") == examples_of(tmp_path / "g") == expected
    frame.assign(n=frame.index).to_csv(tmp_path / "f", index=False)
    with pytest.raises(SettingError, match="column 'n' is unlike the others"):
        examples_of(tmp_path / "f")
    assert examples_of(tmp_path / "f", input=["a", "b"]) == expected


def test_errors_and_unsaved_formulas_in_a_sheet(tmp_path):
    book = openpyxl.Workbook()
    for row in [["a", "b", "c", "label"], [1.5, 2, "=A2*2", "x"], [2.5, 1, "=A3*2", "y"], [3.5, 1, 1, "#N/A"]]:
        book.active.append(row)
    book.save(path := tmp_path / "book.xlsx")
    with pytest.raises(SettingError, match="row 2: cell C2 holds a formula with no saved value"):
        examples_of(path)
    with pytest.raises(SettingError, match=r"row 4: the label .* is missing"):
        examples_of(path, input=["a", "b"])
    assert len(examples_of(path, input=["a", "b"], missing="drop")) == 2


def test_stray_quotes_that_join_rows_are_refused_and_a_text_of_several_lines_is_read(tmp_path):
    path = saved(tmp_path, 'text,label\na b,x\n"b c,y\nc d,x\nd e",y\ne f,y\n')
    with pytest.raises(SettingError, match="line 3: a quote here joins 3 lines"):
        examples_of(path)
    letters = 'text,label\n"Dear Ann,\nso long",x\n"well, well\n\nyes",y\na b,x\nb a,y\n'
    assert examples_of(saved(tmp_path, letters))[0] == (("dear", "ann", ",", "so", "long"), "x")
    with pytest.raises(SettingError, match="line 9: the label"):
        examples_of(saved(tmp_path, letters + "a b,\n"))


def test_unicode_forms_of_a_label_are_one_class(tmp_path):
    labels = ["café", unicodedata.normalize("NFD", "café"), "ｃａｆé", "1", "１", "m²", "m2", "ｘ"]
    path = saved(tmp_path, as_csv([["text", "label"], *(["a b", label] for label in labels)]))
    assert [label for _, label in examples_of(path)] == ["café"] * 3 + ["1", "1", "m²", "m2", "ｘ"]


def test_parquet_with_tensors_times_and_class_names(tmp_path):
    features = {"info": {"features": {"label": {"names": ["a", "b"], "_type": "ClassLabel"}}}}
    columns = {
        "x": pyarrow.FixedShapeTensorArray.from_numpy_ndarray(np.concatenate([GRIDS, GRIDS[:1]])),
        "when": pyarrow.array(range(13), pyarrow.timestamp("ns")),
        "label": [0, 1] * 6 + [-1],
    }
    parquet.write_table(pyarrow.table(columns, metadata={"huggingface": json.dumps(features)}), tmp_path / "f")
    assert examples_of(tmp_path / "f", input="x", missing="drop") == STEPS
    with pytest.raises(SettingError, match=r"row 13: the label .* is missing"):
        examples_of(tmp_path / "f", input="x")


def test_ts_as_aeon_writes_it(tmp_path):
    path = saved(tmp_path, "@classLabel true big cat dog\n@data\n1,2:big cat\n3,4:dog\n")
    assert examples_of(path) == [((1, 2), "big cat"), ((3, 4), "dog")]
    assert examples_of(saved(tmp_path, "@classLabel false\n@data\n1,2,3:\n"), next=True) == [((1,), 2), ((1, 2), 3)]


def test_channels_first(tmp_path):
    def read(array, **settings):
        np.savez(tmp_path / "f.npz", x=array, y=LABELS)
        return examples_of(tmp_path / "f.npz", **settings)

    assert read(GRIDS.transpose(0, 2, 1), channels="first") == read(GRIDS) == STEPS
    assert read(GRIDS[:, None, :, 0]) == read(GRIDS[:, :, 0])
    noise = np.random.default_rng(0).normal(size=(12, 6, 40))
    for doubtful in (noise, noise[:, :3]):
        with pytest.raises(SettingError, match=rf"40 steps of {len(doubtful[0])} values.*task\.channels=first"):
            read(doubtful)
        assert len(read(doubtful, channels="last")[0][0]) == len(doubtful[0])
    assert cells(tmp_path, ["[[1.5, 2], [3, 4]]", "[[5, 6, 7], [8, 9, 0]]"])[0] == ((1.5, 3), (2, 4))


@pytest.mark.parametrize("extra", ["# made by me", "```json", "Data:"])
@pytest.mark.parametrize("line", [1, 3])
def test_json_lines_with_other_lines(tmp_path, extra, line):
    lines = [json.dumps({"x": [1, 2], "label": label}) for label in LABELS]
    with pytest.raises(SettingError, match=f"line {line}: it is not JSON.*without a comment or a code fence"):
        examples_of(saved(tmp_path, "\n".join([*lines[: line - 1], extra, *lines[line - 1 :]])))


def timed(form):
    return "id,t,e\n" + "".join(f"{n % 3},{form.format(n + 10)},{'xyz'[n % 2]}\n" for n in range(12))


CONLLU_WORD = "\t_\tX\t_\t_\t0\t_\t_\t_\n"
FUZZED = [
    (FASTA * 3, {"next": True}),
    ("".join(f"a X\n{word} Y\n" + "c Z\n" * (n % 3) + "\n" for n, word in enumerate("bdefgh")), {}),
    ("".join(f"# n = {n}\n1\t{n}{CONLLU_WORD}2\tb{CONLLU_WORD.replace('X', 'Y')}\n" for n in range(6)), {}),
    (as_csv([["x", "label"], *zip(map(str, GRIDS), LABELS, strict=True)]), {}),
    (as_csv([["x", "label"], *((str(["a", ";", label]), label) for label in LABELS)]), {}),
    *(
        (timed(form), {"sequence": "id", "time": "t", "next": True})
        for form in ("2024-01-{}T10:00+01:00", "{}/01/2024 9:05 PM", "{}.5", "{} Jan 2024", "{}:30")
    ),
]
EDITS = st.tuples(st.floats(0, 1), st.integers(0, 9), st.text("\"',;:>/\n\t#_ []().-+e0179aNZ\0é", max_size=4))


@pytest.mark.slow
@settings(max_examples=500)
@given(
    case=st.sampled_from(FUZZED),
    edits=st.lists(EDITS, min_size=1, max_size=3),
    missing=st.sampled_from(["refuse", "drop", "fill"]),
    packed=st.sampled_from([False] * 5 + [True]),
)
def test_fuzzed_files_are_read_or_refused(tmp_path, case, edits, missing, packed):
    data = gzip.compress(case[0].encode(), mtime=0) if packed else case[0].encode()
    for position, cut, new in edits:
        start = int(position * len(data))
        data = data[:start] + new.encode() + data[start + cut :]
    path = saved(tmp_path, data)
    try:
        splits = splits_of(path, missing=missing, **case[1])
    except SettingError as error:
        assert str(path) in str(error) or f"task.missing={missing} does not go" in str(error)
    else:
        assert all(batch.inputs.isfinite().all() and batch.valid.any(1).all() for batch in splits.test)


@pytest.mark.slow
def test_promoters(lab):
    assert lab.command("ask", *sorted(public_data("promoters").glob("*.fa")), "output_dir=out").status == 0
    assert lab.summary()["examples"] == 3839 and lab.summary()["comparisons"][0]["aware"]["score"] >= 0.91


def test_brackets_may_be_the_tokens(tmp_path):
    for texts in (["(((..)))", "((.))", "(" * 300 + "1" + ")" * 300], ["(((1+2)*3)-4)", "((1+2)*3)"]):
        assert cells(tmp_path, texts) == list(map(tuple, texts))
    assert cells(tmp_path, ["[ ] ( )", "[ ( [ ] )"], tokens="categories") == [tuple("[]()"), tuple("[([])")]
    assert cells(tmp_path, ["[Low, None]", "[None, Mid]"]) == [("Low", "None"), ("None", "Mid")]


def test_folders_and_test_files_name_classes(tmp_path):
    paths = {}
    for name in ("pos/a_train.fa", "pos/b.fa", "neg/c_train.fa", "neg/d.fa", "c_test.fa"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        paths[name[:-3].rpartition("/")[2]] = saved(tmp_path, ">x\nAC\n", name)
    assert [label for _, label in examples_of(list(paths.values())[:4])] == ["pos", "pos", "neg", "neg"]
    found = examples_of([paths["a_train"], paths["c_train"]], test_path=paths["c_test"])
    assert [label for _, label in found] == ["a_train", "c_train", "c_train"]
    with pytest.raises(SettingError, match=r"task\.test_path"):
        examples_of([paths["c_train"], paths["c_test"]])
