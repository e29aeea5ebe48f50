"""The table of cells, as text for both the terminal and the page."""

import html
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from rich.cells import cell_len, set_cell_size

from permlab.phrases import those_that_apply
from permlab.report.cells import GENERALISES, Cell, number, varying
from permlab.runs.result import BLIND_TO
from permlab.scoring.metrics import Metric

_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "±": r"$\pm$",
        "↑": r"$\uparrow$",
        "↓": r"$\downarrow$",
        "×": r"$\times$",
        "\n": " ",
    }
    | {"`": r"\textasciigrave{}", '"': "''"}
)

GENERALISING = f"the seeds that get at least {GENERALISES:.0%} of the longest rows wholly right."


class Table(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    footnotes: list[str]

    def __str__(self) -> str:
        widths = [max(map(cell_len, column)) for column in zip(self.headings, *self.rows, strict=True)]
        heading, *rows = ("  ".join(map(set_cell_size, row, widths)).rstrip() for row in (self.headings, *self.rows))
        return "\n".join([heading, "─" * (sum(widths) + 2 * len(widths) - 2), *rows])

    def to_html(self) -> str:
        def row(tag: str, texts: list[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts) + "</tr>"

        body = "".join(row("td", texts) for texts in self.rows)
        notes = "".join(f"<p><small>{html.escape(text)}</small></p>" for text in self.footnotes)
        return f"<table><thead>{row('th', self.headings)}</thead><tbody>{body}</tbody></table>{notes}"

    def to_latex(self) -> str:
        lines = (
            " & ".join(text.translate(_LATEX).replace("--", "-{}-") for text in row)
            for row in (self.headings, *self.rows)
        )
        # A row that starts with [ or * would be read as an option of the line break before it.
        guarded = ("{}" + line if line.startswith(("[", "*")) else line for line in lines)
        heading, *rows = (line + r" \\" for line in guarded)
        start = rf"\begin{{tabular}}{{{'l' * len(self.headings)}}}"
        return "\n".join([start, r"\toprule", heading, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""])


def _ceiling(cell: Cell) -> str:
    if cell.ceiling is None:
        return "-"
    return number(cell.ceiling) if cell.informative_ceiling is not None else f"({number(cell.ceiling)})"


def blindness(cell: Cell) -> str:
    groups = cell.groups
    words = BLIND_TO | {"all": "all order", "blocks": "some swaps"}
    counts = {words.get(name, name): count for name, count in groups.items()}
    lengths = [run.symmetry.only_up_to for run in cell.runs if run.symmetry.decided and run.symmetry.group != "trivial"]
    reach = f" up to length {min(filter(None, lengths))}" if any(lengths) else ""
    return ", ".join(f"{word} ×{count}" if len(counts) > 1 else word for word, count in counts.items()) + reach


def _is_blind_by_weights(cell: Cell) -> bool:
    return any(run.symmetry.architectural is False for run in cell.runs)


def _at_length(length: int) -> Callable[[Cell], str]:
    return lambda cell: str(cell.at_length(length) or ("n/a" if length in cell.further_lengths else "-"))


def _of_metric(metric: Metric) -> Callable[[Cell], str]:
    def text(cell: Cell) -> str:
        is_its_own = metric.name in cell.chosen_metrics and cell.chosen_metrics[metric.name].heading == metric.heading
        return str(cell.spread(f"test/{metric.name}") or "n/a") if is_its_own else "-"

    return text


def table_of_scores(evaluated: list[dict[str, Any]]) -> Table:
    """Of what `permlab.evaluate` returns."""
    names = list(dict.fromkeys(name for run in evaluated for name in run["metrics"]))

    def text(metrics: dict[str, Any], name: str) -> str:
        return "-" if name not in metrics else "n/a" if metrics[name] is None else number(metrics[name])

    rows = [[Path(run["folder"]).name, *(text(run["metrics"], name) for name in names)] for run in evaluated]
    return Table(["run", *(name.removeprefix("test/") for name in names)], rows, [])


def _without_copies(cell: Cell) -> object:
    return cell.spread(f"test/{cell.objective.metric}_without_copies")


def table_of(cells: list[Cell]) -> Table:
    always = ["task", "pe", "mask"] if any(cell.settings.get("pe") for cell in cells) else ["task", "model"]
    config_order = list(dict.fromkeys(name for cell in cells for name in (*cell.settings, *always)))
    names = sorted({*always, *varying(cells)}, key=config_order.index)
    metrics = list(dict.fromkeys(cell.metric_name for cell in cells))
    columns: dict[str, Callable[[Cell], str]] = {"seeds": lambda cell: str(len(cell.runs))}
    columns[" or ".join(metrics)] = lambda cell: (
        str(cell.score) + ("" if len(metrics) == 1 or cell.sign > 0 else f" {cell.metric_name}")
    )
    chosen = {metric.heading: metric for cell in cells for metric in cell.chosen_metrics.values()}
    columns |= {heading: _of_metric(metric) for heading, metric in chosen.items()}
    if any(cell.skewed and "balanced_accuracy" not in cell.chosen_metrics for cell in cells):
        columns["balanced"] = lambda cell: str(cell.spread("test/balanced_accuracy") or "-")
    if any(map(_without_copies, cells)):
        columns["no copies"] = lambda cell: str(_without_copies(cell) or "-")
    if any(cell.sign > 0 and cell.spread("test/exact_match") for cell in cells):
        columns["exact match"] = lambda cell: str(cell.spread("test/exact_match") or "-")
    lengths = sorted({length for cell in cells for length in cell.further_lengths})
    columns |= {f"@{length}": _at_length(length) for length in lengths}
    longest = max((length for cell in cells if cell.sign > 0 for length in cell.longer_lengths), default=0)
    if any(cell.sign > 0 and cell.spread(f"test/exact_match@{longest}") for cell in cells):
        columns[f"exact @{longest}"] = lambda cell: str(cell.spread(f"test/exact_match@{longest}") or "-")
    if longest and any(len(cell.runs) > 1 for cell in cells):
        columns["generalise"] = lambda cell: (
            "-" if (count := cell.generalising(longest)) is None else f"{count}/{len(cell.runs)}"
        )
    columns["chance"] = lambda cell: "-" if cell.chance is None else number(cell.chance)
    if any(cell.objective.has_ceiling and cell.is_audited for cell in cells):
        columns["ceiling"] = _ceiling
    if any(cell.is_audited for cell in cells):
        columns["blind to"] = lambda cell: blindness(cell) + ("*" if _is_blind_by_weights(cell) else "")
    rows = [[*map(cell.value, names), *(text(cell) for text in columns.values())] for cell in cells]
    footnotes = {
        "blind to: the reorderings of a row that the model cannot see.": "blind to" in columns,
        "ceiling: the best accuracy on these test rows for any model that is so blind.": "ceiling" in columns,
        "↑ marks a score that is better when higher, and ↓ when lower. The chance column is not theirs.": chosen,
        "balanced: the mean of each class's accuracy.": "balanced" in columns,
        "no copies: the score on the test rows that do not stand in training too.": "no copies" in columns,
        "@N: the score on rows of length N; n/a where the model cannot take them. Chance there may differ.": lengths,
        f"generalise: {GENERALISING}": "generalise" in columns,
        "( ): a loose ceiling, since few test rows are reorderings that the model confuses.": any(
            cell.ceiling is not None and cell.informative_ceiling is None for cell in cells
        ),
        "*: only these trained weights are blind, not the architecture.": any(map(_is_blind_by_weights, cells)),
        "version: the runs come from different code or data files.": "version" in names,
    }
    return Table([*names, *columns], rows, those_that_apply(footnotes))
