"""Applying a schema to a file: from its cells to examples, which are whole sequences, prefixes or windows.

Training files, test files, `predict`, `inspect` and data in memory all take this one route.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from permlab.data.files.cells import to_texts
from permlab.data.files.elements import read_element_per_line, read_sequence_per_line
from permlab.data.files.events import gather_sequences
from permlab.data.files.frames import Column, FileInfo, format_columns, frame_from_columns, info_of
from permlab.data.files.inference import has_channels_first
from permlab.data.files.labels import (
    combine_keys,
    lacks_label,
    read_keys,
    read_labels,
    read_tags,
    split_tagged_cells,
)
from permlab.data.files.schema import InputLayout, Purpose, Schema
from permlab.data.lines import LINES_PER_FILE, ContentError, ReadLog, naming_files
from permlab.data.rows import MISSING, Rows
from permlab.phrases import counted
from permlab.spec import MAX_LENGTH

PAIR_LABELS = ("good", "bad")


def build_examples(frame: pd.DataFrame, known: Schema, log: ReadLog, purpose: Purpose) -> tuple[Rows, Schema]:
    """Return a file's examples, and the `known` schema with the columns as this file has them.

    The examples' classes, groups and splits are still the file's texts. With task.next or task.window, a sequence gives
    all its prefixes or windows if there are labels, and only its end if there are none.
    """
    info = info_of(frame)
    with naming_files(info.files):
        schema = known.for_file(frame, purpose)
        roles = schema.roles
        log.add(_describe_file(frame), *info.notes)
        if schema.overrides:
            schema.settings.check_conflicts(schema.is_long, bool(roles.time))
        if "channels" in schema.overrides:
            channels_first = has_channels_first(frame, roles.input, schema.settings.channels)
            schema = replace(schema, layout=replace(schema.layout, channels_first=channels_first))
        if schema.raw_durations:
            frame = frame.copy(deep=False)
            for name, column in frame.select_dtypes("timedelta").items():
                frame[name] = column.astype(np.int64).where(column.notna())
        if schema.layout.tagged:
            frame = split_tagged_cells(frame, schema)

        if schema.is_pair and len(roles.input) == 2 and "input" not in schema.overrides:
            parts = []
            for column, label in zip(roles.input, PAIR_LABELS, strict=True):
                rows = _read_sequences(frame, [column], schema, log, purpose)
                rows = _keep_last_elements(rows, schema, log)
                parts.append(replace(rows, targets=np.full(len(rows), label, object)))
            return concatenate_rows(parts), schema

        rows = _read_sequences(frame, roles.input, schema, log, purpose)
        # Where the label is a row's own next element, the schema has no label column.
        has_labels = purpose != "predicting" and (roles.label or not known.roles.label)
        if schema.settings.window:
            rows = _cut_windows(rows, schema, log) if has_labels else _cut_last_windows(rows, schema, log)
        elif schema.settings.next and has_labels:
            rows = _cut_prefixes(rows, schema, log)
        else:
            rows = _keep_last_elements(rows, schema, log)
        return _drop_unlabelled(rows, schema, log), schema


def concatenate_rows(parts: list[Rows]) -> Rows:
    """Concatenate rows, and refuse them unless all their elements have the same number of values."""
    expected = sum(parts[0].widths)
    for part in parts:
        width = sum(part.widths)
        if width != expected:
            raise part.lines.error(0, f"its elements have {width} values, but those of earlier rows have {expected}.")
    return Rows.joined(parts)


def _describe_file(frame: pd.DataFrame) -> str:
    info = info_of(frame)
    names = ", ".join(path.name for path, _ in info.files)
    width = frame.shape[1] - info.labelled_by_name
    description = "text" if width == 1 and info.delimiter else info.description
    if not info.names:
        description += ", no header"
    return f"Read {names}: {counted(len(frame), 'row')}, {counted(width, 'column')} ({description})."


def _read_sequences(frame: pd.DataFrame, inputs: list[Column], schema: Schema, log: ReadLog, purpose: Purpose) -> Rows:
    """Return whole sequences, each with its group, split, name, label and static values."""
    roles = schema.roles
    settings = schema.settings
    if schema.is_long:
        rows, frame = gather_sequences(frame, schema, log, purpose)  # from here on, the frame has a line for each row
    else:
        rows = read_sequence_per_line(frame, inputs, schema, log, is_strict=purpose == "training")
        name_column = info_of(frame).row_names
        if name_column is not None:
            rows = replace(rows, names=to_texts(frame[name_column]).to_numpy())

    rows = replace(rows, origins=np.arange(len(rows)))
    if roles.group:
        rows = replace(rows, groups=combine_keys(read_keys(frame, roles.group)))
    if roles.side:
        rows = replace(rows, subsets=combine_keys(read_keys(frame, roles.side)))
    if roles.label and schema.layout.tagged:
        rows = replace(rows, targets=read_tags(frame, roles.label[0], rows, settings), per_element=True)
    elif roles.label and not settings.makes_windows_or_prefixes:
        rows = replace(rows, targets=read_labels(frame, roles.label[0], schema))
    if roles.static:
        static_schema = replace(schema, layout=InputLayout("mixed"), has_valueless_events=False)
        static = read_element_per_line(frame, roles.static, schema.static_kinds, static_schema, log, is_strict=False)
        # A row whose static values were dropped becomes empty, and is dropped next.
        kept_elements = np.flatnonzero(static.lengths[rows.owner])
        rows = replace(rows.with_elements(kept_elements, rows.lengths * static.lengths), static=static)
    return _drop_empty_rows(rows, settings.missing, log)


def _drop_empty_rows(rows: Rows, policy: str, log: ReadLog) -> Rows:
    if rows.lengths.all():
        return rows
    if policy != "drop" or not rows.lengths.any():
        advice = f"Fill it in, check task.input, or set task.missing={'fill' if policy == 'drop' else 'drop'}."
        raise rows.lines.error(rows.lengths.argmin(), f"its sequence is empty. {advice}")
    log.add_dropped((rows.lengths == 0).sum(), "row", "with an empty sequence or static value")
    return rows.take(np.flatnonzero(rows.lengths))


def _drop_unlabelled(rows: Rows, schema: Schema, log: ReadLog) -> Rows:
    """Drop the examples that lack a label if task.missing allows it, and otherwise refuse them."""
    settings = schema.settings
    is_missing = lacks_label(rows.targets)
    if schema.layout.tagged or not is_missing.any():  # an element with no tag is simply not scored
        return rows
    may_drop = settings.missing == "drop" or (settings.next and settings.missing == "fill")
    if is_missing.all() or not may_drop:
        column = format_columns(schema.roles.label or schema.roles.input)
        problem = f"the label in column {column} is missing. Fill it in, or set task.missing=drop."
        if settings.label_pattern:
            advice = "Check task.label_pattern too."
        else:
            advice = "If NA or #N/A is a class, set task.exact_labels=true."
        raise rows.lines.error(is_missing.argmax(), f"{problem} {advice}")
    log.add_dropped(is_missing.sum(), "example", "with no label")
    kept = np.flatnonzero(~is_missing)
    return rows.take(kept) if rows.offsets is None else rows.views(kept, rows.lasts[kept] + 1, rows.lengths[kept])


def _keep_last_elements(rows: Rows, schema: Schema, log: ReadLog) -> Rows:
    """Cut each sequence to its last task.recent elements. Without that setting, refuse one that is too long."""
    limit = schema.settings.max_elements
    is_too_long = rows.lengths > (limit or MAX_LENGTH)
    if not is_too_long.any():
        return rows
    if limit is None:
        raise rows.lines.error(
            is_too_long.argmax(),
            f"its sequence is longer than the limit of {MAX_LENGTH:,} elements. Shorten it, keep only the end of each "
            "sequence with task.recent, or cut it into windows with task.window.",
        )
    log.add(f"Kept only the last {limit:,} elements of {counted(is_too_long.sum(), 'sequence')} (task.recent).")
    return rows.stretches(np.arange(len(rows)), rows.lasts + 1, np.minimum(rows.lengths, limit))


def _cut_prefixes(rows: Rows, schema: Schema, log: ReadLog) -> Rows:
    """Return an example for each element but a sequence's first. Its input is the elements that come before."""
    targets = np.flatnonzero(rows.place > 0)
    if not len(targets):
        raise ContentError("no sequence has a second element to predict. Check task.sequence.")
    limit = schema.settings.max_elements or MAX_LENGTH
    lengths = rows.place[targets]
    note = f"Each of {len(targets):,} prefixes is an example."
    cut_count = (lengths > limit).sum()
    if cut_count:
        note += f" {cut_count:,} of them are cut to their last {limit:,} elements (task.recent)."
    log.add(note)
    labels = rows.targets if rows.per_element else _elements_as_labels(rows, schema)
    return _slice_examples(rows, targets, np.minimum(lengths, limit), labels, targets)


