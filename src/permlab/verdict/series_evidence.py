"""Rows of numbers as a page draws them: series by their label, and a forecast beside the truth."""

from typing import Any

import numpy as np
import pandas as pd

from permlab.data.files.dataset import Dataset
from permlab.data.rows import Rows
from permlab.verdict.comparison import AWARE, BLIND, Comparison

_MOST_CLASSES = 6
_DRAWN_ROWS = 5
_ROWS_IN_A_MEAN = 500
_MOST_POINTS = 200
_LONGEST_DURATION = 365 * 86_400  # seconds; durations count as dates, from 1970


def as_json_numbers(values: np.ndarray) -> list[float | None]:
    """For JSON, which has no NaN."""
    return [float(f"{value:.6g}") if np.isfinite(value) else None for value in values.tolist()]


def as_dates(dataset: Dataset, times: np.ndarray) -> list[str] | None:
    """The rows' times as text, or None if the file has none."""
    if dataset.rows.times is None:
        return None
    is_dated = dataset.schema.time_kind == "dates" and np.abs(dataset.rows.times).max() > _LONGEST_DURATION
    return pd.Index(pd.to_datetime(times, unit="s") if is_dated else times).astype(str).tolist()


def forecast(dataset: Dataset, tested: np.ndarray, comparison: Comparison) -> dict[str, Any]:
    """For the latest test rows of the series that has most."""
    rows = dataset.rows
    origins = rows.origins[tested]
    shown = np.flatnonzero(origins == np.bincount(origins).argmax())[-_MOST_POINTS:]
    lines = {role: np.asarray(comparison.best[role].predictions) for role in (BLIND, AWARE)}
    lines["truth"] = rows.targets[tested]
    drawn = {name: as_json_numbers(values[shown]) for name, values in lines.items()}
    return drawn | {"times": as_dates(dataset, rows.moments[tested][shown]), "test_rows": len(tested)}


def _by_label(rows: Rows) -> dict[str, np.ndarray]:
    """The rows of each class, or of each third of a numeric target."""
    if rows.classes:
        present = np.unique(rows.targets)
        return {f"label {rows.classes[each]}": np.flatnonzero(rows.targets == each) for each in present}
    thirds = np.quantile(rows.targets, [1 / 3, 2 / 3]).searchsorted(rows.targets)
    members = (np.flatnonzero(thirds == each) for each in np.unique(thirds))
    return {f"labels {rows.targets[own].min():.6g} to {rows.targets[own].max():.6g}": own for own in members}


def _at(rows: Rows, chosen: np.ndarray, places: np.ndarray) -> np.ma.MaskedArray:
    """(rows, places, channels), masked in gaps and past a row's end."""
    lengths = rows.lengths[chosen, None]
    values = np.asarray(rows.values)[rows.starts[chosen, None] + np.minimum(places, lengths - 1)]
    return np.ma.masked_invalid(np.where((places < lengths)[..., None], values, np.nan))


def _channel_name(dataset: Dataset, channel: int) -> str:
    schema = dataset.schema
    columns = schema.inputs_of_kind("numbers")
    if columns and schema.shape.names:
        return str(columns[channel])
    return f"channel {channel}" if dataset.rows.widths[1] > 1 else "value"


def series_by_label(dataset: Dataset, seed: int) -> dict[str, Any]:
    """For the commonest labels, a mean and some random rows, in the channel whose means differ most in shape."""
    rows, source, members = dataset.rows, np.random.default_rng(seed), _by_label(dataset.rows)
    commonest = sorted(members, key=lambda label: -len(members[label]))[:_MOST_CLASSES]
    length = int(np.quantile(rows.lengths, 0.9, method="higher"))
    places = np.arange(0, length, -(-length // _MOST_POINTS))
    samples = {
        label: _at(rows, source.permutation(own)[:_ROWS_IN_A_MEAN], places)
        for label, own in members.items()
        if label in commonest
    }

    means = np.ma.stack([each.mean(0) for each in samples.values()])  # (labels, places, channels)
    shapes = means - means.mean(1, keepdims=True)
    channel = int((shapes.var(0).mean(0) / np.ma.concatenate(list(samples.values())).var((0, 1))).filled(0).argmax())
    drawn = [
        {
            "label": label,
            "count": len(members[label]),
            "mean": as_json_numbers(mean[:, channel].filled(np.nan)),
            "rows": list(map(as_json_numbers, sample[:_DRAWN_ROWS, :, channel].filled(np.nan))),
        }
        for (label, sample), mean in zip(samples.items(), means, strict=True)
    ]
    return {
        "channel": _channel_name(dataset, channel),
        "channels": rows.widths[1],
        "places": places.tolist(),
        "longest": int(rows.lengths.max()),
        "labels": drawn,
        "labels_left_out": len(members) - len(drawn),
    }
