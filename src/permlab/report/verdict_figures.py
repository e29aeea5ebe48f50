"""The figures of a verdict, from a comparison as summary.json has it."""

from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from permlab.phrases import counted, those_that_apply
from permlab.report.charts import Bar, bar_chart, loss_by_place
from permlab.report.drawing import (
    AWARE,
    BLIND,
    COLOURS,
    SHORT_NUMBER,
    Drawing,
    Picture,
    add_legend,
    drawing_of,
    frame,
    legend_size,
    styled,
    wrapped,
)

_BLIND_RUNGS = 2


def verdict_pictures(comparison: dict[str, Any], data: str) -> dict[str, Picture]:
    """By the key that each is drawn from. `data` is what the file is called."""
    with styled():
        found = {"ladder": _ladder(comparison, data)}
        if losses := comparison.get("loss_by_place"):
            unit = "bits a row" if comparison["has_classes"] else comparison["metric_title"]
            found["loss_by_place"] = loss_by_place(losses, comparison["where"], unit, f" in {data}")
        if series := comparison.get("series"):
            found["series"] = _series(series)
        if forecast := comparison.get("forecast"):
            found["forecast"] = _forecast(forecast, data)
        if (timing := comparison.get("timing")) and any(timing["interval"]):
            found["timing"] = _timing(comparison, data)
        if slices := comparison.get("held_out", {}).get("slices"):
            found["held_out"] = _held_out(np.array(slices), data)
    return found


def _ladder(comparison: dict[str, Any], data: str) -> Picture:
    label = f"test {comparison['metric_title']}" + ", lower is better" * (not comparison["has_classes"])
    if "ladder" not in comparison:
        bars = [Bar("blind", comparison["blind"]["score"], BLIND), Bar("with order", comparison["aware"]["score"])]
        return Picture("Sides", "The best model of each side.", [drawing_of(bar_chart(bars, label), data)])
    ladder = comparison["ladder"]
    if comparison["shown_by"] == "bits" and comparison.get("bits_ladder"):
        ladder, label = comparison["bits_ladder"], "test log loss in bits a row, lower is better"
    bars = [
        Bar(name, score, BLIND if rung < _BLIND_RUNGS else AWARE) for rung, (name, score) in enumerate(ladder.items())
    ]
    caption = (
        "The best quick learner, as it is shown more and more of each row. The bag is a row's elements without their "
        "order. Grey bars are blind to order."
    )
    return Picture("Ladder", caption, [drawing_of(bar_chart(bars, label), data)])


def _series(series: dict[str, Any]) -> Picture:
    """First all the means together, and then each label's rows beside the same rows shuffled."""
    places, labels, source = np.array(series["places"]), series["labels"], np.random.default_rng(0)
    every = np.array([line for each in labels for line in (each["mean"], *each["rows"])], float)
    y_label = wrapped(series["channel"], 20, 1)

    names = [wrapped(each["label"], 34, 2) for each in labels]
    if len(set(names)) < len(names):
        names = [wrapped(f"({number}) {each['label']}", 34, 2) for number, each in enumerate(labels, 1)]
    columns, height = legend_size(names)
    figure, axes = frame(1.8, 0.75, top=height)
    for each, name, colour in zip(labels, names, COLOURS, strict=False):
        axes.plot(places, np.array(each["mean"], float), color=colour, label=name)
    axes.set(xlabel="place in the row, from 0", ylabel=y_label)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.yaxis.set_major_formatter(SHORT_NUMBER)
    add_legend(figure, columns)
    panels = [drawing_of(figure, "The mean row of each label", "means")]

    def beside_shuffled(label: dict[str, Any], name: str, colour: str) -> Drawing:
        figure, whole = frame(1.2, 0.75, top=0.22)
        whole.set_axis_off()
        left = whole.inset_axes((0, 0, 0.47, 1), ylabel=y_label)
        right = whole.inset_axes((0.53, 0, 0.47, 1), sharex=left, sharey=left)
        for row in np.array(label["rows"], float):
            real = np.isfinite(row)
            left.plot(places, row, color=colour, linewidth=0.7, alpha=0.7)
            right.plot(places[real], source.permutation(row[real]), color=colour, linewidth=0.5, alpha=0.5)
        for half, title in ((left, "as they are"), (right, "shuffled")):
            half.set_title(title, size="medium")
            half.set_xlabel("place")
        left.update_datalim([(0, value) for value in (np.nanmin(every), np.nanmax(every))])  # all share the scale
        left.xaxis.set_major_locator(MaxNLocator(3, integer=True))
        left.yaxis.set_major_formatter(SHORT_NUMBER)
        right.tick_params(labelleft=False)
        heading = f"{name}: {len(label['rows'])} of {counted(label['count'], 'row')}"
        return drawing_of(figure, heading, label["label"])

    step = places[1] - places[0] if len(places) > 1 else 1
    channels, more = series["channels"], series["labels_left_out"]
    limits = {
        f"Of {channels} channels, this is the one whose means differ most in shape, against its spread.": channels > 1,
        f"One place in {step} is drawn.": step > 1,
        f"The longest rows go on to place {series['longest'] - 1:,}.": series["longest"] > places[-1] + step,
        f"Left out: {counted(more, 'more label')}, with no more rows than these.": more,
    }
    caption = "Means of up to 500 rows, and some random rows. A shuffled row keeps all that a blind learner gets."
    panels += map(beside_shuffled, labels, names, COLOURS)
    return Picture("Series", " ".join([caption, *those_that_apply(limits)]), panels)


