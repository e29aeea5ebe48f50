"""A verdict as plain data, which summary.json stores and the page, the terminal and `Answer` show."""

from typing import Any

import numpy as np

from permlab.scoring.metrics import LOG_LOSS
from permlab.verdict.comparison import AWARE, BASELINE, BLIND, LAST_VALUE, Comparison, Evidence
from permlab.verdict.decision import Decision
from permlab.verdict.wording import cautions_about, gains_in_words, verdict_in_words

_VIEW_OF_ROLE = {BLIND: "bag", "ends": "ends", "neighbours": "neighbours", AWARE: "everything"}
_LADDER = {
    BASELINE: "no input",
    BLIND: "the bag of elements",
    "ends": "with the first and last",
    "neighbours": "with neighbouring pairs",
    AWARE: "everything",
}
_BASELINE_BY_ANSWER = {"value": "constant", "rank": "popularity"}


def summarise(evidence: Evidence, decision: Decision) -> dict[str, Any]:
    """`where` and `patterns` are None, which means that they were not looked for, until findings replace them."""
    main, last = evidence.comparisons[0], evidence.comparisons[-1]
    gain, cost = main.gain(), main.shuffling_cost()
    bits = last.gain() if last.scorer == LOG_LOSS else None
    return {
        "verdict": decision.verdict,
        "sentence": verdict_in_words(evidence, decision),
        "gains": gains_in_words(evidence),
        "caveats": list(cautions_about(evidence, decision)),
        "shown_by": decision.shown_by and decision.shown_by.scorer.name,
        "enough": _enough(main, decision),
        "margin": decision.margins[main.scorer],
        "rows_needed": decision.rows_needed,
        "examples": evidence.examples,
        "metric": f"test/{main.scorer.name}",
        "metric_title": main.scorer.title,
        "has_classes": main.scorer.has_classes,
        "gain": gain.mean,
        "interval": gain[1:],
        "bits": bits and bits.mean,
        "bits_interval": bits and bits[1:],
        **{role: {"label": main.best[role].name, "score": main.score(role), "runs": []} for role in (BLIND, AWARE)},
        "loss_on_shuffled_rows": {"mean": cost.mean, "interval": cost[1:]},
        "chance": evidence.chance,
        "test_groups": len(np.unique(main.paired_test.groups)),
        "views": {each.scorer.name: _table(each) for each in evidence.comparisons},
        "ladder": _ladder(main),
        "bits_ladder": _ladder(last) if bits else {},
        "where": None,
        "patterns": None,
    }


def _enough(main: Comparison, decision: Decision) -> str | None:
    """Trained runs alone score no view between the bag and everything, so they cannot say which is needed."""
    if decision.verdict == "no_gain":
        return "bag"
    if decision.verdict == "helps" and "ends" in main.best:
        return next(_VIEW_OF_ROLE[role] for role in decision.sufficient if role in _VIEW_OF_ROLE)
    return None


def _ladder(comparison: Comparison) -> dict[str, float]:
    return {name: comparison.score(role) for role, name in _LADDER.items() if role in comparison.best}


def _table(comparison: Comparison) -> dict[str, Any]:
    """A line for each baseline and view: its score, and its gain over the line before, with a 95% interval."""
    scorer = comparison.scorer
    views = _VIEW_OF_ROLE | {BASELINE: _BASELINE_BY_ANSWER.get(scorer.reads, "majority class")}
    roles = comparison.roles
    if LAST_VALUE in roles:  # no naive forecast includes another, so the best stands last, as the one to beat
        naive = roles.index("ends")
        roles[:naive] = sorted(roles[:naive], key=comparison.score, reverse=True)
    lines = []
    for before, role in zip([None, *roles], roles, strict=False):
        line = {"view": views.get(role, role), "learner": comparison.best[role].name, "score": comparison.score(role)}
        if before:
            line["gain"], line["low"], line["high"] = comparison.gain(role, over=before, rival=None)
        lines.append(line)
    return {"title": scorer.title, "higher_is_better": scorer.sign > 0, "lines": lines}
