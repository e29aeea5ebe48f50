"""The shuffle test of models that choose or embed, against models whose bias is known."""

import itertools
import json
import zlib

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics.pairwise import cosine_similarity

from permlab import SettingError, shuffle_test


def questions(count, seed=0, sizes=(4,)):
    """The right option of each is the one that starts with "right"."""
    source = np.random.default_rng(seed)
    rows, labels = [], []
    for number in range(count):
        options = [f"wrong {seed} {number} {index}" for index in range(sizes[number % len(sizes)])]
        labels.append(int(source.integers(len(options))))
        options[labels[-1]] = f"right {seed} {number}"
        rows.append({"question": f"question {number}", "options": options})
    return rows, labels


def right_index(row):
    return next(index for index, option in enumerate(row["options"]) if option.startswith("right"))


def biased(rows):
    """It takes the first option for 30% of the prompts, and otherwise the right one."""
    return [
        0 if np.random.default_rng(zlib.crc32(str(row).encode())).random() < 0.3 else right_index(row) for row in rows
    ]


def choice(model, rows, labels=None, **options):
    return shuffle_test(model, rows, labels, output="choice", field="options", progress=False, **options)


ORACLES = {
    "index": right_index,
    "item": lambda row: row["options"][right_index(row)],
    "scores": lambda row: [float(option.startswith("right")) for option in row["options"]],
}


@pytest.mark.parametrize("batch_size", [None, 7])
@pytest.mark.parametrize("sizes", [(4,), (1, 2, 5)])
@pytest.mark.parametrize("form", ORACLES)
def test_an_oracle_has_no_bias(form, sizes, batch_size):
    rows, labels = questions(60, sizes=sizes)
    test = choice(lambda batch: list(map(ORACLES[form], batch)), rows, labels, batch_size=batch_size)
    assert (test.score, test.shuffled_score, test.loss, test.vote_score, test.consistency) == (1, 1, 0, 1, 1)
    assert test.by_position == pytest.approx([0.25] * 4 if sizes == (4,) else [3 / 8, 2 / 8, 1 / 8, 1 / 8, 1 / 8])
    assert not any(each.bias for each in test.positions) and set(test.accuracy_by_position) == {1} and not test.flips
    assert test.sentence.startswith("The model picks the same item in every rotation")


@pytest.mark.slow
def test_a_known_bias_comes_back_within_its_interval():
    covered, named = np.zeros(3), 0
    for seed in range(60):
        test = choice(biased, *questions(50, seed), batch_size=200)
        first, _, third, _ = test.positions
        truths = [(first.interval, 0.3 + 0.7 / 4), (third.interval, 0.7 / 4), (third.accuracy_interval, 0.7)]
        covered += [low < truth < high for (low, high), truth in truths]
        named += test.sentence.startswith("The model favours the first position")
    assert covered.min() >= 54 and named == 60


@pytest.mark.slow
def test_guessing_is_seldom_called_a_bias():
    source = np.random.default_rng(0)
    tests = [
        choice(lambda batch: source.integers(4, size=len(batch)), *questions(30), batch_size=200) for _ in range(100)
    ]
    assert sum(any(each.bias for each in test.positions) for test in tests) <= 7


def test_the_figures_equal_a_plain_loop_and_no_call_is_repeated(capsys):
    rows, labels = questions(40)
    rows, labels, calls = rows + rows[:5], labels + labels[:5], []
    test = shuffle_test(
        lambda batch: calls.append(str(batch)) or biased(batch), rows, labels, output="choice", field="options"
    )
    assert test.calls == len(calls) == len(set(calls)) == 160 and "160 calls" in capsys.readouterr().err

    turned = [[row | {"options": row["options"][step:] + row["options"][:step]} for step in range(4)] for row in rows]
    picks = np.array(list(map(biased, turned)))
    items = (picks + np.arange(4)) % 4
    votes = np.array([np.bincount(each, minlength=4) for each in items])
    winners = votes == votes.max(1, keepdims=True)
    assert test.by_position == pytest.approx(np.bincount(picks.ravel()) / picks.size)
    assert test.score == pytest.approx(np.mean(picks[:, 0] == labels))
    assert test.shuffled_score == pytest.approx(np.mean(items == np.array(labels)[:, None]))
    assert test.consistency == pytest.approx(np.mean(np.ptp(items, axis=1) == 0))
    assert test.vote_score == pytest.approx(np.mean(winners[range(45), labels] / winners.sum(1)))
    for flip in test.flips:
        assert flip.reordered["options"][biased([flip.reordered])[0]] == flip.new_answer != flip.answer
    assert json.dumps(test.to_dict()) and "Picks by position" in test._repr_html_()


