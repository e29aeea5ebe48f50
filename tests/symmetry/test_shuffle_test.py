"""The shuffle test against models whose reliance on order is known."""

import itertools
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import softmax
from sklearn import metrics
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

from permlab import Adapter, SettingError, shuffle_test
from permlab.symmetry.shuffle.runner import draw_orders

ROWS = np.random.default_rng(0).permuted(np.tile(np.arange(1, 9), (200, 1)), axis=1)
RISES = ROWS[:, 0] < ROWS[:, -1]
TEXTS = [" ".join(map(str, row)) for row in ROWS]
FORMS = {
    "array": (ROWS, np.ndarray, lambda rows: rows),
    "tensor": (torch.tensor(ROWS), torch.Tensor, lambda rows: rows.numpy()),
    "lists": (ROWS.tolist(), list, np.array),
    "frame": (pd.DataFrame(ROWS), pd.DataFrame, np.array),
    "dict": ({"x": ROWS, "other": ROWS[:, 0]}, dict, lambda rows: rows["x"]),
    "texts": (TEXTS, list, None),
    "array of texts": (np.array(TEXTS), np.ndarray, None),
    "series": (pd.Series(TEXTS, index=range(300, 100, -1)), pd.Series, None),
    "column": (pd.DataFrame({"text": TEXTS}), pd.DataFrame, lambda rows: numbers(rows["text"])),
}


def numbers(texts):
    return np.array([text.split() for text in texts], int)


def rises(rows):
    return rows[:, 0] < rows[:, -1]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_figures(form):
    rows, kind, to_array = FORMS[form]

    def predict(batch):
        assert type(batch) is kind
        return rises((to_array or numbers)(batch))

    test, expected = shuffle_test(predict, rows, RISES), shuffle_test(rises, ROWS, RISES)
    assert test.reorderings == expected.reorderings and test.calls < 110
    assert test.score == 1 and test.interval[0] < 0.5 < test.interval[1] < 0.56
    assert test.reorderings[1].score == 0 and test.changed == pytest.approx(1 - test.shuffled_score)
    assert json.dumps(test.to_dict())


def test_flips_are_real_and_small():
    test = shuffle_test(rises, ROWS)
    assert test.score is test.interval is None and [flip.row for flip in test.flips] == list(range(200))
    for flip in test.flips:
        assert np.array_equal(flip.reordered, ROWS[flip.row][flip.permutation])
        assert rises(flip.reordered[None])[0] == flip.new_answer != flip.answer == RISES[flip.row]
    assert np.mean([(np.array(flip.permutation) != np.arange(8)).sum() for flip in test.flips]) < 2.1


@pytest.mark.slow
def test_the_interval_covers_the_true_drop():
    covered = 0
    for seed in range(100):
        source = np.random.default_rng(seed)
        rows = source.random((40, 3))
        low, high = shuffle_test(rises, rows, rises(rows) ^ (source.random(40) < 0.2), seed).interval
        covered += low < 0.3 < high
    assert covered >= 92


def test_copies_in_a_group_do_not_narrow_the_interval():
    rows, labels = np.repeat(ROWS[:10], 20, 0), np.repeat(RISES[:10] ^ (np.arange(10) < 3), 20)
    alone, grouped = (
        np.ptp(shuffle_test(rises, rows, labels, groups=each).interval) for each in (None, rows @ ROWS[0])
    )
    assert grouped > 3 * alone


@pytest.mark.parametrize("limit", [1, 2, 4])
def test_near_shuffles_move_elements_as_far_as_they_say(limit):
    order = draw_orders(np.zeros(5000, int), 1, [limit], np.random.default_rng(0))[-1]
    assert np.abs(order - np.arange(5000)).max() == limit


@pytest.mark.parametrize("method", [None, "predict_proba", "decision_function"])
def test_a_bag_of_words_loses_exactly_nothing(method):
    texts = [" ".join(f"w{each}" for each in row[:5]) for row in ROWS]
    labels = np.where((ROWS[:, :4] == 1).any(1), "yes", "no")
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts, labels)
    test = shuffle_test(getattr(model, method) if method else model, texts, labels)
    assert test.score == test.shuffled_score == model.score(texts, labels) and (test.loss, test.flips) == (0, [])


class Tied(torch.nn.Module):
    """Its two scores differ only in how they are rounded."""

    def forward(self, x):
        x = torch.nn.functional.dropout(x, 0.5, self.training)
        return torch.stack([sum(x.unbind(1)), sum(x.flip(1).unbind(1))], 1)