def _elements_as_labels(rows: Rows, schema: Schema) -> np.ndarray:
    """Return each element's first value as a label. A value that was filled in is a missing label."""
    if rows.codes is None:
        cells = np.asarray(rows.values)[:, 0]
    else:
        cells = np.array(["" if token == MISSING else token for token in rows.tokens or []], object)[rows.codes[:, 0]]
    lines = rows.lines.numbers + rows.lines.files.astype(np.int64) * LINES_PER_FILE
    return read_labels(frame_from_columns([cells], lines[rows.owner], FileInfo(None, "")), 0, schema)


def _cut_windows(rows: Rows, schema: Schema, log: ReadLog) -> Rows:
    """Return an example for each window that has a label, spans no hole in time, and has no unfilled gap."""
    size = schema.settings.window or 0
    horizon = schema.settings.horizon
    fills_gaps = schema.settings.missing == "fill"
    holes = _count_holes(rows, schema)
    lasts = np.flatnonzero((rows.place >= size - 1) & (rows.place + horizon < rows.lengths[rows.owner]))
    spans_hole = holes[lasts + 1 - size] != holes[lasts + horizon]
    ends = lasts[~spans_hole] + 1
    if not len(ends):
        reason = " Holes in time cut it into shorter ones." if holes[-1] else ""
        raise ContentError(
            f"the longest series has {rows.lengths.max():,} steps, and a window with its label needs "
            f"{size + horizon:,}.{reason} Lower task.window, or check task.sequence."
        )

    if fills_gaps:
        rows = _fill_forward(rows, log)
    targets = ends - 1 + horizon
    has_label = ~lacks_label(rows.targets)[targets]
    if not has_label.any():
        raise ContentError("no window has a label. Check task.label.")
    gaps = rows.gaps(MISSING)
    is_kept = has_label if fills_gaps else has_label & ~_has_gap(gaps, ends - size, ends)
    worst_column = (schema.inputs_of_kind("categories") + schema.inputs_of_kind("numbers"))[gaps.sum(0).argmax()]
    if not is_kept.any():
        raise ContentError(
            f"every window has a gap, most often in column {worst_column!r}. Leave that column out of "
            "task.input, or set task.missing=fill."
        )

    when = f"{counted(horizon, 'step')} after its last" if horizon else "of its last step"
    log.add(f"Cut {len(lasts):,} windows of {size:,} steps, each with the label {when}.")
    log.add_dropped(spans_hole.sum(), "window", f"across {counted(holes[-1], 'hole')} in time")
    log.add_dropped((~has_label).sum(), "window", "with no label")
    log.add_dropped(
        (has_label & ~is_kept).sum(),
        "window",
        f"with a gap (mostly in {worst_column!r}), which task.missing=fill would keep",
    )
    log.add_dropped((rows.lengths < size + horizon).sum(), "series", "too short for a window")
    return _slice_examples(rows, ends[is_kept], np.full(is_kept.sum(), size), rows.targets, targets[is_kept])


