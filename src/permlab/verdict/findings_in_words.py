"""Where order matters and which patterns do, as the terminal shows them."""

from typing import Any

from permlab.verdict.stretches import stretch_lines

_NOWHERE = "The quick learners found no stretch of places that stands out."
_ENOUGH = {
    "bag": "The gain is smaller than the margin, so the bag of elements is enough.",
    "ends": "The bag with a row's first and last elements is enough.",
    "neighbours": "The bag with a row's ends and neighbouring pairs is enough.",
}


def lines_about(comparison: dict[str, Any]) -> list[str]:
    """For a comparison as summary.json has it."""
    timing = [found["sentence"]] if (found := comparison.get("timing")) else []
    if comparison["verdict"] != "helps" or comparison["where"] is None:
        return timing
    where = stretch_lines(comparison["where"], None if comparison["has_classes"] else comparison["metric_title"])
    enough = [_ENOUGH[view]] if (view := comparison.get("enough")) in _ENOUGH else []
    patterns = [f"  {each['text']}" for each in comparison["patterns"]]
    return [*enough, *(where or [_NOWHERE]), *["Patterns:"] * bool(patterns), *patterns, *timing]