def test_rounding_flips_nothing_and_a_module_keeps_its_mode():
    model = Tied()
    assert not shuffle_test(model, torch.rand(100, 20), torch.randint(2, (100,))).flips and model.training
    assert not shuffle_test(lambda x: model.eval()(x)[:, 0], torch.rand(100, 20)).flips


def test_regression():
    rows = np.random.default_rng(0).random((400, 2))
    test = shuffle_test(lambda x: x[:, :1], rows, rows[:, 0])
    assert (test.metric, test.score) == ("MAE", 0) and test.interval[0] < 1 / 6 < test.interval[1]
    assert test.reorderings[1].loss == pytest.approx(np.abs(rows[:, 0] - rows[:, 1]).mean())


@pytest.mark.parametrize(
    ("predict", "labels", "options"),
    [
        (lambda x: 0.2 + 0.6 * rises(x), RISES, {}),
        (lambda x: 0.2 + 0.6 * rises(x), RISES + 1, {}),
        (lambda x: 1.2 * rises(x) - 0.1 * (x[:, 1] > 4) + 0.05, RISES * 1, {}),
        (lambda x: np.where(rises(x), "Yes", "no"), np.where(RISES, "yes", "no"), {}),
        (lambda x: (x[:, -1] - x[:, 0]) / 3, RISES * 2 - 1, {}),
        (lambda x: x[:, [0, -1]] / 3, RISES * 1, {}),
        (lambda x: x[:, [0, -1]] / 3, np.where(RISES, "a", "b"), {"classes": ["b", "a"]}),
        (lambda x: [{"label": "UP" if up else "DOWN"} for up in rises(x)], np.where(RISES, "up", "down"), {}),
        (lambda x: np.where(rises(x), "up", "down"), RISES * 1, {"classes": ["down", "up"]}),
    ],
)
def test_ways_to_answer(predict, labels, options):
    test = shuffle_test(predict, ROWS, labels, **options)
    assert (test.score, test.shuffled_score) == (1, shuffle_test(rises, ROWS, RISES).shuffled_score)


REAL = np.arange(8) < np.arange(200)[:, None] % 6 + 3


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (ROWS * REAL, {}),
        ((ROWS * REAL).tolist(), {}),
        (np.where(REAL, ROWS, np.nan), {}),
        (np.where(REAL, ROWS, 99), {"pad": 99}),
        (ROWS, {"mask": REAL}),
        (ROWS, {"mask": REAL.sum(1)}),
        ({"x": ROWS, "attention_mask": REAL}, {}),
        ({"x": ROWS, "src_key_padding_mask": ~REAL}, {}),
        ({"x": ROWS, "lengths": REAL.sum(1)}, {}),
    ],
)
def test_padding_stays(rows, options):
    test = shuffle_test(lambda batch: np.array(batch["x"] if type(batch) is dict else batch)[:, 0], rows, **options)
    assert len(test.flips) > 190
    assert all(np.array_equal(REAL[flip.row], REAL[flip.row][flip.permutation]) for flip in test.flips)


@pytest.mark.parametrize("lengths", [np.full(200, 5), np.where(np.arange(200) < 14, 4, 8)])
def test_padding_that_is_even_rare_or_also_a_value(lengths):
    rows = ROWS * (np.arange(8) < lengths[:, None])
    rows[50, 1] = 0
    assert not shuffle_test(lambda x: np.flip(x > 0, 1).argmax(1), np.delete(rows, 50, 0)).flips
    assert len(shuffle_test(lambda x: np.flip(x > 0, 1).argmax(1), rows).flips) <= 1


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("values", [2, 5, 20])
def test_sorted_and_random_rows_do_not_look_padded(seed, values):
    rows = np.random.default_rng(seed).integers(values, size=(30 * (seed + 1), 10))
    rows[::2].sort(1)
    assert "padding" not in shuffle_test(rises, rows, shuffles=1, max_calls=2).moved


def test_flags_of_the_elements_move_with_them():
    rows = {"x": ROWS, "charged_mask": ROWS % 2 == 0, "positions": ROWS / 3}
    assert not shuffle_test(lambda x: (x["x"] * x["charged_mask"] * x["positions"]).sum(1), rows).flips


def test_large_whole_numbers_are_exact_and_scaled_float32_is_not():
    assert len(shuffle_test(lambda x: x[:, 0] + 200_000.0, ROWS).flips) == 200
    assert not shuffle_test(lambda x: np.float64(12.3) * sum((x / 7).astype("float32").T ** 2), ROWS[:, :5]).flips


