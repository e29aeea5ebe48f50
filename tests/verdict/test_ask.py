"""`permlab ask` and `permlab.order_matters`."""

import itertools
import json
import subprocess
import sys
import warnings

import numpy as np
import pandas
import pytest
from lab import ROOT, public_data, texts_of
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import permlab
from permlab.verdict import Entrant, Rows, tokens
from permlab.verdict.panel import load_panel

CHASES = [ROOT / "examples/data/chases.csv", "task.label=chaser"]


@pytest.mark.slow
def test_the_command_needs_no_torch_and_shows_its_evidence(lab):
    lab.write("a.csv", CHASES[0].read_text().replace(",pet", ",<script>"))
    code = "import sys, permlab.cli as c; c.main(sys.argv[1:]); print(sys.modules.keys() & {'torch', 'lightning'})"
    out = subprocess.check_output([sys.executable, "-c", code, "ask", "a.csv", CHASES[1], "output_dir=out"], text=True)
    summary, page = lab.summary(), (lab.out / "report.html").read_text()
    (comparison,) = summary["comparisons"]
    assert out.endswith("set()\n") and (summary["verdict"], summary["examples"]) == ("helps", 450)
    assert comparison["blind"]["score"] == 0.5 and comparison["interval"][0] < 0.5 == comparison["interval"][1]
    assert list(comparison["ladder"].values()) == [0.5, 0.5, 0.5, 1, 1] and comparison["minimal_pairs"]["count"] == 225
    row, lines = comparison["pattern_rows"][0][0], (lab.folder / "a.csv").read_text().lower().splitlines()
    assert lines[int(row["place"].split()[1]) - 1] == f"{row['text'].replace(' .', '.')},{row['label']}"
    assert "&lt;script&gt;" in page and "<script" not in page and comparison["sentence"] in page


def test_rows_that_all_follow_one_order_gain_exactly_nothing(source, few):
    aisles = source.permutation(10)
    rows = [aisles[np.sort(source.choice(10, 4, replace=False))] for _ in range(300)]
    answer = permlab.order_matters(texts_of(rows), [row[1] % 2 for row in rows], **few)
    assert (answer.verdict, answer.gain) == ("no_gain", 0) and answer.blind_score > 0.9


def test_which_column_a_word_is_in_is_not_order(source, few):
    left, right = source.integers(6, size=(2, 300, 3))
    frame = pandas.DataFrame({"left": texts_of(left), "right": texts_of(right)})
    answer = permlab.order_matters(frame, (left == 0).any(1), **few)
    assert answer.verdict == "no_gain" and answer.blind_score > 0.98


def test_a_numeric_target(source, few):
    series = source.normal(size=(200, 6))
    answer = permlab.order_matters(series, 1000 + 5 * series[:, 0], **few)
    assert answer.verdict == "helps" and answer.aware_score < 0.5 < 3 < answer.blind_score
    assert answer.gain == pytest.approx(answer.blind_score - answer.aware_score) and "mean error" in answer.sentence
    assert permlab.order_matters(series, series.max(1), **few).verdict == "no_gain"


@pytest.mark.slow
@pytest.mark.parametrize("as_numbers", [False, True])
def test_rows_listed_by_a_hidden_rule_gain_nothing(source, as_numbers):
    """Training rows alone cannot rank so many items, and a row's own order gives its cheapest away."""
    prices = source.permutation(300)
    rows = [row[prices[row].argsort()] for row in (source.choice(300, 5, replace=False) for _ in range(250))]
    settings = (
        {"X": [" ".join(map(str, row)) for row in rows], "tokens": "words"} if as_numbers else {"X": texts_of(rows)}
    )
    answer = permlab.order_matters(y=[row[0] > 150 for row in rows], progress=False, **settings)
    assert (answer.verdict, answer.gain, answer.bits) == ("no_gain", 0, 0) and answer.blind_score > 0.75


@pytest.mark.slow
@pytest.mark.parametrize(("end", "length"), [(0, 50), (-1, 50), (0, 500)])
def test_a_property_of_one_rare_word_at_an_end_is_found(source, end, length):
    rows = source.integers(1000, size=(2000, length))
    answer = permlab.order_matters(
        texts_of(rows[:1600]), rows[:1600, end] % 2, test=(texts_of(rows[1600:]), rows[1600:, end] % 2), progress=False
    )
    seen = np.isin(rows[1600:, end], rows[:1600, end]).mean()
    assert answer.verdict == "helps" and answer.aware_score == pytest.approx((1 + seen) / 2, abs=0.04)


