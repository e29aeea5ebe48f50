"""A long table, with a line for each event, gathered into sequences and put in order."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from permlab.data.files.account import Account
from permlab.data.files.cells import map_distinct, text_of, texts, usual_form
from permlab.data.files.elements import one_element_a_line
from permlab.data.files.frames import Column, as_setting, lines_of, listing, source_of
from permlab.data.files.labels import keys_in, label_texts, labels_in, one_key
from permlab.data.files.roles import is_calendar_name, is_monotonic, is_time_column
from permlab.data.files.schema import Purpose, Schema
from permlab.data.files.times import TimeReader, as_numbers, lacks_time
from permlab.data.files.windows import forecast_times
from permlab.data.lines import LINES_PER_FILE, ContentError
from permlab.data.rows import Rows
from permlab.seeds import derive_seed

_RARE_COPIES = 0.01  # of the lines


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
        order = _in_time(frame, placed, events, schema, account, purpose)
        first, last = (_written_time(frame, line, schema) for line in placed["time"].agg(["idxmin", "idxmax"]))
        how = "" if reader.order == "auto" else f", with the {reader.order.replace('_', ' ')}"
        account.say(f"Ordered by {listing(roles.time)}, from {first} to {last}{how}.")
        is_dated = placed["time"].dtype.kind in "Mm"
        if schema.time_kind != ("numbers" if is_dated else "dates"):  # or they order the events, but in another unit
            events = replace(events, times=as_numbers(placed["time"]))
    else:
        if not (schema.trusts_line_order or "time" in schema.overrides):
            _check_order_of_lines(frame, placed["owner"], schema, purpose)
        order = placed["owner"].to_numpy().argsort(kind="stable")
        account.say("Events are in the order of their lines, since task.time is not set.")

    placed = placed.iloc[order]
    _, starts, lengths = np.unique(placed["owner"], return_index=True, return_counts=True)
    rows = events.with_elements(order, lengths)
    rows = replace(rows, names=placed["name"].to_numpy()[starts], lines=lines_of(frame)[order[starts]])
    if settings.window and purpose == "predicting" and roles.time and (is_dated or len(roles.time) == 1):
        rows = replace(rows, moments=forecast_times(placed, settings.horizon))
    if roles.sequence:
        account.say(f"Gathered {len(order):,} events into {len(rows):,} sequences by {listing(roles.sequence)}.")
    if schema.has_valueless_events:
        account.say("Some kinds of event have no number. In its place, a model gets the mean of the training rows.")
    account.drop(sequences - len(rows), "sequences, all of whose events were dropped")
    for column in _clocks(rows, schema):
        account.say(
            f"Warning: column {column!r} tells when an event came, so even a bag of events holds their order. Leave it "
            "out of task.input."
        )
    return rows, _line_for_each(frame, order, rows, schema)


def _written_time(frame: pd.DataFrame, line: int, schema: Schema) -> str:
    return " ".join(text_of(frame.at[line, column]) for column in schema.roles.time)


def _in_time(
    frame: pd.DataFrame, placed: pd.DataFrame, events: Rows, schema: Schema, account: Account, purpose: Purpose
) -> np.ndarray:
    """The order of the events, without any that were written twice. Ties are sorted by content, and then shuffled."""
    settings = schema.settings
    owners, is_timed = placed["owner"].to_numpy(), placed["is_timed"].to_numpy()
    times = placed["time"].to_numpy(np.int64 if placed["time"].dtype.kind in "Mm" else None)
    contents = [] if events.values is None else list(events.values.T)
    if events.codes is not None:
        contents += list(_ranks(events.tokens)[events.codes].T)
    if events.per_element:
        contents.append(_ranks(label_texts(frame, schema.roles.label[0], settings)))
    keys = [is_timed, times, owners]
    order = np.lexsort(keys if settings.ties == "file" else contents + keys)

    def is_like_previous(columns: list[np.ndarray]) -> np.ndarray:
        pairs = ((column[order[1:]], column[order[:-1]]) for column in columns)
        return np.append(False, np.all([(one == other) | (pd.isna(one) & pd.isna(other)) for one, other in pairs], 0))

    follows = is_like_previous(keys) & is_timed[order]
    is_copy = follows & is_like_previous(contents)
    if settings.ties == "auto" and settings.cuts and (copies := is_copy.sum()):
        # They may be meant if other events share their times as well, or if they are few and events often recur.
        recurring = pd.DataFrame({"owner": owners, "content": contents[-1]}).duplicated().sum() - copies
        if settings.window or copies > max(follows.sum() - copies, min(recurring, _RARE_COPIES * len(order))):
            account.drop(copies, "lines that repeat an event and its time (task.ties=file would keep them)")
            order, follows, is_copy = order[~is_copy], follows[~is_copy], is_copy[~is_copy]
    if settings.window and follows.any():
        line = frame.index[order[follows.argmax()]]
        raise ContentError(
            f"the time {_written_time(frame, line, schema)!r} stands twice in one series. If the file holds several, "
            "name them with task.sequence, which may be a [list].",
            line,
        )
    tied = follows | np.roll(follows, -1)
    if settings.ties == "auto" and purpose == "training" and tied.mean() > 0.5 and (follows != is_copy).any():
        raise ContentError(
            f"{tied.mean():.0%} of its events have the time of another in their sequence. Set task.ties=file if the "
            "lines are in their true order, or task.ties=random if that is not known."
        )
    if tied.any():
        how = "the file's order" if settings.ties == "file" else "a random order (task.ties=file keeps the file's)"
        account.say(f"{tied.sum():,} events ({tied.mean():.1%}) are tied with another of their sequence, in {how}.")
    if settings.ties == "file":
        return order
    lots = np.random.default_rng(derive_seed(schema.seed, "ties")).random(len(order))
    return order[np.lexsort((lots, np.cumsum(~follows)))]


def _ranks(keys: object) -> np.ndarray:
    return pd.factorize(np.asarray(keys, object), sort=True)[0]


def _check_order_of_lines(frame: pd.DataFrame, owners: pd.Series, schema: Schema, purpose: Purpose) -> None:
    """Refuse lines that go back in a column which seems to hold their times."""
    roles, is_series = schema.roles, schema.settings.window
    for name, column in frame.drop(columns=roles.sequence + roles.label if is_series else roles.used).items():
        if not (is_time_column(column) or (is_series and (is_calendar_name(name) or is_monotonic(column)))):
            continue
        cells = column.to_frame()
        with suppress(ContentError, IndexError):  # it cannot be read, or is empty
            times = TimeReader(order="day_first", are_numbers=True).read(cells[~lacks_time(cells)])
            steps = pd.Series(as_numbers(times), times.index).groupby(owners).diff()
            falls, changes = (steps < 0).sum(), (steps.abs() > 0).sum()
            # Under a longer name, such as response_time, numbers may well be durations.
            is_plain = purpose == "training" and (times.dtype.kind == "M" or str(name).isalpha())
            if falls > max(3, changes * (0.4 if is_plain else 0.7)):
                break
    else:
        return
    raise ContentError(
        f"its lines are not in the order of column {name!r}. Set task.time={as_setting([name])} if that is their time, "
        "or task.time=false if the lines are in order."
    )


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
