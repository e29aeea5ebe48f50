"""How much of a row is enough: each view of it, and each baseline, against the simpler ones."""

from typing import Any

from permlab.verdict.comparison import Comparison
from permlab.verdict.rule import Look, Side

VIEWS = ("bag", "ends", "neighbours", "everything")
LAST_VALUE = "last value"
SidesByView = dict[str, Side]  # the best learner for each baseline and view, from the simplest on


def is_enough(name: str, comparison: Comparison, sides_by_look: list[SidesByView]) -> bool:
    """Whether no richer view beats this one clearly, and by at least the margin, in any metric that decides."""
    for look, sides in zip(comparison.looks, sides_by_look, strict=False):
        names = list(sides)
        for richer in names[names.index(name) + 1 :]:
            gain = Look(look.trial, sides[name], sides[richer]).gain()
            if gain.low > 0 and gain.mean >= comparison.margin_of(look):
                return False
    return True


def simplest_view(comparison: Comparison, sides_by_look: list[SidesByView]) -> str | None:
    """The first of VIEWS that is enough, or None if the verdict is inconclusive."""
    verdict = comparison.judgement.verdict
    if verdict != "helps":
        return "bag" if verdict == "no_gain" else None
    return next(view for view in VIEWS if is_enough(view, comparison, sides_by_look))


def table_of_views(look: Look, sides: SidesByView) -> list[dict[str, Any]]:
    """A line for each baseline and view: its score, and its gain over the line before, with a 95% interval."""
    lines, before = [], None
    for name, side in sides.items():
        line: dict[str, Any] = {"view": name, "learner": side.label, "score": side.score(look.trial.weights)}
        if before:
            line["gain"], line["low"], line["high"] = Look(look.trial, before, side).gain()
        lines.append(line)
        before = side
    return lines
