"""Choose the example rows, series and forecasts that a verdict's page shows, as data for summary.json."""

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from permlab.data.files.dataset import Dataset
from permlab.data.rows import Rows
from permlab.verdict.comparison import AWARE, BLIND, Comparison
from permlab.verdict.patterns import Pattern, locate_pattern

_MAX_PAIRS = 5
_MAX_ELEMENTS = 100  # shown of one row
_ROWS_PER_PATTERN = 2  # with the pattern, and again without it
_MAX_LABELS = 6
_SERIES_PER_LABEL = 5
_SERIES_PER_MEAN = 500
_MAX_POINTS = 200  # in one line of a figure
_MAX_DURATION = 365 * 86_400  # seconds. Durations are read as dates from 1970, so earlier dates are durations


def rows_for_pattern(dataset: Dataset, pattern: Pattern) -> list[dict[str, Any]]:
    """Return a few rows that have the pattern, and then a few that hold its tokens in another arrangement.

    For classes, the first kind of row has the pattern's label, and the second kind does not.
    """
    rows = dataset.rows
    codes = np.asarray(rows.codes)[:, pattern.field]
    tokens = list(map((rows.tokens or []).index, pattern.elements))
    with_pattern: list[dict[str, Any]] = []
    without: list[dict[str, Any]] = []
    for row in reduce(np.intersect1d, (np.unique(rows.owner[codes == token]) for token in tokens)).tolist():
        row_codes = codes[rows.starts[row] : rows.lasts[row] + 1]
        marked = locate_pattern(pattern.kind, tokens, pattern.place, row_codes)
        has_pattern = bool(marked)
        is_typical = not rows.classes or has_pattern == (dataset.labels[rows.targets[row]] == pattern.label)
        examples = with_pattern if has_pattern else without
        if is_typical and len(examples) < _ROWS_PER_PATTERN:
            marked = marked or np.flatnonzero(np.isin(row_codes, tokens)).tolist()
            examples.append(_example(dataset, row, marked) | {"has_pattern": has_pattern})
        if len(with_pattern) == len(without) == _ROWS_PER_PATTERN:
            break
    return with_pattern + without


def minimal_pairs(dataset: Dataset) -> dict[str, Any]:
    """Count the bags of elements that occur in two orders with different labels, and return some such pairs of rows."""
    rows = dataset.rows
    table = pd.DataFrame({"bag": rows.copies(in_any_order=True), "order": rows.copies(), "label": rows.targets})
    table = table.drop_duplicates()
    has_several_orders_and_labels = table.groupby("bag").transform("nunique").min(axis=1) > 1
    bags = table.bag[has_several_orders_and_labels].unique()
    pairs = []
    for bag in bags[:_MAX_PAIRS]:
        for one, other in itertools.combinations(table[table.bag == bag].itertuples(), 2):
            if one.order != other.order and one.label != other.label:
                pairs.append([_example(dataset, one.Index), _example(dataset, other.Index)])
                break
    return {"count": len(bags), "pairs": pairs}


def _example(dataset: Dataset, row: int, marked: Sequence[int] = ()) -> dict[str, Any]:
    """Return a row as text, with the character spans of its `marked` positions.

    A long row is cut to the elements that are nearest to those positions, or to its start if none is marked.
    """
    rows = dataset.rows
    length = rows.lengths[row]
    separator = "" if dataset.schema.layout.tokens == "chars" else " "
    distances = np.abs(np.arange(length)[:, None] - (marked or [0])).min(1)
    text = f"({_element_text(rows.static, row)}) " if rows.static else ""
    marks = []
    next_position = 0
    for position in sorted(distances.argsort(kind="stable")[:_MAX_ELEMENTS]):
        if position > next_position:
            text += " … "
        elif position:
            text += separator
        start = len(text)
        text += _element_text(rows, rows.starts[row] + position)
        if position in marked:
            marks.append([start, len(text)])
        next_position = position + 1
    if next_position < length:
        text += " …"
    label = rows.classes[rows.targets[row]] if rows.classes else f"{rows.targets[row]:.6g}"
    return {"place": rows.lines.location(row), "text": text, "label": label, "marks": marks}


def _element_text(rows: Rows, element: int) -> str:
    parts = []
    if rows.codes is not None:
        parts += [(rows.tokens or [])[code] for code in rows.codes[element]]
    if rows.values is not None:
        parts += [f"{value:.3g}" for value in rows.values[element]]
    return ",".join(parts)


