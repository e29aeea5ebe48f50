"""Each sentence under Findings against the numbers that it speaks of."""

import itertools
import math
import re

import pytest
from reports import report, result

SEEING = {"symmetry": {"group": "trivial"}, "ceiling": 1.0, "chance": 0.5}
CAPPED = {"symmetry": {"group": "all", "architectural": True, "ceiling_informative": True}, "chance": 0.5}


def findings(lab):
    report(lab)
    return " ".join(lab.summary()["findings"])


@pytest.mark.parametrize(
    ("scores", "sentence"),
    [
        ([0.9, 0.7, 0.6], "the best mean accuracy is 0.900 (pe=a)."),
        ([0.9, 0.895, 0.6], "2 of 3 setups tie for the best accuracy, 0.895 to 0.900 (pe=a; pe=b)."),
        ([0.9, 0.9], "both setups tie, and the accuracy is 0.900."),
        ([0.52, 0.3], "no setup is clearly better than chance (0.500): the accuracy is 0.300 to 0.520."),
        ([0.51], "the accuracy is 0.510, which is not clearly better than chance (0.500)."),
    ],
)
def test_ties_and_chance_at_each_length(lab, scores, sentence):
    for name, score in zip("abc", scores, strict=False):
        result(
            lab,
            name,
            score,
            pe=name,
            metrics={"test/accuracy": score, "test/accuracy@20": score},
            chance_by_length={"20": 0.5},
            **SEEING,
        )
    assert f"On sorted, {sentence} At length 20, {sentence}" in findings(lab)


@pytest.mark.parametrize(
    ("errors", "words"),
    [([2.0, 2.01], "both setups tie"), ([2.0, 1.0], "best mean MAE is 1.000 (pe=b)"), ([9.9, 12], "no setup")],
)
def test_errors(lab, errors, words):
    for name, error in zip("ab", errors, strict=True):
        result(lab, name, None, pe=name, metrics={"test/mae": error}, chance=10.0, ceiling=None)
    assert words in findings(lab) and "Lower is better" in report(lab)[1]


@pytest.mark.parametrize("score", [0.495, 0.99])
def test_only_a_good_score_hides_blindness(lab, score):
    result(lab, "a", 0.5, **CAPPED)
    result(lab, "b", score, pe="alibi", **SEEING | {"symmetry": {"group": "reversal"}})
    assert ("among the best" in findings(lab)) == (score > 0.9) and "above 0.500" in findings(lab)


def test_a_further_length_has_its_own_chance(lab):
    lab.train("-m", "task=max_value", "task.test_lengths=[60]", "pe=none,rope", "data.length_rows=2000")
    # The largest of n uniform values lies about 100 ln 2 / n from its median.
    assert lab.results()[0]["chance_by_length"]["60"] == pytest.approx(100 * math.log(2) / 60, rel=0.12)
    assert "At length 60, no setup is clearly better than chance (1." in findings(lab)
    assert "so the ranks there mean little" in report(lab)[0]


def test_a_loose_ceiling_that_is_reached_is_said(lab):
    result(lab, "a", 0.745, **SEEING | {"ceiling": 0.745})
    assert "tie with their ceiling" in findings(lab) and "blind" not in findings(lab)


def test_identical_rows_with_different_labels_are_not_blamed_on_blindness(lab):
    """Each order of a bag has the same labels, three of one kind and one of the other."""
    lines = [
        f"{' '.join(row)},{('a' in row) != (copy == 0)},{split}"
        for split in ("train", "validation", "test")
        for row in itertools.permutations("abcd", 2)
        for copy in range(4)
    ]
    lab.write("a.csv", "\n".join(["text,label,part", *lines]))
    settings = ["task=file", "task.path=a.csv", "task.split=part", "task.input=text", "task.label=label"]
    lab.train(*settings, "+task._natural_repeats_=true")
    (run,) = lab.results()
    assert run["ceiling"] == run["symmetry"]["ceiling_seeing_all"] == 0.75 and run["symmetry"]["ceiling_informative"]
    assert "costs nothing" in run["symmetry"]["reading"] and "red frame" not in report(lab)[1]
    assert "no setup can pass 0.750" in findings(lab) and "cannot tell apart" not in findings(lab)


