"""Gathering the lines of a long table, which has one event on each line, into sequences in time order.

Most functions here take a timeline, which `build_timeline` describes.
"""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from permlab.data.files.cells import map_distinct, normalise_unicode, text_of, to_texts
from permlab.data.files.elements import read_element_per_line
from permlab.data.files.frames import Column, format_columns, info_of, lines_of
from permlab.data.files.labels import combine_keys, label_texts, read_keys, read_labels
from permlab.data.files.roles import is_calendar_name, is_monotonic, is_time_column
from permlab.data.files.schema import Purpose, Schema, columns_of_kind
from permlab.data.files.times import TimeReader, lacks_time, times_as_numbers
from permlab.data.lines import LINES_PER_FILE, ContentError, ReadLog
from permlab.data.rows import Rows
from permlab.phrases import counted
from permlab.seeds import derive_seed

_RARE_DUPLICATES = 0.01  # as a share of the lines
# Lines count as shuffled, or as reversed, if more than this share of their steps goes back in time. Some steps may go
# back in any case: a month does once a year, and a duration does at every other step.
_SHUFFLED_SHARE = 0.4
_REVERSED_SHARE = 0.7

_HOLE_IN_STEPS = 4  # a wait of more than this many usual steps is a hole
_HALF_A_DAY = pd.Timedelta(hours=12)
_SECONDS_PER_DAY = 86_400
_MAX_REGULAR_BREAK = 4 * _SECONDS_PER_DAY  # the longest break that may recur, as a night or a weekend does
_DAYS_PER_MONTH = 30.44
_MIN_STEPS_TO_SEE_A_COUNTER = 20


def gather_sequences(frame: pd.DataFrame, schema: Schema, log: ReadLog, purpose: Purpose) -> tuple[Rows, pd.DataFrame]:
    """Return the sequences, sorted by name, and a DataFrame with one line for each, which holds its label and the like.

    If the sequences are to be cut into prefixes or windows, each event has its own label. With a time column, the
    result does not depend on the order of the lines.
    """
    roles = schema.roles
    settings = schema.settings
    is_training = purpose == "training"
    reader = schema.time_reader()
    timeline = build_timeline(frame, schema, reader, log)
    sequence_count = timeline["sequence"].max() + 1
    if len(timeline) < len(frame):
        frame = frame.loc[timeline.index]

    events = read_element_per_line(frame, roles.input, schema.event_kinds, schema, log, is_training)
    is_kept = events.lengths > 0
    if not is_kept.any():
        raise ContentError("every event lacks a value. Check task.input, or set task.missing=fill.")
    frame = frame[is_kept]
    timeline = timeline[is_kept]
    if settings.makes_windows_or_prefixes and roles.label:
        labels = read_labels(frame, roles.label[0], schema)
        events = replace(events, targets=labels, per_element=True, element_lines=lines_of(frame))

    if roles.time:
        order = _order_by_time(frame, timeline, events, schema, log, is_training)
        log.add(_describe_time_range(frame, timeline, schema, reader.order))
        # Numbers where training had dates, or the reverse, can order the events but cannot give their gaps.
        if schema.time_kind in (None, time_kind_of(timeline)):
            events = replace(events, times=times_as_numbers(timeline["time"]))
    else:
        if not (schema.trusts_line_order or "time" in schema.overrides):
            _check_line_order(frame, timeline["sequence"], schema, is_training)
        order = timeline["sequence"].to_numpy().argsort(kind="stable")
        log.add("Events are in the order of their lines, since task.time is not set.")

    timeline = timeline.iloc[order]
    _, starts, lengths = np.unique(timeline["sequence"], return_index=True, return_counts=True)
    rows = events.with_elements(order, lengths)
    reported_events = order[rows.lasts if settings.window else starts]  # an error about a series concerns its end
    rows = replace(rows, names=timeline["name"].to_numpy()[starts], lines=lines_of(frame)[reported_events])
    if settings.window and purpose == "predicting" and roles.time:
        times_are_ranks = len(roles.time) > 1 and time_kind_of(timeline) == "numbers"
        if not times_are_ranks:
            rows = replace(rows, label_times=_forecast_times(timeline, settings.horizon))

    if roles.sequence:
        sequences = counted(len(rows), "sequence")
        log.add(f"Gathered {len(order):,} events into {sequences} by {format_columns(roles.sequence)}.")
    if schema.has_valueless_events:
        log.add("Some kinds of event never have a number. For those, a model gets the training mean.")
    log.add_dropped(sequence_count - len(rows), "sequence", "with no event left")
    if is_training:
        for column in _inputs_that_reveal_order(rows, schema):
            log.reveals_order.append(column)
            log.add(
                f"Warning: column {column!r} tells when an event came, so even a blind model can recover the order "
                "from it."
            )
    return rows, _one_line_per_sequence(frame, order, rows, schema)


