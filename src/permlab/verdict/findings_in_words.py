"""Where order matters and which patterns do, as the terminal shows them."""

from typing import Any

from permlab.phrases import figure

_NOWHERE = "The quick learners found no stretch of places that stands out."


def lines_about(comparison: dict[str, Any]) -> list[str]:
    """For a comparison as summary.json has it."""
    timing = [found["sentence"]] if (found := comparison.get("timing")) else []
    if comparison["verdict"] != "helps" or comparison["where"] is None:
        return timing
    unit = "bits a row" if comparison["has_classes"] else f"in {comparison['metric_title']}"
    where = [f"  places {first} to {last}: {figure(loss)} {unit}" for first, last, loss in comparison["where"]]
    patterns = [f"  {each['text']}" for each in comparison["patterns"]]
    heading = "Where shuffling costs most, counting from 0:" if where else _NOWHERE
    return [heading, *where, *["Patterns:"] * bool(patterns), *patterns, *timing]
