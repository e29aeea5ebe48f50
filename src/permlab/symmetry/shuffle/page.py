"""The HTML page of a shuffle test, with its charts."""

from typing import TYPE_CHECKING

from permlab.phrases import as_text
from permlab.report.drawing import AWARE, BLIND, Bar, Picture, bar_chart, drawing_of, drops_picture, styled
from permlab.report.pages import render

if TYPE_CHECKING:
    from permlab.symmetry.shuffle.result import ShuffleTest

_MOST_BARS = 40
_LIGHT_BLUE = "#9cc3e6"  # black intervals are visible on it


def shuffle_page(test: "ShuffleTest", template: str, most_flips: int) -> str:
    """Render the test with `template`, which is the whole page or the part of it that a notebook shows."""
    with styled():
        main_chart = _position_charts(test) if test.positions else _reordering_chart(test)
        window_chart = None
        # A line that is flat at zero would suggest that order has no effect, although larger reorderings may have one.
        if any(window.loss for window in test.loss_by_place):
            unit = str(test.metric) if test.bits is None else "bits per row"
            window_chart = drops_picture(test.loss_by_place, test.where, unit)
    flips = test.flips[:most_flips]
    return render(template, test=test, flips=flips, main_chart=main_chart, window_chart=window_chart, text=as_text)


def _reordering_chart(test: "ShuffleTest") -> Picture:
    shuffled, reversal, *local_shuffles = test.reorderings
    by_distance = [*local_shuffles, shuffled, reversal]
    if test.output == "embedding":
        bars = [Bar(each.name, each.similarity or 0) for each in by_distance]
        if test.similarity_between_rows is not None:
            bars.append(Bar("another row", test.similarity_between_rows, BLIND))
        axes = bar_chart(bars, "mean cosine to the row as given")
    elif test.score is None:
        axes = bar_chart([Bar(each.name, each.changed) for each in by_distance], "share of answers that change")
    else:
        bars = [Bar(each.name, each.score or 0, BLIND) for each in by_distance]
        axes = bar_chart([Bar("as given", test.score, AWARE), *bars], str(test.metric), test.chance)
    caption = "From top to bottom, the elements of the same rows are moved further and further."
    return Picture("Reorderings", caption, [drawing_of(axes, "The model on reordered rows")])


def _position_charts(test: "ShuffleTest") -> Picture:
    share_bars = []
    accuracy_bars = []
    for index, position in enumerate(test.positions[:_MOST_BARS]):
        name = f"position {index}"
        share_bars.append(Bar(name, position.share, _LIGHT_BLUE, position.interval))
        if position.accuracy is not None:
            accuracy_bars.append(Bar(name, position.accuracy, _LIGHT_BLUE, position.accuracy_interval))

    # If rows differ in length, each position has its own fair share, and one line cannot mark them all.
    fair_shares = {round(position.fair_share, 9) for position in test.positions}
    fair_share = fair_shares.pop() if len(fair_shares) == 1 else None
    charts = {"Picks by position": bar_chart(share_bars, "share of picks", fair_share)}
    if accuracy_bars:
        charts["Accuracy by position"] = bar_chart(accuracy_bars, "accuracy when the right item is there", test.chance)
    caption = "Each row was asked in all its rotations. Black lines are 95% intervals, and a dashed line marks chance."
    return Picture("", caption, [drawing_of(axes, title, title) for title, axes in charts.items()])