def build_timeline(frame: pd.DataFrame, schema: Schema, reader: TimeReader, log: ReadLog) -> pd.DataFrame:
    """Return each line's sequence and time. Lines that lack either are refused or dropped, as task.missing says.

    The result has the frame's index, and these columns:
        name: The name of the line's sequence.
        sequence: That name's rank among all the names.
        time: The line's time, if the schema has a time column.
        is_timed: False for a fact, which is a kind of event that never has a time. It gets its sequence's first time.
    """
    roles = schema.roles
    keys = read_keys(frame, roles.sequence, null_is_missing=True)
    none = np.zeros(len(frame), bool)
    is_untimed = lacks_time(frame[roles.time]) if roles.time else none
    is_fact = is_untimed_fact(frame, schema, is_untimed) if schema.has_untimed_facts else none

    is_kept = ~none
    for role, is_missing in (("sequence", (keys == "").any(axis=1).to_numpy()), ("time", is_untimed & ~is_fact)):
        is_missing = is_missing & is_kept
        is_kept &= ~is_missing
        if is_missing.any():
            if schema.settings.missing != "drop" or not is_kept.any():
                columns = format_columns(getattr(roles, role))
                problem = f"the {role} in column {columns} is missing. Fill it in, or set task.missing=drop."
                raise ContentError(problem, frame.index[is_missing.argmax()])
            log.add(f"Dropped {counted(is_missing.sum(), 'event')} with no {role}.")

    keys = keys[is_kept]
    key_columns = [column for _, column in keys.items()]
    if info_of(frame).labelled_by_name:  # each class's file may number its sequences from one
        key_columns.append(frame.iloc[is_kept, -1])
    timeline = pd.DataFrame(
        {
            "name": pd.Series(combine_keys(keys) if roles.sequence else "", keys.index, object),
            "sequence": keys.groupby(key_columns).ngroup() if key_columns else 0,
            "is_timed": ~is_untimed[is_kept],
        }
    )
    if roles.time:
        times = reader.read(frame.loc[is_kept & ~is_untimed, roles.time])
        if is_fact.any():
            fact_sequences = timeline["sequence"][~timeline["is_timed"]]
            first_times = times.groupby(timeline["sequence"]).min().reindex(fact_sequences, fill_value=times.min())
            times = pd.concat([times, first_times.set_axis(fact_sequences.index)])
            log.add(f"{len(fact_sequences):,} lines are facts with no time. They come first in their sequences.")
        timeline["time"] = times
    return timeline


def is_untimed_fact(frame: pd.DataFrame, schema: Schema, is_untimed: np.ndarray) -> np.ndarray:
    """Return, for each line, whether its kind of event never has a time."""
    event_names = to_texts(frame[schema.inputs_of_kind("categories")[0]])
    return ~event_names.isin(event_names[~is_untimed]).to_numpy()


def time_kind_of(timeline: pd.DataFrame) -> str:
    """Return "dates" for dates and durations, and otherwise "numbers"."""
    return "dates" if timeline["time"].dtype.kind in "Mm" else "numbers"


def _time_as_written(frame: pd.DataFrame, line: int, schema: Schema) -> str:
    return " ".join(text_of(frame.at[line, column]) for column in schema.roles.time)


def _describe_time_range(frame: pd.DataFrame, timeline: pd.DataFrame, schema: Schema, date_order: str) -> str:
    is_timed = timeline["is_timed"]
    times = timeline["time"][is_timed] if is_timed.any() else timeline["time"]
    first = _time_as_written(frame, times.idxmin(), schema)
    last = _time_as_written(frame, times.idxmax(), schema)
    how = "" if date_order == "auto" else f", with the {date_order.replace('_', ' ')}"
    return f"Ordered by {format_columns(schema.roles.time)}, from {first} to {last}{how}."