def _forecast(forecast: dict[str, Any], data: str) -> Picture:
    figure, axes = frame(1.9, 0.75, top=0.3)
    for key, label, colour in (("truth", "truth", "black"), ("blind", "blind", BLIND), ("aware", "with order", AWARE)):
        axes.plot(np.array(forecast[key], float), color=colour, label=label, linewidth=1)
    axes.set(xlabel="test row, in order of time", ylabel="label")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.yaxis.set_major_formatter(SHORT_NUMBER)
    add_legend(figure, 3)
    shown, tested = len(forecast["truth"]), forecast["test_rows"]
    which = "all test rows" if shown == tested else f"the last {shown:,} test rows of one series, of {tested:,} in all"
    return Picture(
        "Forecast", f"The quick learners' forecasts for {which}.", [drawing_of(figure, f"Forecasts of {data}")]
    )


def _timing(comparison: dict[str, Any], data: str) -> Picture:
    """In bits where there are any, since they show a gain that moves no answer."""
    timing = comparison["timing"]
    in_bits = None not in (comparison["bits"], timing["bits"])
    gain, interval = ("bits", "bits_interval") if in_bits else ("gain", "interval")
    sources = {"order, over the bag": comparison, "timing, over order": timing}
    bars = [Bar(label, each[gain], interval=each[interval]) for label, each in sources.items()]
    figure = bar_chart(bars, f"gain in {'bits a row' if in_bits else comparison['metric_title']}")
    return Picture("Timing", "Lines are 95% intervals.", [drawing_of(figure, f"Order and timing in {data}")])


def _held_out(slices: np.ndarray, data: str) -> Picture:
    sizes = slices.sum(1)
    edges, tops = np.append(0, sizes.cumsum()), slices.cumsum(1) / sizes[:, None]
    figure, axes = frame(0.7, top=0.3)
    for part, (label, colour) in enumerate({"training": "#cfd6de", "test": COLOURS[1], "left out": "black"}.items()):
        if slices[:, part].any():
            bottoms = tops[:, part] - slices[:, part] / sizes
            axes.stairs(tops[:, part], edges, baseline=bottoms, fill=True, color=colour, label=label, linewidth=0)
    axes.set(xlabel="rows, by time or else by line", ylabel="share", xlim=(0, edges[-1]), ylim=(0, 1), yticks=[0, 1])
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    add_legend(figure, 3)
    training, test, left_out = slices.sum(0)
    caption = f"{training:,} rows were there to learn from and {test:,} to test on, and {left_out:,} were left out."
    return Picture("Held out", caption, [drawing_of(figure, f"The split of {data}")])
