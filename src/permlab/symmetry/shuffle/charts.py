"""The main chart on a shuffle test's page, for each kind of output."""

from permlab.report.drawing import AWARE, BLIND, Bar, Picture, bar_chart, drawing_of
from permlab.symmetry.shuffle.findings import PositionBias, Reordering

_MOST_BARS = 40
_LIGHT_BLUE = "#9cc3e6"  # black intervals are visible on it


def scores(reorderings: list[Reordering], as_given: float, metric: str, chance: float | None) -> Picture:
    bars = [Bar(each.name, each.score or 0, BLIND) for each in _by_distance(reorderings)]
    return _picture([Bar("as given", as_given, AWARE), *bars], metric, chance)


def changes(reorderings: list[Reordering]) -> Picture:
    bars = [Bar(each.name, each.changed) for each in _by_distance(reorderings)]
    return _picture(bars, "share of answers that change")


def similarities(reorderings: list[Reordering], between_rows: float | None) -> Picture:
    bars = [Bar(each.name, each.similarity or 0) for each in _by_distance(reorderings)]
    if between_rows is not None:
        bars.append(Bar("another row", between_rows, BLIND))
    return _picture(bars, "mean cosine to the row as given")


def _by_distance(reorderings: list[Reordering]) -> list[Reordering]:
    shuffled, reversal, *local_shuffles = reorderings
    return [*local_shuffles, shuffled, reversal]


def _picture(bars: list[Bar], axis_title: str, chance: float | None = None) -> Picture:
    axes = bar_chart(bars, axis_title, chance)
    caption = "From top to bottom, the elements of the same rows are moved further and further."
    return Picture("Reorderings", caption, [drawing_of(axes, "The model on reordered rows")])


def picks(positions: list[PositionBias], chance: float | None) -> Picture:
    share_bars = []
    accuracy_bars = []
    for index, position in enumerate(positions[:_MOST_BARS]):
        name = f"position {index}"
        share_bars.append(Bar(name, position.share, _LIGHT_BLUE, position.interval))
        if position.accuracy is not None:
            accuracy_bars.append(Bar(name, position.accuracy, _LIGHT_BLUE, position.accuracy_interval))

    # If rows differ in length, each position has its own fair share, and one line cannot mark them all.
    fair_shares = {round(position.fair_share, 9) for position in positions}
    fair_share = fair_shares.pop() if len(fair_shares) == 1 else None
    charts = {"Picks by position": bar_chart(share_bars, "share of picks", fair_share)}
    if accuracy_bars:
        charts["Accuracy by position"] = bar_chart(accuracy_bars, "accuracy when the right item is there", chance)
    caption = "Each row was asked in all its rotations. Black lines are 95% intervals, and a dashed line marks chance."
    return Picture("", caption, [drawing_of(axes, title, title) for title, axes in charts.items()])
