"""Where order matters and which patterns do, as the terminal shows them."""

from typing import Any

from permlab.verdict.stretches import stretch_lines

_NOWHERE = "The quick learners found no stretch of places that stands out."


def lines_about(comparison: dict[str, Any]) -> list[str]:
    """For a comparison as summary.json has it."""
    timing = [found["sentence"]] if (found := comparison.get("timing")) else []
    if comparison["verdict"] != "helps" or comparison["where"] is None:
        return timing
    where = stretch_lines(comparison["where"], None if comparison["has_classes"] else comparison["metric_title"])
    patterns = [f"  {each['text']}" for each in comparison["patterns"]]
    return [*(where or [_NOWHERE]), *["Patterns:"] * bool(patterns), *patterns, *timing]
