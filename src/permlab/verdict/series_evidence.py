"""Rows of numbers as a page draws them: series by their label, and a forecast beside the truth."""

from typing import Any

import numpy as np

from permlab.data.files.dataset import Dataset
from permlab.data.rows import Rows

_MOST_CLASSES, _DRAWN_ROWS, _ROWS_IN_A_MEAN, _MOST_POINTS = 8, 5, 500, 200


def _plain(values: np.ndarray) -> list[float | None]:
    """For JSON, which has no NaN."""
    return [float(f"{value:.6g}") if np.isfinite(value) else None for value in values.tolist()]


def forecast(rows: Rows, tested: np.ndarray, blind: np.ndarray, aware: np.ndarray) -> dict[str, Any]:
    """For the latest test rows of the series that has most."""
    origins = rows.origins[tested]
    shown = np.flatnonzero(origins == np.bincount(origins).argmax())[-_MOST_POINTS:]
    lines = {"truth": rows.targets[tested], "blind": blind, "aware": aware}
    return {name: _plain(values[shown]) for name, values in lines.items()} | {"test_rows": len(tested)}


def _by_label(rows: Rows) -> dict[str, np.ndarray]:
    """The rows of each class, or of each third of the amounts."""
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
            "mean": _plain(mean[:, channel].filled(np.nan)),
            "rows": list(map(_plain, sample[:_DRAWN_ROWS, :, channel].filled(np.nan))),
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