def _cut_last_windows(rows: Rows, schema: Schema, log: ReadLog) -> Rows:
    """Return the last window of each series, to forecast from."""
    settings = schema.settings
    size = settings.window or 0
    ends = rows.lasts + 1
    starts = np.maximum(ends - size, rows.starts)
    holes = _count_holes(rows, schema)
    gaps = rows.gaps(MISSING)

    last_steps = f"the last {size:,} steps of its series"
    problems = {
        f"its series is shorter than a window of {size:,} steps. Add earlier steps": rows.lengths < size,
        f"{last_steps} span a hole in time. Add the lines that are missing": holes[starts] != holes[rows.lasts],
    }
    if settings.missing != "fill":
        problems[f"{last_steps} have a gap. Fill it in, or end the series before it"] = _has_gap(gaps, starts, ends)
    elif settings.horizon:
        problems["its series ends in a line with no value. End it at the last known step"] = gaps[rows.lasts].all(1)
    kept = np.flatnonzero(~np.any(list(problems.values()), axis=0))
    for problem, has_problem in problems.items():
        if has_problem.any() and not (settings.missing == "drop" and len(kept)):
            alternative = ", or leave out such series with task.missing=drop" if len(kept) else ""
            raise rows.lines.error(has_problem.argmax(), f"{problem}{alternative}.")

    log.add_dropped(len(rows) - len(kept), "series", "whose last window is incomplete")
    if settings.horizon:
        log.add(f"Each answer is for {counted(settings.horizon, 'step')} after the last line of its series.")
    if settings.missing == "fill":
        rows = _fill_forward(rows, log)
    return rows.stretches(kept, ends[kept], np.full(len(kept), size))


