"""Format a verdict's summary as plain text. The HTML page shows the same tables and sentences."""

from typing import Any

from permlab.phrases import figure


def memo(summary: dict[str, Any]) -> str:
    """Return the verdict's sentence, tables, cautions and findings as text."""
    lines = [summary["sentence"], ""]
    for table in tables_of(summary):
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines += ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
        lines.append("")
    lines += [summary["gains"], *summary["caveats"]]
    timing = summary.get("timing")
    if timing and any(timing["interval"]):  # evenly spaced events have the interval (0, 0)
        lines.append(timing["sentence"])
    if summary["verdict"] == "helps" and summary["where"] is not None:
        lines += ["", where_in_words(summary)]
        lines += [f"  {pattern['text']}" for pattern in summary["patterns"]]
    return "\n".join(lines)


def tables_of(summary: dict[str, Any]) -> list[list[list[str]]]:
    """Return the table of views in the first metric, and also in the second if only that showed a gain.

    Each table is a list of lines of cells, and its first line holds the headings.
    """
    tables: list[list[list[str]]] = []
    for metric, views in summary["views"].items():
        if tables and metric != summary["shown_by"]:
            continue
        table = [["view", views["title"], "gain over the line above", "95% interval", "most often the best learner"]]
        for line in views["lines"]:
            gain = interval = ""
            if "gain" in line:
                gain, low, high = (figure(line[key], signed=True) for key in ("gain", "low", "high"))
                interval = f"{low} to {high}"
            table.append([line["view"], figure(line["score"]), gain, interval, line["learner"]])
        tables.append(table)
    return tables


def where_in_words(summary: dict[str, Any]) -> str:
    """Return a sentence that names the positions at which order matters most."""
    if not summary["where"]:
        return "No single position was shown to matter far more than a typical one."
    stretches = []
    for first, last, cost in summary["where"]:
        positions = f"position {first}" if first == last else f"positions {first} to {last}"
        stretches.append(f"{positions} ({figure(cost)})")
    measure = "log loss, in bits per row" if summary["has_classes"] else unit_of_where(summary)
    return (
        f"Reordering hurts most at {', '.join(stretches)}, counted from 0. "
        f"The figure in brackets is how much it worsens the {measure}."
    )


def unit_of_where(summary: dict[str, Any]) -> str:
    """Return the unit in which the cost of reordering a position is measured."""
    if summary["has_classes"]:
        return "bits per row"
    return summary.get("where_unit", summary["metric_title"])
