"""What a figure's lines show of a cell."""

from collections.abc import Callable
from typing import Any, NamedTuple

from permlab.report.cells import Cell

Points = list[tuple[float, list[float]]]  # at each x, the values over seeds


class Curve(NamedTuple):
    title: str
    remark: str
    x_label: str
    split: str | None  # whose score is on the y axis; None for the probe's accuracy
    points: Callable[[Cell], Points]


def _learning(cell: Cell) -> Points:
    name = cell.metric.replace("test/", "val/")
    histories: list[dict[float, Any]] = [
        {row["step"]: row.get(name) for row in run.result.history} for run in cell.runs
    ]
    steps = sorted({step for history in histories for step in history})
    points = [(step, [history[step] for history in histories if history.get(step) is not None]) for step in steps]
    return [point for point in points if point[1]]


def _by_length(cell: Cell) -> Points:
    spreads = {cell.training_length: cell.score} if cell.training_length and cell.further_lengths else {}
    spreads |= {length: spread for length in cell.further_lengths if (spread := cell.at_length(length))}
    return [(length, spread.values) for length, spread in sorted(spreads.items())]


def _by_layer(cell: Cell) -> Points:
    probes = [run.result.probe.accuracy for run in cell.runs if run.result.probe]
    return [(layer, list(values)) for layer, values in enumerate(zip(*probes, strict=False))]


LEARNING = Curve(
    "Learning curves",
    "Validation rows are kept apart from training and test rows, so a curve may pass the test rows' ceiling.",
    "step",
    "validation",
    _learning,
)
BY_LENGTH = Curve(
    "Length generalisation",
    "Where training had several lengths and the longest was not tested alone, the point there is for all of them.",
    "test length (log scale)",
    "test",
    _by_length,
)
BY_LAYER = Curve(
    "Position probe",
    "The probe guesses an element's position from its state in a layer. Layer 0 is the input to the first layer.",
    "layer",
    None,
    _by_layer,
)
