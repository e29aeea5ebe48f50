"""The figures of a shuffle test's page."""

from typing import TYPE_CHECKING

from permlab.report.charts import Bar, bar_chart, loss_by_place
from permlab.report.drawing import AWARE, BLIND, Picture, drawing_of, styled

if TYPE_CHECKING:
    from permlab.shuffle.outcome import ShuffleTest


def shuffle_pictures(test: "ShuffleTest") -> dict[str, Picture]:
    shuffled, reversed_, *local = test.reorderings
    by_reach = [*local, shuffled, reversed_]
    with styled():
        if test.score is None:
            axes = bar_chart([Bar(each.name, each.changed) for each in by_reach], "share of answers that change")
        else:
            bars = [Bar(each.name, each.score or 0, BLIND) for each in by_reach]
            axes = bar_chart([Bar("as they are", test.score, AWARE), *bars], str(test.metric), test.chance)
        caption = "The same rows, with their elements moved further and further."
        found = {"reorderings": Picture("Reorderings", caption, [drawing_of(axes, "The model on reordered rows")])}
        if test.loss_by_place:
            unit = str(test.metric) if test.bits is None else "bits a row"
            found["loss_by_place"] = loss_by_place(test.loss_by_place, test.where, unit)
    return found