def _order_by_time(
    frame: pd.DataFrame, timeline: pd.DataFrame, events: Rows, schema: Schema, log: ReadLog, is_training: bool
) -> np.ndarray:
    """Return the indices of the events, sorted by sequence and time, without lines that were written twice.

    Tied events are sorted by their contents before they are shuffled, so that the order of the lines does not matter.
    """
    settings = schema.settings
    ties = settings.ties
    times = timeline["time"]
    sequences = timeline["sequence"].to_numpy()
    is_timed = timeline["is_timed"].to_numpy()
    _check_midnight(timeline)

    time_keys = [is_timed, times.to_numpy(np.int64 if times.dtype.kind in "Mm" else None), sequences]
    content_keys = _content_keys(frame, events, schema)
    order = np.lexsort(time_keys if ties == "file" else content_keys + time_keys)  # the last key counts most
    ties_previous = _equals_previous(time_keys, order) & is_timed[order]
    is_duplicate = ties_previous & _equals_previous(content_keys, order)

    duplicates = is_duplicate.sum()
    if duplicates and ties == "auto" and settings.makes_windows_or_prefixes:
        # They may be real events if different events tie as often, or if they are rare and events often recur.
        other_ties = ties_previous.sum() - duplicates
        recurrences = pd.DataFrame({"sequence": sequences, "content": content_keys[-1]}).duplicated().sum() - duplicates
        if settings.window or duplicates > max(other_ties, min(recurrences, _RARE_DUPLICATES * len(order))):
            log.add_dropped(duplicates, "line", "with the same event and time as another")
            is_kept = ~is_duplicate
            order = order[is_kept]
            ties_previous = ties_previous[is_kept]
            is_duplicate = is_duplicate[is_kept]
    if not ties_previous.any():
        return order

    if settings.window:
        line = frame.index[order[ties_previous.argmax()]]
        raise ContentError(
            f"the time {_time_as_written(frame, line, schema)!r} occurs twice in one series. If the file holds several "
            "series, name them with task.sequence, which may be a [list].",
            line,
        )
    is_tied = ties_previous | np.roll(ties_previous, -1)
    tied_share = is_tied.mean()
    if ties == "auto" and is_training and tied_share > 0.5 and (ties_previous != is_duplicate).any():
        raise ContentError(
            f"{tied_share:.0%} of its events have the same time as another in their sequence. Set task.ties=file if "
            "the lines are in their true order, or task.ties=random if that order is not known."
        )
    note = f"{is_tied.sum():,} events ({tied_share:.1%}) are tied in time with another of their sequence."
    if ties == "file":
        log.add(f"{note} They keep the file's order.")
        return order
    log.add(f"{note} They get a random order (task.ties=file keeps the file's).")
    random_keys = np.random.default_rng(derive_seed(schema.seed, "ties")).random(len(order))
    return order[np.lexsort((random_keys, np.cumsum(~ties_previous)))]


def _content_keys(frame: pd.DataFrame, events: Rows, schema: Schema) -> list[np.ndarray]:
    """Return sort keys for the events' numbers, tokens and labels."""
    keys = [] if events.values is None else list(events.values.T)
    if events.codes is not None:
        keys += list(_ranks(events.tokens)[events.codes].T)
    if events.per_element:
        keys.append(_ranks(label_texts(frame, schema.roles.label[0], schema.settings)))
    return keys


def _ranks(texts: object) -> np.ndarray:
    return pd.factorize(np.asarray(texts, object), sort=True)[0]


def _equals_previous(keys: list[np.ndarray], order: np.ndarray) -> np.ndarray:
    """Return, for each event in this order, whether all its keys equal those of the event before. NaN equals NaN."""
    pairs = ((key[order[1:]], key[order[:-1]]) for key in keys)
    are_equal = [(this == previous) | (pd.isna(this) & pd.isna(previous)) for this, previous in pairs]
    return np.append(False, np.all(are_equal, axis=0))


