"""The pictures that compare a sweep's runs in TensorBoard: the mean score of each setup, and the failures.

They are pictures because TensorBoard cannot average over seeds, and would smooth a curve of scores by length. Each has
the size of a card in the Time Series tab, which shrinks any larger picture.
"""

import io
import textwrap
import time
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from permlab.report.display import colours_of, display_name
from permlab.report.drawing import CARD_HEIGHT, CARD_WIDTH, styled, wrapped
from permlab.report.results import Results
from permlab.report.scores import TestSet
from permlab.report.setups import Setup
from permlab.report.sweep_tables import condition, score_text

_FOLDER = ".overview"
_TAG_PREFIX = "comparison"  # it sorts before the tags of the runs themselves
_FIGURE_SIZE = (CARD_WIDTH / 100, CARD_HEIGHT / 100)  # in inches, at 100 dpi
_LINES, _COLUMNS = 12, 44  # of the text that fits in a card
_BODY_LINES = _LINES - 2  # under a title
_MARKERS = "o^sDvx"  # one for each curve, so at most six are drawn


@styled()
def write_scoreboard(results: Results, new_runs: set[Path] | None = None) -> None:
    """Write the cards of all test sets, or only of those that have a run among the folders `new_runs`.

    TensorBoard shows the latest card of each tag. A card's step is the number of runs that have ended.
    """
    cards = {}
    colours = colours_of(results.candidates)
    for test_set in results.test_sets:
        if new_runs is not None and new_runs.isdisjoint(run.folder for run in test_set.scores.run):
            continue
        cards[f"{test_set.title}: scores"] = _scores_card(test_set)
        if len(test_set.lengths) > 1:
            cards[f"{test_set.title}: scores by length"] = _curves_card(test_set, colours)
    folder = results.folder / _FOLDER
    folder.mkdir(exist_ok=True)
    # A card cannot be removed, so once there has been a failure, this one is kept up to date.
    marker = folder / "had_failures"
    if results.failed or marker.exists():
        marker.touch()
        cards["0 failed runs"] = _failures_card(results)  # the 0 sorts it first

    values = [Summary.Value(tag=f"{_TAG_PREFIX}/{tag}", image=_as_image(figure)) for tag, figure in cards.items()]
    event = Event(wall_time=time.time(), step=len(results.records), summary=Summary(value=values))
    with (folder / "events.out.tfevents.overview").open("ab", buffering=0) as file:
        RecordWriter(file).write(event.SerializeToString())


def _scores_card(test_set: TestSet) -> Figure:
    """List each setup's score at the greatest length, best first, and then why the other setups have none."""
    length = test_set.lengths[-1]
    metric = test_set.metric.name
    texts = {setup: score_text(test_set, setup, metric, length) for setup in test_set.ranked(length)}
    for setup in test_set.setups:
        reasons = (run.result.why_no_score.get(str(length)) for run in setup.all_runs)
        texts.setdefault(setup, next(filter(None, reasons), "no score"))
    lines = [(display_name(setup, test_set.names), text) for setup, text in texts.items()]
    if len(lines) > _BODY_LINES:  # the last lines are kept, since they name the setups without a score
        hidden = lines[_BODY_LINES - 3 : -2]
        lines[_BODY_LINES - 3 : -2] = [(f"({len(hidden)} more)", "")]
    return text_card(f"Test {test_set.title_of(metric)} on {condition(test_set, length)}", lines)


def _failures_card(results: Results) -> Figure:
    lines = []
    for run in results.failed:
        lines += textwrap.wrap(f"{run.folder.name}: {run.result.error}", _COLUMNS, max_lines=5, placeholder="…")
    title = f"Failed runs: {len(results.failed)}. HParams lists them."
    return text_card(title, [(line, "") for line in lines[:_BODY_LINES]], "#b2182b")


def text_card(title: str, lines: list[tuple[str, str]], colour: str = "black") -> Figure:
    """Draw a title of up to two lines. Under it, each of `lines` has one text at the left and one at the right."""
    figure = Figure(_FIGURE_SIZE)
    title = wrapped(title, _COLUMNS - 4, 2)
    figure.text(0.01, 0.99, title, weight="bold", va="top")
    for index, (left, right) in enumerate(lines, title.count("\n") + 2):
        height = 1 - index / _LINES + 0.01
        room = _COLUMNS - len(right)
        if len(left) > room:
            left = left[: room - 1] + "…"
        figure.text(0.01, height, left, color=colour)
        figure.text(0.99, height, right, ha="right")
    return figure


def _curves_card(test_set: TestSet, colours: dict[Setup, str]) -> Figure:
    """Plot the mean score by test length, for the setups that do best at the greatest length."""
    by_length = test_set.by_length()
    best_first = dict.fromkeys([*test_set.ranked(test_set.lengths[-1]), *test_set.setups])
    figure = Figure(_FIGURE_SIZE, layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="test length", ylabel=test_set.title_of(test_set.metric.name))
    for setup, marker in zip(best_first, _MARKERS, strict=False):
        means = {length: scores[setup].mean for length, scores in by_length.items() if setup in scores}
        label = wrapped(display_name(setup, test_set.names), 16, 2)
        axes.plot(list(means), list(means.values()), marker=marker, markersize=4, color=colours[setup], label=label)
    tick_step = 1 + len(by_length) // 5
    ticks = list(by_length)[::-tick_step]  # from the end, so that the greatest length has a tick
    axes.set(xticks=ticks, xticklabels=map(str, ticks))
    axes.xaxis.set_minor_locator(NullLocator())
    figure.legend(loc="outside right upper", handlelength=1.2, borderpad=0)
    return figure


def _as_image(figure: Figure) -> Summary.Image:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=100, pil_kwargs={"compress_level": 1})
    return Summary.Image(height=CARD_HEIGHT, width=CARD_WIDTH, encoded_image_string=png.getvalue())
