"""The tasks with a target for each element, against plain Python."""

import json

import pytest
import torch
from files import as_csv, saved, splits_of
from lab import public_data

from permlab import SettingError, data

UNSCORED = -100


def rows_of(task, count=200):
    batch = task.sample(count, torch.Generator().manual_seed(0))
    assert (batch.target[~batch.valid] == UNSCORED).all() and batch.inputs.max() < task.spec.vocab_size
    return [(row[real].tolist(), target[real].tolist()) for row, real, target in zip(*batch, strict=True)]


def test_rank_and_mirror():
    assert all(target == [sum(y < x for y in row) for x in row] for row, target in rows_of(data.Rank(min_length=1)))
    assert all(target == row[::-1] for row, target in rows_of(data.Mirror(min_length=1)))


@pytest.mark.parametrize("answer", ["slots", "fed"])
@pytest.mark.parametrize(("kind", "rule"), [(data.Copy, list), (data.Reverse, reversed), (data.Sort, sorted)])
def test_rewriting(kind, rule, answer):
    for row, target in rows_of(kind(7, 1, answer=answer)):
        size = len(row) // 2
        expected = list(rule(row[:size]))
        assert target == [UNSCORED] * size + expected
        assert row[size:] == [10, *(expected[:-1] if answer == "fed" else [10] * (size - 1))]


@pytest.mark.parametrize("answer", ["slots", "fed"])
def test_addition(answer):
    for row, target in rows_of(data.Addition(30, 1, answer=answer)):
        size = row.index(11)
        total = sum(int("".join(map(str, digits[::-1]))) for digits in (row[:size], row[size + 1 : 2 * size + 1]))
        expected = [*map(int, str(total).zfill(size)[::-1]), 10, UNSCORED][: size + 2]
        assert target == [UNSCORED] * (2 * size + 1) + expected
        assert row[2 * size + 1 :] == [12, *(expected[:-1] if answer == "fed" else [12] * (size + 1))]


@pytest.mark.parametrize("answer", ["slots", "fed"])
def test_recall(answer):
    for row, target in rows_of(data.Recall(14, 1, answer=answer)):
        size = sum(each != UNSCORED for each in target)
        pairs = dict(zip(row[: 2 * size : 2], row[1 : 2 * size : 2], strict=True))
        assert len(pairs) == size and target == [UNSCORED] * 2 * size + [
            pairs.get(x, UNSCORED) for x in row[2 * size :]
        ]
        assert answer == "slots" or row[2 * size + 1 :: 2] == target[2 * size :: 2]


def test_text_is_tested_on_its_last_tenth_and_trained_on_none_of_that(tmp_path):
    text = "".join(chr(0x100 + place) for place in range(1000))
    splits = data.Text(saved(tmp_path, text[:900] + text[:100]), 8).splits(data.DataSettings(batch_size=10))
    (test,), (validation,) = splits.test, splits.validation
    assert test.target[test.valid].tolist() == list(range(2, 101)) and not validation.inputs[validation.valid].any()
    batches = [batch for _, batch in zip(range(40), splits.train(0), strict=False)]
    assert all((batch.target == batch.inputs + 1).all() and batch.inputs.all() for batch in batches)
    assert next(splits.train(25)).inputs.equal(batches[25].inputs)


SENTENCES = [(["The", f"w{n}", "runs", ","][: 2 + n % 3], ["DET", "NOUN", "VERB", "X"][: 2 + n % 3]) for n in range(30)]


def universal(words, tags):
    lines = [
        f"{n}\t{word}\t_\t{tag}\t_\t_\t0\t_\t_\t_" for n, (word, tag) in enumerate(zip(words, tags, strict=True), 1)
    ]
    return "\n".join(["# text = a", "1-2\tab" + "\t_" * 8, *lines, "2.1\tc" + "\t_" * 8])


TAGGED = {
    "conllu": "\n\n".join(universal(*each) for each in SENTENCES),
    "conll": "-DOCSTART- -X- O\n\n"
    + "\n\n".join("\n".join(f"{word} I {tag}" for word, tag in zip(*each, strict=True)) for each in SENTENCES),
    "json": "\n".join(json.dumps({"tokens": words, "labels": tags}) for words, tags in SENTENCES),
    "pandas": as_csv([["tokens", "labels"], *SENTENCES]),
    "spaces": as_csv([["text", "labels"], *(map(" ".join, each) for each in SENTENCES)]),
}


@pytest.mark.parametrize("name", TAGGED)
def test_tagged_files(tmp_path, name):
    found = data.FileTask(saved(tmp_path, TAGGED[name])).read().rows
    assert [found.tokens[code] for code in found.codes[:, 0]] == [x for row, _ in SENTENCES for x in row]
    assert [found.classes[each] for each in found.targets] == [tag for _, tags in SENTENCES for tag in tags]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TAGGED["json"] + '\n{"tokens": ["a", "b"], "labels": ["X"]}', "line 31: it has 2 elements and 1 labels"),
        (TAGGED["conll"] + "\nlonely\n", "line 122: it has 1 field,"),
    ],
    ids=["json", "conll"],
)
def test_broken_tags(tmp_path, text, message):
    with pytest.raises(SettingError, match=message):
        splits_of(saved(tmp_path, text))


def test_atis_is_read_whole():
    found = data.FileTask(public_data("ud_atis/en_atis-ud-train.conllu")).read().rows
    assert (len(found.lengths), len(found.targets)) == (4274, 48655)


@pytest.mark.parametrize(("name", "header"), [("a.tsv", ""), ("a.txt", "peptide\tbinds\n"), ("genes.bio.tsv", "")])
def test_a_table_with_empty_lines_is_not_conll(tmp_path, name, header):
    rows = "".join(f"AC{'GT'[n % 2]}{'ACGT'[n % 4]}\t{'xy'[n % 2]}\n" + "\n" * (n % 10 == 9) for n in range(60))
    found = data.FileTask(saved(tmp_path, header + rows, name), label="binds" if header else 1).read().rows
    assert not found.per_element and len(found.targets) == 60


def test_one_hot_labels_are_not_tags(tmp_path):
    rows = (json.dumps({"x": [n, 1.5, 2], "label": [int(n % 3 == k) for k in range(3)]}) for n in range(30))
    with pytest.raises(SettingError, match="no single value"):
        splits_of(saved(tmp_path, "\n".join(rows)))


def test_withheld_tags_are_refused_beside_unscored_ones(tmp_path):
    files = [
        saved(
            tmp_path, "\n".join([json.dumps({"x": ["a", "b", "c"], "labels": [-100, *tags]})] * 20), tags[0] + ".jsonl"
        )
        for tags in ("XY", "ZZ")
    ]
    with pytest.raises(SettingError, match="withheld"):
        data.FileTask(files[0], test_path=files[1]).read()
