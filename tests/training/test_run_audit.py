"""A run's audit has a fixed length and number of calls, and says what that left out."""

import pytest

from permlab.training import run_audit

pytestmark = pytest.mark.audits

LONG = ["task=sorted_hard", "task.length=200", "model.layers=1", "data.batch_size=2", "data.test_rows=8"]


def test_a_group_found_on_short_rows_is_checked_on_whole_rows(lab):
    lab.train(*LONG)
    (result,) = lab.results()
    found = [result["symmetry"][name] for name in ("group", "length", "checked_length", "only_up_to")]
    assert (found, result["ceiling"]) == (["all", 64, 200, None], 0.5)


def test_an_audit_that_stops_says_so_and_gives_no_ceiling(lab, monkeypatch):
    monkeypatch.setattr(run_audit, "_MAX_CALLS", 5)
    assert "stopped early" in lab.train(*LONG).out
    (result,) = lab.results()
    assert result["ceiling"] is None and not result["symmetry"]["decided"] and result["symmetry"]["untried"]


def test_a_group_that_fails_on_whole_rows_is_marked(lab):
    assert "all order up to length 64" in lab.train(*LONG, "mask=window", "mask.radius=128").out
    assert [lab.results()[0]["symmetry"][name] for name in ("group", "only_up_to", "fails_at")] == ["all", 64, 200]


def test_a_model_that_is_not_known_to_be_blind_or_not_takes_no_side(lab, monkeypatch):
    monkeypatch.setattr(run_audit, "_MAX_CALLS", 5)
    out = lab.train("-m", *LONG, "pe=none,rope", "trainer.patience=1").out
    assert "left out of the verdict" in out and lab.summary()["comparisons"] == []
