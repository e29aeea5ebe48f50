"""Cutting sequences into examples: their ends, their prefixes or their windows. The last two share their elements."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from permlab.data.files.account import Account
from permlab.data.files.frames import Source, frame_of_columns
from permlab.data.files.labels import labels_in
from permlab.data.files.schema import Schema
from permlab.data.files.times import as_numbers
from permlab.data.lines import LINES_PER_FILE, ContentError
from permlab.data.rows import MISSING, Rows
from permlab.phrases import counted
from permlab.spec import MAX_LENGTH

_HOLE = 4  # usual steps
_DAY = 86_400
_LONGEST_BREAK = 4 * _DAY  # that may recur as a night or a weekend does
_DAYS_A_MONTH = 30.44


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
        raise ContentError("no sequence has a second element to predict. Check task.sequence.")
    account.say(
        f"Each of {len(following):,} prefixes is an example. It keeps its last {most:,} elements (task.recent), which "
        f"cuts {(rows.place[following] > most).mean():.1%} of them."
    )
    labels = rows.targets if rows.per_element else _elements_as_labels(rows, schema)
    return _examples(rows, following, np.minimum(rows.place[following], most), labels, following)


def longest_step(events: pd.DataFrame) -> float | None:
    """The longest wait that is no hole: four times that of nine steps in ten, or of a daily or weekly break.

    `events` has each line's `time`, and its series as its `owner`.
    """
    events = events.sort_values("time")
    seconds = pd.Series(as_numbers(events["time"]), events.index)
    steps = -seconds.groupby(events["owner"]).diff(-1)
    usual = steps[steps > 0].quantile(0.9, "lower")
    for period in (_DAY, 7 * _DAY) if events["time"].dtype.kind == "M" else ():
        breaks = steps.groupby([events["owner"], seconds // period]).max()
        if breaks.count() >= 2 * events["owner"].nunique() and breaks.quantile(0.5, "lower") <= _LONGEST_BREAK:
            usual = max(usual, breaks.quantile(0.5, "lower"))
    return float(_HOLE * usual) if usual > 0 else None


def _holes_before(rows: Rows, schema: Schema) -> np.ndarray:
    """For each element, how many holes in time lie before it, in its series and the earlier ones."""
    if rows.times is None or schema.longest_step is None:
        return np.zeros(rows.size, int)
    return np.cumsum((np.diff(rows.times, prepend=0) > schema.longest_step) & (rows.place > 0))


def windows_of(rows: Rows, schema: Schema, account: Account) -> Rows:
    """An example for each run of steps that has a label, spans no hole, and has no gap unless gaps are filled."""
    size, horizon = schema.settings.most_elements or 0, schema.settings.horizon
    fills = schema.settings.missing == "fill"
    holes = _holes_before(rows, schema)
    ends = 1 + np.flatnonzero((rows.place >= size - 1) & (rows.place + horizon < rows.lengths[rows.owner]))
    is_whole = holes[ends - size] == holes[ends - 1 + horizon]
    ends = ends[is_whole]
    if not len(ends):
        cut = " Holes in time cut it into shorter ones." * bool(holes[-1])
        raise ContentError(
            f"its longest series has {rows.lengths.max():,} steps, and a window with its label takes "
            f"{size + horizon:,}.{cut} Lower task.window, or check task.sequence."
        )
    rows = _carried_forward(rows, account) if fills else rows
    labelled = ends - 1 + horizon
    is_gap = rows.gaps(MISSING)
    gaps = np.append(0, is_gap.any(1).cumsum())
    has_label = ~lacks_label(rows.targets)[labelled]
    is_kept = has_label & ((gaps[ends] == gaps[ends - size]) | fills)
    if not has_label.any():
        raise ContentError("no window has a label. Check task.label.")
    gappiest = (schema.inputs_of_kind("categories") + schema.inputs_of_kind("numbers"))[is_gap.sum(0).argmax()]
    if not is_kept.any():
        raise ContentError(
            f"every window has a gap, most often in column {gappiest!r}. Leave it out of task.input, or set "
            "task.missing=fill."
        )
    when = f"{counted(horizon, 'step')} after its last" if horizon else "at its last"
    account.say(f"Cut {len(is_whole):,} windows of {size:,} steps, each with the label {when}.")
    account.drop((~is_whole).sum(), f"windows that span {counted(holes[-1], 'hole')} in time")
    account.drop((~has_label).sum(), "windows with no label")
    with_gaps = f"windows with a gap (mostly in {gappiest!r}), which task.missing=fill would keep"
    account.drop((has_label & ~is_kept).sum(), with_gaps)
    account.drop((rows.lengths < size + horizon).sum(), "series that are too short for a window")
    return _examples(rows, ends[is_kept], np.full(is_kept.sum(), size), rows.targets, labelled[is_kept])


def last_windows_of(rows: Rows, schema: Schema, account: Account) -> Rows:
    """Each series' last, for a forecast."""
    size, horizon = schema.settings.most_elements or 0, schema.settings.horizon
    fills = schema.settings.missing == "fill"
    holes, firsts = _holes_before(rows, schema), np.maximum(rows.lasts + 1 - size, rows.starts)
    is_gap = rows.gaps(MISSING)
    gaps = np.append(0, is_gap.any(1).cumsum())
    last_steps = f"the last {size:,} steps of its series"
    problems = {
        f"its series is shorter than a window, which takes {size:,} steps. Add earlier ones": rows.lengths < size,
        f"{last_steps} span a hole in time. Add the lines that are missing": holes[firsts] != holes[rows.lasts],
    }
    if not fills:
        problems[f"{last_steps} have a gap. Fill it in, or end the series before it"] = (
            gaps[firsts] != gaps[rows.lasts + 1]
        )
    elif horizon:
        problems["its series ends in a line with no value. Leave out the future"] = is_gap[rows.lasts].all(1)
    kept = np.flatnonzero(~np.any(list(problems.values()), axis=0))
    for problem, is_bad in problems.items():
        if is_bad.any() and not (schema.settings.missing == "drop" and len(kept)):
            others = ", or leave out such series with task.missing=drop" if len(kept) else ""
            raise rows.lines.error(is_bad.argmax(), f"{problem}{others}.")
    account.drop(len(rows) - len(kept), "series with no whole last window")
    if horizon:
        account.say(f"Each answer is for {counted(horizon, 'step')} after the last line of its series.")
    rows = _carried_forward(rows, account) if fills else rows
    return rows.stretches(kept, rows.lasts[kept] + 1, np.full(len(kept), size))


