import random

import numpy as np
import pytest
from lab import ROOT

from permlab.report.bootstrap import paired_interval


def test_the_interval_agrees_with_the_normal_formula():
    differences = np.random.default_rng(0).normal(0.1, 1, (1, 2000))
    found, margin = paired_interval(differences, np.arange(2000)), 1.96 * differences.std() / 2000**0.5
    assert found[:3] == pytest.approx(differences.mean() + np.array([0, -margin, margin]), abs=0.1 * margin)
    copied = paired_interval(differences.repeat(4, 1), np.arange(2000).repeat(4))
    assert copied == pytest.approx(found)  # copies within a group add no certainty


def test_a_few_groups_cannot_show_a_gain():
    assert paired_interval(np.ones((3, 50)), np.arange(50) % 5).sign == 0
    assert paired_interval(np.ones((3, 50)), np.arange(50) % 6).sign == 1


@pytest.mark.parametrize("seed_spread", [0, 0.05])
def test_false_gains_are_rare_and_real_ones_are_found(seed_spread):
    source, signs = np.random.default_rng(1), {0.0: [], 0.3: []}
    for gain in [0.0] * 120 + [0.3] * 10:
        ease = source.normal(0, 0.1, (2, 1, 150))  # each model finds its own rows easy, whatever its seed
        aware, blind = source.random((2, 3, 150)) < 0.5 + ease + source.normal(0, seed_spread, (2, 3, 1)) + [
            [[gain]],
            [[0]],
        ]
        signs[gain].append(paired_interval(aware * 1.0 - blind, np.arange(150)).sign)
    assert signs[0.0].count(1) <= 7 and signs[0.3].count(1) >= 8


QUICK = ["experiment=order_matters", "pe=none,learned", "seed=0,1", "trainer.patience=8"]


def test_order_helps_where_only_order_tells(lab):
    out = lab.train(*QUICK, f"task.path={ROOT / 'examples/data/chases.csv'}", "task.label=chaser", budget=[]).out
    summary = lab.summary()
    (comparison,) = summary["comparisons"]
    assert summary["verdict"] == "helps" and "Order helps: test accuracy" in out and out.count("Split:") == 1
    assert comparison["gain"] == pytest.approx(comparison["aware"]["score"] - comparison["blind"]["score"])
    for result in lab.results():
        assert result["training"]["converged"]
        assert result["training"]["validation"]["val/accuracy"] == max(row["val/accuracy"] for row in result["history"])


def test_a_gain_that_comes_from_length_is_not_put_down_to_order(lab):
    source = random.Random(0)
    rows = [f"{'a ' * length},{int(length > 30)}" for length in source.sample(range(2, 60), 58)]
    lab.write("lengths.csv", "\n".join(["text,label", *rows]))
    out = lab.train(*QUICK, "task.path=lengths.csv", "task.split=[0.5,0.1,0.4]", "model.layers=1", budget=[]).out
    assert lab.summary()["comparisons"][0]["interval"][0] > 0
    assert lab.summary()["verdict"] == "no_gain" and "such as length" in out


def test_an_undertrained_comparison_says_so(lab):
    assert (
        "still improving" in lab.train(*QUICK, f"task.path={ROOT / 'examples/data/baskets.csv'}", "task.label=meal").out
    )
    assert "still improving" in lab.summary()["sentence"]


def test_the_verdict_is_about_the_file_as_it_is_now(lab):
    text, settings = (ROOT / "examples/data/baskets.csv").read_text(), [*QUICK, "task.path=b.csv", "task.label=meal"]
    lab.write("b.csv", text)
    lab.train(*settings)
    lab.write("b.csv", text + "jam jam jam,breakfast\n")
    lab.train(*settings, "seed=0")
    assert sorted(each["seeds"] for each in lab.summary()["comparisons"]) == [[0], [1]]
    assert lab.summary()["verdict"] is not None