def test_an_estimator_says_that_it_is_a_regressor():
    assert shuffle_test(DecisionTreeRegressor().fit(ROWS, ROWS[:, 0]), ROWS, ROWS[:, 0]).metric == "MAE"


@pytest.mark.parametrize("rows", [ROWS / 2, (ROWS / 2).tolist(), pd.DataFrame(ROWS / 2)])
def test_a_module_gets_tensors(rows):
    assert shuffle_test(torch.nn.Linear(8, 2), rows, RISES).rows == 200


def test_what_is_fixed_stays():
    assert not shuffle_test(rises, ROWS, fixed=[0, -1]).flips
    assert not shuffle_test(lambda x: x[:, 0].sum(1), ROWS.reshape(100, 2, 8), axes=2).flips
    assert not shuffle_test(lambda texts: [text.index("  ") for text in texts], ["a b  c", "d  e f"]).flips
    assert shuffle_test(lambda texts: [text[0] for text in texts], ["ACGT"], tokens="chars").flips


def test_a_budget_takes_a_sample():
    test = shuffle_test(rises, ROWS, RISES, max_calls=10)
    assert test.calls <= 10 and 30 < test.rows < 60 and max(flip.row for flip in test.flips) > 150
    assert f"{test.rows} of the 200" in str(test)


def test_a_model_that_guesses_is_called_unsteady():
    source = np.random.default_rng(0)
    assert "by itself" in shuffle_test(lambda x: source.integers(2, size=len(x)), ROWS, RISES).sentence


@pytest.mark.parametrize(
    ("predict", "rows", "labels", "message"),
    [
        (rises, ROWS, RISES[1:], "y has the shape"),
        (rises, ROWS, [None, *RISES[1:]], "row 0"),
        (rises, ROWS, np.where(RISES, "a", "b"), "none could be right"),
        (lambda x: x / 2, ROWS, np.where(RISES, "a", "b"), "classes="),
        (lambda x: x[:3, 0], ROWS, None, "for 64 rows"),
        (lambda x: x[:, 0] * np.nan, ROWS, None, "NaN"),
        (lambda x: x.missing, ROWS, None, "predict raised AttributeError"),
        (rises, np.where(REAL, ROWS, 99), None, "pad=99"),
        (rises, ["ACGT", "AAC"], None, "chars"),
        (rises, ["a b", None], None, "Row 1"),
        (rises, [], None, "no rows"),
        (rises, np.ones((9, 3, 20)), None, "axes=2"),
        (rises, pd.DataFrame({"a": TEXTS, "b": TEXTS}), None, "one column of texts"),
        (lambda x: np.eye(3)[rises(x) * 1], ROWS, RISES + 1, "classes="),
        (3, ROWS, None, "pass a function"),
    ],
)
def test_refusals(predict, rows, labels, message):
    with pytest.raises(SettingError, match=message):
        shuffle_test(predict, rows, labels)


def test_the_page_escapes_rows(tmp_path):
    test = shuffle_test(lambda texts: [text.split()[0] for text in texts], ["<b> a c"])
    for page in (test._repr_html_(), test.save(tmp_path / "new" / "page.html").read_text()):
        assert "<mark>&lt;b&gt;</mark>" in page and "<b> a" not in page and "&lt;lambda&gt;" in page


def test_the_page_names_the_model_and_marks_what_moved_and_draws_no_false_zero():
    def far_apart(texts):
        return [
            int(text.split()[1]) % 2 != int(text.split()[4]) % 2 and text.split()[1] < text.split()[4] for text in texts
        ]

    test = shuffle_test(far_apart, TEXTS, far_apart(TEXTS))
    page, flip = test._repr_html_(), next(flip for flip in test.flips[:5] if "swapping" in flip.change)
    words = [
        f"<mark>{word}</mark>" if word != new else word
        for word, new in zip(flip.original.split(), flip.reordered.split(), strict=True)
    ]
    assert "far_apart" in page and " ".join(words) in page
    assert {first for first, _, _ in test.where} == {1, 4}

    def by_halves(rows):
        return rows[:, :3].max(1) < rows[:, -3:].min(1)

    rows = np.tile(np.arange(16), (30, 1)) + 1
    test = shuffle_test(by_halves, rows, by_halves(rows))
    assert (
        test.loss > 0.5 and "did not change the score" in test._repr_html_() and test._repr_html_().count("<img") == 1
    )


def test_labels_as_a_list_of_tensors_on_another_device():
    class Elsewhere(torch.Tensor):
        def __array__(self, *arguments, **keywords):
            raise TypeError("Use Tensor.cpu() first.")

        def cpu(self):
            return self.as_subclass(torch.Tensor)

    labels = [torch.tensor(int(label)).as_subclass(Elsewhere) for label in RISES]
    assert shuffle_test(rises, ROWS, labels, groups=labels[::-1]).score == 1


