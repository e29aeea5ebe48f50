"""Applying a schema to one file: the one route from cells to examples."""

from dataclasses import replace

import numpy as np
import pandas as pd

from permlab.data.files.account import Account
from permlab.data.files.cells import texts
from permlab.data.files.elements import one_element_a_line, one_sequence_a_line
from permlab.data.files.events import gather
from permlab.data.files.frames import listing, source_of
from permlab.data.files.kinds import has_channels_first
from permlab.data.files.labels import keys_in, labels_in, one_key, tags_in, with_tags_as_lists
from permlab.data.files.matching import roles_in
from permlab.data.files.schema import Layout, Purpose, Schema
from permlab.data.files.windows import ends_of, lacks_label, last_windows_of, prefixes_of, windows_of
from permlab.data.rows import Rows

PAIR_LABELS = ("good", "bad")


def examples_in(frame: pd.DataFrame, trained: Schema, account: Account, purpose: Purpose) -> Rows:
    """With labels, a sequence gives all its prefixes or windows. Without, it gives only its end."""
    roles, settings = roles_in(frame, trained, purpose), trained.settings
    schema = trained.on(frame, roles)
    account.describe_file(frame)
    if schema.overrides:
        settings.check_together(schema.is_long, bool(roles.time))
    if "channels" in schema.overrides:
        channels_first = has_channels_first(frame, roles.input, settings.channels)
        schema = replace(schema, layout=replace(schema.layout, channels_first=channels_first))
    if schema.raw_durations:
        frame = frame.copy(deep=False)
        for name, column in frame.select_dtypes("timedelta").items():
            frame[name] = column.astype(np.int64).where(column.notna())
    if schema.layout.tagged:
        frame = with_tags_as_lists(frame, roles, settings)
    has_labels = purpose != "predicting" and bool(roles.label or not trained.roles.label)

    parts = []
    are_both = schema.is_pair and len(roles.input) == 2 and "input" not in schema.overrides
    for columns, pair_label in zip(
        [[each] for each in roles.input] if are_both else [roles.input], PAIR_LABELS, strict=False
    ):
        if schema.is_long:
            rows, by_row = gather(frame, schema, account, purpose)
        else:
            rows, by_row = one_sequence_a_line(frame, columns, schema, account, purpose == "training"), frame
        rows = _with_values_of_rows(rows, by_row, schema, account)
        if are_both:
            rows = replace(rows, targets=np.full(len(rows), pair_label, object))
        rows = _without_empty_rows(rows, settings.missing, account)
        if settings.cuts and has_labels:
            rows = (windows_of if settings.window else prefixes_of)(rows, schema, account)
        elif settings.window:
            rows = last_windows_of(rows, schema, account)
        else:
            rows = ends_of(rows, settings.most_elements, account)
        parts.append(rows if schema.layout.tagged else _labelled(rows, schema, account))
    return joined_alike(parts)


def joined_alike(parts: list[Rows]) -> Rows:
    """All their rows. Their elements must have as many values."""
    expected = sum(parts[0].widths)
    for part in parts:
        if (found := sum(part.widths)) != expected:
            raise part.lines.error(0, f"its elements have {found} values, not {expected} as before: match them.")
    return Rows.joined(parts)


def _with_values_of_rows(rows: Rows, frame: pd.DataFrame, schema: Schema, account: Account) -> Rows:
    """With each row's group, side, name, label and static values. `frame` has a line for each row."""
    roles, settings, row_names = schema.roles, schema.settings, source_of(frame).row_names
    rows = replace(rows, origins=np.arange(len(rows)))
    if roles.group:
        rows = replace(rows, groups=one_key(keys_in(frame, roles.group)))
    if roles.side:
        rows = replace(rows, sides=one_key(keys_in(frame, roles.side)))
    if row_names is not None and not schema.is_long:
        rows = replace(rows, names=texts(frame[row_names]).to_numpy())
    if roles.label and schema.layout.tagged:
        rows = replace(rows, targets=tags_in(frame, roles.label[0], rows, settings), per_element=True)
    elif roles.label and not settings.cuts:
        rows = replace(rows, targets=labels_in(frame, roles.label[0], schema))
    if not roles.static:
        return rows
    plain = replace(schema, layout=Layout("mixed"), has_valueless_events=False)
    static = one_element_a_line(frame, roles.static, schema.static_kinds, plain, account, is_strict=False)
    kept = np.flatnonzero(static.lengths[rows.owner])  # a row whose static values were dropped goes with them
    return replace(rows.with_elements(kept, rows.lengths * static.lengths), static=static)


def _without_empty_rows(rows: Rows, policy: str, account: Account) -> Rows:
    if rows.lengths.all():
        return rows
    if policy != "drop" or not rows.lengths.any():
        remedy = f"Fill it in, check task.input, or set task.missing={'fill' if policy == 'drop' else 'drop'}."
        raise rows.lines.error(rows.lengths.argmin(), f"its sequence is empty. {remedy}")
    account.drop((rows.lengths == 0).sum(), "rows with no element, or without a static value")
    return rows.take(np.flatnonzero(rows.lengths))


def _labelled(rows: Rows, schema: Schema, account: Account) -> Rows:
    """Without those that lack a label, if the settings allow that."""
    settings = schema.settings
    is_missing = lacks_label(rows.targets)
    if not is_missing.any():
        return rows
    if is_missing.all() or not (settings.missing == "drop" or (settings.next and settings.missing == "fill")):
        as_written = "If NA or #N/A is a class, set task.exact_labels=true"
        remedy = "Check task.label_pattern" if settings.label_pattern else as_written
        column = listing(schema.roles.label or schema.roles.input)
        problem = f"the label in column {column} is missing. Fill it in, or set task.missing=drop. {remedy}."
        raise rows.lines.error(is_missing.argmax(), problem)
    account.drop(is_missing.sum(), "examples with no label")
    kept = np.flatnonzero(~is_missing)
    return rows.take(kept) if rows.offsets is None else rows.views(kept, rows.lasts[kept] + 1, rows.lengths[kept])
