"""Cutting sequences into examples: their ends, their prefixes or their windows. The last two share their elements."""

from dataclasses import replace

import numpy as np

from permlab.data.account import Account
from permlab.data.labels import labels_in
from permlab.data.rows import MISSING, Rows
from permlab.data.schema import Schema
from permlab.data.table import FileError, Table
from permlab.phrases import counted
from permlab.spec import MAX_LENGTH

_LONG_STEP = 1.5  # times the usual one


def ends_of(rows: Rows, most: int | None, account: Account) -> Rows:
    """Each sequence's last `most` elements."""
    if most is None and rows.lengths.max() > MAX_LENGTH:
        problem = f"its sequence is longer than the limit of {MAX_LENGTH:,} elements"
        row = (rows.lengths > MAX_LENGTH).argmax()
        remedy = "shorten it, keep the end of each with task.recent, or cut it with task.window"
        raise rows.lines.error(row, f"{problem}: {remedy}.")
    if most is None or rows.lengths.max() <= most:
        return rows
    account.say(f"{(rows.lengths > most).sum():,} sequences are cut to their last {most:,} elements (task.recent).")
    return rows.stretches(np.arange(len(rows)), rows.lasts + 1, np.minimum(rows.lengths, most))


def prefixes_of(rows: Rows, schema: Schema, account: Account) -> Rows:
    """An example for each element but a sequence's first: those before it, and itself as the label."""
    following, most = np.flatnonzero(rows.place > 0), schema.settings.most_elements or MAX_LENGTH
    if not len(following):
        raise FileError(f"{rows.lines.source}: no sequence has a second element to predict. Check task.sequence.")
    account.say(
        f"Each of {len(following):,} prefixes is an example. It keeps its last {most:,} elements (task.recent), which "
        f"cuts {(rows.place[following] > most).mean():.1%} of them."
    )
    labels = rows.targets if rows.per_element else _elements_as_labels(rows, schema)
    return _examples(rows, following, np.minimum(rows.place[following], most), labels, following)


def windows_of(rows: Rows, schema: Schema, account: Account) -> Rows:
    """An example for each run of steps that has a label, and no gap unless gaps are filled."""
    size, horizon = schema.settings.most_elements or 0, schema.settings.horizon
    ends = 1 + np.flatnonzero((rows.place >= size - 1) & (rows.place + horizon < rows.lengths[rows.owner]))
    if not len(ends):
        raise FileError(
            f"{rows.lines.source}: its longest series has {rows.lengths.max():,} steps, and a window with its label "
            f"takes {size + horizon:,}. Lower task.window, or check task.sequence."
        )
    rows = _carried_forward(rows, account) if schema.settings.missing == "fill" else rows
    labelled, gaps = ends - 1 + horizon, np.append(0, np.cumsum(_has_gap(rows)))
    has_label = ~lacks_label(rows.targets)[labelled]
    is_kept = has_label & ((gaps[ends] == gaps[ends - size]) | (schema.settings.missing == "fill"))
    if not has_label.any():
        raise FileError(f"{rows.lines.source}: no window has a label. Check task.label.")
    gappiest = _gappiest_column(rows, schema)
    if not is_kept.any():
        raise FileError(
            f"{rows.lines.source}: every window has a gap, most often in column {gappiest}. Leave it out of "
            "task.input, or set task.missing=fill."
        )
    when = f"{counted(horizon, 'step')} after its last" if horizon else "at its last"
    account.say(f"Cut {len(ends):,} windows of {size:,} steps, each with the label {when}.")
    account.drop((~has_label).sum(), "windows with no label")
    account.drop(
        (has_label & ~is_kept).sum(), f"windows with a gap (mostly in {gappiest}), which task.missing=fill would keep"
    )
    account.drop((rows.lengths < size + horizon).sum(), "series that are too short for a window")
    _describe_long_steps(rows, account)
    return _examples(rows, ends[is_kept], np.full(is_kept.sum(), size), rows.targets, labelled[is_kept])