def test_it_needs_neither_torch_nor_lightning():
    code = "import permlab, sys; permlab.shuffle_test(lambda x: list(map(len, x)), ['a b'] * 9, [3] * 9); "
    subprocess.run([sys.executable, "-c", code + "assert not {'torch', 'lightning'} & {*sys.modules}"], check=True)


def probabilities(rows):
    """Of three classes, by the first two positions."""
    return softmax(np.column_stack([rows[:, 0], rows[:, 1], rows.mean(1)]) / 2, 1)


DRAWN = np.array([np.random.default_rng(row).choice(3, p=each) for row, each in enumerate(probabilities(ROWS))])
REFERENCES = {
    "accuracy": lambda y, found: metrics.accuracy_score(y, found.argmax(1)),
    "balanced_accuracy": lambda y, found: metrics.balanced_accuracy_score(y, found.argmax(1)),
    "f1": lambda y, found: metrics.f1_score(y, found.argmax(1), average="macro"),
    "auroc": lambda y, found: metrics.roc_auc_score(y, found, multi_class="ovr"),
    "rmse": lambda y, found: metrics.root_mean_squared_error(y, found[:, 0]),
}


@pytest.mark.parametrize("metric", REFERENCES)
def test_metrics_against_scikit_learn(metric):
    test = shuffle_test(
        lambda x: probabilities(x)[:, 0] if metric == "rmse" else probabilities(x), ROWS, DRAWN, metric=metric
    )
    assert test.score == pytest.approx(REFERENCES[metric](DRAWN, probabilities(ROWS)))
    assert test.reorderings[1].score == pytest.approx(REFERENCES[metric](DRAWN, probabilities(ROWS[:, ::-1])))
    assert test.interval[0] < test.loss < test.interval[1] and (test.bits is None) == (metric == "rmse")


@pytest.mark.parametrize("form", [lambda found: found, np.log])
def test_bits_and_where_shuffling_costs_them(form):
    test = shuffle_test(lambda x: form(probabilities(x)), ROWS, DRAWN, shuffles=200)
    others = [ROWS[:, [one, other, *{*range(8)} - {one, other}]] for one, other in itertools.permutations(range(8), 2)]
    rise = np.mean([metrics.log_loss(DRAWN, probabilities(each)) for each in others]) - metrics.log_loss(
        DRAWN, probabilities(ROWS)
    )
    assert test.bits == pytest.approx(rise / np.log(2), rel=0.03) and 0 < test.bits_interval[0] < test.bits
    assert {stretch[:2] for stretch in test.where} == {(0, 0), (1, 1)}
    assert "position 1:" in str(test) and "<b>1</b>" in test._repr_html_() and json.dumps(test.to_dict())


@pytest.mark.parametrize("columns", [1, 2])
def test_probabilities_that_move_and_never_pass_a_half(columns):
    def risk(rows):
        high = np.where(rises(rows), 0.3, 0.05)
        return high if columns == 1 else np.column_stack([1 - high, high])

    labels = np.random.default_rng(0).random(200) < np.where(RISES, 0.3, 0.05)
    test = shuffle_test(risk, ROWS, labels)
    assert (test.loss, test.flips) == (0, []) and "probabilities move" in test.sentence and "AUROC goes" in str(test)
    ranked = shuffle_test(risk, ROWS, labels, metric="auroc")
    assert ranked.score > 0.7 and ranked.shuffled_score == pytest.approx(0.5, abs=0.06) and ranked.interval[0] > 0
    assert "probabilities move" not in shuffle_test(lambda x: risk(np.sort(x)), ROWS, labels).sentence


