import numpy as np
import pytest
from scipy import stats

from permlab.scoring.intervals import PairedTest
from permlab.scoring.metrics import ACCURACY, MAE
from permlab.verdict.comparison import Comparison, Evidence, NoVerdictError, RoleScores, check_test_rows
from permlab.verdict.decision import decide
from permlab.verdict.summary import summarise


def test_the_interval_agrees_with_students():
    better, worse = np.random.default_rng(0).normal([[[1.0]], [[1.2]]], 1, (2, 1, 2000))
    found = PairedTest(MAE, np.arange(2000)).interval(better, worse)
    low, high = stats.ttest_rel(worse[0], better[0]).confidence_interval()
    assert (found.mean, found.high - found.low) == pytest.approx(((low + high) / 2, high - low), abs=2e-4)
    copied = PairedTest(MAE, np.arange(2000).repeat(4)).interval(better.repeat(4, 1), worse.repeat(4, 1))
    assert copied == pytest.approx(found, abs=1e-4)  # copies within a group add no certainty


@pytest.mark.parametrize(("groups", "seeds"), [(8, 1), (12, 1), (12, 3), (200, 3)])
@pytest.mark.parametrize("uneven", [False, True])
def test_with_no_gain_the_interval_seldom_excludes_zero(groups, seeds, uneven):
    source, excluded = np.random.default_rng(0), 0
    for _ in range(1000):
        members = np.repeat(np.arange(groups), source.integers(2, 40, groups) if uneven else 10)
        ease = source.normal(0.7, 0.15, (2, 1, groups))[..., members] + source.normal(
            0, 0.02 * (seeds > 1), (2, seeds, 1)
        )
        found = PairedTest(ACCURACY, members).interval(*(source.random(ease.shape) < ease) * 1.0)
        excluded += not found.low <= 0 <= found.high
    assert excluded <= 50


def test_too_few_groups_give_no_verdict():
    with pytest.raises(NoVerdictError, match="5 independent groups"):
        check_test_rows(np.arange(50) % 5, ACCURACY)
    with pytest.raises(NoVerdictError, match="so uneven"):
        check_test_rows(np.array([0] * 500 + [*range(1, 20)]), ACCURACY)
    check_test_rows(np.arange(60) % 6, ACCURACY)


def evidence_of(scorer, *sides):
    """Each of `sides` is the blind and the aware scores of one comparison."""
    rows = sides[0][0].test.shape[1]
    comparisons = [Comparison(PairedTest(scorer, np.arange(rows)), {"blind": b, "aware": a}) for b, a in sides]
    return Evidence(comparisons=comparisons, is_metric_named=False, examples=rows, chance=0.5)


def right_in(share, rows):
    return (np.arange(rows) < share * rows)[None] * 1.0


@pytest.mark.parametrize(
    ("rows", "aware", "shuffled", "verdict", "words"),
    [
        (400, 0.9, 0.5, "helps", "raises accuracy from 0.700 to 0.900"),
        (400, 0.9, 0.9, "inconclusive", "shuffling the rows does not clearly hurt it"),
        (400, 0.5, 0.5, "no_gain", "under 3.0 points of accuracy"),
        (4000, 0.7, 0.7, "no_gain", "under 3.0 points of accuracy"),
        (40, 0.7, 0.7, "inconclusive", "examples would settle it"),
    ],
)
def test_verdicts_and_their_words(rows, aware, shuffled, verdict, words):
    blind = RoleScores("b", *[right_in(0.7, rows)] * 2)
    evidence = evidence_of(ACCURACY, (blind, RoleScores("a", right_in(aware, rows), right_in(shuffled, rows))))
    found = summarise(evidence, decide(evidence))
    assert (found["verdict"], found["gain"]) == (verdict, pytest.approx(aware - 0.7)) and words in found["sentence"]


def sides_with(lead, is_blind=False):
    """The aware side's error is lower by `lead` standard errors, and shuffling costs it much."""
    errors = np.resize([3.0, 5.0], (1, 10_000))
    return RoleScores("b", *[np.full_like(errors, 4 + lead / 100)] * 2), RoleScores(
        "a", errors, errors + 1, 0, is_blind
    )


def helps(*sides):
    return decide(evidence_of(MAE, *sides)).verdict == "helps"


def test_two_metrics_share_one_chance_of_error():
    alone, shared = stats.norm.isf([0.025, 0.0125])
    for others, edge in (([], alone), ([sides_with(0)], shared)):
        assert [helps(*others, sides_with(edge + off)) for off in (-0.02, 0.02)] == [False, True]


def test_a_blind_winner_never_shows_that_order_helps():
    assert [helps(sides_with(9, is_blind)) for is_blind in (False, True)] == [True, False]


def test_an_unclear_loss_does_not_rule_out_a_gain():
    rows = np.arange(400)
    blind, aware = (rows < 200)[None] * 1.0, ((rows >= 35) & (rows < 223))[None] * 1.0  # 35 lost, and 23 won
    sides = RoleScores("b", blind, blind), RoleScores("a", aware, aware)
    assert stats.ttest_rel(aware[0], blind[0]).confidence_interval().high < 0.03
    assert decide(evidence_of(ACCURACY, sides)).verdict == "inconclusive"
