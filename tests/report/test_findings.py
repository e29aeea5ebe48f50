"""Each sentence of a report's answer against the numbers that it speaks of."""

import itertools
import math

import pytest
from reports import level, report, result, scored_run

pytestmark = [pytest.mark.audits, pytest.mark.draws]

SEEING = {"symmetry": {"group": "trivial"}, "ceiling": 1.0, "chance": 0.5}
CAPPED = {"symmetry": {"group": "all", "architectural": True, "ceiling_informative": True}, "chance": 0.5}


def findings(lab):
    report(lab)
    return " ".join(lab.summary()["findings"])


@pytest.mark.audits
def test_a_page_opens_with_the_model_that_cannot_solve_the_task_and_why(lab):
    result(lab, "a", 0.99, pe="learned", **SEEING)
    result(lab, "b", 0.5, **CAPPED)
    assert findings(lab).startswith(
        "On sorted, a model with pe=none cannot exceed an accuracy of 0.500, however long it trains: it is blind to "
        "all order"
    )


@pytest.mark.audits
def test_blind_weights_are_not_called_a_blind_architecture(lab):
    result(lab, "a", 0.5, **CAPPED | {"symmetry": CAPPED["symmetry"] | {"architectural": False}})
    assert "the trained model" in findings(lab) and "however long" not in findings(lab)


@pytest.mark.parametrize(
    ("scores", "sentence"),
    [
        ([0.9, 0.7, 0.6], "the best accuracy is 0.900 ± 0.000, with pe=a."),
        ([0.9, 0.9, 0.6], "the accuracy ranges from 0.600 to 0.900, and no setup is shown to be the best."),
        ([0.9, 0.9], "the accuracy is 0.900, and no setup is shown to be the best."),
        ([0.8], "the accuracy is 0.800 ± 0.000."),
    ],
)
def test_the_scores_at_the_greatest_length(lab, scores, sentence):
    for (name, score), seed in itertools.product(zip("abc", scores, strict=False), range(3)):
        scored_run(lab.out, name, seed, {"test/accuracy": level(1), "test/accuracy@20": level(score)})
    assert findings(lab).startswith(f"On sorted, at length 20, {sentence}")


def test_many_differences_are_counted(lab):
    for (name, score), seed in itertools.product(zip("abcdef", [0.7, 0.9, 0.9, 0.7, 0.6, 0.5], strict=True), range(3)):
        scored_run(lab.out, name, seed, level(score))
    assert "Against pe=a: 2 better, 2 worse, 1 not shown." in findings(lab)


@pytest.mark.parametrize(
    ("metrics", "chance", "is_stuck"),
    [
        ({"test/accuracy": 0.51}, 0.5, True),
        ({"test/accuracy": 1.0}, 0.98, False),
        ({"test/ndcg": 0.049, "test/mrr": 0.1}, 0.01, False),
        ({"test/mae": 9.9}, 10.0, True),
        ({"test/mae": 0.2}, 14.0, False),
    ],
)
def test_a_model_that_sees_order_and_has_learned_nothing(lab, metrics, chance, is_stuck):
    result(lab, "a", None, metrics=metrics, **SEEING | {"chance": chance})
    assert ("near chance" in findings(lab)) == is_stuck


@pytest.mark.slow
def test_a_further_length_has_its_own_chance(lab):
    lab.train("-m", "task=max_value", "task.test_lengths=[60]", "pe=none,rope", "data.length_rows=2000")
    # The largest of n uniform values lies about 100 ln 2 / n from its median.
    chances = lab.results()[0]["chance_by_length"]
    assert chances["60"] == pytest.approx(100 * math.log(2) / 60, rel=0.12)
    assert (
        f"Chance there is {chances['60']:.3f}" in findings(lab) and f"chance @60 {chances['60']:.3f}" in report(lab)[0]
    )
    assert f"{chances['10']:.3f} & {chances['60']:.3f}" in (lab.out / "exports/max-value-table.tex").read_text()


@pytest.mark.audits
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
    assert "costs nothing" in run["symmetry"]["reading"] and "blind" not in findings(lab)


def test_a_missing_length_is_said(lab):
    for pe, far in {"learned": None, "rope": 0.8}.items():
        result(lab, pe, 0.9, pe=pe, metrics={"test/accuracy": 0.9, "test/accuracy@20": far}, **SEEING)
    assert (
        findings(lab)
        == "On sorted, at length 20, the accuracy is 0.800 (pe=rope). These have no score there: pe=learned."
    )


@pytest.mark.audits
def test_an_undecided_audit_of_an_old_run_gives_no_ceiling(lab):
    result(lab, "a", 0.5, **CAPPED | {"symmetry": CAPPED["symmetry"] | {"decided": False}})
    assert "cannot exceed" not in findings(lab) and lab.summary()["cells"][0]["ceiling"] is None


@pytest.mark.audits
def test_an_error_is_not_read_as_an_accuracy(lab):
    result(lab, "a", None, metrics={"test/mae": 0.2}, chance=14.0, ceiling=None)
    assert findings(lab) == "On sorted, the MAE is 0.200."


def test_tasks_on_one_file_are_named_by_what_differs(lab):
    for label in "ab":
        result(lab, label, 0.9, task="file", config={"task": {"path": "/data/rows.csv", "label": label}})
    assert "On rows.csv task.label=a," in findings(lab) and "On rows.csv task.label=b," in findings(lab)
    assert (lab.out / "exports/rows-csv-task-label-b-test-scores.svg").exists()