def test_a_cap_on_elements_speaks_of_elements(lab):
    result(lab, "a", None, metrics={"test/accuracy": 0.5, "test/exact_match": 0.1}, **CAPPED)
    assert "some elements of the test rows whose labels differ" in findings(lab)


def test_a_constant_answer_does_not_tie_with_a_perfect_one(lab):
    for name, score in (("a", 0.992), ("b", 1.0)):
        result(lab, name, score, pe=name, **SEEING | {"chance": 0.992})
    assert "the best mean accuracy is 1.000 (pe=b)" in findings(lab)


def test_a_test_length_that_ends_the_training_lengths_has_its_own_chance(lab):
    metrics, config = {"test/mae": 1.0, "test/mae@10": 2.0}, {"task": {"length": 10, "min_length": 1}}
    result(lab, "a", None, metrics=metrics, config=config, chance=14.0, chance_by_length={"10": 6.0}, ceiling=None)
    assert "Chance is 6.000 at length 10, 14.000 at training length 1 to 10." in report(lab)[1]
    assert "Test MAE on sorted" in (lab.out / "exports/sorted-grid.tex").read_text()


def test_a_perfect_score_on_skewed_classes_is_not_chance(lab):
    result(lab, "a", 1.0, **SEEING | {"chance": 0.98})
    assert "chance" not in findings(lab)


def test_failed_runs_and_missing_lengths_are_said(lab):
    result(lab, "a", 0.9, pe="learned", metrics={"test/accuracy": 0.9, "test/accuracy@20": None}, **SEEING)
    result(lab, "b", None, pe="rope", status="failed", error="It broke.", metrics={})
    assert (
        "no score at length 20" in findings(lab) and "One run failed" in findings(lab) and "best" not in findings(lab)
    )


def test_an_undecided_audit_of_an_old_run_gives_no_ceiling(lab):
    result(lab, "a", 0.5, **CAPPED | {"symmetry": CAPPED["symmetry"] | {"decided": False}})
    assert "lift accuracy" not in findings(lab) and lab.summary()["cells"][0]["ceiling"] is None


def test_ranks_at_each_length(lab):
    config = {"task": {"length": 10}}
    for name, (usual, far) in {"a": (0.9, 0.6), "b": (0.9, 0.7), "c": (0.8, None)}.items():
        result(lab, name, usual, pe=name, metrics={"test/accuracy": usual, "test/accuracy@20": far}, config=config)
    report(lab)
    table = (lab.out / "exports/sorted-lengths.tex").read_text()
    assert "training length 10 & length 20" in table and re.findall(r"#(\d)|n/a", table) == [
        "1",
        "2",
        "1",
        "1",
        "3",
        "",
    ]


def test_an_error_is_not_read_as_an_accuracy(lab):
    result(lab, "a", None, metrics={"test/mae": 0.2}, chance=14.0, ceiling=None)
    assert findings(lab) == "On sorted, the MAE is 0.200."


def test_small_scores_are_judged_on_their_own_scale(lab):
    for name, score in (("a", 0.049), ("b", 0.056)):
        result(lab, name, None, pe=name, metrics={"test/ndcg": score, "test/mrr": 0.1}, chance=0.01, ceiling=None)
    assert findings(lab) == "On sorted, the best mean NDCG@10 is 0.056 (pe=b)."


def test_tasks_on_one_file_are_named_by_what_differs(lab):
    for label in "ab":
        result(lab, label, 0.9, task="file", config={"task": {"path": "/data/rows.csv", "label": label}})
    assert "On rows.csv task.label=a," in findings(lab) and "On rows.csv task.label=b," in findings(lab)
    assert (lab.out / "exports/rows-csv-task-label-b-test-scores.svg").exists()


def test_a_tie_of_elements_does_not_hide_wrong_rows(lab):
    for name, (accuracy, exact) in {"a": (0.992, 0.95), "b": (1.0, 1.0)}.items():
        result(lab, name, None, pe=name, metrics={"test/accuracy": accuracy, "test/exact_match": exact}, **SEEING)
    assert "wholly right rows differ, from 0.950 to 1.000 (highest: pe=b)" in findings(lab)
