"""Tokens and honest splits."""

import itertools
import json
import random
from collections import Counter

import numpy as np
import pytest
from files import rows_of, splits_of, subsets_of
from lab import public_data


def write(path, header, rows):
    path.write_text("\n".join(",".join(map(str, row)) for row in [header.split(), *rows]), encoding="utf-8")
    return path


def series(count, start=0):
    return [[start + index + 0.5, index % 7, "rare" if index % 10 == 0 else "common"] for index in range(count)]


def test_splits_are_stratified_and_seeded(tmp_path):
    path = write(tmp_path / "f", "a b label", series(200))
    sides = subsets_of(splits_of(path))
    assert [Counter(label for _, label in side) for side in sides] == [
        {"common": 126, "rare": 14},
        *[{"common": 27, "rare": 3}] * 2,
    ]
    assert sides == subsets_of(splits_of(path)) != subsets_of(splits_of(path, seed=1))
    assert list(map(len, subsets_of(splits_of(path, split=[0.5, 0.2, 0.3])))) == [100, 40, 60]


@pytest.mark.parametrize("seed", range(3))
def test_groups_and_repeats_stay_on_one_side(tmp_path, seed):
    source = random.Random(seed)
    rows = [
        [person + 0.5, source.random(), source.choice("xy"), f"p{person}"] for person in range(30) for _ in range(4)
    ]
    rows += [[*row[:3], f"twin{index}"] for index, row in enumerate(rows[::9])]
    sides = subsets_of(splits_of(write(tmp_path / "f", "a b label who", rows), seed, group="who"))
    people = [{values[0] for values, _ in side} for side in sides]
    assert sum(map(len, people)) == 30 and all(people)
    assert sum(map(len, sides)) == len(rows)


def test_occasional_reorderings_stay_on_one_side(tmp_path):
    rows = [
        [" ".join(order), index % 2]
        for bag in itertools.combinations("abcdefgh", 3)
        for index, order in enumerate(itertools.permutations(bag))
    ]
    bags = [
        {frozenset(words) for words, _ in side}
        for side in subsets_of(splits_of(write(tmp_path / "f", "text label", rows)))
    ]
    assert sum(map(len, bags)) == 56


def test_repeats_that_are_the_norm_do_not_chain_the_groups(tmp_path):
    source = random.Random(0)
    cases = [source.choices("abc", k=4) for _ in range(300)]
    rows = [[" ".join(["s", *case[:end]]), case[end], number] for number, case in enumerate(cases) for end in (1, 2, 3)]
    splits = splits_of(write(tmp_path / "f", "text label case", rows), group="case")
    assert list(map(len, subsets_of(splits))) == pytest.approx([630, 135, 135], abs=6)
    assert np.bincount(splits.test_groups).max() == 3 and "Copies: of 135 test rows" in " ".join(splits.notes)


def test_pairs_stay_together_and_their_tokens_do_not_leak_order(tmp_path):
    rows = [[f"{a.title()} saw {b}.", f"{b.title()} saw {a}."] for a, b in itertools.combinations("abcdefghi", 2)]
    for side in subsets_of(splits_of(write(tmp_path / "f", "good bad", rows), pair=["good", "bad"])):
        good, bad = (sorted(sorted(words) for words, each in side if each == label) for label in ("good", "bad"))
        assert good == bad != []


def test_scaling_comes_from_the_training_rows(tmp_path):
    test_path = write(tmp_path / "test", "label b a", [row[::-1] for row in series(20, 10**6)])
    splits = splits_of(write(tmp_path / "f", "a b label", series(50)), test_path=test_path)
    training, _, test = subsets_of(splits)
    values = np.array([values for values, _ in training])
    assert (splits.spec.input_mean[0], splits.spec.input_scale[0]) == pytest.approx((values.mean(), values.std()))
    assert test == sorted((tuple(row[:2]), row[2]) for row in series(20, 10**6))


def test_a_split_column_and_the_vocabulary_of_its_training_rows(tmp_path):
    rows = [[f"w{index} and w{index + 1}", index % 2, "train"] for index in range(20)]
    rows += [["new and long words", 0, "Test"], ["w0 and w1", 0, "test"]]
    splits = splits_of(write(tmp_path / "f", "text label part", rows), split="part")
    assert ("?", "and", "?", "?") in [words for words, _ in subsets_of(splits)[2]]
    assert (splits.details["rows"], splits.row_counts()["test_rows"], splits.spec.max_length) == (22, 1, 4)
    assert "1 of the 2 test rows" in " ".join(splits.notes) and "longer than any training row: 1" in " ".join(
        splits.notes
    )