def forecast(dataset: Dataset, test_rows: np.ndarray, comparison: Comparison) -> dict[str, Any]:
    """Return the truth and both sides' forecasts, for the latest test rows of the series that has the most."""
    rows = dataset.rows
    series = rows.origins[test_rows]
    shown = np.flatnonzero(series == np.bincount(series).argmax())[-_MAX_POINTS:]
    return {
        **{role: json_numbers(np.asarray(comparison.best[role].predictions)[shown]) for role in (BLIND, AWARE)},
        "truth": json_numbers(rows.targets[test_rows[shown]]),
        "times": format_times(dataset, rows.label_times[test_rows[shown]]),
        "test_rows": len(test_rows),
    }


def series_by_label(dataset: Dataset, seed: int) -> dict[str, Any]:
    """Return the mean series and a few random series of each of the most common labels.

    Only one channel is returned: the one whose means differ most in shape, relative to its variance.
    """
    rows = dataset.rows
    rng = np.random.default_rng(seed)
    members = _rows_by_label(rows)
    most_common = sorted(members, key=lambda label: -len(members[label]))[:_MAX_LABELS]
    labels = [label for label in members if label in most_common]
    length = np.quantile(rows.lengths, 0.9, method="higher")
    positions = np.arange(0, length, math.ceil(length / _MAX_POINTS))
    samples = [_values_at(rows, rng.permutation(members[label])[:_SERIES_PER_MEAN], positions) for label in labels]

    means = np.ma.stack([sample.mean(0) for sample in samples])  # (labels, positions, channels)
    shapes = means - means.mean(1, keepdims=True)
    contrast = shapes.var(0).mean(0) / np.ma.concatenate(samples).var((0, 1))
    channel = contrast.filled(0).argmax()
    n_channels = rows.widths[1]
    columns = dataset.schema.inputs_of_kind("numbers")
    if columns and dataset.schema.shape.names:
        channel_name = str(columns[channel])
    else:
        channel_name = f"channel {channel}" if n_channels > 1 else "value"

    drawn = [
        {
            "label": label,
            "count": len(members[label]),
            "mean": json_numbers(mean[:, channel]),
            "rows": list(map(json_numbers, sample[:_SERIES_PER_LABEL, :, channel])),
        }
        for label, sample, mean in zip(labels, samples, means, strict=True)
    ]
    return {
        "channel": channel_name,
        "channels": n_channels,
        "places": positions.tolist(),
        "longest": int(rows.lengths.max()),
        "labels": drawn,
        "labels_left_out": len(members) - len(labels),
    }


def _rows_by_label(rows: Rows) -> dict[str, np.ndarray]:
    """Return the indices of the rows in each class, or in each third of a numeric target, by a name to show."""
    targets = rows.targets
    groups = targets if rows.classes else np.quantile(targets, [1 / 3, 2 / 3]).searchsorted(targets)
    members = {}
    for group in np.unique(groups):
        indices = np.flatnonzero(groups == group)
        if rows.classes:
            name = f"label {rows.classes[group]}"
        else:
            name = f"labels {targets[indices].min():.6g} to {targets[indices].max():.6g}"
        members[name] = indices
    return members


def _values_at(rows: Rows, indices: np.ndarray, positions: np.ndarray) -> np.ma.MaskedArray:
    """Return values with shape (rows, positions, channels), masked where they are missing or past a row's end."""
    lengths = rows.lengths[indices, None]
    values = np.asarray(rows.values)[rows.starts[indices, None] + np.minimum(positions, lengths - 1)]
    return np.ma.masked_invalid(np.where((positions < lengths)[..., None], values, np.nan))


def json_numbers(values: np.ndarray) -> list[float | None]:
    """Round values to six digits. NaN and masked values become None, since JSON has no NaN."""
    return [value and float(f"{value:.6g}") for value in np.ma.masked_invalid(values).tolist()]


def format_times(dataset: Dataset, times: np.ndarray) -> list[str] | None:
    """Return times as text, or None if the dataset has no times."""
    if dataset.rows.times is None:
        return None
    are_dates = dataset.schema.time_kind == "dates" and np.abs(dataset.rows.times).max() > _MAX_DURATION
    return pd.Index(pd.to_datetime(times, unit="s") if are_dates else times).astype(str).tolist()