def _check_midnight(timeline: pd.DataFrame) -> None:
    """Refuse times of day whose lines only ever go back by most of a day, as from 23:40 to 00:20."""
    times = timeline["time"]
    if times.dtype.kind == "m" and times.max() < 2 * _HALF_A_DAY:
        steps = times.groupby(timeline["sequence"]).diff()
        backward_steps = steps[steps < pd.Timedelta(0)]
        if backward_steps.max() < -_HALF_A_DAY:  # without any, the maximum is NaT and this is false
            raise ContentError(
                "the times of day seem to pass midnight here. Add the date to task.time, or set task.time=false if "
                "the lines are in order.",
                backward_steps.index[0],
            )


def _check_line_order(frame: pd.DataFrame, sequences: pd.Series, schema: Schema, is_training: bool) -> None:
    """Where task.time is not set, refuse lines that go back in a column which seems to hold their times."""
    roles = schema.roles
    is_series = schema.settings.window
    for name, column in frame.drop(columns=roles.sequence + roles.label if is_series else roles.used).items():
        may_be_time = is_time_column(column) or (is_series and (is_calendar_name(name) or is_monotonic(column)))
        if may_be_time and _goes_back(column, sequences, is_training):
            raise ContentError(
                f"the lines do not seem to be in the order of column {name!r}. Set task.time={name} if that is their "
                "time, or task.time=false if the lines are in order."
            )


def _goes_back(column: pd.Series, sequences: pd.Series, is_strict: bool) -> bool:
    """Return True if the lines are in reverse order. With `is_strict`, shuffled lines and unreadable dates count."""
    cells = column.to_frame()
    cells = cells[~lacks_time(cells)]
    if cells.empty:
        return False
    try:
        times = TimeReader(order="day_first", digits_are_numbers=True).read(cells)
    except ContentError:
        return is_strict and not is_calendar_name(column.name)
    steps = pd.Series(times_as_numbers(times), times.index).groupby(sequences).diff()
    # Under a compound name, such as response_time, numbers may well be durations.
    is_surely_time = times.dtype.kind == "M" or str(column.name).isalpha()
    max_share = _SHUFFLED_SHARE if is_strict and is_surely_time else _REVERSED_SHARE
    return (steps < 0).sum() > max(3, max_share * (steps.abs() > 0).sum())


def _inputs_that_reveal_order(rows: Rows, schema: Schema) -> list[Column]:
    """Return the input columns that are the time or a part of it, or that only rise or only fall in each sequence."""
    roles = schema.roles
    revealing = _monotonic_inputs(rows, schema)
    if schema.settings.window:
        revealing.update(filter(is_calendar_name, roles.input))
        revealing.difference_update(roles.label)
    return [column for column in roles.input if column in revealing or column in roles.time]


def _monotonic_inputs(rows: Rows, schema: Schema) -> set[Column]:
    """Return the input columns that rise from every event to the next, or that fall from every event to the next."""
    later = np.flatnonzero(rows.place > 0)
    if len(later) <= _MIN_STEPS_TO_SEE_A_COUNTER:
        return set()
    by_kind = {}
    if rows.values is not None:
        by_kind["numbers"] = rows.values
    if rows.codes is not None:  # a step counter has few values, so it is read as categories
        by_kind["categories"] = pd.to_numeric(np.array(rows.tokens, object), errors="coerce")[rows.codes]

    monotonic: set[Column] = set()
    for kind, values in by_kind.items():
        # Values are compared and not subtracted, since the difference of two unsigned ids would wrap round.
        current = values[later]
        previous = values[later - 1]
        is_monotonic_column = (current > previous).all(0) | (current < previous).all(0)
        monotonic.update(np.array(schema.inputs_of_kind(kind), object)[is_monotonic_column])
    return monotonic