def test_text_columns_are_joined_and_scalar_ones_form_steps(tmp_path):
    rows = [[f"{a} {b}", f"{b} {c}", "xy"[a < b]] for a, b, c in itertools.permutations("abcd", 3)]
    assert rows_of(write(tmp_path / "f", "q r label", rows), input=["q", "r"])[0] == (
        ("a", "b", "<sep>", "b", "c"),
        "y",
    )
    cards = [[*hand, sum(hand) % 2] for hand in itertools.product([1, 2], [7, 8, 9], repeat=2)]
    path = write(tmp_path / "g", "s1 r1 s2 r2 label", cards)
    assert rows_of(path, per_step=2)[0] == ((("1", "7"), ("1", "7")), "0")
    assert rows_of(path, input="1:4", tokens="numbers")[0] == ((7.0, 1.0, 7.0), "0")


def test_regression_keeps_the_detail_of_large_targets(tmp_path):
    rows = [[index + 0.5, 1, 1e9 + index / 8] for index in range(40)]
    assert [label for _, label in rows_of(write(tmp_path / "f", "a b label", rows))] == [row[2] for row in rows]


def test_one_long_row_does_not_pad_the_others(tmp_path):
    rows = [[f"a{index} b", index % 2, "train" if index % 4 > 1 else "test"] for index in range(400)] + [
        ["a " * 5000, 0, "test"]
    ]
    splits = splits_of(write(tmp_path / "f", "text label part", rows), split="part")
    assert sum(batch.valid.numel() for batch in splits.test) == 200 * 2 + 5000


def test_blimps_pairs_are_equal_bags():
    test = subsets_of(splits_of(public_data("blimp/adjunct_island.jsonl"), pair=["sentence_good", "sentence_bad"]))[2]
    good, bad = (sorted(sorted(words) for words, each in test if each == label) for label in ("good", "bad"))
    assert good == bad and len(good) == 150


def test_capitals_in_lists_of_words_do_not_leak_order(tmp_path):
    pairs = itertools.permutations(["dog", "cat", "fox", "owl", "bee"], 3)
    rows = [json.dumps({"good": [a.title(), b, c], "bad": [b.title(), a, "x", c]}) for a, b, c in pairs]
    (tmp_path / "f").write_text("\n".join(rows))
    assert splits_of(tmp_path / "f", pair=["good", "bad"]).encoding["vocabulary"] == [
        ["bee", "cat", "dog", "fox", "owl", "x"]
    ]


def test_a_test_file_keeps_its_first_row_and_its_longer_rows(tmp_path):
    test_path = write(tmp_path / "test", "", [[0.5, 1, 2, *row] for row in series(10, 500)])
    splits = splits_of(write(tmp_path / "f", "", series(50)), label=-1, test_path=test_path, split=[0.8, 0.2])
    _, validation, test = subsets_of(splits)
    assert (len(validation), [len(values) for values, _ in test]) == (10, [5] * 10)


def test_doubtful_labels_are_pointed_out(tmp_path):
    notes = " ".join(splits_of(write(tmp_path / "f", "a b label", [*series(50), [1, 2, "Rare"]])).notes)
    assert "'rare' and 'Rare' count as different" in notes and "only once, so check them: 'Rare'" in notes


def test_another_column_in_the_test_file_is_not_a_step(tmp_path):
    test_path = write(tmp_path / "test", "weight a b label", [[70.5, *row] for row in series(10, 500)])
    test = subsets_of(splits_of(write(tmp_path / "f", "a b label", series(50)), test_path=test_path))[2]
    assert [values for values, _ in test] == [tuple(row[:2]) for row in series(10, 500)]


def test_a_word_such_as_target_does_not_make_its_row_the_header(tmp_path):
    rows = [["target" if index == 20 else f"word{index}", index % 2] for index in range(100)]
    assert len(rows_of(write(tmp_path / "f", "", rows), label=1)) == 100