@pytest.mark.parametrize(("max_calls", "batch_size", "rows"), [(30, 1, 7), (3, 8, 6)])
def test_a_budget_is_spent_on_whole_rows(max_calls, batch_size, rows):
    test = choice(biased, *questions(50), max_calls=max_calls, batch_size=batch_size)
    assert test.calls <= max_calls and test.rows == rows and f"{rows} of the 50" in str(test)


def test_a_fixed_option_equal_scores_padding_and_no_pick():
    rows, labels = questions(40)
    test = choice(lambda batch: list(map(right_index, batch)), rows, labels, fixed=[-1])
    assert test.by_position[3] == pytest.approx(np.mean(np.array(labels) == 3)) and not any(
        each.bias for each in test.positions
    )
    assert choice(lambda batch: np.zeros((len(batch), 4)), rows, labels).by_position == [0.25] * 4
    test = choice(lambda batch: [right_index(row) or None for row in batch], rows, labels)
    assert (test.shuffled_score, test.by_position[0]) == (0.75, 0) and "no pick" in str(test)
    scores = np.random.default_rng(0).random((30, 5)) - 2
    real = np.arange(5) < np.arange(30)[:, None] % 3 + 3
    labels = np.where(real, scores, -9).argmax(1)
    assert shuffle_test(lambda x: x, scores * real, labels, output="choice", mask=real).shuffled_score == 1


def never_called(rows):
    raise KeyboardInterrupt  # no handler of the model's errors hides this


ROWS, LABELS = questions(20)
LISTS = [row["options"] for row in ROWS]
TEXTS = [
    " ".join(words)
    for words in itertools.islice(itertools.combinations(["ab", "cd", "ef", "gh", "ij", "kl", "mn", "op"], 5), 30)
]


def scores_of(lists):
    return [ORACLES["scores"]({"options": options}) for options in lists]


def by_position(texts):
    return np.array([[ord(word[0]) - 104.5 for word in text.split()] for text in texts])


@pytest.mark.parametrize(
    ("model", "rows", "labels", "options", "message"),
    [
        (never_called, ROWS, LABELS, {}, "field='options'"),
        (never_called, ROWS, LABELS, {"output": "choice"}, "field='options'"),
        (never_called, ROWS, LABELS, {"field": "option"}, "with that key"),
        (never_called, ROWS, LABELS, {"field": "options"}, 'output="choice"'),
        (never_called, {"options": LISTS}, LABELS, {"field": "options"}, "one dict for each row"),
        (never_called, LISTS, LABELS, {}, 'output="choice"'),
        (scores_of, LISTS, None, {}, 'output="choice"'),
        (scores_of, LISTS, [0] * 20, {}, 'output="choice"'),
        (lambda lists: np.argmax(scores_of(lists), 1), LISTS, [0] * 20, {}, 'output="choice"'),
        (never_called, LISTS, ["ABCD"[label] for label in LABELS], {}, 'output="choice"'),
        (never_called, pd.DataFrame(LISTS).replace(" ", "", regex=True), None, {"output": "choice"}, "field="),
        (lambda lists: np.argsort(scores_of(lists)), LISTS, LABELS, {"output": "choice"}, "rankings"),
        (never_called, TEXTS, None, {"output": "choice"}, "a list of the items"),
        (never_called, LISTS, [4] * 20, {"output": "choice"}, "its y is 4"),
        (never_called, LISTS, ["A"] * 20, {"output": "choice"}, "its y is 'A'"),
        (lambda lists: ["A"], LISTS, LABELS, {"output": "choice"}, "index of its pick"),
        (lambda lists: [4], LISTS, LABELS, {"output": "choice"}, "index of its pick"),
        (lambda lists: [[0.1, 0.2]], LISTS, LABELS, {"output": "choice"}, "a score for each element"),
        (lambda lists: [[0.1, np.nan, 0, 0]], LISTS, LABELS, {"output": "choice"}, "a score for each element"),
        (never_called, LISTS, LABELS, {"output": "choice", "shuffles": 3}, "shuffles="),
        (never_called, LISTS, LABELS, {"output": "choice", "metric": "f1"}, "metric="),
        (never_called, LISTS, LABELS, {"output": "choice", "max_calls": 3}, "raise it"),
        (never_called, LISTS, LABELS, {"output": "chioce"}, "choice"),
        (never_called, LISTS, LABELS, {"output": "classes", "regression": True}, "regression="),
        (by_position, TEXTS, None, {}, 'output="embedding"'),
        (by_position, TEXTS, [0, 1] * 15, {}, 'output="embedding"'),
        (never_called, TEXTS, [0, 1] * 15, {"output": "embedding"}, "y="),
        (lambda texts: np.ones((len(texts), 5, 3)), TEXTS, None, {"output": "embedding"}, "pools them"),
    ],
)
def test_what_is_not_clear_is_asked_about(model, rows, labels, options, message):
    with pytest.raises(SettingError, match=message):
        shuffle_test(model, rows, labels, **options)