def _one_line_per_sequence(frame: pd.DataFrame, order: np.ndarray, rows: Rows, schema: Schema) -> pd.DataFrame:
    """Return a line for each sequence, with its static values, group, split and label.

    Some of a sequence's lines may leave such a value out, but all the lines that give it must agree.
    """
    roles = schema.roles
    settings = schema.settings
    role_of = dict.fromkeys(roles.static, "static value") | dict.fromkeys(roles.group, "group")
    role_of |= dict.fromkeys(roles.side, "split")
    if not settings.makes_windows_or_prefixes:
        role_of |= dict.fromkeys(roles.label, "label")
    numeric_columns = columns_of_kind(roles.static, schema.static_kinds, "numbers")

    result = frame.iloc[order[rows.starts]]
    for column, role in role_of.items():
        texts = label_texts(frame, column, settings) if role == "label" else read_keys(frame, [column])[column]
        if role == "static value" and column in numeric_columns:
            has_value = ~np.isnan(schema.to_numbers(frame[column]))
        else:
            has_value = (texts != "").to_numpy()
        # `lines` are the positions in the frame of the events that give a value, and `sequences` are theirs.
        lines = order[has_value[order]]
        sequences = rows.owner[has_value[order]]
        sequences_with_value, firsts = np.unique(sequences, return_index=True)
        chosen_lines = order[rows.starts]
        chosen_lines[sequences_with_value] = lines[firsts]

        values = map_distinct(texts, str if settings.exact_labels else normalise_unicode)
        differs = values[lines] != values[chosen_lines[sequences]]
        if differs.any():
            line = lines[differs.argmax()]
            sequence = sequences[differs.argmax()]
            earlier = chosen_lines[sequence]
            advice = {
                "label": " To predict the next event, set task.next=true.",
                "static value": " If it changes over time, make it an input.",
            }
            raise ContentError(
                f"the {role} in column {column!r} is {texts.iloc[line]!r}, but {texts.iloc[earlier]!r} on "
                f"{info_of(frame).unit} {frame.index[earlier] % LINES_PER_FILE} of the same sequence, "
                f"{rows.names[sequence]!r}. Give each sequence only one.{advice.get(role, '')}",
                frame.index[line],
            )
        result[column] = frame[column].iloc[chosen_lines].set_axis(result.index)
    return result


def longest_step(timeline: pd.DataFrame) -> float | None:
    """Return the longest wait between two steps of a series that is not a hole, or None if no time passes.

    It is four usual steps. The usual step is the wait that nine steps in ten stay within, or a longer break that comes
    in most days or weeks.
    """
    timeline = timeline.sort_values("time")
    sequences = timeline["sequence"]
    seconds = pd.Series(times_as_numbers(timeline["time"]), timeline.index)
    waits = -seconds.groupby(sequences).diff(-1)
    usual_step = waits[waits > 0].quantile(0.9, "lower")
    if timeline["time"].dtype.kind == "M":
        for period in (_SECONDS_PER_DAY, 7 * _SECONDS_PER_DAY):
            breaks = waits.groupby([sequences, seconds // period]).max()
            usual_break = breaks.quantile(0.5, "lower")
            if breaks.count() >= 2 * sequences.nunique() and usual_break <= _MAX_REGULAR_BREAK:
                usual_step = max(usual_step, usual_break)
    return float(_HOLE_IN_STEPS * usual_step) if usual_step > 0 else None


def _forecast_times(timeline: pd.DataFrame, horizon: int) -> np.ndarray:
    """Return, for each series, the time that is `horizon` median steps after its last. `timeline` must be sorted."""
    by_series = timeline["time"].groupby(timeline["sequence"])
    last_times = by_series.last()
    step = by_series.diff().quantile(0.5, "lower")
    if last_times.dtype.kind == "M":
        step = _calendar_step(pd.DatetimeIndex(timeline["time"].unique()), step)
    with warnings.catch_warnings(action="ignore", category=pd.errors.PerformanceWarning):
        times = last_times + step * horizon
    if times.dtype.kind == "f":
        times = times.round(9).astype(last_times.dtype)
    return times.to_numpy(object)


def _calendar_step(dates: pd.DatetimeIndex, median_step: pd.Timedelta) -> Any:
    """Return a step in months or in working days if all the dates agree with one, and otherwise the median step."""
    offsets = pd.offsets
    months = round(median_step.days / _DAYS_PER_MONTH)
    if months:
        for offset in (offsets.MonthBegin, offsets.MonthEnd, offsets.BMonthBegin, offsets.BMonthEnd):
            if all(map(offset().is_on_offset, dates)):
                return offset(months)
        if dates.day.nunique() == 1:
            return pd.DateOffset(months=months)
    if median_step == pd.Timedelta(days=1) and (dates.max() - dates.min()).days >= 7:
        return offsets.CustomBusinessDay(weekmask=[day in dates.day_of_week for day in range(7)])
    return median_step