def last_windows_of(rows: Rows, schema: Schema, account: Account) -> Rows:
    """Each series' last, for a forecast."""
    size = schema.settings.most_elements or 0
    if (is_short := rows.lengths < size).any():
        problem = f"its series has {rows.lengths[is_short][0]:,} steps, and a window takes {size:,}. Add earlier ones."
        raise rows.lines.error(is_short.argmax(), problem)
    if horizon := schema.settings.horizon:
        account.say(f"Each answer is for {counted(horizon, 'step')} after the last line of its series.")
    if schema.settings.missing == "fill":
        if horizon and _has_gap(rows)[rows.lasts].any():
            account.say("Warning: a series' last line has a gap, and counts as a step. Leave out lines of the future.")
        rows = _carried_forward(rows, account)
    windows = rows.stretches(np.arange(len(rows)), rows.lasts + 1, np.full(len(rows), size))
    _describe_long_steps(windows, account)
    if schema.settings.missing != "fill" and (has_gap := _has_gap(windows)).any():
        problem = f"the last {size:,} steps of its series have a gap. Fill it in, or end the series before it."
        raise rows.lines.error(windows.owner[has_gap.argmax()], problem)
    return windows


def _carried_forward(rows: Rows, account: Account) -> Rows:
    """A missing number is its series' last known one. A mean over other times and series could be far from it."""
    if gaps := _has_gap(rows).sum():
        account.say(f"Filled the gaps of {counted(gaps, 'step')}: a number with the last, and a token with {MISSING}.")
    if rows.values is None or not gaps:
        return rows
    import pandas

    return replace(rows, values=pandas.DataFrame(rows.values).groupby(rows.owner).ffill().to_numpy(copy=True))


def _describe_long_steps(rows: Rows, account: Account) -> None:
    if rows.times is not None:
        steps = np.diff(rows.times)[rows.place[1:] > 0]
        if long := (steps > _LONG_STEP * np.median(steps)).sum():
            account.say(f"Warning: each line counts as one step, though {long:,} come later than is usual.")


def lacks_label(targets: np.ndarray) -> np.ndarray:
    return np.isnan(targets) if targets.dtype.kind == "f" else targets == ""


def _gaps_by_kind(rows: Rows) -> dict[str, np.ndarray]:
    """(elements, the columns of that kind)"""
    found = {} if rows.values is None else {"numbers": np.isnan(rows.values)}
    if rows.codes is not None and rows.tokens and MISSING in rows.tokens:
        found["categories"] = rows.codes == rows.tokens.index(MISSING)
    return found


def _has_gap(rows: Rows) -> np.ndarray:
    """For each element."""
    return np.any([np.zeros(rows.size, bool), *(gaps.any(1) for gaps in _gaps_by_kind(rows).values())], axis=0)


def _gappiest_column(rows: Rows, schema: Schema) -> str:
    counts = {kind: iter(gaps.sum(0)) for kind, gaps in _gaps_by_kind(rows).items()}
    by_input = [next(counts[kind]) if kind in counts else 0 for kind in schema.event_kinds]
    index = schema.roles.inputs[0][np.argmax(by_input)]
    return repr(schema.shape.names[index]) if schema.shape.names else str(index)


def _examples(rows: Rows, ends: np.ndarray, lengths: np.ndarray, labels: np.ndarray, labelled: np.ndarray) -> Rows:
    """Of the `lengths` elements before each of `ends`, with the label of each element of `labelled`."""
    owners = rows.owner[labelled]
    lines = rows.lines[owners] if rows.element_lines is None else rows.element_lines[labelled]
    moments = (rows.place[labelled] + 1) / rows.lengths[owners] if rows.times is None else rows.times[labelled]
    bare = replace(rows, targets=np.empty(0), per_element=False, element_lines=None)
    return replace(bare.views(owners, ends, lengths), targets=labels[labelled], lines=lines, moments=moments)


def _elements_as_labels(rows: Rows, schema: Schema) -> np.ndarray:
    """By their first value. A label is never filled in."""
    if rows.codes is None:
        cells = rows.values[:, 0].tolist() if rows.values is not None else []
    else:
        names = ["" if token == MISSING else token for token in rows.tokens or []]
        cells = np.array(names, object)[rows.codes[:, 0]].tolist()
    return labels_in(Table(names=None, columns=[cells], lines=rows.lines[rows.owner]), 0, schema)
