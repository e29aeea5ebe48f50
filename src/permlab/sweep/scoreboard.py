"""A sweep's own cards in TensorBoard: its setups' mean scores, and its failures.

They are pictures, since TensorBoard would smooth a curve of scores by length, and averages no seeds. Each has the size
of a card in the Time Series tab, which shrinks any larger picture.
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
from permlab.report.drawing import styled, wrapped
from permlab.report.results import Results
from permlab.report.scores import TestSet
from permlab.report.setups import Setup
from permlab.report.sweep_tables import condition, score_text

_FOLDER = ".overview"
_GROUP = "comparison"  # which sorts before the runs' own cards
_WIDTH, _HEIGHT = 327, 215  # pixels
_LINES, _LETTERS = 12, 44  # of text in a card
_MOST_CURVES = 6


@styled()
def write_scoreboard(results: Results, new_runs: set[Path] | None = None) -> None:
    """Add cards for all test sets, or for those with a run in `new_runs`. Their step is the number of ended runs."""
    cards = {}
    colours = colours_of(results.candidates)
    for test_set in results.test_sets:
        if new_runs is not None and new_runs.isdisjoint(run.folder for run in test_set.scores.run):
            continue
        cards[f"{test_set.title}: scores"] = _scores(test_set)
        if len(test_set.lengths) > 1:
            cards[f"{test_set.title}: scores by length"] = _curves(test_set, colours)
    folder = results.folder / _FOLDER
    folder.mkdir(exist_ok=True)
    if results.failed:
        (folder / "had_failures").touch()
    if (folder / "had_failures").exists():  # a card cannot be taken back
        cards["0 failed runs"] = _failures(results)

    values = [Summary.Value(tag=f"{_GROUP}/{tag}", image=_as_image(figure)) for tag, figure in cards.items()]
    event = Event(wall_time=time.time(), step=len(results.records), summary=Summary(value=values))
    with (folder / "events.out.tfevents.overview").open("ab", buffering=0) as file:
        RecordWriter(file).write(event.SerializeToString())


def _score_lines(test_set: TestSet) -> list[tuple[str, str]]:
    """Each setup's name and score at the greatest length, from the best mean down, or why it has no score."""
    length = test_set.lengths[-1]
    texts = {setup: score_text(test_set, setup, test_set.metric.name, length) for setup in test_set.ranked(length)}
    for setup in test_set.setups:
        reasons = (run.result.why_no_score.get(str(length)) for run in setup.all_runs)
        texts.setdefault(setup, next(filter(None, reasons), "no score"))
    return [(display_name(setup, test_set.names), text) for setup, text in texts.items()]


def _scores(test_set: TestSet) -> Figure:
    title = f"Test {test_set.title_of(test_set.metric.name)} on {condition(test_set, test_set.lengths[-1])}"
    lines = _score_lines(test_set)
    room = _LINES - 2
    if len(lines) > room:  # the last lines say who has no score
        lines = [*lines[: room - 3], (f"({len(lines) - room + 1} more)", ""), *lines[-2:]]
    return text_card(title, lines)


def _failures(results: Results) -> Figure:
    lines = []
    for run in results.failed:
        lines += textwrap.wrap(f"{run.folder.name}: {run.result.error}", _LETTERS, max_lines=5, placeholder="…")
    title = f"Failed runs: {len(results.failed)}. HParams lists them."
    return text_card(title, [(line, "") for line in lines[: _LINES - 2]], "#b2182b")


def text_card(title: str, lines: list[tuple[str, str]], colour: str = "black") -> Figure:
    """A title of up to two lines, and under it lines with a text at the left and one at the right."""
    figure = Figure((_WIDTH / 100, _HEIGHT / 100))
    title = wrapped(title, _LETTERS - 4, 2)
    figure.text(0.01, 0.99, title, weight="bold", va="top")
    for index, (left, right) in enumerate(lines, title.count("\n") + 2):
        height = 1 - index / _LINES + 0.01
        room = _LETTERS - len(right)
        figure.text(0.01, height, left if len(left) <= room else left[: room - 1] + "…", color=colour)
        figure.text(0.99, height, right, ha="right")
    return figure


def _curves(test_set: TestSet, colours: dict[Setup, str]) -> Figure:
    """The setups with the best means at the greatest length."""
    by_length = test_set.by_length()
    ranked = test_set.ranked(test_set.lengths[-1])
    figure = Figure((_WIDTH / 100, _HEIGHT / 100), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="test length", ylabel=test_set.title_of(test_set.metric.name))
    for setup, marker in zip(dict.fromkeys([*ranked, *test_set.setups]), "o^sDvx"[:_MOST_CURVES], strict=False):
        means = {length: lines[setup].mean for length, lines in by_length.items() if setup in lines}
        label = wrapped(display_name(setup, test_set.names), 16, 2)
        axes.plot(list(means), list(means.values()), marker=marker, markersize=4, color=colours[setup], label=label)
    ticks = list(by_length)[:: -(1 + len(by_length) // 5)]
    axes.set(xticks=ticks, xticklabels=map(str, ticks))
    axes.xaxis.set_minor_locator(NullLocator())
    figure.legend(loc="outside right upper", handlelength=1.2, borderpad=0)
    return figure


def _as_image(figure: Figure) -> Summary.Image:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=100, pil_kwargs={"compress_level": 1})
    return Summary.Image(height=_HEIGHT, width=_WIDTH, encoded_image_string=png.getvalue())