def _count_holes(rows: Rows, schema: Schema) -> np.ndarray:
    """Return a running count of the holes in time. Two steps of a series with equal counts have none between them."""
    if rows.times is None or schema.longest_step is None:
        return np.zeros(rows.size, int)
    return np.cumsum((np.diff(rows.times, prepend=0) > schema.longest_step) & (rows.place > 0))


def _has_gap(gaps: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return, for each slice of elements, whether any of its values is missing."""
    gaps_before = np.append(0, gaps.any(1).cumsum())
    return gaps_before[starts] != gaps_before[ends]


def _fill_forward(rows: Rows, log: ReadLog) -> Rows:
    """Fill each missing number with its series' last known one. A mean over other times could be far from it."""
    count = rows.gaps(MISSING).any(1).sum()
    if not count:
        return rows
    log.add(f"Filled the gaps of {counted(count, 'step')}: numbers with the last known one, and tokens with {MISSING}.")
    if rows.values is None:
        return rows
    return replace(rows, values=pd.DataFrame(rows.values).groupby(rows.owner).ffill().to_numpy(copy=True))


def _slice_examples(rows: Rows, ends: np.ndarray, lengths: np.ndarray, labels: np.ndarray, targets: np.ndarray) -> Rows:
    """Return examples that share the elements of `rows`, without copying them.

    Args:
        rows: The whole sequences.
        ends: For each example, the index of the element just after its last.
        lengths: For each example, how many elements it has.
        labels: A label for each element of `rows`.
        targets: For each example, the index of the element whose label it gets.
    """
    sequences = rows.owner[targets]
    lines = rows.lines[sequences] if rows.element_lines is None else rows.element_lines[targets]
    label_times = (rows.place[targets] + 1) / rows.lengths[sequences] if rows.times is None else rows.times[targets]
    unlabelled = replace(rows, targets=np.empty(0), per_element=False, element_lines=None)
    examples = unlabelled.views(sequences, ends, lengths)
    return replace(examples, targets=labels[targets], lines=lines, label_times=label_times)
