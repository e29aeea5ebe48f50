"""A long table, with a line for each event, gathered into sequences and put in order."""

from dataclasses import replace

import numpy as np
import pandas as pd

from permlab.data.files.account import Account
from permlab.data.files.cells import map_distinct, texts, usual_form
from permlab.data.files.elements import one_element_a_line
from permlab.data.files.frames import Column, lines_of, listing, source_of
from permlab.data.files.labels import keys_in, label_texts, labels_in, one_key
from permlab.data.files.ordering import check_order_of_lines, order_by_time, written_time
from permlab.data.files.roles import is_calendar_name
from permlab.data.files.schema import Purpose, Schema
from permlab.data.files.times import TimeReader, as_numbers, lacks_time
from permlab.data.files.windows import forecast_times
from permlab.data.lines import LINES_PER_FILE, ContentError
from permlab.data.rows import Rows


def timeline(frame: pd.DataFrame, schema: Schema, reader: TimeReader, account: Account) -> pd.DataFrame:
    """For each line that can be placed: its sequence's `name`, that name's rank as its `owner`, and any `time`.

    A fact is a line that has no time by its nature. It takes its sequence's first time, and `is_timed` is false.
    """
    roles = schema.roles
    keys = keys_in(frame, roles.sequence, are_names=True)
    is_untimed = lacks_time(frame[roles.time]) if roles.time else np.zeros(len(frame), bool)
    is_fact = untimed_facts(frame, schema, is_untimed) if schema.has_untimed_facts else np.zeros(len(frame), bool)
    is_kept = np.ones(len(frame), bool)
    for role, is_missing in (("sequence", (keys == "").any(axis=1).to_numpy()), ("time", is_untimed & ~is_fact)):
        is_missing = is_missing & is_kept
        is_kept &= ~is_missing
        if is_missing.any():
            if schema.settings.missing != "drop" or not is_kept.any():
                columns = listing(getattr(roles, role))
                problem = f"the {role} in column {columns} is missing. Fill it in, or set task.missing=drop."
                raise ContentError(problem, frame.index[is_missing.argmax()])
            account.say(f"Dropped {is_missing.sum():,} events with no {role}.")

    keys = keys[is_kept]
    names = one_key(keys) if roles.sequence else ""
    parts = [column for _, column in keys.items()]
    if source_of(frame).named_by_file:  # each class's file may count its sequences from one
        parts.append(frame.iloc[is_kept, -1])
    owners = keys.groupby(parts).ngroup() if parts else 0
    events = pd.DataFrame(
        {"name": pd.Series(names, keys.index, object), "owner": owners, "is_timed": ~is_untimed[is_kept]}
    )
    if roles.time:
        times = reader.read(frame.loc[is_kept & ~is_untimed, roles.time])
        if is_fact.any():
            facts = events["owner"][~events["is_timed"]]
            firsts = times.groupby(events["owner"]).min().reindex(facts, fill_value=times.min())
            times = pd.concat([times, firsts.set_axis(facts.index)])
            account.say(f"{len(facts):,} lines are facts with no time. They stand at the start of their sequences.")
        events["time"] = times
    return events


def untimed_facts(frame: pd.DataFrame, schema: Schema, is_untimed: np.ndarray) -> np.ndarray:
    """For each line, whether it is of a kind that never has a time."""
    kinds = texts(frame[schema.inputs_of_kind("categories")[0]])
    return ~kinds.isin(kinds[~is_untimed]).to_numpy()