def forecast_times(events: pd.DataFrame, horizon: int) -> np.ndarray:
    """For each series, the time that lies `horizon` usual steps after its last.

    `events` are in order, with each line's `time`, and its series as its `owner`.
    """
    by_series = events["time"].groupby(events["owner"])
    lasts, step = by_series.last(), by_series.diff().quantile(0.5, "lower")
    if lasts.dtype.kind == "M":
        step = _calendar_step(pd.DatetimeIndex(events["time"].unique()), step)
    with warnings.catch_warnings(action="ignore", category=pd.errors.PerformanceWarning):
        times = lasts + step * horizon
    if times.dtype.kind == "f":
        times = times.round(9).astype(lasts.dtype)
    return times.to_numpy(object)


def _calendar_step(dates: pd.DatetimeIndex, median: pd.Timedelta) -> Any:
    """The step that all these dates agree with: some months, the next working day, or else the median step."""
    months = round(median.days / _DAYS_A_MONTH)
    offsets = pd.offsets
    for kind in (offsets.MonthBegin, offsets.MonthEnd, offsets.BMonthBegin, offsets.BMonthEnd) if months else ():
        if all(map(kind().is_on_offset, dates)):
            return kind(months)
    if months and dates.day.nunique() == 1:
        return pd.DateOffset(months=months)
    if median == pd.Timedelta(days=1) and (dates.max() - dates.min()).days >= 7:
        return offsets.CustomBusinessDay(weekmask=[day in dates.day_of_week for day in range(7)])
    return median


def _carried_forward(rows: Rows, account: Account) -> Rows:
    """A missing number is its series' last known one. A mean over other times and series could be far from it."""
    if gaps := rows.gaps(MISSING).any(1).sum():
        account.say(f"Filled the gaps of {counted(gaps, 'step')}: a number with the last, and a token with {MISSING}.")
    if rows.values is None or not gaps:
        return rows
    return replace(rows, values=pd.DataFrame(rows.values).groupby(rows.owner).ffill().to_numpy(copy=True))


def lacks_label(targets: np.ndarray) -> np.ndarray:
    return np.isnan(targets) if targets.dtype.kind == "f" else targets == ""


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
        cells = np.asarray(rows.values)[:, 0]
    else:
        cells = np.array(["" if token == MISSING else token for token in rows.tokens or []], object)[rows.codes[:, 0]]
    lines = (rows.lines.numbers + rows.lines.files.astype(np.int64) * LINES_PER_FILE)[rows.owner]
    return labels_in(frame_of_columns([cells], lines, Source(None, "")), 0, schema)
