"""A verdict's summary as text to paste: its sentence, its table, its cautions and its findings."""

from typing import Any

from permlab.phrases import figure


def memo(summary: dict[str, Any]) -> str:
    lines = [summary["sentence"], ""]
    for table in tables_of(summary):
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines += ["  ".join(map(str.ljust, line, widths)).rstrip() for line in table]
        lines.append("")
    lines += [summary["gains"], *summary["caveats"]]
    if (timing := summary.get("timing")) and any(timing["interval"]):
        lines.append(timing["sentence"])
    if summary["verdict"] == "helps" and summary["where"] is not None:
        lines += ["", where_in_words(summary), *(f"  {pattern['text']}" for pattern in summary["patterns"])]
    return "\n".join(lines)


def tables_of(summary: dict[str, Any]) -> list[list[list[str]]]:
    """The views in the user's metric, and in the one that showed the gain. A table's first line has its headings."""
    tables: list[list[list[str]]] = []
    for metric, table in summary["views"].items():
        if not tables or metric == summary["shown_by"]:
            lines = [["view", table["title"], "gain", "95% interval", "best learner"]]
            for line in table["lines"]:
                gain, low, high = (
                    figure(line[key], signed=True) if key in line else "" for key in ("gain", "low", "high")
                )
                lines.append([line["view"], figure(line["score"]), gain, low and f"{low} to {high}", line["learner"]])
            tables.append(lines)
    return tables


def where_in_words(summary: dict[str, Any]) -> str:
    if not summary["where"]:
        return "No position clearly matters more than the others."
    stretches = [
        f"{first} ({figure(loss)})" if first == last else f"{first} to {last} ({figure(loss)})"
        for first, last, loss in summary["where"]
    ]
    return f"Reordering costs most at these positions, from 0, in {unit_of_where(summary)}: {', '.join(stretches)}."


def unit_of_where(summary: dict[str, Any]) -> str:
    if summary["has_classes"]:
        return "bits a row"
    return summary.get("where_unit", summary["metric_title"])
