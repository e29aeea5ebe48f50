"""A long table, with a line for each event, gathered into sequences."""

from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from permlab.data.account import Account
from permlab.data.cells.times import NO_TIME, are_no_times, are_numbers, may_be_dates, stamps_of, times_of
from permlab.data.cells.values import NOT_AVAILABLE, to_numbers, usual_form
from permlab.data.elements import one_element_a_line
from permlab.data.inference.roles import is_calendar_column
from permlab.data.labels import keys_in, label_texts, labels_in
from permlab.data.rows import Rows, factorised
from permlab.data.schema import Schema, about_times
from permlab.data.table import Table
from permlab.seeds import derive_seed


def gather(table: Table, schema: Schema, account: Account) -> tuple[Rows, Table]:
    """The sequences in the order of their names, and a table with a line for each.

    Where they are to be cut, each event has its label. With a column of times, nothing depends on the lines' order.
    """
    roles = schema.roles
    table, names = _placeable_lines(table, roles.sequence, schema, account)
    events = one_element_a_line(table, roles.inputs[0], schema.event_kinds, schema, account)
    lines = np.flatnonzero(events.lengths)
    if schema.settings.cuts and roles.label is not None:
        labels = labels_in(table, roles.label, schema)[lines]
        events = replace(events, targets=labels, per_element=True, element_lines=table.lines[lines])
    if not len(lines):
        raise table.error("every event lacks a value. Check task.input, or set task.missing=fill.")
    # Each class's file may count its sequences from one.
    owners = _ranks(zip(names, table.columns[-1], strict=True) if table.declared.named_by_file else names)
    if roles.time is None:
        order = owners[lines].argsort(kind="stable")
        account.say("Events are in the order of their lines, since task.time is not set.")
    else:
        events, order = _in_time(table, roles.time, events, owners[lines], schema, account)
    lines = lines[order]
    _, starts, lengths = np.unique(owners[lines], return_index=True, return_counts=True)
    rows = replace(events.with_elements(order, lengths), names=names[lines[starts]], lines=table.lines[lines[starts]])
    if roles.sequence is not None:
        account.say(f"Gathered {len(lines):,} events into {len(rows):,} sequences by {table.name(roles.sequence)}.")
    account.drop(owners.max() + 1 - len(rows), "sequences, all of whose events were dropped")
    for index in _clocks(table, rows, schema):
        account.say(
            f"Warning: column {table.name(index)} tells when an event came, so even a bag of events holds their order. "
            "Leave it out of task.input."
        )
    return rows, _line_for_each(table, rows, lines, schema)


def _ranks(keys: Iterable[Hashable]) -> np.ndarray:
    codes, distinct = factorised(keys)
    return np.argsort(sorted(range(len(distinct)), key=distinct.__getitem__))[codes]


def _placeable_lines(table: Table, sequence: int | None, schema: Schema, account: Account) -> tuple[Table, np.ndarray]:
    """Without those that lack their sequence or their time, which nothing could fill. With each one's sequence."""
    names = np.full(len(table), "", object) if sequence is None else keys_in(table, sequence)
    for index, what in ((sequence, "sequence"), (schema.roles.time, "time")):
        if index is None:
            continue
        is_missing = are_no_times(table.columns[index]) if what == "time" else _is_nameless(names, account)
        if is_missing.all() or (is_missing.any() and schema.settings.missing != "drop"):
            problem = f"the {what} in column {table.name(index)} is missing. Fill it in, or set task.missing=drop."
            raise table.lines.error(is_missing.argmax(), problem)
        if is_missing.any():
            account.say(f"Dropped {is_missing.sum():,} events with no {what}.")
            table, names = table.select(np.flatnonzero(~is_missing)), names[~is_missing]
    return table, names


def _is_nameless(names: np.ndarray, account: Account) -> np.ndarray:
    """NA is no number, but may be a sequence's name among others of letters."""
    distinct = set(names)
    absent = {name for name in distinct if name.upper() in NO_TIME}
    words = {name for name in absent if name and name[0] != "#"}
    if words and not all(name.isdecimal() for name in distinct - absent):
        account.say(f"Warning: {min(words)!r} is taken for one sequence's name. If it means none, empty those cells.")
        absent -= words
    return np.fromiter(map(absent.__contains__, names), dtype=bool)


def _times(table: Table, index: int, schema: Schema, account: Account) -> np.ndarray:
    cells = table.columns[index]
    stamps, complain = stamps_of(cells), about_times(table, index)
    if schema.settings.time_format or not are_numbers(stamps):
        return times_of(stamps, schema.dates, schema.settings.time_format, complain)
    if schema.settings.dates in ("day_first", "month_first"):
        raise complain(0, "is read as a number, so task.dates cannot be obeyed. Drop it, or set task.time_format.")
    if may_be_dates(stamps):
        account.say(
            f"Warning: times such as {cells[0]} are sorted as numbers. If they are dates, set task.time_format."
        )
    with suppress(ValueError, OverflowError):
        return np.array(stamps.tolist(), dtype=np.int64)  # nanoseconds since 1970 would lose digits as floats
    decimal = schema.decimal if schema.decimal != "auto" else table.decimal_mark([index]) or "auto"
    return to_numbers(cells, decimal, table.delimiter, lambda row, why: complain(row, f"is refused: {why}"))


