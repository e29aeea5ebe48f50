"""The one picture of a sweep over several tasks."""

from typing import Any

import numpy as np

from permlab.report.cells import Cell, longest_length
from permlab.report.charts import label_values, lined_frame
from permlab.report.drawing import (
    CHANCE,
    LETTERS_IN_A_LINE,
    Drawing,
    Picture,
    add_legend,
    drawing_of,
    legend_size,
    styled,
    wrapped,
)
from permlab.report.palette import Palette


def overview(test_sets: dict[str, list[Cell]], palette: Palette) -> Picture:
    """A panel for each metric, since they share no scale."""
    by_metric: dict[str, dict[str, list[Cell]]] = {}
    for title, cells in test_sets.items():
        by_metric.setdefault(cells[0].metric_name, {})[title] = cells
    caption = "Each dot is a setup's mean."
    if any(map(longest_length, test_sets.values())):
        caption += " After @ stands a task's greatest test length, where it has further ones."
    if any(_score(cell, longest_length(cells)) is None for cells in test_sets.values() for cell in cells):
        caption += " A setup that cannot take that length has no dot."
    with styled():
        return Picture("Overview", caption, [_panel(metric, each, palette) for metric, each in by_metric.items()])


def _score(cell: Cell, length: int) -> float | None:
    spread = cell.at_length(length) if length else cell.score
    return spread.mean if spread else None


def _panel(metric: str, test_sets: dict[str, list[Cell]], palette: Palette) -> Drawing:
    def name(cell: Cell) -> str:
        return wrapped(f"{palette.setting}={cell.value(palette.setting)}", LETTERS_IN_A_LINE)

    every = [cell for cells in test_sets.values() for cell in cells]
    names = list(dict.fromkeys(map(name, every)))
    heights = dict(zip(names, np.linspace(-0.4, 0.4, len(names) + 2)[1:-1], strict=True))  # so that ties stay in view
    columns, top = legend_size([*names, "chance"])
    titles = [
        f"{title} @{length}" if (length := longest_length(cells)) else title for title, cells in test_sets.items()
    ]
    (figure, axes), values = lined_frame(titles, top=top, least_height=min(0.6, 0.1 * len(names))), [0.0]

    for line, cells in enumerate(test_sets.values()):
        length = longest_length(cells)
        axes.axhspan(line - 0.45, line + 0.45, color="#f4f6f8", zorder=0)
        for cell in cells:
            if (score := _score(cell, length)) is not None:
                style: dict[str, Any] = {
                    "color": palette.colour(cell),
                    "label": name(cell),
                    "markersize": 4.5,
                    "clip_on": False,
                }
                axes.plot(score, line + heights[name(cell)], "o", **style)
                values.append(score)
        if (chance := cells[0].chance_at(length) if length else cells[0].chance) is not None:
            axes.plot([chance, chance], [line - 0.45, line + 0.45], **CHANCE)
            values.append(chance)
    label_values(figure, f"test {metric}" + ", lower is better" * (every[0].sign < 0), values)
    add_legend(figure, columns)
    return drawing_of(figure, f"Test {metric} by task", metric)