def test_test_labels_choose_nothing(source, few):
    rows = source.integers(6, size=(300, 5))
    texts, labels = texts_of(rows), rows[:, 0] < 3
    right, wrong = (
        permlab.order_matters(texts[:200], labels[:200], test=(texts[200:], each), **few)
        for each in (labels[200:], ~labels[200:])
    )
    assert (right.aware_score, wrong.aware_score) == (1, 0) and right.blind_score == pytest.approx(
        1 - wrong.blind_score
    )
    assert (right.verdict, wrong.verdict) == ("helps", "no_gain")


class Watcher(ClassifierMixin, BaseEstimator):
    """Its first column numbers the row. It knows every label, except of rows that it was not trained on."""

    def fit(self, matrix, labels):
        self.known_ = dict(zip(matrix[:, 0].tolist(), labels, strict=True))
        return self

    def predict(self, matrix):
        return [self.known_.get(key, 0) for key in matrix[:, 0].tolist()]


def test_groups_are_never_split(source, few):
    groups = np.repeat(np.arange(40), 5)
    series = np.column_stack([groups + 10.0, source.uniform(0, 1000, 200)])
    by_first = Entrant(
        name="w", estimator=Watcher(), input="numbers", features=[lambda rows, _: rows.values[rows.starts]]
    )
    labels = source.permutation(40)[groups] % 2
    assert permlab.order_matters(series, labels, learners=[by_first], **few).aware_score > 0.95
    assert permlab.order_matters(series, labels, groups, learners=[by_first], **few).aware_score < 0.7


def test_rows_that_were_copied_on_purpose_are_not_learnt_by_heart(source, few):
    texts, labels = texts_of(source.integers(2, size=(50, 24))), source.integers(2, size=50)
    answer = permlab.order_matters(6 * texts, np.tile(labels, 6), **few)
    assert answer.verdict != "helps" and answer.summary["test_groups"] <= 50


def test_a_copy_does_not_merge_the_users_few_groups(source, few):
    series = source.normal(size=(120, 4))
    series[1] = series[0]
    answer = permlab.order_matters(series, series[:, 0] > 0, np.arange(120) % 6, **few)
    assert answer.summary["test_groups"] == 6


def test_a_split_that_degenerates_gives_no_verdict(source, few):
    answer = permlab.order_matters(source.normal(size=(60, 4)), np.arange(60) % 2, np.arange(60) % 3, **few)
    assert (answer.verdict, answer.gain) == (None, None) and "3 independent groups" in answer.sentence


@pytest.mark.slow
def test_the_users_learner_competes_with_its_twin(lab, few):
    rows = list(itertools.product(range(3), repeat=6))
    texts, labels = texts_of(rows), [int(row[1] == row[4]) for row in rows]
    lab.write(
        "rows.csv", "\n".join(["text,label", *(f"{text},{label}" for text, label in zip(texts, labels, strict=True))])
    )
    assert permlab.order_matters(texts, labels, **few).verdict != "helps"
    lab.write("few/panel/boosted.yaml", "_target_: sklearn.ensemble.HistGradientBoostingClassifier\nmax_iter: 30")
    assert lab.command("ask", "rows.csv", "--config-dir=few", "output_dir=out").status == 0
    assert (lab.summary()["verdict"], lab.summary()["comparisons"][0]["aware"]["label"]) == ("helps", "boosted")


def test_a_learner_that_cannot_do_its_part_is_named(source, few):
    rows = source.integers(6, size=(200, 5))
    data = texts_of(rows), rows[:, 0] < 3
    cheat = Entrant(name="cheat", estimator=KNeighborsClassifier(), features=[tokens.ends], sees="bag")
    for learners, message in [
        ([cheat], "cheat should be blind to order"),
        ({"near": KNeighborsRegressor()}, "near does not suit these data"),
        ([KNeighborsClassifier], "give an instance"),
        (KNeighborsClassifier(10**6), "KNeighborsClassifier 1 failed"),
        (KNeighborsClassifier(weights="far"), "The 'weights' parameter"),
    ]:
        with pytest.raises(permlab.SettingError, match=message):
            permlab.order_matters(*data, learners=learners, **few)


def test_a_learners_yaml_is_read_as_hydra_reads_it(lab):
    lab.write("mine/panel/own.yaml", "_target_: sklearn.linear_model.LogisticRegression\nC: 1e-1")
    panel = load_panel(Rows(np.array([2]), np.array([[0], [1]])), True, lab.folder / "mine", None)
    assert {each.estimator.C for each in panel if each.name.startswith("own")} == {0.1}