def test_a_decision_is_cut_at_zero_and_an_estimator_keeps_its_own_choice():
    model = LogisticRegression(C=1e-4).fit(ROWS, ROWS[:, 0] > 3)
    decisions = model.decision_function(ROWS)
    assert 0 < decisions.min() < 0.5 < decisions.max() < 1
    for predict, options in [(model.decision_function, {}), (lambda x: model.decision_function(x), {"threshold": 0})]:
        test = shuffle_test(predict, ROWS, ROWS[:, 0] > 3, **options)
        assert (test.score, test.flips, test.bits) == (model.score(ROWS, ROWS[:, 0] > 3), [], None)
    strict = FixedThresholdClassifier(LogisticRegression(C=0.01), threshold=0.8).fit(ROWS, RISES)
    assert shuffle_test(strict, ROWS, RISES).score == strict.score(ROWS, RISES) < 0.9


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (RISES, {"metric": "auroc"}, "a score for each class"),
        (RISES, {"metric": "aurock"}, "Did you mean auroc"),
        (None, {"metric": "f1"}, "needs the right answers"),
        (RISES, {"metric": "mae", "regression": False}, "set regression=true"),
        (RISES, {"threshold": 0.3}, "one score a row"),
        (RISES, {"reorder": lambda row, order: row[order], "length": 8}, "a list of the rows"),
    ],
)
def test_options_are_obeyed_or_refused(labels, options, message):
    with pytest.raises(SettingError, match=message):
        shuffle_test(rises, ROWS, labels, **options)


@pytest.mark.parametrize("classes", [3, 4])
def test_scores_for_pairs_of_classes_are_not_taken_for_those_of_classes(classes):
    labels = ROWS[:, :classes].argmax(1)
    model = make_pipeline(SVC(decision_function_shape="ovo")).fit(ROWS, labels)
    assert shuffle_test(model, ROWS, labels).score == model.score(ROWS, labels)
    with pytest.raises(SettingError, match="a score for each class"):
        shuffle_test(model, ROWS, labels, metric="auroc")


def test_log_probabilities_of_minus_infinity_keep_their_flips():
    def log_probabilities(rows):
        certain = np.where(rises(rows)[:, None], [-np.inf, 0], [0, -np.inf])
        return np.where(rows[:, 1:2] == 1, np.log([0.4, 0.6]), certain)

    expected = shuffle_test(lambda x: np.exp(log_probabilities(x)), ROWS, RISES).loss
    assert shuffle_test(log_probabilities, ROWS, RISES).loss == expected > 0.3


def test_outputs_and_labels_that_do_not_say_what_they_are():
    assert shuffle_test(lambda x: {"confidence": x[:, 0] / 9, "label": rises(x)}, ROWS, RISES).score == 1
    with pytest.raises(SettingError, match="the one to test"):
        shuffle_test(lambda x: {"confidence": x[:, 0] / 9, "answer": rises(x)}, ROWS, RISES)
    for model in (lambda x: rises(x) * 1, LogisticRegression().fit(ROWS, RISES * 1)):
        with pytest.raises(SettingError, match="same labels"):
            shuffle_test(model, ROWS, RISES * 2 - 1)
    with pytest.raises(SettingError, match="pad=0"):
        shuffle_test(rises, np.sort(ROWS)[:, ::-1] * REAL, RISES)


def test_classes_name_the_indices_that_a_model_returns_even_if_they_are_numbers():
    test = shuffle_test(lambda x: rises(x) * 1, ROWS, RISES + 1, classes=[1, 2])
    assert (test.score, test.shuffled_score) == (1, shuffle_test(rises, ROWS, RISES).shuffled_score)
    assert shuffle_test(lambda x: np.full(len(x), 2), ROWS, [3] * 200, classes=[1, 2, 3]).score == 0


def test_labels_that_differ_only_in_case_stay_apart():
    labels = np.where(RISES, "a", "A")
    test = shuffle_test(lambda x: np.where(rises(x), "a", "A"), ROWS, labels)
    assert test.score == 1 and test.loss > 0.4


def test_rounding_flips_nothing_in_a_list_of_bfloat16_outputs():
    rows = (1 + torch.rand(50, 3, generator=torch.Generator().manual_seed(0))).bfloat16()
    assert not shuffle_test(lambda x: [sum(row) for row in x], rows).flips


def test_an_adapter_is_read_by_what_it_says_at_the_time_of_the_call():
    X = np.random.default_rng(0).normal(size=(20, 6))
    adapter = Adapter(lambda x: np.round(x[:, 0] * 10))
    assert shuffle_test(adapter, X).output == "classes"
    adapter.gives = "amounts"
    assert shuffle_test(adapter, X).output == "value"


@pytest.mark.parametrize("mask", [np.full(20, 2.5), np.ones(20, bool)])
def test_a_mask_with_one_value_for_each_row_must_hold_lengths(mask):
    with pytest.raises(SettingError, match="mask= must have the shape"):
        shuffle_test(lambda x: x[:, 0], np.random.default_rng(0).normal(size=(20, 6)), mask=mask)


def test_an_adapter_of_something_that_cannot_be_called_says_so():
    with pytest.raises(SettingError, match="not a callable"):
        shuffle_test(Adapter(3), {"x": np.random.default_rng(0).normal(size=(20, 6))})
