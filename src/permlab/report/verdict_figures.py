"""The figures of a verdict, from a comparison as summary.json has it."""

import itertools
from typing import Any

import numpy as np

from permlab.phrases import counted, those_that_apply
from permlab.report.charts import Bar, bar_chart, loss_by_place
from permlab.report.drawing import AWARE, BLIND, OTHER_COLOURS, Drawing, Picture, drawing_of, new_axes, styled, wrapped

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
    if comparison["shown_by"] == "rmse" and comparison["rmse"]:
        sides = comparison["rmse"]
        bars = [Bar("blind", sides["blind"]["score"], BLIND), Bar("with order", sides["aware"]["score"])]
        chart = bar_chart(bars, "test RMSE, lower is better")
        return Picture("Sides", "The best learner of each side.", [drawing_of(chart, data)])
    bars = [
        Bar(name, score, BLIND if rung < _BLIND_RUNGS else AWARE) for rung, (name, score) in enumerate(ladder.items())
    ]
    caption = (
        "The best quick learner, as it is shown more and more of each row. The bag is a row's elements without their "
        "order. Light bars are blind to order."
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
    axes = new_axes("place in the row, from 0", y_label)
    for each, name, colour in zip(labels, names, itertools.cycle(OTHER_COLOURS)):
        axes.plot(places, np.array(each["mean"], float), color=colour, label=name)
    panels = [drawing_of(axes, "The mean row of each label", "means")]

    def beside_shuffled(label: dict[str, Any], name: str, colour: str) -> Drawing:
        axes = new_axes("place in the row, from 0", y_label, height=1.9)
        for row in np.array(label["rows"], float):
            real = np.isfinite(row)
            axes.plot(
                places[real], source.permutation(row[real]), color=BLIND, linewidth=0.4, label="shuffled", zorder=0
            )
            axes.plot(places, row, color=colour, linewidth=0.8, label="as they are")
        axes.update_datalim([(0, np.nanmin(every)), (0, np.nanmax(every))])  # all share the scale
        return drawing_of(axes, f"{name}: {len(label['rows'])} of {counted(label['count'], 'row')}", label["label"])

    step = places[1] - places[0] if len(places) > 1 else 1
    channels, more = series["channels"], series["labels_left_out"]
    limits = {
        f"Of {channels} channels, this is the one whose means differ most in shape, against its spread.": channels > 1,
        f"One place in {step} is drawn.": step > 1,
        f"The longest rows go on to place {series['longest'] - 1:,}.": series["longest"] > places[-1] + step,
        f"Left out: {counted(more, 'more label')}, with no more rows than these.": more,
    }
    caption = "Means of up to 500 rows, and some random rows. A shuffled row keeps all that a blind learner gets."
    panels += map(beside_shuffled, labels, names, itertools.cycle(OTHER_COLOURS))
    return Picture("Series", " ".join([caption, *those_that_apply(limits)]), panels)


def _forecast(forecast: dict[str, Any], data: str) -> Picture:
    axes = new_axes("test row, in order of time", "label")
    for key, label, colour in (
        ("truth", "truth", OTHER_COLOURS[0]),
        ("blind", "blind", BLIND),
        ("aware", "with order", AWARE),
    ):
        axes.plot(np.array(forecast[key], float), color=colour, label=label, linewidth=1)
    shown, tested = len(forecast["truth"]), forecast["test_rows"]
    which = "all test rows" if shown == tested else f"the last {shown:,} test rows of one series, of {tested:,} in all"
    return Picture(
        "Forecast", f"The quick learners' forecasts for {which}.", [drawing_of(axes, f"Forecasts of {data}")]
    )


def _timing(comparison: dict[str, Any], data: str) -> Picture:
    """In bits where there are any, since they show a gain that moves no answer."""
    timing = comparison["timing"]
    in_bits = None not in (comparison["bits"], timing["bits"])
    gain, interval = ("bits", "bits_interval") if in_bits else ("gain", "interval")
    sources = {"order, over the bag": comparison, "timing, over order": timing}
    bars = [Bar(label, each[gain], interval=each[interval]) for label, each in sources.items()]
    axes = bar_chart(bars, f"gain in {'bits a row' if in_bits else comparison['metric_title']}")
    return Picture("Timing", "Lines are 95% intervals.", [drawing_of(axes, f"Order and timing in {data}")])


def _held_out(slices: np.ndarray, data: str) -> Picture:
    sizes = slices.sum(1)
    edges, tops = np.append(0, sizes.cumsum()), slices.cumsum(1) / sizes[:, None]
    axes = new_axes("rows, by time or else by line", "share", height=1.3)
    for part, (label, colour) in enumerate(
        {"training": "#cfd6de", "test": OTHER_COLOURS[0], "left out": "black"}.items()
    ):
        if slices[:, part].any():
            bottoms = tops[:, part] - slices[:, part] / sizes
            axes.stairs(tops[:, part], edges, baseline=bottoms, fill=True, color=colour, label=label, linewidth=0)
    axes.set(xlim=(0, edges[-1]), ylim=(0, 1), yticks=[0, 1])
    training, test, left_out = slices.sum(0)
    caption = f"{training:,} rows were there to learn from and {test:,} to test on, and {left_out:,} were left out."
    return Picture("Held out", caption, [drawing_of(axes, f"The split of {data}")])