class Greedy(KNeighborsClassifier):
    def fit(self, X, y):
        return np.empty(2**60, np.uint8)


def test_too_little_memory_is_one_sentence(source, few):
    with pytest.raises(permlab.PermlabError, match=r"too little memory.*task\.recent"):
        permlab.order_matters(source.normal(size=(60, 4)), np.arange(60) % 2, learners=[Greedy()], **few)


@pytest.mark.parametrize(
    ("folder", "message"), [("out", "holds a sweep"), ("out/summary.json/in", "cannot be written")]
)
def test_a_folder_that_cannot_take_the_report_is_refused_before_the_work(lab, folder, message):
    lab.write("out/.sweeps/1.json", "{}")
    lab.write("out/summary.json", "the sweep's")
    outcome = lab.command("ask", *CHASES, f"output_dir={folder}")
    assert outcome.status == 2 and message in outcome.err and "Comparing" not in outcome.text
    assert (lab.out / "summary.json").read_text() == "the sweep's"


class Noisy(KNeighborsClassifier):
    def fit(self, X, y):
        warnings.resetwarnings()  # what scikit-learn's swapping of filters can leave to another thread
        warnings.warn("It did not converge.", stacklevel=1)
        return super().fit(X, y)


def test_the_learners_warnings_stay_out_of_the_output_and_the_callers_still_show(source, few, recwarn):
    rows = source.integers(6, size=(100, 5))
    permlab.order_matters(texts_of(rows), rows[:, 0] < 3, learners=[Noisy()], **few)
    warnings.warn("The caller's own.", stacklevel=1)
    assert [str(each.message) for each in recwarn if each.category is UserWarning] == ["The caller's own."]


def test_a_large_file_is_sampled_and_says_so(source, few, monkeypatch):
    monkeypatch.setattr("permlab.verdict.quick_learners._MAX_ROWS", 100)
    answer = permlab.order_matters(source.normal(size=(300, 4)), np.arange(300) % 2, **few)
    assert answer.examples == 300 and "a random 100 of 300" in str(answer)


@pytest.mark.slow
def test_the_same_seed_gives_the_same_answer(source):
    data = source.normal(size=(60, 5)), np.arange(60) % 2
    first, again = (permlab.order_matters(*data, seed=3, progress=False) for _ in range(2))
    assert (first.interval, first.ladder, first.sentence) == (again.interval, again.ladder, again.sentence)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["pe=rope"], "pe has no effect on the quick learners"),
        (["other.csv"], "other.csv is not a file"),
        (["task.labl=x"], "Did you mean"),
        (["metric=auc"], "Did you mean auroc"),
        (["metric=rmse"], "does not fit these labels, which were read as classes"),
        (["metric=f1", "metrics=[auroc]", "--deep"], "metric= sets metrics itself"),
    ],
)
def test_bad_commands(lab, words, message):
    outcome = lab.command("ask", *CHASES, *words)
    assert outcome.status == 2 and message in outcome.err


def test_withheld_test_labels_are_refused(lab):
    lab.write("test.csv", "sentence,chaser\n" + "".join(f"the cat saw {count} dogs,-1\n" for count in range(9)))
    for command in (["ask", *CHASES], ["train", "task=file", f"task.path={CHASES[0]}", CHASES[1]]):
        outcome = lab.command(*command, "task.test_path=test.csv")
        assert outcome.status and "no training row has a label of the test rows, which are '-1'" in outcome.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "settings", "helps", "blind", "aware"),
    [
        ("blimp/adjunct_island.jsonl", ["task.pair=[sentence_good,sentence_bad]"], True, 0.5, 0.95),
        ("splice/splice.data", ["task.label=0", "task.input=2"], True, 0.5, 0.94),
        ("gunpoint/GunPoint_TRAIN.ts", [], False, 0.93, 0.97),
        ("japanese_vowels/JapaneseVowels_TRAIN.ts", [], False, 0.96, 0.96),
    ],
)
def test_public_data(lab, file, settings, helps, blind, aware):
    test = [f"task.test_path={public_data(file.replace('TRAIN', 'TEST'))}"] * ("TRAIN" in file)
    assert lab.command("ask", public_data(file), *settings, *test).status == 0
    (found,) = json.loads((lab.folder / "outputs/ask/summary.json").read_bytes())["comparisons"]
    assert (
        (found["verdict"] == "helps") == helps and found["blind"]["score"] >= blind and found["aware"]["score"] >= aware
    )
