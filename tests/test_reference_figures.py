"""The figures that the project stands on, at default settings."""

import pytest
from catalogue import options
from lab import public_data

pytestmark = pytest.mark.slow


def cells(lab, *names):
    return {tuple(cell["choices"][name] for name in names): cell for cell in lab.summary()["cells"]}


@pytest.mark.audits
def test_reference_experiment(lab):
    lab.finish("experiment=quickstart", "mask=none", "seed=10,11,12")
    found = cells(lab, "task", "pe")
    assert found["sorted", "none"]["mean"] == found["sorted", "none"]["ceiling"] == 0.5
    assert found["sorted", "learned"]["mean"] >= 0.997
    assert found["sum_threshold", "none"]["mean"] >= 0.99


@pytest.mark.audits
def test_blind_cells_score_their_ceiling_on_direction(lab):
    lab.finish("-m", "task=direction", "pe=none,alibi,rope", "mask=none,window")
    for (pe, _), cell in cells(lab, "pe", "mask").items():
        assert cell["mean"] >= 0.99 if pe == "rope" else cell["mean"] == cell["ceiling"] == 0.5


def test_every_encoding_learns_direction_under_a_causal_mask(lab):
    lab.finish("-m", "task=direction", "mask=causal", f"pe={','.join(options('pe'))}")
    assert [cell["mean"] >= 0.99 for cell in lab.summary()["cells"]] == [True] * len(options("pe"))


def test_a_local_model_generalises_to_ten_times_the_length(lab):
    lab.finish("task=sorted_hard", "pe=t5", "mask=window", "pool=max", "task.test_lengths=[100]")
    assert lab.results()[0]["metrics"]["test/accuracy@100"] >= 0.99


def test_max_pooling_meets_the_published_error(lab):
    lab.finish("experiment=max_regression", "model=deepsets", "pool=max", "seed=0")
    assert lab.results()[0]["metrics"]["test/mae"] <= 0.1355


@pytest.mark.audits
def test_blimp(lab):
    path = public_data("blimp/adjunct_island.jsonl")
    lab.finish(
        "experiment=order_matters",
        f"task.path={path}",
        "task.pair=[sentence_good,sentence_bad]",
        "pe=none,learned",
        "seed=0",
        "twin=false",
    )
    found = cells(lab, "pe")
    assert (lab.summary()["verdict"], found["none",]["mean"], found["none",]["ceiling"]) == ("helps", 0.5, 0.5)
    assert found["learned",]["mean"] >= 0.95


def test_rank_needs_no_encoding_and_mirror_does(lab):
    lab.finish("-m", "task=rank,mirror", "pe=none,learned", "seed=10")
    found = cells(lab, "task", "pe")
    assert min(found["rank", "none"]["mean"], found["mirror", "learned"]["mean"]) >= 0.99
    assert found["mirror", "none"]["mean"] < 0.4


def test_fed_tasks_are_learned_with_rope(lab):
    lab.finish("-m", "task=copy,reverse,recall", "task.answer=fed", "mask=causal", "pe=rope", "seed=10")
    assert [result["metrics"]["test/exact_match"] >= 0.97 for result in lab.results()] == [True] * 3


def test_random_positions_carry_sorting_to_twice_the_length(lab):
    lab.finish("-m", "task=sort", "pe=rope", "positions=index,random", "task.test_lengths=[20]", "seed=10")
    found = {name: cell["metrics"]["test/accuracy@20"]["mean"] for (name,), cell in cells(lab, "positions").items()}
    assert found["random"] >= found["index"] + 0.3
