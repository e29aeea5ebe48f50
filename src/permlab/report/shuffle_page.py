"""A shuffle test's page and its figures."""

from typing import TYPE_CHECKING

from permlab.phrases import as_text
from permlab.report.charts import Bar, bar_chart, loss_by_place
from permlab.report.drawing import AWARE, BLIND, Picture, drawing_of, styled
from permlab.report.pages import render

if TYPE_CHECKING:
    from permlab.symmetry.shuffle.result import ShuffleTest

_MOST_BARS = 40
_LIGHT = "#9cc3e6"  # so that the black intervals show


def shuffle_page(test: "ShuffleTest", template: str, most_flips: int) -> str:
    with styled():
        main = _by_position(test) if test.output == "choice" else _by_reordering(test)
        # A flat zero would say that order has no effect, though wider reorderings may have one.
        has_costs = any(each.loss for each in test.loss_by_place)
        unit = str(test.metric) if test.bits is None else "bits per row"
        by_window = loss_by_place(test.loss_by_place, test.where, unit) if has_costs else None
    return render(template, test=test, flips=test.flips[:most_flips], main=main, by_window=by_window, text=as_text)


def _by_reordering(test: "ShuffleTest") -> Picture:
    shuffled, reversed_, *local = test.reorderings
    by_reach = [*local, shuffled, reversed_]
    if test.output == "embedding":
        bars = [Bar(each.name, each.similarity or 0) for each in by_reach]
        if test.similarity_between_rows is not None:
            bars.append(Bar("another row", test.similarity_between_rows, BLIND))
        axes = bar_chart(bars, "mean cosine to the row as it is")
    elif test.score is None:
        axes = bar_chart([Bar(each.name, each.changed) for each in by_reach], "share of answers that change")
    else:
        bars = [Bar(each.name, each.score or 0, BLIND) for each in by_reach]
        axes = bar_chart([Bar("as they are", test.score, AWARE), *bars], str(test.metric), test.chance)
    caption = "The same rows, with their elements moved further and further."
    return Picture("Reorderings", caption, [drawing_of(axes, "The model on reordered rows")])


def _by_position(test: "ShuffleTest") -> Picture:
    positions = {f"position {index}": each for index, each in enumerate(test.positions[:_MOST_BARS])}
    fair_shares = {round(each.fair_share, 9) for each in test.positions}
    fair_share = fair_shares.pop() if len(fair_shares) == 1 else None
    bars = [Bar(name, each.share, _LIGHT, each.interval) for name, each in positions.items()]
    panels = [drawing_of(bar_chart(bars, "share of picks", fair_share), "Picks by position", "Picks by position")]
    if test.metric:
        known = {name: each for name, each in positions.items() if each.accuracy is not None}
        bars = [Bar(name, each.accuracy or 0, _LIGHT, each.accuracy_interval) for name, each in known.items()]
        axes = bar_chart(bars, "accuracy when the right item is there", test.chance)
        panels.append(drawing_of(axes, "Accuracy by position", "Accuracy by position"))
    caption = "Each row was asked in all its rotations. Black lines are 95% intervals, and a broken line marks chance."
    return Picture("", caption, panels)