def gather(frame: pd.DataFrame, schema: Schema, account: Account, purpose: Purpose) -> tuple[Rows, pd.DataFrame]:
    """The sequences in the order of their names, and a frame with a line for each.

    Where they are to be cut, each event has its label. With a column of times, nothing depends on the lines' order.
    """
    roles, settings = schema.roles, schema.settings
    reader = schema.time_reader()
    placed = timeline(frame, schema, reader, account)
    sequences = placed["owner"].max() + 1
    frame = frame.loc[placed.index] if len(placed) < len(frame) else frame
    events = one_element_a_line(frame, roles.input, schema.event_kinds, schema, account, purpose == "training")
    has_element = events.lengths > 0
    if not has_element.any():
        raise ContentError("every event lacks a value. Check task.input, or set task.missing=fill.")
    frame, placed = frame[has_element], placed[has_element]
    if settings.cuts and roles.label:
        labels = labels_in(frame, roles.label[0], schema)
        events = replace(events, targets=labels, per_element=True, element_lines=lines_of(frame))

    if roles.time:
        order = order_by_time(frame, placed, events, schema, account, purpose)
        timed = placed["time"][placed["is_timed"] | ~placed["is_timed"].any()]
        first, last = (written_time(frame, line, schema) for line in timed.agg(["idxmin", "idxmax"]))
        how = "" if reader.order == "auto" else f", with the {reader.order.replace('_', ' ')}"
        account.say(f"Ordered by {listing(roles.time)}, from {first} to {last}{how}.")
        is_dated = placed["time"].dtype.kind in "Mm"
        if schema.time_kind != ("numbers" if is_dated else "dates"):  # or they order the events, but in another unit
            events = replace(events, times=as_numbers(placed["time"]))
    else:
        if not (schema.trusts_line_order or "time" in schema.overrides):
            check_order_of_lines(frame, placed["owner"], schema, purpose)
        order = placed["owner"].to_numpy().argsort(kind="stable")
        account.say("Events are in the order of their lines, since task.time is not set.")

    placed = placed.iloc[order]
    _, starts, lengths = np.unique(placed["owner"], return_index=True, return_counts=True)
    rows = events.with_elements(order, lengths)
    shown = order[rows.lasts if settings.window else starts]  # a message about a series is about its end
    rows = replace(rows, names=placed["name"].to_numpy()[starts], lines=lines_of(frame)[shown])
    if settings.window and purpose == "predicting" and roles.time and (is_dated or len(roles.time) == 1):
        rows = replace(rows, moments=forecast_times(placed, settings.horizon))
    if roles.sequence:
        account.say(f"Gathered {len(order):,} events into {len(rows):,} sequences by {listing(roles.sequence)}.")
    if schema.has_valueless_events:
        account.say("Some kinds of event have no number. In its place, a model gets the mean of the training rows.")
    account.drop(sequences - len(rows), "sequences, all of whose events were dropped")
    for column in _clocks(rows, schema) if purpose == "training" else []:
        account.say(
            f"Warning: column {column!r} tells when an event came, so even a bag of events holds their order. Leave it "
            "out of task.input."
        )
    return rows, _line_for_each(frame, order, rows, schema)


def _clocks(rows: Rows, schema: Schema) -> list[Column]:
    """The input columns that are the time or part of it, or that rise from each event to the next."""
    roles, is_series = schema.roles, schema.settings.window
    clocks = set(filter(is_calendar_name, roles.input if is_series else []))
    if rows.values is not None and rows.size - len(rows) > 20:
        rises = (np.diff(rows.values, axis=0) > 0)[rows.place[1:] > 0].all(0)
        clocks.update(np.array(schema.inputs_of_kind("numbers"), object)[rises])
    clocks.difference_update(roles.label if is_series else [])
    return [column for column in roles.input if column in clocks or column in roles.time]


def _line_for_each(frame: pd.DataFrame, order: np.ndarray, rows: Rows, schema: Schema) -> pd.DataFrame:
    """The one value that a sequence's lines have in each column that must have one. Some lines may lack it."""
    roles, settings = schema.roles, schema.settings
    by_role = {"static value": roles.static, "group": roles.group, "split": roles.side}
    role_of = {column: role for role, columns in by_role.items() for column in columns}
    role_of |= dict.fromkeys([] if settings.cuts else roles.label, "label")
    by_row = frame.iloc[order[rows.starts]]
    for column, role in role_of.items():
        cells = label_texts(frame, column, settings) if role == "label" else keys_in(frame, [column])[column]
        is_number = role == "static value" and schema.static_kinds[roles.static.index(column)] == "numbers"
        is_filled = ~np.isnan(schema.numbers(frame[column])) if is_number else (cells != "").to_numpy()
        filled = np.flatnonzero(is_filled[order])
        with_value, first = np.unique(rows.owner[filled], return_index=True)
        telling = order[rows.starts]
        telling[with_value] = order[filled[first]]
        values = map_distinct(cells, str if settings.exact_labels else usual_form)
        for event in filled[values[order[filled]] != values[telling[rows.owner[filled]]]]:
            this, earlier = order[event], telling[rows.owner[event]]
            hint = {"label": " To predict the next event, set task.next=true.", "static value": " Or make it an input."}
            raise ContentError(
                f"the {role} in column {column!r} is {cells.iloc[this]!r}, but {cells.iloc[earlier]!r} on "
                f"{source_of(frame).unit} {frame.index[earlier] % LINES_PER_FILE} of the same sequence, "
                f"{rows.names[rows.owner[event]]!r}. Give each sequence one.{hint.get(role, '')}",
                frame.index[this],
            )
        by_row[column] = frame[column].iloc[telling].set_axis(by_row.index)
    return by_row