def _in_time(
    table: Table, index: int, events: Rows, owners: np.ndarray, schema: Schema, account: Account
) -> tuple[Rows, np.ndarray]:
    """The events with their times, and their order. Ties are sorted by their contents before lots are drawn."""
    lines, at_random = np.flatnonzero(events.lengths), schema.settings.ties == "random"
    times = _times(table, index, schema, account)[lines]
    contents = [] if events.values is None else list(events.values.T)
    contents += [] if events.codes is None else list(_ranks(events.tokens or [])[events.codes].T)
    if events.per_element:
        contents.append(_ranks(label_texts(table, schema.roles.label or 0, schema.settings))[lines])
    order = np.lexsort((*(contents if at_random else []), times, owners))
    is_with_previous = np.append(False, (np.diff(owners[order]) == 0) & (times[order[1:]] == times[order[:-1]]))
    if schema.settings.window and is_with_previous.any():
        problem = "stands twice in one series. If the file holds several, name them with task.sequence."
        raise about_times(table, index)(lines[order[is_with_previous.argmax()]], problem)
    if at_random:
        lots = np.random.default_rng(derive_seed(schema.seed, "ties")).random(len(order))
        order = order[np.lexsort((lots, np.cumsum(~is_with_previous)))]
    tied = is_with_previous | np.roll(is_with_previous, -1)
    first, last = (table.columns[index][line] for line in lines[[times.argmin(), times.argmax()]])
    ties = "a random order (task.ties=file keeps the file's)" if at_random else "the file's order, which may be made up"
    dates = "" if schema.dates == "auto" else f", with the {schema.dates.replace('_', ' ')}"
    account.say(
        f"Ordered by {table.name(index)}, from {first} to {last}{dates}. {tied.sum():,} events ({tied.mean():.1%}) are "
        + "tied with another of their sequence"
        + (f", and are in {ties}." if tied.any() else ".")
    )
    are_dates = times.dtype.kind in "Mm"
    if schema.time_kind == ("numbers" if are_dates else "dates"):  # they order the events, but in another unit
        return events, order
    if are_dates:
        times = (times - np.zeros((), times.dtype)) / np.timedelta64(1, "s")
    return replace(events, times=times), order


def _clocks(table: Table, rows: Rows, schema: Schema) -> list[int]:
    """The input columns that are the time or part of it, or that rise from each event to the next."""
    inputs, follows = schema.roles.inputs[0], np.flatnonzero(rows.place > 0)
    numbers = [index for index, kind in zip(inputs, schema.event_kinds, strict=True) if kind == "numbers"]
    rising: list[int] = []
    if rows.values is not None and len(follows) > 20:
        rising = np.compress((rows.values[follows] > rows.values[follows - 1]).all(0), numbers).tolist()
    if schema.settings.window:
        rising += [index for index in inputs if is_calendar_column(table, index)]
    forecast = schema.roles.label if schema.settings.window else None
    return [index for index in inputs if index == schema.roles.time or (index in rising and index != forecast)]


def _line_for_each(table: Table, rows: Rows, lines: np.ndarray, schema: Schema) -> Table:
    """With the one value that a sequence's `lines` have in each column that must have one. Some may lack it."""
    roles, columns = schema.roles, [list[Any]() for _ in table.columns]
    constant = dict.fromkeys(roles.static, "static value") | {roles.group: "group", roles.side: "split"}
    for index, what in (constant | ({} if schema.settings.cuts else {roles.label: "label"})).items():
        if index is None:
            continue
        texts = (label_texts(table, index, schema.settings) if what == "label" else keys_in(table, index))[lines]
        is_number = what == "static value" and schema.static_kinds[roles.static.index(index)] == "numbers"
        filled = np.flatnonzero([text != "" and not (is_number and text.lower() in NOT_AVAILABLE) for text in texts])
        with_value, first = np.unique(rows.owner[filled], return_index=True)
        telling = rows.starts.copy()
        telling[with_value] = filled[first]
        for event in filled[texts[filled] != texts[telling][rows.owner[filled]]]:
            earlier = telling[rows.owner[event]]
            if usual_form(texts[event]) == usual_form(texts[earlier]) and not schema.settings.exact_labels:
                continue
            hint = {"label": " To predict the next event, set task.next=true.", "static value": " Or make it an input."}
            raise table.lines.error(
                lines[event],
                f"the {what} in column {table.name(index)} is {texts[event]!r}, but {texts[earlier]!r} on "
                f"{table.lines.place(lines[earlier])} of the same sequence, {rows.names[rows.owner[event]]!r}. Give "
                f"each sequence one.{hint.get(what, '')}",
            )
        columns[index] = [table.columns[index][line] for line in lines[telling].tolist()]
    return replace(table, columns=columns, lines=rows.lines)