def test_embeddings_against_scikit_learn():
    test = shuffle_test(by_position, TEXTS, output="embedding", shuffles=300)
    vectors = by_position(TEXTS)
    every_order = [
        cosine_similarity(vectors, vectors[:, order]).diagonal() for order in itertools.permutations(range(5))
    ]
    assert test.similarity == pytest.approx(np.mean(every_order), abs=0.02)
    assert test.reorderings[1].similarity == pytest.approx(np.mean(every_order[-1]))
    assert test.similarity_between_rows == pytest.approx(cosine_similarity(vectors)[np.triu_indices(30, 1)].mean())
    assert test.sentence.startswith("The model sees order") and "another row" in test._repr_html_()
    assert json.dumps(test.to_dict())


def test_a_bag_of_words_embeds_every_order_alike():
    test = shuffle_test(TfidfVectorizer().fit(TEXTS).transform, [*TEXTS, "unknown words"], output="embedding")
    assert (test.similarity, test.changed) == (1, 0) and test.sentence.startswith("The model does not see order")


def test_an_embedders_own_noise_is_not_taken_for_order():
    source, embed = np.random.default_rng(0), TfidfVectorizer().fit(TEXTS).transform
    test = shuffle_test(
        lambda texts: embed(texts).toarray() + source.normal(0, 0.02, (len(texts), 8)), TEXTS, output="embedding"
    )
    assert test.is_steady is False and "vary by themselves" in test.sentence


def test_equal_options_a_zero_a_frame_and_padded_scores():
    rows = [["yes", "yes", f"no {number}", "maybe"] for number in range(20)]
    test = shuffle_test(lambda batch: [row.index("yes") for row in batch], rows, [1] * 20, output="choice")
    assert (test.shuffled_score, test.vote_score, test.consistency, test.by_position) == (1, 1, 1, [0.25] * 4)
    rows = [[number + 1, number + 5, number + 2, 0] for number in range(20)]
    assert shuffle_test(lambda batch: np.argmin(batch, 1), rows, [3] * 20, output="choice").shuffled_score == 1
    test = choice(lambda batch: [[*ORACLES["scores"](row), -np.inf] for row in batch], pd.DataFrame(ROWS), LABELS)
    assert test.shuffled_score == 1
    test = choice(lambda batch: [right_index(row) if row["question"] < "question 1" else None for row in batch], ROWS)
    assert test.consistency == 1 / 20 and "no pick" in test.sentence


def test_numbers_that_print_alike_are_different_options():
    rows = [[1e6 + number + step / 10 for step in range(4)] for number in range(20)]
    test = shuffle_test(lambda batch: [0], rows, [3] * 20, output="choice")
    assert (test.by_position, test.score, test.shuffled_score) == ([1, 0, 0, 0], 0, 0.25)
